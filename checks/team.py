"""A store with a small bank in it, its server, and requests to that.

Under `with_mysql.py` the store is a cluster, with two more workers.
"""

import json
import os
import subprocess
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from clusters import spread_cluster
from harness import HOST, PATIENCE_SECS, Server, binary, cellcube, wait_until

TRADES = """\
trade_id,desk,book,day,quantity,pnl
R1,Rates,r-one,2026-03-02,1,-10;1;2;3;4
R2,Rates,r-two,2026-03-02,2,-20;5;6;7;8
C1,Credit,c-one,2026-03-02,3,-700;1;1;1;1
C2,Credit,c-one,2026-03-02,4,-77;2;2;2;2
"""
VAR = "SELECT desk, value_at_risk(sum(pnl), 0.75) AS var FROM trades GROUP BY desk ORDER BY desk"
VAR_ROWS = [["Credit", 3.0], ["Rates", 6.0]]
ENDLESS = "SELECT count(*) FROM range(100000000000) a, range(1000) b WHERE a.value + b.value < 0"


@dataclass(frozen=True)
class Reply:
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def rows(self) -> Any:
        assert self.status == 200, self.body
        return self.json["rows"]

    @property
    def is_hit(self) -> bool:
        assert self.status in (200, 304), self.body
        return self.headers["Cache-Status"] == "cellcube; hit"

    def refuses(self, status: int, *parts: str) -> None:
        assert self.status == status == self.json["status"], self.body
        assert all(part in self.json["detail"] for part in parts), self.body


class Team:
    def __init__(self, folder: Path) -> None:
        self.folder, self.store = folder, folder / "store"
        self._server: Server | None = None
        self.port = self.pg_port = 0
        self._others: list[Server] = []
        if members := os.environ.get("CELLCUBE_TEST_MYSQL"):
            self.store = spread_cluster(folder, members.split(","))
            self._others = [Server(self.store, {}, log=folder / f"{n}.log") for n in range(2)]
            for other in self._others:
                other.address("http")
        self.load("trades", TRADES, "--key", "trade_id")

    def run(self, *arguments: str | Path) -> str:
        return cellcube(*arguments, "--store", self.store)

    def fails(self, *arguments: str | Path) -> str:
        command = [binary(), *arguments, "--store", self.store]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECS)
        assert done.returncode == 1, done
        return done.stderr

    def file(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def load(self, table: str, csv: str, *flags: str) -> str:
        """Returns the version."""
        return self.run("load", table, self.file("in.csv", csv), *flags).split()[-1]

    def apply(self, model: str) -> None:
        self.run("apply", self.file("model.toml", model))

    def refuses_model(self, model: str) -> str:
        return self.fails("apply", self.file("model.toml", model))

    def token(self, name: str, role: str) -> str:
        return self.run("token", "add", name, "--role", role).strip()

    def serve(self, *flags: str, scheme: str = "http", port: int = 0) -> Server:
        if self._server:
            self._server.close()
        self._server = Server(self.store, {}, "--pg-listen", f"{HOST}:0", *flags, port=port)
        self.port, self.pg_port = self._server.address(scheme), self._server.address("postgresql")
        return self._server

    def close(self) -> None:
        for server in filter(None, [self._server, *self._others]):
            server.close()

    def dsn(self, token: str = "") -> str:
        return f"postgresql://anyone:{token}@{HOST}:{self.pg_port}/anything"

    def send(
        self,
        method: str,
        route: str,
        body: str | bytes | None = None,
        token: str = "",
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        sent = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
        with closing(HTTPConnection(HOST, self.port, timeout=PATIENCE_SECS)) as connection:
            connection.request(method, route, body, sent)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def get(
        self, route: str, token: str = "", headers: Mapping[str, str] | None = None, **given: Any
    ) -> Reply:
        return self.send("GET", f"{route}?{urlencode(given, doseq=True)}", None, token, headers)

    def sql(
        self, query: str, token: str = "", headers: Mapping[str, str] | None = None, **given: Any
    ) -> Reply:
        return self.get("/v1/sql", token, headers, q=query, **given)

    def records(self, *arguments: str) -> list[dict[str, Any]]:
        """Returns what a command lists."""
        answer = json.loads(self.run(*arguments, "--format", "json"))
        names = [column["name"] for column in answer["columns"]]
        return [dict(zip(names, row, strict=True)) for row in answer["rows"]]

    def task(self, command: str, name: str, state: str = "") -> dict[str, Any]:
        """Returns the line of a feed or a job, once it is in this state."""
        line: dict[str, Any] = {}

        def is_so() -> bool:
            line.update(next(own for own in self.records(command) if own["name"] == name))
            return state in ("", line["state"])

        wait_until(is_so, f"{name} to be {state}", line)
        return line

    def comes_to(self, query: str, rows: Any) -> None:
        """Waits until the server gives these rows."""
        seen: dict[str, Any] = {}

        def is_so() -> bool:
            seen.update(answer=self.sql(query).json)
            return bool(seen["answer"].get("rows") == rows)

        wait_until(is_so, f"`{query}` to give {str(rows)[:500]}", seen)

    def metric(self, name: str, token: str = "") -> float:
        lines = self.get("/metrics", token).body.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"cellcube_{name}"))
