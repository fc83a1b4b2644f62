"""Serves four business dates under a budget that holds one, beside the latest date all in RAM.

The server with the large budget has a store of its own. On a shared one, the pages that it had
mapped could not be dropped from the page cache, and would serve the other server too.
"""

import logging
import math
import shutil
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cellcube_driver
import page_cache
import processes
import risk_workload as risk
from contender import BenchmarkError, Expected
from live_client import connect
from live_ledger import QUERIES
from memory_editions import Edition, edition
from options import Options
from risk_workload import Query

DATES = ("2026-03-02", "2026-03-03", "2026-03-04", "2026-03-05")
LATEST = DATES[-1]
COLD_SCANS = DATES[:-1] * 2  # In turn, so that none becomes a date that is often read.
MIB = 2**20
BUDGET_RATIO = 1.55
LEAST_BUDGET_MIB = 400
LARGE_BUDGET_MULTIPLE = 4
VAR = f"value_at_risk(sum(pnl), {risk.CONFIDENCE})"
SLICES_SQL = (
    "SELECT slice, state, sum(resident_bytes), sum(swapped_bytes) FROM system.memory "
    "WHERE table_name = 'trades' GROUP BY slice, state ORDER BY slice, state"
)


@dataclass(frozen=True)
class Slice:
    name: str
    state: str
    resident_bytes: int
    swapped_bytes: int


@dataclass(frozen=True)
class Life:
    """What one server under the budget did, from its start to its end."""

    ready_ms: float
    all_dates_ms: float
    cold_scan_ms: list[float]
    latest_ms: list[float]
    in_ram_ms: list[float]
    slices: list[Slice]
    swap_files: int
    peak_bytes: int


@dataclass(frozen=True)
class Results:
    budget_bytes: int
    lives: dict[str, Life]  # By what the server started from.


def run(options: Options) -> Results:
    editions = {date: edition(options, number) for number, date in enumerate(DATES)}
    holding_mib = math.ceil(BUDGET_RATIO * risk.vector_bytes(options.trades) / MIB)
    budget_mib = max(holding_mib, LEAST_BUDGET_MIB)
    binary = options.cellcube_binary
    with TemporaryDirectory(prefix="memory-", dir=options.work_dir) as folder:
        store, latest_store = Path(folder, "dates.store"), Path(folder, "latest.store")
        _load(binary, store, editions)
        _load(binary, latest_store, {LATEST: editions[LATEST]})
        cellcube_driver.checkpoints(store)
        with closing(_serve(binary, latest_store, LARGE_BUDGET_MULTIPLE * budget_mib)) as in_ram:
            _checked(in_ram, editions, LATEST, Query.BY_DESK)
            if any(each.swapped_bytes for each in _slices(in_ram)):
                raise BenchmarkError(f"a large budget left data out of RAM: {_slices(in_ram)}")
            logging.info("dates: serving from checkpoints")
            lives = {"checkpoints": _life(binary, store, budget_mib, editions, in_ram)}
            logging.info("dates: serving from the log")
            shutil.rmtree(cellcube_driver.checkpoints(store))
            lives["the log"] = _life(binary, store, budget_mib, editions, in_ram)
    return Results(budget_mib * MIB, lives)


def _load(binary: Path, store: Path, editions: dict[str, Edition]) -> None:
    for date, each in editions.items():
        logging.info("dates: loading %s into %s", date, store.name)
        flags = "--slicer", "business_date", "--set", f"business_date={date}"
        cellcube_driver.load(binary, store, "trades", each.data, "trade_id", *flags)


def _serve(binary: Path, store: Path, budget_mib: int) -> cellcube_driver.Server:
    return cellcube_driver.Server(binary, store, flags=("--memory", f"{budget_mib}MiB"))


def _life(
    binary: Path,
    store: Path,
    budget_mib: int,
    editions: dict[str, Edition],
    in_ram: cellcube_driver.Server,
) -> Life:
    start = time.perf_counter()
    with closing(_serve(binary, store, budget_mib)) as server:
        ready_ms = (time.perf_counter() - start) * 1000
        for date in DATES:
            for query in QUERIES:
                _checked(server, editions, date, query)
        all_dates_ms = _checked_over_all(server, editions)
        processes.wait_until_at_rest(server.pid)

        cold_scan_ms, latest_ms, in_ram_ms = [], [], []
        for date in COLD_SCANS:
            page_cache.drop(store, server.pid)
            cold_scan_ms.append(_checked(server, editions, date, Query.BY_DESK))
            page_cache.drop(store, server.pid)
            # At once: a wait would let the server fetch back what the scan had pushed out.
            latest_ms.append(_checked(server, editions, LATEST, Query.BY_DESK))
            processes.wait_until_idle([server.pid, in_ram.pid])
            in_ram_ms.append(_checked(in_ram, editions, LATEST, Query.BY_DESK))
        return Life(
            ready_ms=ready_ms,
            all_dates_ms=all_dates_ms,
            cold_scan_ms=cold_scan_ms,
            latest_ms=latest_ms,
            in_ram_ms=in_ram_ms,
            slices=_slices(server),
            swap_files=len(page_cache.swap_files(store, server.pid)),
            peak_bytes=server.stop(),
        )


def _checked(
    server: cellcube_driver.Server, editions: dict[str, Edition], date: str, query: Query
) -> float:
    key = risk.GROUP_KEYS[query]
    sql = f"SELECT {key}, {VAR} FROM trades WHERE business_date = '{date}' GROUP BY {key}"
    return _ask(server, sql, editions[date].answers[query])


def _checked_over_all(server: cellcube_driver.Server, editions: dict[str, Edition]) -> float:
    sql = f"SELECT business_date, desk, {VAR} FROM trades GROUP BY business_date, desk"
    rows = [(date, *row) for date in DATES for row in editions[date].answers[Query.BY_DESK].rows]
    return _ask(server, sql, Expected(rows))


def _ask(server: cellcube_driver.Server, sql: str, expected: Expected) -> float:
    with connect(server.port) as client:
        elapsed_ms, rows = client.sql(sql)
    expected.check(rows, f"cellcube, asked `{sql}`,")
    return elapsed_ms


def _slices(server: cellcube_driver.Server) -> list[Slice]:
    with connect(server.port) as client:
        return [Slice(*row) for row in client.sql(SLICES_SQL)[1]]
