"""Times answers from rollups while corrections arrive: beside ClickHouse, and at two sizes."""

import logging
import time
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from statistics import median

import processes
from contender import BenchmarkError, Expected
from live_client import Rollup, Source
from live_ledger import QUERIES
from live_stream import Flow, Stream
from live_trades import Trades, serving
from options import Options
from risk_workload import Query
from timing import Entrant, Timing, alternate, enter, when_idle
from worker import Worker

QUERIES_PER_ROUND = 15
SETTLE_SECS = 0.25
# Queries sent back to back would meet few new corrections each, which would flatter a server that
# leaves its work to the next query.
PAUSE_SECS = 0.05


@dataclass(frozen=True)
class Results:
    timings: dict[tuple[Query, str], Timing]  # By the query and the contender.
    flows: dict[Query, list[Flow]]
    first_ms: dict[str, list[float]]  # Of first queries after a correction, by the conditions.
    first_flows: list[Flow]
    build_ms: float
    built: list[Rollup]
    corrected: list[Rollup]
    resident_bytes: dict[str, int]  # The server's, by the moment.
    versions: dict[str, str]


@dataclass(frozen=True)
class Scale:
    """Both are by the number of trades, the smaller first."""

    timings: dict[int, Timing]
    flows: dict[int, list[Flow]]


def run(options: Options) -> Results:
    with (
        serving(options, options.trades) as trades,
        closing(Worker("clickhouse", "risk_clickhouse", trades.data)) as clickhouse,
    ):
        pids = [trades.server.pid, clickhouse.pid]
        resident_bytes = {"with no rollups": _resident_bytes(trades)}
        build_ms = trades.build_rollups()
        built = trades.rollups()
        resident_bytes["once they are built"] = _resident_bytes(trades)
        trades.check_rollups_and_scans()

        streams = {query: Stream(trades) for query in QUERIES}
        entrants = {}
        for query, stream in streams.items():
            # ClickHouse gets no corrections, so it must always give the answer from before them.
            expected = trades.ledger.expected(query)
            entrants[query, clickhouse.name] = enter(clickhouse, query, expected, pids)
            entrants[query, "cellcube"] = _entrant(trades, stream, query, pids)
        timings = alternate(entrants, options.rounds, "rollups")
        trades.check_rollups_and_scans()

        logging.info("timing the first query after a correction")
        processes.wait_until_idle(pids)
        at_rest_ms, _ = _first_queries(trades, options.samples, in_stream=False)
        in_stream_ms, first_flows = _first_queries(trades, options.samples, in_stream=True)
        trades.check_rollups_and_scans()
        resident_bytes["after the corrections"] = _resident_bytes(trades)
        return Results(
            timings=timings,
            flows={query: stream.flows for query, stream in streams.items()},
            first_ms={"at rest": at_rest_ms, "under the stream": in_stream_ms},
            first_flows=first_flows,
            build_ms=build_ms,
            built=built,
            corrected=trades.rollups(),
            resident_bytes=resident_bytes,
            versions={clickhouse.name: clickhouse.version},
        )


def run_scale(options: Options) -> Scale:
    """Compares a quarter of the workload with ten such quarters."""
    quarter = options.trades // 4
    with ExitStack() as running:
        served = {n: running.enter_context(serving(options, n)) for n in (quarter, 10 * quarter)}
        pids = [trades.server.pid for trades in served.values()]
        streams, entrants = {}, {}
        for count, trades in served.items():
            trades.build_rollups()
            trades.check_rollups_and_scans()
            streams[count] = Stream(trades)
            entrants[count] = _entrant(trades, streams[count], Query.BY_DESK, pids)
        timings = alternate(entrants, options.rounds, "scale")
        for trades in served.values():
            trades.check_rollups_and_scans()
        return Scale(timings, {count: stream.flows for count, stream in streams.items()})


def _entrant(trades: Trades, stream: Stream, query: Query, pids: list[int]) -> Entrant:
    return Entrant("a rollup", when_idle(pids, partial(_round, trades, stream, query)))


def _round(trades: Trades, stream: Stream, query: Query) -> float:
    """Returns the median milliseconds of a query during one spell of the stream.

    Which corrections a timed answer should hold is unknown, so only its groups are checked. Its
    figures are checked once the stream has stopped.
    """
    groups = len(trades.ledger.expected(query).rows)
    times_ms = []
    with trades.connect() as client:
        with trades.expecting_hits(QUERIES_PER_ROUND), stream.flowing():
            time.sleep(SETTLE_SECS)
            for _ in range(QUERIES_PER_ROUND):
                time.sleep(PAUSE_SECS)
                elapsed_ms, rows = client.ask(query, Source.ROLLUP)
                if len(rows) != groups:
                    raise BenchmarkError(f'"{query}" gave {len(rows)} rows instead of {groups}')
                times_ms.append(elapsed_ms)
        trades.checked(client, query, Source.ROLLUP)
    return median(times_ms)


def _first_queries(trades: Trades, samples: int, in_stream: bool) -> tuple[list[float], list[Flow]]:
    """Times VaR by desk straight after a correction, and checks that the answer holds it.

    These corrections all go to one desk, which the stream spares, so its figure is always known.
    """
    desk = str(trades.ledger.desks[0])
    stream = Stream(trades, spared_desk=desk)
    times_ms = []
    with (
        trades.expecting_hits(samples),
        stream.flowing() if in_stream else nullcontext(),
        trades.connect() as client,
    ):
        for _ in range(samples):
            trades.correct_one(client, desk)
            elapsed_ms, rows = client.ask(Query.BY_DESK, Source.ROLLUP)
            times_ms.append(elapsed_ms)
            known = trades.ledger.expected(Query.BY_DESK).rows
            if in_stream:
                known, rows = ([row for row in each if row[0] == desk] for each in (known, rows))
            Expected(known).check(rows, "cellcube, straight after acknowledging a correction,")
    return times_ms, stream.flows


def _resident_bytes(trades: Trades) -> int:
    return processes.memory(trades.server.pid).resident_bytes
