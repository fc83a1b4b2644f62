"""Times VaR by desk while the server compacts, and at rest over the same live rows.

Each round deletes a new random share of the trades, which takes every segment past the garbage
factor, and ends by loading them again. Replacing them instead would time the server's reading of
that load, and its checkpoint, along with the compaction.
"""

import logging
import time
from dataclasses import dataclass
from itertools import pairwise

import cellcube_driver
import processes
from contender import BenchmarkError, Expected
from live_client import Client, Source
from live_trades import Trades, serving
from options import Options
from risk_workload import Query

DELETED_SHARE = 0.3
PRIME = 1_000_003  # Multiplying the ids modulo a prime picks a share that SQL can name.
DELETED_BELOW = round(DELETED_SHARE * PRIME)
WANTED_SAMPLES = 200
SAMPLING_SECS = 75  # No round starts later.
STALL_SECS = 2  # Compaction is over once the garbage is gone, or has not fallen for this long.
GARBAGE_SQL = "SELECT sum(garbage_bytes) FROM system.memory WHERE column_name = 'pnl'"


@dataclass(frozen=True)
class Round:
    """Has as many times at rest as during compaction, so that their tails are comparable."""

    live_rows: int
    compacting_ms: list[float]
    at_rest_ms: list[float]
    compaction_secs: float


@dataclass(frozen=True)
class Reading:
    garbage_bytes: int
    at_secs: float


def run(options: Options) -> list[Round]:
    """Leaves out any round whose compaction was over before a query could meet it."""
    rounds: list[Round] = []
    with serving(options, options.trades) as trades:
        deadline = time.monotonic() + SAMPLING_SECS
        while True:
            multiplier = int(trades.ledger.rng.integers(PRIME // 10, PRIME))
            if (done := _round(trades, multiplier)).compacting_ms:
                rounds.append(done)
            samples = sum(len(each.compacting_ms) for each in rounds)
            logging.info("compaction: %d samples of %d", samples, WANTED_SAMPLES)
            if samples >= WANTED_SAMPLES or time.monotonic() > deadline:
                return rounds
            flags = "--where", _condition(multiplier), cellcube_driver.NO_CHECKPOINT
            binary = options.cellcube_binary
            cellcube_driver.load(binary, trades.store, "trades", trades.data, None, *flags)


def pooled(rounds: list[Round]) -> tuple[list[float], list[float]]:
    """Returns the times of all rounds during compaction, and those at rest."""
    return (
        [ms for each in rounds for ms in each.compacting_ms],
        [ms for each in rounds for ms in each.at_rest_ms],
    )


def _condition(multiplier: int) -> str:
    return f"trade_id * {multiplier} % {PRIME} < {DELETED_BELOW}"


def _round(trades: Trades, multiplier: int) -> Round:
    deleted = trades.ledger.trade_ids * multiplier % PRIME < DELETED_BELOW
    expected = trades.ledger.expected_among(Query.BY_DESK, ~deleted)
    with trades.connect() as client:
        trades.checked(client, Query.BY_DESK, Source.SCAN)
    processes.wait_until_at_rest(trades.server.pid)

    with trades.connect() as client:
        if (removed := client.delete(_condition(multiplier))) != deleted.sum():
            raise BenchmarkError(f"a delete removed {removed} trades instead of {deleted.sum()}")
        compacting_ms, compaction_secs = _while_compacting(client, expected)
    processes.wait_until_at_rest(trades.server.pid)

    with trades.connect() as client:
        _checked(client, expected)
        at_rest_ms = []
        for _ in compacting_ms:
            _read_garbage(client)  # For the same pause between queries.
            at_rest_ms.append(_checked(client, expected))
    return Round(len(deleted) - removed, compacting_ms, at_rest_ms, compaction_secs)


def _while_compacting(client: Client, expected: Expected) -> tuple[list[float], float]:
    """Returns the times of the queries from the first to the last in which the garbage fell.

    With them come the seconds until that last fall.
    """
    readings, times_ms = [_read_garbage(client)], []
    lowest = readings[0]
    while lowest.garbage_bytes and time.monotonic() < lowest.at_secs + STALL_SECS:
        times_ms.append(_checked(client, expected))
        readings.append(_read_garbage(client))
        if readings[-1].garbage_bytes < lowest.garbage_bytes:
            lowest = readings[-1]
    falls = [
        number
        for number, (before, after) in enumerate(pairwise(readings))
        if after.garbage_bytes < before.garbage_bytes
    ]
    counted_ms = times_ms[falls[0] : falls[-1] + 1] if falls else []
    return counted_ms, lowest.at_secs - readings[0].at_secs


def _read_garbage(client: Client) -> Reading:
    _, rows = client.sql(GARBAGE_SQL)
    return Reading(rows[0][0], time.monotonic())


def _checked(client: Client, expected: Expected) -> float:
    elapsed_ms, rows = client.ask(Query.BY_DESK, Source.SCAN)
    expected.check(rows, "cellcube, after a delete,")
    return elapsed_ms
