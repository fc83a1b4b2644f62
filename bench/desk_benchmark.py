"""Times a risk desk's questions beside a full scan and a rollup's answer, and reports them."""

import json
import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlencode

import cellcube_driver
import risk_workload as risk
from contender import Expected, Rows
from desk_answers import Answers
from lean_http import Connection
from live_trades import Trades, serving
from options import Options
from report import Finding, machine, milliseconds, table, target_row
from risk_workload import Query
from timing import Entrant, Trial, alternate, when_idle

MODEL = f"""\
[cubes.risk]
table = "trades"
rollups = [["desk"], ["desk", "book"]]

[cubes.risk.measures]
total = "sum(pnl)"
var = "value_at_risk(total, {risk.CONFIDENCE})"
var_part = "var_contribution(total, grand_total(total), {risk.CONFIDENCE})"
es_part = "es_contribution(total, grand_total(total), {Answers.ES_CONFIDENCE})"
incremental = "incremental_var(total, parent(total), {risk.CONFIDENCE})"
"""
BRANCH = "what_if"
CHANGES = 100
# A quick answer takes a millisecond or two, so it is timed this many times as often.
QUICK_ROUNDS = 20

SCAN = "one full scan: VaR of everything"
CONTRIBUTIONS = "every trade's contribution to VaR and ES, worst ten"
INCREMENTAL = "every trade's incremental VaR, worst ten"
ROLLUP = "a rollup's answer: VaR by desk"
PRETRADE = "a pre-trade check, of the firm, the desk and the book"
ON_BRANCH = f"VaR by desk on a branch of {CHANGES} changes"
# What each is held against, and how many times as long it may take.
TARGETS = {
    CONTRIBUTIONS: (SCAN, 2),
    INCREMENTAL: (SCAN, 6),
    PRETRADE: (ROLLUP, 3),
    ON_BRANCH: (ROLLUP, 3),
}


@dataclass(frozen=True)
class Results:
    version: str
    times_ms: dict[str, float]
    first_on_branch_ms: float


def run(options: Options) -> Results:
    with serving(options, options.trades) as trades:
        trades.build_rollups(MODEL)
        logging.info("working out the answers")
        answers, pids = Answers(trades.ledger), [trades.server.pid]
        worst = {"by": "trade_id", "limit": risk.WORST_COUNT, "rollups": "off"}
        with closing(Connection(trades.server.port)) as connection:

            def asking(check: Callable[[Rows, str], None], **given: object) -> Trial:
                route = f"/v1/cubes/risk/query?{urlencode({**given, 'cache': 'off'})}"

                def trial() -> float:
                    elapsed_ms, body = connection.timed_get(route)
                    check(json.loads(body)["rows"], f"cellcube, asked for {route},")
                    return elapsed_ms

                return trial

            scans = {
                SCAN: asking(answers.everything.check, measures="var", rollups="off"),
                CONTRIBUTIONS: asking(
                    answers.check_contributions,
                    measures="var_part,es_part",
                    order="var_part",
                    **worst,
                ),
                INCREMENTAL: asking(
                    answers.incremental.check, measures="incremental", order="incremental", **worst
                ),
            }
            with trades.expecting_hits(0):
                scans = {work: when_idle(pids, trial) for work, trial in scans.items()}
                times_ms = _medians(scans, options.rounds)

            on_main = trades.ledger.expected(Query.BY_DESK)
            on_branch = _branch(trades, answers, options)
            quick = {
                ROLLUP: asking(on_main.check, measures="var", by="desk"),
                PRETRADE: lambda: _pretrade(connection, answers),
                ON_BRANCH: asking(on_branch.check, measures="var", by="desk", branch=BRANCH),
            }
            first_ms, rounds = quick[ON_BRANCH](), options.rounds * QUICK_ROUNDS
            with trades.expecting_hits(len(quick) * rounds):
                times_ms |= _medians(quick, rounds)
        return Results(trades.server.version, times_ms, first_ms)


def _medians(trials: dict[str, Trial], rounds: int) -> dict[str, float]:
    for trial in trials.values():
        trial()
    timings = alternate({work: Entrant("", trial) for work, trial in trials.items()}, rounds)
    return {work: timing.median_ms for work, timing in timings.items()}


def _branch(trades: Trades, answers: Answers, options: Options) -> Expected:
    """Corrects random trades on a new branch, each by a load of its own."""
    cellcube_driver.begin_branch(options.cellcube_binary, trades.store, BRANCH)
    corrections = [trades.ledger.new_correction() for _ in range(CHANGES)]
    with closing(Connection(trades.server.port)) as connection:
        for correction in corrections:
            route = f"/v1/tables/trades/rows?branch={BRANCH}"
            connection.timed_post(route, trades.ledger.csv([correction]), "text/csv")
    return answers.by_desk_after(corrections)


def _pretrade(connection: Connection, answers: Answers) -> float:
    csv, check = answers.new_proposal()
    route = "/v1/cubes/risk/pretrade?measures=var&by=desk,book&cache=off"
    elapsed_ms, body = connection.timed_post(route, csv, "text/csv")
    check(json.loads(body)["rows"])
    return elapsed_ms


def render(results: Results, options: Options) -> str:
    times_ms = results.times_ms
    rows = [[work, milliseconds(ms)] for work, ms in times_ms.items()]
    rows.append(["the first query on that branch", milliseconds(results.first_on_branch_ms)])
    targets = []
    for work, (beside, most) in TARGETS.items():
        ratio = times_ms[work] / times_ms[beside]
        finding = Finding(f"{ratio:.2f} ×", ratio <= most)
        targets.append(target_row(work, f"at most {most} × {beside.split(':')[0]}", [finding]))
    opening = (
        f"{options.trades:,} trades × {risk.SCENARIOS} scenarios, seed {options.seed}, on "
        f"{machine()}.\ncellcube {results.version}. Times are medians in ms, all with `cache=off`, "
        "and the first three with `rollups=off`. A wrong answer would have ended the run."
    )
    return "\n\n".join(
        [
            "## Desk workload",
            opening,
            table(["work", "time"], rows),
            table(["work", "target", "measured", "verdict"], targets),
        ]
    )
