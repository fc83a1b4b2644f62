"""Drops a store's files from the page cache, and no others, so it needs no privilege.

Linux keeps the pages that a process has mapped in. Those count as that process's resident memory.
"""

import os
from contextlib import suppress
from pathlib import Path


def drop(store: Path, server_pid: int | None = None) -> None:
    """Drops the log and the checkpoints, and the swap files of the server, if there is one."""
    swap = swap_files(store, server_pid) if server_pid else []
    for path in (*store.rglob("*"), *swap):
        with suppress(FileNotFoundError):  # A server removes its old checkpoints.
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file.fileno())  # Dirty pages would stay.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def swap_files(store: Path, server_pid: int) -> list[Path]:
    """They are unlinked, so only the server's descriptors lead to them."""
    found = []
    for descriptor in Path(f"/proc/{server_pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            target = descriptor.readlink()
            if target.is_relative_to(store.resolve()) and target.name.endswith(" (deleted)"):
                found.append(descriptor)
    return found
