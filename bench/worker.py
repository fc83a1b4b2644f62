"""Runs a peer in a long-lived process, so that no two engines share threads or an allocator.

The worker loads the data and sends its version. It then answers one pickled request at a time:
`(query, None)` with the names of the forms, and `(query, form)` with the milliseconds and the rows.
The clock runs inside the worker and stops once the engine holds its result, so a peer pays neither
for the pipe nor for turning that result into Python rows.
"""

import functools
import importlib
import multiprocessing
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

from contender import BenchmarkError, Rows


class Peer(Protocol):
    """What a peer's module returns from `load(path)`."""

    version: str

    def forms(self, query: str) -> Mapping[str, Callable[[], Any]]:
        """Returns each form by name, as a function that gives the engine's own kind of result."""

    def rows(self, result: Any) -> Rows: ...


class Worker:
    """The contender for the peer that `module` defines. Only the worker imports that module."""

    def __init__(self, name: str, module: str, data: Path) -> None:
        self.name = name
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, module, data), daemon=True)
        self._process.start()
        far_end.close()
        assert self._process.pid is not None
        self.pid = self._process.pid
        self.version: str = self._exchange(None)

    def forms(self, query: str) -> list[str]:
        return list(self._exchange((query, None)))

    def run(self, query: str, form: str) -> tuple[float, Rows]:
        elapsed_ms, rows = self._exchange((query, form))
        return elapsed_ms, rows

    def close(self) -> None:
        self._pipe.close()
        self._process.join(timeout=10)
        self._process.kill()
        self._process.join()

    def _exchange(self, request: tuple[str, str | None] | None) -> Any:
        try:
            if request is not None:
                self._pipe.send(request)
            return self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise BenchmarkError(
                f"the {self.name} worker ended with code {self._process.exitcode}; "
                "if that is -9, memory ran out: lower the size, or choose fewer peers with --only"
            ) from None


def _serve(pipe: Connection, module: str, data: Path) -> None:
    peer: Peer = importlib.import_module(module).load(data)
    forms = functools.cache(peer.forms)
    pipe.send(peer.version)
    while True:
        try:
            query, form = pipe.recv()
        except EOFError:
            return
        pipe.send(list(forms(query)) if form is None else _time(peer, forms(query)[form]))


def _time(peer: Peer, form: Callable[[], Any]) -> tuple[float, Rows]:
    start = time.perf_counter()
    result = form()
    elapsed_ms = (time.perf_counter() - start) * 1000
    return elapsed_ms, peer.rows(result)
