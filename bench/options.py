"""Holds what the command line chose, for any workload."""

from dataclasses import dataclass
from pathlib import Path

PEERS = ("clickhouse", "duckdb", "polars", "numpy")
CONTENDERS = ("cellcube", *PEERS)


@dataclass(frozen=True)
class Options:
    trades: int
    seed: int
    rounds: int
    load_rounds: int
    contenders: tuple[str, ...]
    skip_load: bool
    cellcube_binary: Path
    read_limit_binary: Path
    work_dir: Path
