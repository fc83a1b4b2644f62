"""Judges cellcube's targets on the live workload."""

from statistics import median

import live_partials
import live_rollups
import live_shop
import risk_workload as risk
import shop_workload as shop
from live_benchmark import Results
from live_stream import CORRECTIONS_PER_SEC, Flow, rate_per_sec
from options import Options
from report import Finding, megabytes, milliseconds, speedup, table, target_row
from risk_workload import Query
from timing import percentile

SPEEDUPS_OVER_CLICKHOUSE = {Query.BY_DESK: 25.0, Query.BY_BOOK: 8.0}
SLOWDOWN_AT_TEN_TIMES = 1.5
FIRST_QUERY_MS = 20
SHARE_OF_VECTORS = 0.25
SHOP_SPEEDUP = 10.0
CACHE_SPEEDUP = 10.0
LEAST_SHARE_OF_RATE = 0.95


def render(results: Results, options: Options) -> str:
    rollups, scale, partials = results.rollups, results.scale, results.partials
    rows = [
        *(
            target_row(
                f"{query} from a rollup, under {CORRECTIONS_PER_SEC:,} corrections a second",
                f"{needed:g} × as fast as ClickHouse's scan at rest",
                _rollup(rollups, query, needed) if rollups else [],
            )
            for query, needed in SPEEDUPS_OVER_CLICKHOUSE.items()
        ),
        target_row(
            "the same by desk, at ten times the trades",
            f"at most {SLOWDOWN_AT_TEN_TIMES:g} × the time",
            _scale(scale) if scale else [],
        ),
        target_row(
            "the first query after a correction's acknowledgement",
            f"holds it, and returns within {FIRST_QUERY_MS} ms at the 99th percentile",
            _first_queries(rollups) if rollups else [],
        ),
        target_row(
            "memory of the two rollups",
            f"at most {SHARE_OF_VECTORS:.0%} of the raw vectors",
            _memory(rollups, options) if rollups else [],
        ),
        target_row(
            f"{shop.Query.FOUR}, no rollup",
            f"{SHOP_SPEEDUP:g} × as fast as the faster of DuckDB and ClickHouse",
            _shop(results.shop, shop.Query.FOUR, SHOP_SPEEDUP) if results.shop else [],
        ),
        target_row(
            f"{shop.Query.TWO}, no rollup",
            "ahead of both",
            _shop(results.shop, shop.Query.TWO, 1.0) if results.shop else [],
        ),
        target_row(
            "VaR by desk with `rollups=off`, again after one correction",
            f"{CACHE_SPEEDUP:g} × as fast as the first time",
            _partials(partials) if partials else [],
        ),
    ]
    return table(["work", "target", "measured", "verdict"], rows)


def _stream(flows: list[Flow]) -> list[Finding]:
    """A time under a weaker stream than the target names does not count."""
    rate, errors = rate_per_sec(flows), sum(flow.errors for flow in flows)
    steady = rate >= LEAST_SHARE_OF_RATE * CORRECTIONS_PER_SEC
    failures = [Finding(f"{errors:,} failed", met=False)] if errors else []
    return [Finding(f"{rate:,.0f} corrections a second", steady), *failures]


def _rollup(results: live_rollups.Results, query: Query, needed: float) -> list[Finding]:
    times = {name: results.timings[query, name].median_ms for name in ("cellcube", "clickhouse")}
    return speedup(times, "clickhouse", needed) + _stream(results.flows[query])


def _scale(scale: live_rollups.Scale) -> list[Finding]:
    small, large = scale.timings
    ratio = scale.timings[large].median_ms / scale.timings[small].median_ms
    slowdown = Finding(f"{ratio:.2f} × the time", ratio <= SLOWDOWN_AT_TEN_TIMES)
    return [slowdown, *_stream(scale.flows[small]), *_stream(scale.flows[large])]


def _first_queries(results: live_rollups.Results) -> list[Finding]:
    findings = []
    for when, times in results.first_ms.items():
        tail_ms = percentile(times, 99)
        findings.append(Finding(f"{milliseconds(tail_ms)} ms {when}", tail_ms <= FIRST_QUERY_MS))
    return findings + _stream(results.first_flows)


def _memory(results: live_rollups.Results, options: Options) -> list[Finding]:
    used_bytes = max(sum(r.bytes for r in seen) for seen in (results.built, results.corrected))
    share = used_bytes / risk.vector_bytes(options.trades)
    return [Finding(f"{share:.1%}: {megabytes(used_bytes)}", 0 < share <= SHARE_OF_VECTORS)]


def _shop(results: live_shop.Results, query: shop.Query, needed: float) -> list[Finding]:
    times = {name: results.timings[query, name].median_ms for name in results.versions}
    return speedup(times, min(live_shop.PEERS, key=times.__getitem__), needed)


def _partials(rounds: list[live_partials.Round]) -> list[Finding]:
    ratio = median(r.first_ms for r in rounds) / median(r.again_ms for r in rounds)
    return [Finding(f"{ratio:.2f} × as fast", ratio >= CACHE_SPEEDUP)]
