"""Holds what the command line chose, for any workload."""

from dataclasses import dataclass
from pathlib import Path

PEERS = ("clickhouse", "duckdb", "polars", "numpy")
CONTENDERS = ("cellcube", *PEERS)
PARTS = ("puts", "reads", "trigger")


@dataclass(frozen=True)
class Options:
    workload: str
    seed: int
    rounds: int
    skip_load: bool
    cellcube_binary: Path
    work_dir: Path

    # The risk workload.
    trades: int
    load_rounds: int
    contenders: tuple[str, ...]
    read_limit_binary: Path

    # The cells workload.
    parts: tuple[str, ...]
    cells: int
    write_rounds: int
    write_secs: int
