"""Speaks just enough HTTP/1.1 to time requests that take a millisecond or less.

`http.client` can spend longer on a get than the server does. That would pull the ratio of any two
timings towards 1, and take the server's CPU.
"""

import json
import re
import socket
import time
from typing import Any

from cellcube_driver import HOST, PATIENCE_SECS
from contender import BenchmarkError

END_OF_HEAD = b"\r\n\r\n"
CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
RECEIVE_BYTES = 65_536


class Connection:
    """One kept-alive connection to the server. An answer that is not a 2xx is an error."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((HOST, port), PATIENCE_SECS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def get(self, route: str) -> Any:
        return json.loads(self.timed_get(route)[1])

    def timed_get(self, route: str) -> tuple[float, bytes]:
        return self._timed(route, request("GET", route))

    def timed_post(self, route: str, body: str, content_type: str) -> tuple[float, bytes]:
        return self._timed(route, request("POST", route, body, content_type))

    def delete(self, route: str) -> Any:
        return json.loads(self._timed(route, request("DELETE", route))[1])

    def send(self, message: bytes) -> None:
        self._socket.sendall(message)

    def receive(self, route: str) -> bytes:
        data = self._read(route)
        while END_OF_HEAD not in data:
            data += self._read(route)
        head, _, body = data.partition(END_OF_HEAD)
        length = body_bytes(head)
        while len(body) < length:
            body += self._read(route)
        if status(head) // 100 != 2:
            raise BenchmarkError(f"cellcube answered {route} with {status(head)}: {body[:500]!r}")
        return body

    def close(self) -> None:
        self._socket.close()

    def _timed(self, route: str, message: bytes) -> tuple[float, bytes]:
        """Returns the milliseconds from the first byte sent to the last received, and the body."""
        start = time.perf_counter()
        self.send(message)
        body = self.receive(route)
        return (time.perf_counter() - start) * 1000, body

    def _read(self, route: str) -> bytes:
        if data := self._socket.recv(RECEIVE_BYTES):
            return data
        raise BenchmarkError(f"cellcube closed the connection instead of answering {route}")


def request(
    method: str, route: str, body: str = "", content_type: str = "application/json"
) -> bytes:
    data = body.encode()
    lines = [f"{method} {route} HTTP/1.1", f"Host: {HOST}"]
    if data:
        lines += [f"Content-Type: {content_type}", f"Content-Length: {len(data)}"]
    return "\r\n".join(lines).encode() + END_OF_HEAD + data


def status(head: bytes) -> int:
    return int(head.split(maxsplit=2)[1])


def body_bytes(head: bytes) -> int:
    if length := CONTENT_LENGTH.search(head):
        return int(length[1])
    raise BenchmarkError(f"cellcube sent a message with no Content-Length: {head!r}")
