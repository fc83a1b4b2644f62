"""Servers for sources to read, on loopback: a JSON service, PostgreSQL, MariaDB and S3."""

import json
import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qs, urlsplit

from harness import HOST, wait_until

PASSWORD = "p@ss/w0rd&of-the#source"
S3_KEY, S3_SECRET = "checks", "secret-of-the-bucket"
IS_ROOT = os.geteuid() == 0


@dataclass(frozen=True)
class Call:
    path: str
    query: dict[str, list[str]]
    headers: Message


@dataclass
class Service:
    """`answer` gives a reply's JSON, or its status, its JSON and its headers."""

    url: str = ""
    calls: list[Call] = field(default_factory=list)
    answer: Callable[[Call], Any] = lambda _: []


@contextmanager
def json_service() -> Iterator[Service]:
    service = Service()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            service.calls.append(call := Call(url.path, parse_qs(url.query), self.headers))
            answer = service.answer(call)
            status, reply, headers = answer if isinstance(answer, tuple) else (200, answer, {})
            body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in {"Content-Length": str(len(body)), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Keeps a line for each request out of a failed test's output."""

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        service.url = f"http://{HOST}:{server.server_port}"
        try:
            yield service
        finally:
            server.shutdown()


@dataclass(frozen=True)
class Database:
    url: str  # With ${SOURCE_PASSWORD}.
    client: list[str]
    log: Path  # Of the statements that it has run.

    def run(self, sql: str) -> None:
        subprocess.run(self.client, input=sql, text=True, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def postgresql() -> Iterator[Database]:
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs, [port], user = Path(found).parent, _free_ports(1), "postgres" if IS_ROOT else None
    with TemporaryDirectory() as name:
        folder = Path(name)
        if user:
            shutil.chown(folder, user)
        start = [
            f"{programs}/initdb",
            "data",
            "-U",
            "owner",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        ]
        start += ["--auth-local=trust", "--auth-host=scram-sha-256"]
        subprocess.run(start, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
        serve = [f"{programs}/postgres", "-D", "data", "-h", HOST, "-p", str(port), "-k", name]
        client = [
            "psql",
            "-Xq",
            "-v",
            "ON_ERROR_STOP=1",
            "-h",
            name,
            "-p",
            str(port),
            "postgres",
            "owner",
        ]
        with _running([*serve, "-F", "-c", "log_statement=all"], folder, user):
            _wait_for([*client, "-c", "SELECT 1"])
            url = f"postgres://reader:${{SOURCE_PASSWORD}}@{HOST}:{port}/postgres"
            database = Database(url, client, folder / "log")
            database.run(f"CREATE USER reader PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")
            yield database


@contextmanager
def mariadb() -> Iterator[Database]:
    [port] = _free_ports(1)
    with TemporaryDirectory() as name:
        common = ["--no-defaults", f"--datadir={name}/data", *(["--user=root"] if IS_ROOT else [])]
        start = [
            "mariadb-install-db",
            *common,
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
        ]
        subprocess.run(start, check=True, capture_output=True)
        serve = [
            shutil.which("mariadbd") or "/usr/sbin/mariadbd",
            *common,
            f"--socket={name}/socket",
        ]
        serve += [f"--bind-address={HOST}", f"--port={port}", "--skip-name-resolve"]
        client = ["mariadb", "--no-defaults", f"--socket={name}/socket", "--user=root"]
        with _running(
            [*serve, "--general-log", f"--general-log-file={name}/statements"], Path(name)
        ):
            setup = "CREATE DATABASE shop CHARSET utf8mb4; GRANT SELECT ON shop.* TO reader "
            setup += f"IDENTIFIED BY '{PASSWORD}'"
            _wait_for([*client, "-e", setup])
            url = f"mysql://reader:${{SOURCE_PASSWORD}}@{HOST}:{port}/shop"
            client += ["--default-character-set=utf8mb4", "shop"]
            yield Database(url, client, Path(name) / "statements")


@contextmanager
def s3() -> Iterator[str]:
    """Yields the address of SeaweedFS, which wants S3_KEY and S3_SECRET."""
    parts = ("master", "volume", "filer", "s3")
    flags = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
    keys = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
    identity = {
        "name": "checks",
        "credentials": keys,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    with TemporaryDirectory() as name:
        (Path(name) / "s3.json").write_text(json.dumps({"identities": [identity]}))
        serve = ["weed", "server", "-s3", f"-dir={name}", f"-ip={HOST}", "-s3.config=s3.json"]
        serve += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16"]
        serve += [f"-{part}.localSocket={name}/{part}.socket" for part in ("filer", "s3")]
        with _running([*serve, *(f"{flag}={port}" for flag, port in ports.items())], Path(name)):
            wait_until(lambda: _is_listening(ports["-s3.port"]), "the S3 server")
            yield f"http://{HOST}:{ports['-s3.port']}"


@contextmanager
def _running(command: list[str], folder: Path, user: str | None = None) -> Iterator[None]:
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, user=user, stdout=log, stderr=log) as process,
    ):
        try:
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(3)
            process.kill()


def _wait_for(command: list[str]) -> None:
    wait_until(lambda: subprocess.run(command, capture_output=True).returncode == 0, command[0])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]
