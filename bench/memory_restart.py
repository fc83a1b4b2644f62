"""Times a new process from its start to its first VaR by desk, beside the load of the same rows."""

import logging
import os
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cellcube_driver
import page_cache
from contender import Expected
from live_client import SQL
from memory_editions import edition
from options import Options
from risk_benchmark import cellcube_loads
from risk_workload import Query
from timing import Entrant, Timing, alternate

WARM = "from starting `serve` to the first answer, warm page cache"
COLD = "the same, with the store's files dropped from the page cache"
ONE_OFF = "a one-off `cellcube sql`, warm page cache"


@dataclass(frozen=True)
class Results:
    loads: dict[str, Timing]
    starts: dict[str, Timing]


def run(options: Options) -> Results:
    trades = edition(options, 0)
    with TemporaryDirectory(prefix="memory-", dir=options.work_dir) as folder:
        store = Path(folder, "trades.store")
        loads = alternate(cellcube_loads(options, trades.data, store), options.load_rounds, "loads")
        cellcube_driver.checkpoints(store)
        os.sync()

        given = options.cellcube_binary, store, trades.answers[Query.BY_DESK]
        logging.info("restart: warming the page cache")
        _serve(*given)
        warm = {
            WARM: Entrant("serve", partial(_serve, *given)),
            ONE_OFF: Entrant("sql", partial(_one_off, *given)),
        }
        starts = alternate(warm, options.restarts, "warm starts")
        # Last, since a cold start may leave part of the store out of the page cache.
        cold = {COLD: Entrant("serve", partial(_serve_cold, *given))}
        return Results(loads, starts | alternate(cold, options.restarts, "cold starts"))


def _serve(binary: Path, store: Path, expected: Expected) -> float:
    with closing(cellcube_driver.Server(binary, store, wait=False)) as server:
        elapsed_ms, rows = server.first_answer(SQL[Query.BY_DESK])
    expected.check(rows, "cellcube, straight after its start,")
    return elapsed_ms


def _serve_cold(binary: Path, store: Path, expected: Expected) -> float:
    page_cache.drop(store)
    return _serve(binary, store, expected)


def _one_off(binary: Path, store: Path, expected: Expected) -> float:
    elapsed_ms, rows = cellcube_driver.sql(binary, store, SQL[Query.BY_DESK])
    expected.check(rows, "`cellcube sql`")
    return elapsed_ms
