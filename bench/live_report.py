"""Turns the results of the live workload into Markdown."""

from dataclasses import astuple
from statistics import median

import live_partials
import live_rollups
import live_shop
import live_targets
import risk_workload as risk
import shop_workload as shop
from live_benchmark import Results
from live_rollups import PAUSE_SECS, QUERIES_PER_ROUND
from live_stream import Flow, rate_per_sec
from options import Options
from report import machine, megabytes, milliseconds, table, title
from timing import percentile

STREAM_HEADER = ("corrections a second", "in the slowest round", "errors")


def render(results: Results, options: Options) -> str:
    versions = {"cellcube": results.version}
    sections = []
    if results.rollups:
        versions |= results.rollups.versions
        sections += ["### Rollups", _rollups(results.rollups, options)]
        sections += ["### The first query after a correction", _first_queries(results.rollups)]
        sections += ["### Memory of the rollups", _memory(results.rollups)]
    if results.scale:
        sections += ["### Ten times the trades", _scale(results.scale)]
    if results.partials:
        sections += ["### Partial cache", _partials(results.partials, options)]
    if results.shop:
        versions |= results.shop.versions
        sections += ["### Shop", _shop(results.shop, options)]
    opening = (
        f"Seed {options.seed}, on {machine()}, which the clients share.\n"
        f"{', '.join(f'{title(name)} {version}' for name, version in versions.items())}.\n"
        f"Times are in ms, and are medians of {options.rounds} rounds unless a table says "
        f"otherwise. Under the stream of corrections, a round is the median of {QUERIES_PER_ROUND} "
        f"queries, with a pause of {PAUSE_SECS * 1000:g} ms before each."
    )
    targets = live_targets.render(results, options)
    return "\n\n".join(["## Live workload", opening, *sections, "### Targets", targets])


def _stream(flows: list[Flow]) -> list[str]:
    slowest = min(rate_per_sec([flow]) for flow in flows)
    errors = f"{sum(flow.errors for flow in flows):,} of {sum(flow.sent for flow in flows):,}"
    return [f"{rate_per_sec(flows):,.0f}", f"{slowest:,.0f}", errors]


def _rollups(results: live_rollups.Results, options: Options) -> str:
    rows = []
    for query, flows in results.flows.items():
        ours, theirs = (results.timings[query, name] for name in ("cellcube", "clickhouse"))
        times = milliseconds(ours.median_ms), milliseconds(theirs.median_ms)
        rows.append([query, *times, theirs.form, *_stream(flows)])
    return (
        f"{options.trades:,} trades × {risk.SCENARIOS} scenarios "
        f"({megabytes(risk.vector_bytes(options.trades))}). cellcube answers under the stream, and "
        "ClickHouse scans at rest.\n\n"
        + table(["work", "cellcube", "ClickHouse", "its fastest form", *STREAM_HEADER], rows)
    )


def _first_queries(results: live_rollups.Results) -> str:
    rows = (
        [name, f"{len(times):,}", *(milliseconds(percentile(times, p)) for p in (50, 99, 100))]
        for name, times in results.first_ms.items()
    )
    return (
        "VaR by desk from the rollup. An answer without the correction would have ended the run."
        "\n\n" + table(["when", "samples", "median", "99th percentile", "longest"], rows)
    )


def _memory(results: live_rollups.Results) -> str:
    built = {rollup.name: rollup.bytes for rollup in results.built}
    rows = (
        [r.name, f"{r.groups:,}", f"{built[r.name] / 1e6:,.1f}", f"{r.bytes / 1e6:,.1f}"]
        for r in results.corrected
    )
    resident = (f"{megabytes(size)} {when}" for when, size in results.resident_bytes.items())
    return (
        f"They were ready in {milliseconds(results.build_ms)} ms. The sizes are those that "
        f"`system.rollups` gives.\nThe server's resident memory is {', '.join(resident)}.\n\n"
        + table(["rollup", "groups", "MB once built", "MB after the corrections"], rows)
    )


def _scale(scale: live_rollups.Scale) -> str:
    rows = (
        [f"{trades:,}", milliseconds(timing.median_ms), *_stream(scale.flows[trades])]
        for trades, timing in scale.timings.items()
    )
    return table(["trades", "VaR by desk", *STREAM_HEADER], rows)


def _partials(rounds: list[live_partials.Round], options: Options) -> str:
    medians = [milliseconds(median(times)) for times in zip(*map(astuple, rounds), strict=True)]
    return (
        f"VaR by desk over {options.trades:,} trades with `rollups=off`. Medians of {len(rounds)} "
        "rounds, each on a new server.\n\n"
        + table(["`cache=off`", "the first time", "again, after one correction"], [medians])
    )


def _shop(results: live_shop.Results, options: Options) -> str:
    names = list(results.versions)
    rows = []
    for query in shop.Query:
        chosen = results.chosen_orders[query]
        row = [query, f"{chosen:,} ({chosen / options.orders:.3%})"]
        for name in names:
            timing = results.timings[query, name]
            form = f" ({timing.form})" if name in live_shop.PEERS else ""
            row.append(milliseconds(timing.median_ms) + form)
        rows.append(row)
    memory = (megabytes(results.memory[name].resident_bytes) for name in names)
    rows.append(["resident memory", "", *memory])
    four_ms, two_ms = (milliseconds(results.first_ms[query]) for query in shop.Query)
    return (
        f"{options.orders:,} orders; the count and the amount by region. The peers hold the orders "
        "in several layouts, to choose from.\n\n"
        + table(["work", "orders chosen", *map(title, names)], rows)
        + f"\n\ncellcube's very first query, on four attributes, took {four_ms} ms, and its next, "
        f"on two, {two_ms} ms. Before them its resident memory was "
        f"{megabytes(results.unqueried_bytes)}."
    )
