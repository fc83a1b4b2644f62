"""Drives cellcube as its users do: commands as processes, and queries over HTTP to `serve`."""

import json
import logging
import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from contender import BenchmarkError, Rows

HOST = "127.0.0.1"
SQL_ROUTE = "/v1/sql?cache=off&rollups=off"
PATIENCE_SECS = 600
POLL_SECS = 0.05


def load(binary: Path, store: Path, table: str, data: Path, key: str | None) -> float:
    """Loads `data` into a store that does not exist yet, and returns the milliseconds taken."""
    start = time.perf_counter()
    _run(binary, "load", table, data, *(("--key", key) if key else ()), "--store", store)
    return (time.perf_counter() - start) * 1000


def load_or_reuse(binary: Path, table: str, data: Path, key: str | None, reuse: bool) -> Path:
    """Returns a store, beside `data`, that holds it as `table`."""
    store = data.with_suffix(".store")
    if not (reuse and store.exists()):
        logging.info("loading %s", data.name)
        # An interrupted load must not leave an empty store under the name that is reused.
        partial = data.with_suffix(".loading")
        remove_store(store)
        remove_store(partial)
        load(binary, partial, table, data, key)
        partial.rename(store)
    return store


def apply(binary: Path, store: Path, model: str) -> None:
    file = store.with_suffix(".toml")
    file.write_text(model)
    _run(binary, "apply", file, "--store", store)


def version(binary: Path) -> str:
    return _run(binary, "--version").removeprefix("cellcube").strip()


def remove_store(store: Path) -> None:
    if store.exists():
        shutil.rmtree(store)


class Server:
    """The contender: a running server, and the SQL for each query."""

    def __init__(
        self,
        binary: Path,
        store: Path,
        sql: Mapping[str, str] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = "cellcube"
        self.version = version(binary)
        self._sql = sql or {}
        # A file, because a pipe that nobody reads would block the server once it was full.
        self._log = store.with_suffix(".log")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [binary, "serve", "--store", store, "--listen", f"{HOST}:0"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(environment or {})},
            )
        self.pid = self._process.pid
        try:
            self.port = self._wait_until_ready()
        except BaseException:
            self.close()
            raise

    def forms(self, query: str) -> list[str]:
        return ["SQL over HTTP"]

    def run(self, query: str, form: str) -> tuple[float, Rows]:
        sql = self._sql[query]
        try:
            # Minutes can pass between two turns, and a server may drop a connection that idles so
            # long. Each turn opens one with an untimed request, and keeps it alive for the query.
            with closing(HTTPConnection(HOST, self.port, timeout=PATIENCE_SECS)) as connection:
                _request(connection, "GET", "/readyz")
                start = time.perf_counter()
                status, body = _request(connection, "POST", SQL_ROUTE, sql.encode())
                elapsed_ms = (time.perf_counter() - start) * 1000
        except (OSError, HTTPException) as error:
            raise self._failure(f"did not answer `{sql}`: {error}") from error
        if status != 200:
            raise self._failure(f"answered `{sql}` with {status}: {body.decode(errors='replace')}")
        return elapsed_ms, json.loads(body)["rows"]

    def close(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=10)
        self._process.kill()
        self._process.wait()

    def _wait_until_ready(self) -> int:
        deadline = time.monotonic() + PATIENCE_SECS
        while time.monotonic() < deadline:
            if self._process.poll() is not None:
                raise self._failure(f"ended with code {self._process.returncode}")
            # The character after the port shows that the port has been written in full.
            address = re.search(rf"http://{re.escape(HOST)}:(\d+)\D", self._log_text())
            if address and _is_ready(int(address[1])):
                return int(address[1])
            time.sleep(POLL_SECS)
        raise self._failure(f"was not ready after {PATIENCE_SECS} s")

    def _log_text(self) -> str:
        return self._log.read_text(errors="replace")

    def _failure(self, what: str) -> BenchmarkError:
        return BenchmarkError(f"the cellcube server {what}\nIts log:\n{self._log_text()}")


def _is_ready(port: int) -> bool:
    try:
        with closing(HTTPConnection(HOST, port, timeout=PATIENCE_SECS)) as connection:
            return _request(connection, "GET", "/readyz")[0] == 200
    except (OSError, HTTPException):
        return False


def _request(
    connection: HTTPConnection, method: str, route: str, body: bytes | None = None
) -> tuple[int, bytes]:
    connection.request(method, route, body)
    response = connection.getresponse()
    return response.status, response.read()


def _run(binary: Path, command: str, *arguments: str | Path) -> str:
    done = subprocess.run([binary, command, *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        raise BenchmarkError(
            f"`cellcube {command}` ended with code {done.returncode}:\n{done.stderr}"
        )
    return done.stdout
