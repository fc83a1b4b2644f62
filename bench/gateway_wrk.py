"""Has `wrk` send requests, and check the answers."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cellcube_driver import HOST
from contender import BenchmarkError

SCRIPT = Path(__file__).with_suffix(".lua")


@dataclass(frozen=True)
class Run:
    answered: int
    errors: int
    secs: float
    mean_ms: float
    p99_ms: float

    @property
    def rate_per_sec(self) -> float:
        return self.answered / self.secs


def run(port: int, route: str, connections: int, secs: int, *arguments: str | int | Path) -> Run:
    """With no arguments it repeats `route` as fast as it can. The script explains the others."""
    command = ["wrk", "--threads=1", f"--connections={connections}", f"--duration={secs}s"]
    command += [f"--script={SCRIPT}", f"http://{HOST}:{port}{route}", "--", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    last_line = done.stdout.rstrip().rpartition("\n")[2]
    if done.returncode != 0 or not last_line.startswith("{"):
        raise BenchmarkError(f"wrk failed:\n{done.stdout}{done.stderr}")
    return Run(**json.loads(last_line))
