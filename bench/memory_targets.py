"""Judges cellcube's targets on the memory workload."""

from statistics import linear_regression, median

import memory_compaction
import memory_dates
import memory_placing
import memory_replace
import memory_restart
import risk_workload as risk
from memory_benchmark import Results
from memory_replace import MEMORY_ALLOWANCE_BYTES, MEMORY_RATIO, ROUNDS, SETTLE_SECS
from options import Options
from report import Finding, megabytes, table, target_row
from timing import percentile

# The first round is left out, since it is the first to make the server hold a past version.
FIRST_JUDGED_ROUND = 2
RISE_SHARE_OF_VECTORS = 0.025
COMPACTION_SLOWDOWN = 2.0
LEAST_SAMPLES = 100  # With fewer, the 99th percentile is only the longest.
LATEST_SLOWDOWN = 1.2
SHARE_OF_LOAD = 0.1
PLACING_GAIN = 1.6


def render(results: Results, options: Options) -> str:
    replace, dates = results.replace, results.dates
    rows = [
        target_row(
            f"resident memory after every row was replaced {ROUNDS} times",
            f"under {MEMORY_RATIO:g} × the raw vectors plus {megabytes(MEMORY_ALLOWANCE_BYTES)} "
            f"within {SETTLE_SECS} s",
            _settled(replace) if replace else [],
        ),
        target_row(
            "the same, by round",
            f"not rising: a line fitted to rounds {FIRST_JUDGED_ROUND} to {ROUNDS} gains at most "
            f"{RISE_SHARE_OF_VECTORS:.1%} of the raw vectors a round",
            _rise(replace, options) if replace else [],
        ),
        target_row(
            "VaR by desk during compaction",
            f"99th percentile at most {COMPACTION_SLOWDOWN:g} × that at rest, "
            f"of {LEAST_SAMPLES} samples or more",
            _compaction(results.compaction) if results.compaction else [],
        ),
        target_row(
            "four dates under a budget that holds one",
            "peak resident memory, mapped pages included, within the budget",
            _peaks(dates) if dates else [],
        ),
        target_row(
            "the latest date, after a cold scan and with the files dropped from the page cache",
            f"at most {LATEST_SLOWDOWN:g} × its all-in-RAM time",
            _latest(dates) if dates else [],
        ),
        target_row(
            "from a restart to the first VaR by desk, warm page cache",
            f"at most {SHARE_OF_LOAD:g} × the time of the shorter load",
            _restart(results.restart) if results.restart else [],
        ),
        target_row(
            "placing vectors in memory already touched",
            f"two threads at {PLACING_GAIN:g} × the rate of one",
            _placing(results.placing) if results.placing else [],
        ),
    ]
    return table(["work", "target", "measured", "verdict"], rows)


def _settled(results: memory_replace.Results) -> list[Finding]:
    text = (
        f"{megabytes(results.final_bytes)} of {megabytes(results.allowed_bytes)} allowed, "
        f"after {results.waited_secs:.1f} s"
    )
    in_time = results.waited_secs <= SETTLE_SECS
    return [Finding(text, results.final_bytes < results.allowed_bytes and in_time)]


def _rise(results: memory_replace.Results, options: Options) -> list[Finding]:
    judged = results.round_bytes[FIRST_JUDGED_ROUND - 1 :]
    rise_bytes = linear_regression(range(len(judged)), judged).slope
    share = rise_bytes / risk.vector_bytes(options.trades)
    text = f"{share:+.1%} a round: {megabytes(rise_bytes)}"
    return [Finding(text, share <= RISE_SHARE_OF_VECTORS)]


def _compaction(rounds: list[memory_compaction.Round]) -> list[Finding]:
    compacting_ms, at_rest_ms = memory_compaction.pooled(rounds)
    ratio = percentile(compacting_ms, 99) / percentile(at_rest_ms, 99)
    return [
        Finding(f"{ratio:.2f} × that at rest", ratio <= COMPACTION_SLOWDOWN),
        Finding(f"{len(compacting_ms):,} samples", len(compacting_ms) >= LEAST_SAMPLES),
    ]


def _peaks(results: memory_dates.Results) -> list[Finding]:
    return [
        Finding(
            f"{megabytes(life.peak_bytes)} of {megabytes(results.budget_bytes)} from {origin}",
            life.peak_bytes <= results.budget_bytes,
        )
        for origin, life in results.lives.items()
    ]


def _latest(results: memory_dates.Results) -> list[Finding]:
    findings = []
    for origin, life in results.lives.items():
        ratio = median(life.latest_ms) / median(life.in_ram_ms)
        findings.append(Finding(f"{ratio:.2f} × from {origin}", ratio <= LATEST_SLOWDOWN))
    return findings


def _restart(results: memory_restart.Results) -> list[Finding]:
    load_ms = min(timing.median_ms for timing in results.loads.values())
    share = results.starts[memory_restart.WARM].median_ms / load_ms
    return [Finding(f"{share:.3f} × the load's time", share <= SHARE_OF_LOAD)]


def _placing(rates: memory_placing.Rates) -> list[Finding]:
    gain = memory_placing.gain(rates, memory_placing.TOUCHED)
    return [Finding(f"{gain:.2f} × the rate of one", gain >= PLACING_GAIN)]
