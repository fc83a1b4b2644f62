"""Turns the results of the memory workload into Markdown."""

from statistics import median

import memory_compaction
import memory_dates
import memory_placing
import memory_replace
import memory_restart
import memory_targets
import risk_workload as risk
from memory_benchmark import Results
from options import Options
from report import machine, megabytes, milliseconds, table
from timing import percentile


def render(results: Results, options: Options) -> str:
    sections = []
    if results.replace:
        sections += ["### Replacing every row", _replace(results.replace)]
    if results.compaction is not None:
        sections += ["### Queries during compaction", _compaction(results.compaction)]
    if results.dates:
        sections += ["### Four business dates", _dates(results.dates), _slices(results.dates)]
    if results.restart:
        sections += ["### Restart", _restart(results.restart, options)]
    if results.placing:
        sections += ["### Placing vectors", _placing(results.placing)]
    opening = (
        f"{options.trades:,} trades × {risk.SCENARIOS} scenarios "
        f"({megabytes(risk.vector_bytes(options.trades))}), seed {options.seed}, on {machine()}.\n"
        f"cellcube {results.version}. Times are in ms unless they say otherwise. Resident memory "
        "includes mapped pages. A wrong answer would have ended the run."
    )
    targets = memory_targets.render(results, options)
    return "\n\n".join(["## Memory workload", opening, *sections, "### Targets", targets])


def _replace(results: memory_replace.Results) -> str:
    moments = {
        "before": results.before_bytes,
        **{f"after round {n}": size for n, size in enumerate(results.round_bytes, 1)},
        f"{results.waited_secs:.1f} s after the last load": results.final_bytes,
        "at its peak": results.peak_bytes,
    }
    return "The server has the default budget, and rollups by desk and by book.\n\n" + table(
        ["when", "resident memory"], ([when, megabytes(size)] for when, size in moments.items())
    )


def _compaction(rounds: list[memory_compaction.Round]) -> str:
    if not rounds:
        return "The garbage never fell while a query ran."
    compacting_ms, at_rest_ms = memory_compaction.pooled(rounds)
    rows = (
        [when, f"{len(times):,}", *(milliseconds(percentile(times, p)) for p in (50, 99, 100))]
        for when, times in (("during compaction", compacting_ms), ("at rest", at_rest_ms))
    )
    return (
        f"VaR by desk with `cache=off` and `rollups=off`, in {len(rounds)} rounds. Each deletes "
        f"{memory_compaction.DELETED_SHARE:.0%} of the trades, and times the other "
        f"{median(r.live_rows for r in rounds):,.0f} both ways. Beside the queries, a compaction "
        f"took {median(r.compaction_secs for r in rounds):.2f} s at the median.\n\n"
        + table(["when", "samples", "median", "99th percentile", "longest"], rows)
    )


def _dates(results: memory_dates.Results) -> str:
    columns = [
        {
            "until `/readyz`": milliseconds(life.ready_ms),
            "VaR by date and desk, over all four": milliseconds(life.all_dates_ms),
            "the cold scan: VaR by desk of an older date": milliseconds(median(life.cold_scan_ms)),
            "then of the latest date": milliseconds(median(life.latest_ms)),
            "the longest of those": milliseconds(max(life.latest_ms)),
            "the latest date, all in RAM": milliseconds(median(life.in_ram_ms)),
            "swap files open at the end": str(life.swap_files),
            "peak resident memory": megabytes(life.peak_bytes),
        }
        for life in results.lives.values()
    ]
    rows = ([work, *(column[work] for column in columns)] for work in columns[0])
    return (
        f"The budget is {megabytes(results.budget_bytes)}. The files are dropped from the page "
        f"cache before and after each of {len(memory_dates.COLD_SCANS)} cold scans, and the times "
        "around them are medians. The all-in-RAM server holds the latest date alone, under "
        f"{memory_dates.LARGE_BUDGET_MULTIPLE} × the budget.\n\n"
        + table(["work", *(f"started from {origin}" for origin in results.lives)], rows)
    )


def _slices(results: memory_dates.Results) -> str:
    rows = (
        [origin, s.name, s.state, megabytes(s.resident_bytes), megabytes(s.swapped_bytes)]
        for origin, life in results.lives.items()
        for s in life.slices
    )
    return "`system.memory` at the end:\n\n" + table(
        ["started from", "slice", "state", "resident", "swapped"], rows
    )


def _restart(results: memory_restart.Results, options: Options) -> str:
    timings = results.loads | {
        work: results.starts[work]
        for work in (memory_restart.WARM, memory_restart.COLD, memory_restart.ONE_OFF)
    }
    rows = ([work, milliseconds(timing.median_ms)] for work, timing in timings.items())
    return (
        f"The query is VaR by desk, with no rollup. Medians of {options.load_rounds} loads and "
        f"{options.restarts} starts.\n\n" + table(["work", "time"], rows)
    )


def _placing(rates: memory_placing.Rates) -> str:
    rows = (
        [
            name,
            *(f"{rates[kind][threads]:.1f}" for threads in memory_placing.THREADS),
            f"{memory_placing.gain(rates, kind):.2f}",
        ]
        for kind, name in memory_placing.KINDS.items()
    )
    return table(["memory", "one thread, GB/s", "two threads, GB/s", "ratio"], rows)
