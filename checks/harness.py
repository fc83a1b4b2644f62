"""Runs the binary that CELLCUBE_BIN names, and plays the programs around it."""

import json
import os
import re
import select
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
PATIENCE_SECS = int(os.environ.get("CELLCUBE_PATIENCE_SECS", "120"))
POLL_SECS = 0.005
WEBHOOK_DELAY_SECS = 0.005


def binary() -> str:
    path = os.environ.get("CELLCUBE_BIN")
    assert path, "set CELLCUBE_BIN to the binary to check, such as target/debug/cellcube"
    return path


def cellcube(*arguments: str | Path) -> str:
    done = subprocess.run([binary(), *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"`cellcube {arguments[0]}` failed: {done.stdout}{done.stderr}"
    return done.stdout


def wait_until(
    condition: Callable[[], object], what: str, seen: object = "", every: float = POLL_SECS
) -> None:
    """`seen` is shown if it never comes."""
    deadline = time.monotonic() + PATIENCE_SECS
    while not condition():
        assert time.monotonic() < deadline, f"waited {PATIENCE_SECS} s for {what} {seen}"
        time.sleep(every)


class Client:
    """One kept-alive connection."""

    def __init__(self, port: int) -> None:
        self._connection = HTTPConnection(HOST, port, timeout=PATIENCE_SECS)
        self._connection.connect()

    def send(
        self,
        method: str,
        route: str,
        body: bytes | Iterable[bytes] | None = None,
        content_type: str = "application/json",
    ) -> tuple[int, Any]:
        """Returns the status and the answer, which is parsed if it is JSON."""
        self._connection.request(method, route, body, {"Content-Type": content_type})
        response = self._connection.getresponse()
        data = response.read()
        is_json = "json" in response.getheader("Content-Type", "")
        return response.status, json.loads(data) if is_json else data

    def get(self, route: str) -> Any:
        status, answer = self.send("GET", route)
        assert status == 200, (route, status, answer)
        return answer

    def sql(self, query: str) -> Any:
        status, answer = self.send("POST", "/v1/sql", query.encode(), "text/plain")
        assert status == 200, (query, status, answer)
        return answer["rows"]

    def close(self) -> None:
        self._connection.close()


class Server:
    """`cellcube serve` on a free port. Its output is kept beside the store."""

    def __init__(
        self,
        store: Path,
        environment: Mapping[str, str],
        *flags: str,
        port: int = 0,
        log: Path | None = None,
    ) -> None:
        self._log = log or store.with_suffix(".log")
        self._port = 0
        with self._log.open("wb") as output:
            self._process = subprocess.Popen(
                [binary(), "serve", "--store", store, "--listen", f"{HOST}:{port}", *flags],
                stdout=output,
                stderr=output,
                env={**os.environ, **environment},
            )

    def connect(self) -> Client:
        if not self._port:
            wait_until(self._is_ready, "the server to be ready")
        return Client(self._port)

    def address(self, scheme: str) -> int:
        """Returns the port that it has announced for this scheme, ready or not."""
        pattern = rf"{scheme}://[\d.]+:(\d+)\D"
        wait_until(lambda: re.search(pattern, self.output()), f"the server's {scheme} port")
        return int(re.findall(pattern, self.output())[0])

    def output(self) -> str:
        self._assert_sound()
        return self._log.read_text()

    def signal(self, sign: int) -> None:
        self._process.send_signal(sign)

    def has_ended(self) -> bool:
        assert "panicked" not in self._log.read_text(), self._log.read_text()
        return self._process.poll() is not None

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit code."""
        self._assert_sound()
        self._process.terminate()
        return self._process.wait(PATIENCE_SECS)

    def kill(self) -> None:
        """Does what `kill -9` does, to a server that must have been sound until then."""
        self._assert_sound()
        self.close()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _is_ready(self) -> bool:
        self._assert_sound()
        # The character after the port shows that the port has been written in full.
        if address := re.search(rf"http://{re.escape(HOST)}:(\d+)\D", self._log.read_text()):
            self._port = int(address[1])
            with closing(Client(self._port)) as client:
                return client.send("GET", "/readyz")[0] == 200
        return False

    def _assert_sound(self) -> None:
        log = self._log.read_text()
        assert self._process.poll() is None, f"the server ended by itself:\n{log}"
        assert "panicked" not in log, log


@contextmanager
def webhook(receive: Callable[[list[dict[str, Any]]], None]) -> Iterator[str]:
    """Yields an address, and passes `receive` the cells of each delivery to it, one at a time.

    It takes a moment over each, and drops one whose sender has gone by then, as a receiver may: a
    delivery that was not answered has to come again.
    """
    one_at_a_time = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            # A sender that waits for its answer sends nothing, so only a hang-up is readable.
            if select.select([self.connection], [], [], WEBHOOK_DELAY_SECS)[0]:
                self.close_connection = True
                return
            with one_at_a_time:
                receive(json.loads(body)["cells"])
            self.send_response(204)
            self.end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            """Keeps a line for each request out of a failed test's output."""

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}/cells"
        finally:
            server.shutdown()
