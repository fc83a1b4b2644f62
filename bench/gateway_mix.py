"""Offers a mix of cached and fresh queries at a steady rate, while corrections flow."""

import json
import logging
import re
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import quote

import cellcube_driver
import gateway_wrk
import live_stream
import processes
import risk_workload as risk
from lean_http import Connection
from live_trades import Trades
from options import Options
from risk_workload import Query

OFFERED_PER_SEC = 2020  # A little over the target, since a run's last requests go unanswered.
CORRECTIONS_PER_SEC = 102
CONNECTIONS = 128
SECS = 30
CONFIDENCES = (0.9, 0.95, 0.975, 0.99, 0.995)
AT_REST = "settled"


@dataclass(frozen=True)
class Results:
    run: gateway_wrk.Run
    corrections_per_sec: float
    correction_errors: int


def run(trades: Trades, options: Options) -> Results:
    logging.info("loading the table at rest")
    cellcube_driver.load(options.cellcube_binary, trades.store, AT_REST, trades.data, "trade_id")
    books = [str(row[0]) for row in trades.ledger.expected(Query.BY_BOOK).rows]
    fresh = [_route("trades", risk.CONFIDENCE, f"book = '{b}'") + "&cache=off" for b in books]
    cached = _checked_answers(trades)
    files = [trades.folder / name for name in ("cached.txt", "fresh.txt", "rows.txt")]
    for file, lines in zip(files, (cached, fresh, cached.values()), strict=True):
        file.write_text("".join(f"{line}\n" for line in lines))
    processes.wait_until_at_rest(trades.server.pid)

    logging.info("the mix")
    stream = live_stream.Stream(trades, per_sec=CORRECTIONS_PER_SEC)
    least_fresh = OFFERED_PER_SEC * SECS // 50
    with trades.expecting_hits(least_fresh), stream.flowing():
        mix = gateway_wrk.run(trades.server.port, "/", CONNECTIONS, SECS, OFFERED_PER_SEC, *files)
    with closing(Connection(trades.server.port)) as connection:
        rows = [row for route in fresh for row in connection.get(route)["rows"]]
    trades.ledger.expected(Query.BY_BOOK).check(rows, "cellcube, asked for each book,")
    return Results(mix, live_stream.rate_per_sec(stream.flows), stream.flows[0].errors)


def _route(table: str, confidence: float, condition: str) -> str:
    measure = f"value_at_risk(sum(pnl), {confidence})"
    sql = f"SELECT book, {measure} FROM {table} WHERE {condition} GROUP BY book"
    return f"/v1/sql?q={quote(sql)}"


def _checked_answers(trades: Trades) -> dict[str, str]:
    """Returns the text of the rows for each route: VaR by book, of one desk at rest."""
    answers = {}
    with closing(Connection(trades.server.port)) as connection:
        for confidence in CONFIDENCES:
            rows = []
            for desk in sorted(set(trades.ledger.desks.tolist())):
                route = _route(AT_REST, confidence, f"desk = '{desk}'")
                body = connection.timed_get(route)[1].decode()
                answers[route] = re.findall('"rows":(.*),"version":', body)[0]
                rows += json.loads(body)["rows"]
            expected = trades.ledger.expected(Query.BY_BOOK, 1 - confidence)
            expected.check(rows, f"cellcube, asked for VaR at {confidence},")
    return answers
