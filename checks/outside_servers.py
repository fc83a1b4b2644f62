"""Servers for sources and feeds, on loopback: a JSON service, PostgreSQL, MariaDB, NATS and S3."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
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


class Process:
    """A server in its own folder. `is_up` says whether it answers."""

    def __init__(
        self, command: list[str], folder: Path, is_up: Callable[[], bool], user: str | None = None
    ) -> None:
        self._command, self._folder, self._is_up, self._user = command, folder, is_up, user
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self._folder, user=self._user, stdout=log, stderr=log
            )
        wait_until(self._is_up, self._command[0])

    def stop(self, sign: signal.Signals = signal.SIGTERM) -> None:
        if process := self._process:
            process.send_signal(sign)
            with suppress(subprocess.TimeoutExpired):
                process.wait(3)
            process.kill()
            process.wait()

    def crash(self) -> None:
        """Ends it with no time to tidy up, and starts it again."""
        # PostgreSQL's children would outlive a SIGKILL.
        self.stop(signal.SIGQUIT if "postgres" in self._command[0] else signal.SIGKILL)
        self.start()


@dataclass(frozen=True)
class Database:
    url: str  # With ${SOURCE_PASSWORD}.
    client: list[str]
    log: Path  # Of the statements that it has run.
    process: Process

    def run(self, sql: str) -> str:
        """Returns the rows, with a tab between fields."""
        done = subprocess.run(self.client, input=sql, text=True, check=True, stdout=subprocess.PIPE)
        return done.stdout


@contextmanager
def postgresql() -> Iterator[Database]:
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs, [port], user = Path(found).parent, free_ports(1), "postgres" if IS_ROOT else None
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
        serve += ["-F", "-c", "log_statement=all", "-c", "wal_level=logical"]
        client = [
            "psql",
            "-XqAtF\t",
            "-vON_ERROR_STOP=1",
            "-h",
            name,
            f"-p{port}",
            "postgres",
            "owner",
        ]
        with _running(serve, folder, lambda: _works([*client, "-c", "SELECT 1"]), user) as process:
            url = f"postgres://reader:${{SOURCE_PASSWORD}}@{HOST}:{port}/postgres"
            database = Database(url, client, folder / "log", process)
            database.run(f"CREATE USER reader PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")
            yield database


@contextmanager
def mariadb() -> Iterator[Database]:
    [port] = free_ports(1)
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
        serve += ["--general-log", f"--general-log-file={name}/statements"]
        serve += ["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1"]
        with _running(serve, Path(name), lambda: _works([*client, "-e", "SELECT 1"])) as process:
            setup = "CREATE DATABASE shop CHARSET utf8mb4; GRANT SELECT ON shop.* TO reader "
            subprocess.run([*client, "-e", f"{setup} IDENTIFIED BY '{PASSWORD}'"], check=True)
            url = f"mysql://reader:${{SOURCE_PASSWORD}}@{HOST}:{port}/shop"
            own = [*client, "--default-character-set=utf8mb4", "--skip-column-names", "shop"]
            yield Database(url, own, Path(name) / "statements", process)


@dataclass(frozen=True)
class Nats:
    port: int
    process: Process

    @property
    def url(self) -> str:
        return f"nats://feeds:${{SOURCE_PASSWORD}}@{HOST}:{self.port}"

    def ask(self, requests: Sequence[tuple[str, bytes]]) -> list[Any]:
        """Sends each body to its subject, and returns JetStream's answers."""
        login = json.dumps({"verbose": False, "user": "feeds", "pass": PASSWORD})
        with socket.create_connection((HOST, self.port), 10) as line, line.makefile("rb") as lines:
            line.sendall(f"CONNECT {login}\r\nSUB answers 1\r\n".encode())
            for subject, body in requests:
                line.sendall(b"PUB %b answers %d\r\n%b\r\n" % (subject.encode(), len(body), body))
            bodies = (next(lines) for head in lines if head.startswith(b"MSG"))
            answers = [json.loads(body) for body in islice(bodies, len(requests))]
        assert len(answers) == len(requests) and not any("error" in own for own in answers), answers
        return answers

    def manage(self, action: str, **settings: Any) -> Any:
        """Such as `CREATE.orders`."""
        body = json.dumps(settings).encode() if settings else b""
        return self.ask([(f"$JS.API.STREAM.{action}", body)])[0]

    def publish(self, subject: str, *messages: Any) -> None:
        bodies = (own if isinstance(own, bytes) else json.dumps(own).encode() for own in messages)
        self.ask([(subject, body) for body in bodies])


@contextmanager
def nats() -> Iterator[Nats]:
    [port] = free_ports(1)
    with TemporaryDirectory() as name:
        serve = [shutil.which("nats-server") or "/usr/sbin/nats-server", "-js", "-sd", name]
        serve += ["-a", HOST, "-p", str(port), "--user", "feeds", "--pass", PASSWORD]
        with _running(serve, Path(name), lambda: _is_listening(port)) as process:
            yield Nats(port, process)


@contextmanager
def s3() -> Iterator[str]:
    """Yields the address of SeaweedFS, which wants S3_KEY and S3_SECRET."""
    parts = ("master", "volume", "filer", "s3")
    flags = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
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
        serve += [f"{flag}={port}" for flag, port in ports.items()]
        with _running(serve, Path(name), lambda: _is_listening(ports["-s3.port"])):
            yield f"http://{HOST}:{ports['-s3.port']}"


@contextmanager
def _running(
    command: list[str], folder: Path, is_up: Callable[[], bool], user: str | None = None
) -> Iterator[Process]:
    process = Process(command, folder, is_up, user)
    try:
        process.start()
        yield process
    finally:
        process.stop()


def _works(command: list[str]) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]
