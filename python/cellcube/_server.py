"""Runs a private server.

Invariant: only this process holds the server's standard input, and the server stops when that
closes. So it ends with this process, however that ends.
"""

import json
import os
import subprocess
import tempfile
import weakref
from importlib import metadata
from typing import IO

from ._errors import ServerError

LOG_TAIL_BYTES = 4096


class PrivateServer:
    def __init__(self, store: str, memory: str | None) -> None:
        command = [binary(), f"--store={store}", "serve", "--private"]
        command += [] if memory is None else [f"--memory={memory}"]
        # A file, because a pipe that nobody reads would block the server once it was full.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                # Ctrl-C, and a notebook's interrupt, go to the whole of this process's group.
                start_new_session=True,
            )
        except OSError as error:
            self._log.close()
            raise ServerError(
                f"the cellcube binary cannot be run: {error}; "
                "install the package again, or name a binary in CELLCUBE_BIN"
            ) from None
        self.stop = weakref.finalize(self, _stop, self._process, self._log)
        _running.add(self)
        try:
            self.url, self.token = self._announcement()
        except BaseException:
            self.stop()
            raise

    def check(self) -> None:
        """Raises if it has ended by itself."""
        if self.stop.alive and self._process.poll() is not None:
            raise ServerError(
                f"the private server has ended with code {self._process.returncode}; "
                f"open the store again. Its last output:\n{self._last_output()}"
            )

    def _announcement(self) -> tuple[str, str]:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            code = self._process.wait()
            cause = self._last_output().removeprefix("error: ") or f"it ended with code {code}"
            raise ServerError(f"the server did not start: {cause}")
        announced = json.loads(line)
        return announced["url"], announced["token"]

    def _last_output(self) -> str:
        # Seeking would also move the place at which the server writes.
        file = self._log.fileno()
        start = max(0, os.fstat(file).st_size - LOG_TAIL_BYTES)
        return os.pread(file, LOG_TAIL_BYTES, start).decode(errors="replace").strip()

    def _let_go(self) -> None:
        """In a forked child, which may use the server but must neither stop it nor keep it."""
        assert self._process.stdin
        self.stop.detach()
        self._process.stdin.close()


def binary() -> str:
    if named := os.environ.get("CELLCUBE_BIN"):
        return named
    for distribution in metadata.distributions(name="cellcube"):
        for file in distribution.files or ():
            if file.name == "cellcube":
                return str(file.locate())
    raise ServerError(
        "this copy of the package came without the cellcube binary; "
        "install it with pip, or name a binary in CELLCUBE_BIN"
    )


def _stop(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    with log:
        process.communicate()  # Closes its input, and waits for any checkpoint.


def _after_fork() -> None:
    for server in _running:
        server._let_go()


_running: "weakref.WeakSet[PrivateServer]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
