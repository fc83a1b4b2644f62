"""Keeps a workload's files between runs."""

from collections.abc import Callable
from pathlib import Path


def cached(path: Path, write: Callable[[Path], None]) -> Path:
    """Returns `path`, which is written only if it does not exist yet."""
    if not path.exists():
        # An interrupted run must not leave a cut-off file under the cached name.
        partial = path.with_suffix(".partial")
        write(partial)
        partial.rename(path)
    return path
