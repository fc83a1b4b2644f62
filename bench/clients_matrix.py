"""Loads the risk workload from a numpy matrix, beside `cellcube load` of its Parquet file."""

import logging
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq

import cellcube
import cellcube_driver
import risk_answers
import risk_workload as risk
from options import Options
from report import Finding, megabytes, milliseconds, table, target_row
from risk_benchmark import CHECKPOINTED_LOAD, LOAD, cellcube_loads, cellcube_sql

MOST_RATIO = 1.5
# What Python is timed at, and the load of the file that it is held against.
PAIRS = {"`load`": LOAD, "`open`, `load` and `close`": CHECKPOINTED_LOAD}


def run(options: Options) -> tuple[str, list[list[str]]]:
    """Returns a table of figures, and rows of targets."""
    os.environ["CELLCUBE_BIN"] = str(options.cellcube_binary)
    data = risk.parquet_file(options.work_dir, options.trades, options.seed)
    file_store, matrix_store = data.with_suffix(".store"), data.with_suffix(".matrix-store")
    load_matrix = partial(
        cellcube.Database.load,
        table="trades",
        data=pq.read_table(data, columns=["trade_id", *risk.TEXT_COLUMNS]),
        matrix={"pnl": risk.read_matrix(data, options.trades)},
        key="trade_id",
    )
    commands = cellcube_loads(options, data, file_store)
    samples: dict[str, list[float]] = {work: [] for work in [*PAIRS, *commands]}
    for number in range(options.load_rounds):
        logging.info("loads: round %d of %d", number + 1, options.load_rounds)
        for work, entrant in commands.items():
            samples[work].append(entrant.trial())
        for work, elapsed_ms in zip(PAIRS, _time(matrix_store, load_matrix), strict=True):
            samples[work].append(elapsed_ms)
    _check(data, [file_store, matrix_store])
    cellcube_driver.remove_store(matrix_store)

    rows, targets = [], []
    for work, rival in PAIRS.items():
        own_ms, rival_ms = median(samples[work]), median(samples[rival])
        rows.append([work, milliseconds(own_ms), commands[rival].form, milliseconds(rival_ms)])
        ratio = Finding(f"{own_ms / rival_ms:.2f} ×", own_ms <= MOST_RATIO * rival_ms)
        target = f"at most {MOST_RATIO} × {commands[rival].form}"
        targets.append(target_row(f"a matrix from Python, {work}", target, [ratio]))
    size = f"{options.trades:,} × {risk.SCENARIOS}, {megabytes(risk.vector_bytes(options.trades))}"
    return table([f"a matrix of {size}", "ms", "its Parquet file", "ms"], rows), targets


def _time(store: Path, load: Callable[[cellcube.Database], object]) -> tuple[float, float]:
    """Returns the milliseconds of each of `PAIRS`."""
    cellcube_driver.remove_store(store)
    os.sync()  # Or this load would wait for the disk to finish what came before it.
    start = time.perf_counter()
    with cellcube.open(store) as database:
        opened = time.perf_counter()
        load(database)
        loaded = time.perf_counter()
    return (loaded - opened) * 1000, (time.perf_counter() - start) * 1000


def _check(data: Path, stores: list[Path]) -> None:
    answers, sql = risk_answers.expected(data), cellcube_sql()
    for store in stores:
        with cellcube.open(store) as database:
            for query, expected in answers.items():
                rows = [list(row.values()) for row in database.sql(sql[query]).to_dicts()]
                expected.check(rows, f'{store.name}, asked for "{query}",')
