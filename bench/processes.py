"""Reads from Linux what the contenders' processes use."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

QUIET_SECS = 0.05  # Five of the kernel's accounting ticks.
PATIENCE_SECS = 10
REST_PATIENCE_SECS = 60


@dataclass(frozen=True)
class Memory:
    resident_bytes: int
    peak_bytes: int


def memory(pid: int) -> Memory:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    kib = {line.split(":")[0]: int(line.split()[1]) for line in lines if line.endswith(" kB")}
    return Memory(resident_bytes=kib["VmRSS"] * 1024, peak_bytes=kib["VmHWM"] * 1024)


def wait_until_idle(pids: Sequence[int], patience_secs: float = PATIENCE_SECS) -> None:
    """Waits until none of the processes uses the CPU.

    Thread pools spin and allocators return pages for a while after a query. That would be charged
    to whichever contender came next.
    """
    deadline = time.monotonic() + patience_secs
    while True:
        before = {pid: _cpu_ticks(pid) for pid in pids}
        time.sleep(QUIET_SECS)
        busy = [pid for pid in pids if _cpu_ticks(pid) != before[pid]]
        if not busy:
            return
        if time.monotonic() > deadline:
            logging.warning("processes %s never fall idle, so the next timing is suspect", busy)
            return


def wait_until_at_rest(pid: int) -> None:
    """Waits out longer work, such as a checkpoint, which uses no CPU while the disk is busy."""
    wait_until_idle([pid], REST_PATIENCE_SECS)
    os.sync()
    wait_until_idle([pid], REST_PATIENCE_SECS)


def _cpu_ticks(pid: int) -> int:
    # The command's name may hold spaces, so count the fields from its closing bracket.
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system = fields[11:13]
    return int(user) + int(system)
