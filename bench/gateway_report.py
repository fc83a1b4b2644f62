"""Turns the results of the gateway workload into Markdown, and judges its targets."""

from statistics import median

import gateway_cached
import gateway_mix
from gateway_benchmark import Results
from options import Options
from report import Finding, machine, milliseconds, table, target_row

SHARE_OF_NGINX = 0.5
MIX_PER_SEC = 2000
MIX_MEAN_MS = 28
CORRECTIONS_PER_SEC = 100


def render(results: Results, options: Options) -> str:
    cached, mix = results.cached, results.mix
    opening = (
        f"{options.trades:,} trades, seed {options.seed}, on {machine()}, which wrk shares. "
        f"cellcube {results.version}."
    )
    targets = [
        target_row(
            "cached answers",
            f"{SHARE_OF_NGINX:g} × the rate of nginx at its fastest",
            _judge_cached(cached) if cached else [],
        ),
        target_row(
            f"the mix, under {CORRECTIONS_PER_SEC} corrections a second",
            f"{MIX_PER_SEC:,} a second, a mean under {MIX_MEAN_MS} ms, and no errors",
            _judge_mix(mix) if mix else [],
        ),
    ]
    sections = ["### Cached answers", _cached(cached)] if cached else []
    verdicts = table(["work", "target", "measured", "verdict"], targets)
    return "\n\n".join(["## Gateway workload", opening, *sections, "### Targets", verdicts])


def _rates(results: gateway_cached.Results) -> dict[str, float]:
    return {name: median(run.rate_per_sec for run in runs) for name, runs in results.runs.items()}


def _cached(results: gateway_cached.Results) -> str:
    rows = ([name, f"{rate:,.0f}"] for name, rate in _rates(results).items())
    return (
        f"VaR by desk, {results.answer_bytes} bytes, on {gateway_cached.CONNECTIONS} connections. "
        f"Medians of {gateway_cached.ROUNDS} runs. nginx {results.nginx_version}.\n\n"
        + table(["server", "answers a second"], rows)
    )


def _judge_cached(results: gateway_cached.Results) -> list[Finding]:
    rates = _rates(results)
    share = rates.pop("cellcube") / max(rates.values())
    return [Finding(f"{share:.2f} ×", share >= SHARE_OF_NGINX)]


def _judge_mix(results: gateway_mix.Results) -> list[Finding]:
    run, corrections = results.run, results.corrections_per_sec
    errors = run.errors + results.correction_errors
    times = f"mean {milliseconds(run.mean_ms)} ms, 99th percentile {milliseconds(run.p99_ms)} ms"
    return [
        Finding(f"{run.rate_per_sec:,.0f} a second", run.rate_per_sec >= MIX_PER_SEC),
        Finding(times, run.mean_ms < MIX_MEAN_MS),
        Finding(f"{errors} errors", errors == 0),
        Finding(f"{corrections:.0f} corrections a second", corrections >= CORRECTIONS_PER_SEC),
    ]
