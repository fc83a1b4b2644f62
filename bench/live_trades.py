"""Serves a copy of the risk workload's store, beside a ledger of the same trades.

Corrections go to the copy, so every run starts from the same store, with or without `--skip-load`.
"""

import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import cellcube_driver
import risk_workload as risk
from contender import BenchmarkError
from live_client import Client, Rollup, Source, connect
from live_ledger import QUERIES, Ledger
from options import Options
from risk_workload import Query

MODEL = f"""\
[cubes.risk]
table = "trades"
rollups = [["desk"], ["book"]]
measures.var_99 = "value_at_risk(sum(pnl), {risk.CONFIDENCE})"
"""
BUILD_PATIENCE_SECS = 120


class Trades:
    def __init__(self, options: Options, count: int, folder: Path) -> None:
        logging.info("preparing %s trades and their answers", f"{count:,}")
        self.folder = folder
        self.data = risk.parquet_file(options.work_dir, count, options.seed)
        self._binary = options.cellcube_binary
        self.store = folder / "trades.store"
        loaded = cellcube_driver.load_or_reuse(
            self._binary, "trades", self.data, "trade_id", options.skip_load
        )
        shutil.copytree(loaded, self.store)
        self.ledger = Ledger(self.data, options.seed)
        os.sync()  # Or the corrections would wait for the disk to finish the copy.
        self.server = cellcube_driver.Server(self._binary, self.store)

    def connect(self) -> AbstractContextManager[Client]:
        return connect(self.server.port)

    def restart(self) -> None:
        self.server.close()
        self.server = cellcube_driver.Server(self._binary, self.store)

    def close(self) -> None:
        self.server.close()

    def build_rollups(self, model: str = MODEL) -> float:
        """Applies the model, and returns the milliseconds until its rollups were ready."""
        start = time.monotonic()
        cellcube_driver.apply(self._binary, self.store, model)
        while [rollup.state for rollup in self.rollups()] != ["ready"] * len(QUERIES):
            if time.monotonic() > start + BUILD_PATIENCE_SECS:
                raise BenchmarkError(f"after {BUILD_PATIENCE_SECS} s, {self.rollups()} is unready")
            time.sleep(cellcube_driver.POLL_SECS)
        elapsed_ms = (time.monotonic() - start) * 1000
        with self.connect() as client:
            for query in QUERIES:
                if "rollup=[" not in (plan := client.plan(query, Source.ROLLUP)):
                    raise BenchmarkError(f'the plan of "{query}" names no rollup:\n{plan}')
        return elapsed_ms

    def rollups(self) -> list[Rollup]:
        with self.connect() as client:
            return client.rollups()

    @contextmanager
    def expecting_hits(self, queries: int) -> Iterator[None]:
        """Checks that so many of the block's queries used a rollup. If 0, then none may."""
        before = sum(rollup.hits for rollup in self.rollups())
        yield
        hits = sum(rollup.hits for rollup in self.rollups()) - before
        if hits < queries or (hits and not queries):
            raise BenchmarkError(f"the rollups had {hits} hits instead of {queries}")

    def checked(self, client: Client, query: Query, source: Source) -> float:
        """Asks, checks the answer against the ledger, and returns the milliseconds taken."""
        elapsed_ms, rows = client.ask(query, source)
        self.ledger.expected(query).check(rows, f'cellcube, asked for "{query}" with {source},')
        return elapsed_ms

    def check_rollups_and_scans(self) -> None:
        for source, hits in ((Source.ROLLUP, len(QUERIES)), (Source.SCAN, 0)):
            with self.expecting_hits(hits), self.connect() as client:
                for query in QUERIES:
                    self.checked(client, query, source)

    def correct_one(self, client: Client, desk: str | None = None) -> None:
        """Corrects a random trade, and returns as soon as that is acknowledged."""
        correction = self.ledger.new_correction(desk)
        self.ledger.apply(correction)
        if (changed := client.correct(self.ledger.csv([correction]))) != 1:
            raise BenchmarkError(f"a correction changed {changed} trades instead of one")


@contextmanager
def serving(options: Options, count: int) -> Iterator[Trades]:
    # Not in the system's temporary folder, which may be memory, where a commit costs nothing.
    with (
        TemporaryDirectory(prefix="live-", dir=options.work_dir) as folder,
        closing(Trades(options, count, Path(folder))) as trades,
    ):
        yield trades
