"""Turns the results of the risk workload into Markdown, and judges cellcube's targets."""

import risk_workload as risk
from options import PEERS, Options
from report import Finding, machine, megabytes, milliseconds, speedup, table, target_row, title
from risk_benchmark import LOADS, READ, Results
from risk_workload import Query

# Each query's greatest multiple of the read limit, and whether it must also beat every peer.
SCAN_TARGETS = {
    Query.EVERYTHING: (1.25, False),
    Query.BY_DESK: (1.25, True),
    Query.BY_BOOK: (2.0, True),
}
SPEEDUPS_OVER_CLICKHOUSE = {Query.SLICE: 1.5, Query.WORST_TRADES: 5.0}
MEMORY_RATIO = 1.15
MEMORY_ALLOWANCE_BYTES = 250_000_000


def render(results: Results, options: Options) -> str:
    versions = ", ".join(f"{title(name)} {version}" for name, version in results.versions.items())
    sections = [
        "## Risk workload",
        f"{options.trades:,} trades × {risk.SCENARIOS} scenarios "
        f"({megabytes(risk.vector_bytes(options.trades))}), seed {options.seed}, on {machine()}.\n"
        f"{versions}.\nTimes are medians in ms. Rounds: {options.rounds} for a query "
        f"(fewer where it takes seconds), {options.load_rounds} for a load.",
        _measurements(results, options.contenders),
        "### Fastest forms",
        _forms(results),
    ]
    if "cellcube" in options.contenders:
        sections += ["### Read limit", _read_limit(results, options), "### Targets"]
        sections.append(_targets(results, options))
    return "\n\n".join(sections)


def _medians(results: Results, work: str) -> dict[str, float]:
    return {name: timing.median_ms for name, timing in results.timings.get(work, {}).items()}


def _measurements(results: Results, names: tuple[str, ...]) -> str:
    rows = []
    for work in (*Query, *LOADS):
        if times := _medians(results, work):
            rows.append([work, *(milliseconds(times[n]) if n in times else "" for n in names)])
    memory = [results.memory[name] for name in names]
    rows.append(["resident memory", *(megabytes(used.resident_bytes) for used in memory)])
    rows.append(["peak resident memory", *(megabytes(used.peak_bytes) for used in memory)])
    note = "DuckDB and Polars hold the vectors twice, in two layouts, to choose from."
    twice = {"duckdb", "polars"}.intersection(names)
    return table(["work", *map(title, names)], rows) + (f"\n\n{note}" if twice else "")


def _forms(results: Results) -> str:
    names = list(results.versions)
    rows = [
        [work, *(timings[name].form if name in timings else "" for name in names)]
        for work in (*Query, *LOADS)
        if (timings := results.timings.get(work))
    ]
    return table(["work", *map(title, names)], rows)


def _full_reads(results: Results) -> dict[str, float]:
    """Returns the times of which the least is the read limit. cellcube's own is not among them."""
    loops = {f"the loop `{name}`": ms for name, ms in _medians(results, READ).items()}
    scans = _medians(results, Query.EVERYTHING)
    return loops | {f"the full scan by {title(p)}": scans[p] for p in PEERS if p in scans}


def _read_limit(results: Results, options: Options) -> str:
    reads = sorted(_full_reads(results).items(), key=lambda read: read[1])
    source, limit_ms = reads[0]
    gb_per_sec = risk.vector_bytes(options.trades) / limit_ms / 1e6
    return (
        f"The read limit is {milliseconds(limit_ms)} ms ({gb_per_sec:.1f} GB/s), from {source}.\n\n"
        + table(["read", "ms"], ([name, milliseconds(ms)] for name, ms in reads))
    )


def _targets(results: Results, options: Options) -> str:
    limit_ms = min(_full_reads(results).values())
    left_out = [peer for peer in PEERS if peer not in options.contenders]
    rows = []
    for query, (multiple, must_lead) in SCAN_TARGETS.items():
        times = _medians(results, query)
        ratio = times["cellcube"] / limit_ms
        target = f"at most {multiple:g} × the read limit"
        findings = [Finding(f"{ratio:.2f} × the limit", ratio <= multiple)]
        if must_lead:
            target += ", and ahead of every peer"
            if peers := [peer for peer in PEERS if peer in times]:
                findings += speedup(times, min(peers, key=times.__getitem__))
        rows.append(target_row(query, target, findings, left_out))

    for query, needed in SPEEDUPS_OVER_CLICKHOUSE.items():
        findings = speedup(_medians(results, query), "clickhouse", needed)
        rows.append(target_row(query, f"{needed:g} × as fast as ClickHouse", findings))
    for load in LOADS:
        rows.append(target_row(load, "ahead of DuckDB", speedup(_medians(results, load), "duckdb")))

    raw_bytes = risk.vector_bytes(options.trades)
    allowed_bytes = MEMORY_RATIO * raw_bytes + MEMORY_ALLOWANCE_BYTES
    used_bytes = results.memory["cellcube"].resident_bytes
    target = f"at most {MEMORY_RATIO} × the raw vectors, plus {megabytes(MEMORY_ALLOWANCE_BYTES)}"
    text = (
        f"{used_bytes / raw_bytes:.2f} × the vectors: "
        f"{megabytes(used_bytes)} of {megabytes(allowed_bytes)} allowed"
    )
    findings = [Finding(text, used_bytes <= allowed_bytes)]
    rows.append(target_row("the server's resident memory", target, findings))
    return table(["work", "target", "measured", "verdict"], rows)
