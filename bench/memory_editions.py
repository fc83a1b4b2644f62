"""Makes editions of the risk workload: the same trade ids with other numbers, and their answers."""

import logging
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import risk_workload as risk
from contender import Expected
from live_ledger import QUERIES, Ledger
from options import Options
from risk_workload import Query


@dataclass(frozen=True)
class Edition:
    data: Path
    answers: dict[Query, Expected]


@cache
def edition(options: Options, number: int) -> Edition:
    """Edition 0 is the risk workload itself."""
    logging.info("preparing edition %d of the trades, and its answers", number)
    seed = options.seed + number
    data = risk.parquet_file(options.work_dir, options.trades, seed)
    ledger = Ledger(data, seed)
    return Edition(data, {query: ledger.expected(query) for query in QUERIES})
