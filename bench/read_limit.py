"""Drives the `read-limit` binary, whose loops do nothing but read memory on all cores.

The binary fills its memory and prints the names of its loops on one line. For each name that it is
then sent, it runs that loop once and prints the milliseconds. It exits at the end of its input.
"""

import subprocess
from contextlib import suppress
from pathlib import Path

from contender import BenchmarkError


class ReadLoops:
    def __init__(self, binary: Path, size_bytes: int) -> None:
        self._process = subprocess.Popen(
            [binary, str(size_bytes)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.pid = self._process.pid
        self.names = self._read_line().split()

    def run(self, name: str) -> float:
        # If the process has gone, reading its answer says how it ended.
        with suppress(BrokenPipeError):
            print(name, file=self._process.stdin, flush=True)
        return float(self._read_line())

    def close(self) -> None:
        self._process.communicate()

    def _read_line(self) -> str:
        assert self._process.stdout is not None
        line: str = self._process.stdout.readline()
        if not line:
            raise BenchmarkError(f"read-limit ended with code {self._process.wait()}")
        return line
