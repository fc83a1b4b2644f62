"""Turns the results of the cells workload into Markdown, and judges cellcube's targets."""

import sqlite3
from statistics import median

from cells_benchmark import Results
from cells_reads import REQUESTS_PER_ROUND, Read, sizes
from cells_trigger import PUTS_PER_SEC
from cells_workload import BODY_BYTES, Fleet, to_json
from options import Options
from report import Finding, machine, milliseconds, table, target_row, title

SPEEDUP_OVER_SQLITE = 2.0
READ_SLOWDOWN = 1.5
DELIVERY_MS = 50
# A round's time includes the wait for its last answer, so its rate is always a little short.
LEAST_SHARE_OF_RATE = 0.99


def render(results: Results, options: Options) -> str:
    sections = [
        "## Cells workload",
        f"Seed {options.seed}, on {machine()}, which the clients share.\n"
        f"cellcube {results.version}, SQLite {sqlite3.sqlite_version}.\n"
        f"Figures are medians. Rounds: {options.write_rounds} of {options.write_secs} s for puts "
        f"and the trigger, {options.rounds} of {REQUESTS_PER_ROUND} requests for reads.",
    ]
    if results.puts:
        sections += ["### Durable puts", _puts(results)]
    if results.reads:
        sections += ["### Reads", _reads(results, options)]
    if results.trigger:
        sections += ["### Trigger", _trigger(results)]
    return "\n\n".join([*sections, "### Targets", _targets(results, options)])


def _puts(results: Results) -> str:
    rows = (
        [title(name), timing.form, f"{1000 / timing.median_ms:,.0f}"]
        for name, timing in results.puts.items()
    )
    return (
        f"Bodies of {BODY_BYTES / 1000:g} kB under random row keys, with no index. SQLite commits "
        "each insert, in WAL mode with `synchronous = FULL`.\n\n"
        + table(["contender", "form", "puts a second"], rows)
    )


def _reads(results: Results, options: Options) -> str:
    body_bytes = len(to_json(Fleet(options.seed, options.cells).cell(0)["body"]))
    rows = (
        [read, *(f"{results.reads[read, n].median_ms * 1000:,.0f}" for n in sizes(options))]
        for read in Read
    )
    return (
        f"Bodies of about {round(body_bytes, -1)} bytes. Times are a round's mean for one request "
        "at a time, in µs.\n\n" + table(["work", *(f"{n:,} cells" for n in sizes(options))], rows)
    )


def _trigger(results: Results) -> str:
    rows = (
        [
            str(number),
            f"{timed.puts_per_sec:,.0f}",
            *(milliseconds(timed.percentile_ms(percent)) for percent in (50, 99, 100)),
        ]
        for number, timed in enumerate(results.trigger, 1)
    )
    return (
        f"From sending a put of {BODY_BYTES / 1000:g} kB to its arrival at a webhook, in ms.\n\n"
        + table(["round", "puts a second", "median", "99th percentile", "longest"], rows)
    )


def _targets(results: Results, options: Options) -> str:
    findings = []
    if results.puts:
        ratio = results.puts["sqlite"].median_ms / results.puts["cellcube"].median_ms
        findings = [Finding(f"{ratio:.2f} × SQLite's rate", ratio >= SPEEDUP_OVER_SQLITE)]
    rows = [target_row("durable puts", f"{SPEEDUP_OVER_SQLITE:g} × SQLite's rate", findings)]

    small, large = sizes(options)
    target = f"at most {READ_SLOWDOWN:g} × as long with {large:,} cells as with {small:,}"
    for read in (Read.GET, Read.LOOK_UP):
        findings = []
        if results.reads:
            ratio = results.reads[read, large].median_ms / results.reads[read, small].median_ms
            findings = [Finding(f"{ratio:.2f} × as long", ratio <= READ_SLOWDOWN)]
        rows.append(target_row(read, target, findings))

    findings = []
    if results.trigger:
        tail_ms = median(timed.percentile_ms(99) for timed in results.trigger)
        rate = median(timed.puts_per_sec for timed in results.trigger)
        findings = [
            Finding(f"{milliseconds(tail_ms)} ms", tail_ms <= DELIVERY_MS),
            Finding(f"{rate:,.0f} puts a second", rate >= LEAST_SHARE_OF_RATE * PUTS_PER_SEC),
        ]
    target = f"within {DELIVERY_MS} ms at the 99th percentile, at {PUTS_PER_SEC:,} puts a second"
    rows.append(target_row("a trigger's delivery", target, findings))
    return table(["work", "target", "measured", "verdict"], rows)
