"""Times the partial cache: a scan with the cache empty, and the same query after one correction."""

import logging
from dataclasses import dataclass

import processes
from live_client import Source
from live_trades import serving
from options import Options
from risk_workload import Query

WARM_UPS = 3


@dataclass(frozen=True)
class Round:
    uncached_ms: float  # With `cache=off`. It shows what filling the cache costs the first time.
    first_ms: float
    again_ms: float


def run(options: Options) -> list[Round]:
    """Gives each round a new server, so its cache is empty. The store has no rollups."""
    rounds = []
    with serving(options, options.trades) as trades:
        for number in range(options.restarts):
            logging.info("partials: round %d of %d", number + 1, options.restarts)
            if number:
                trades.restart()
            with trades.connect() as client:
                times_ms = []
                for source in (*[Source.SCAN] * WARM_UPS, Source.PARTIAL_CACHE):
                    processes.wait_until_idle([trades.server.pid])
                    times_ms.append(trades.checked(client, Query.BY_DESK, source))
                trades.correct_one(client)
                times_ms.append(trades.checked(client, Query.BY_DESK, Source.PARTIAL_CACHE))
            rounds.append(Round(*times_ms[-3:]))
    return rounds
