"""Replaces every row of a served table again and again, and watches the server's memory."""

import logging
import time
from dataclasses import dataclass

import cellcube_driver
import processes
import risk_workload as risk
from live_client import Source
from live_trades import Trades, serving
from memory_editions import Edition, edition
from options import Options
from risk_workload import Query

ROUNDS = 6
MEMORY_RATIO = 1.5
MEMORY_ALLOWANCE_BYTES = 250_000_000
SETTLE_SECS = 180


@dataclass(frozen=True)
class Results:
    before_bytes: int
    round_bytes: list[int]
    allowed_bytes: float
    # From the last load's end until the memory was under what is allowed, or the wait was given up.
    waited_secs: float
    final_bytes: int
    peak_bytes: int


def run(options: Options) -> Results:
    editions = [edition(options, 0), edition(options, 1)]
    allowed_bytes = MEMORY_RATIO * risk.vector_bytes(options.trades) + MEMORY_ALLOWANCE_BYTES
    with serving(options, options.trades) as trades:
        pid = trades.server.pid
        trades.build_rollups()
        trades.check_rollups_and_scans()
        before_bytes = processes.memory(pid).resident_bytes

        round_bytes = []
        for number in range(1, ROUNDS + 1):
            logging.info("replace: round %d of %d", number, ROUNDS)
            current = editions[number % 2]
            binary, flag = options.cellcube_binary, cellcube_driver.NO_CHECKPOINT
            cellcube_driver.load(binary, trades.store, "trades", current.data, None, flag)
            loaded = time.monotonic()
            _check(trades, current)
            processes.wait_until_idle([pid])
            round_bytes.append(processes.memory(pid).resident_bytes)

        logging.info("replace: waiting up to %d s for the memory to fall", SETTLE_SECS)
        while True:
            memory, waited_secs = processes.memory(pid), time.monotonic() - loaded
            if memory.resident_bytes < allowed_bytes or waited_secs > SETTLE_SECS:
                break
            time.sleep(cellcube_driver.POLL_SECS)
        _check(trades, current)
    return Results(
        before_bytes=before_bytes,
        round_bytes=round_bytes,
        allowed_bytes=allowed_bytes,
        waited_secs=waited_secs,
        final_bytes=memory.resident_bytes,
        peak_bytes=memory.peak_bytes,
    )


def _check(trades: Trades, current: Edition) -> None:
    with trades.connect() as client:
        for source in (Source.SCAN, Source.ROLLUP):
            _, rows = client.ask(Query.BY_DESK, source)
            current.answers[Query.BY_DESK].check(rows, f"cellcube, with {source} after a load,")
