"""Answers the risk queries with DuckDB, from a list for each trade or a column per scenario."""

from collections.abc import Callable
from pathlib import Path

import risk_workload as risk
from contender import Rows
from peer_duckdb import DuckDB
from risk_workload import Query


class Trades(DuckDB):
    def __init__(self, path: Path) -> None:
        super().__init__()
        execute = self._connection.execute
        casts = self._enum_casts(path, risk.TEXT_COLUMNS)
        # Lists, because fixed-length arrays are no faster and unnest many times slower.
        execute(
            f"CREATE TABLE lists AS SELECT trade_id, {casts}, pnl FROM read_parquet(?)",
            [str(path)],
        )
        scenarios = ", ".join(f"pnl[{i + 1}] AS s{i}" for i in range(risk.SCENARIOS))
        execute(f"CREATE TABLE wide AS SELECT * EXCLUDE pnl, {scenarios} FROM lists")

    def forms(self, query: str) -> dict[str, Callable[[], Rows]]:
        sql = _worst_trades() if query == Query.WORST_TRADES else _sums(query)
        return {name: self._prepare(text) for name, text in sql.items()}


def _sums(query: str) -> dict[str, str]:
    key, where, group_by = risk.sql_clauses(query)
    totals = ", ".join(f"sum(s{i})" for i in range(risk.SCENARIOS))
    return {
        "a column per scenario": f"""
            SELECT {key} list_aggregate([{totals}], 'quantile_cont', {risk.QUANTILE})
            FROM wide {where} {group_by}""",
        "unnested lists": f"""
            WITH cells AS (
                SELECT {key} unnest(range({risk.SCENARIOS})) AS scenario, unnest(pnl) AS amount
                FROM lists {where}
            ), totals AS (SELECT {key} scenario, sum(amount) AS total FROM cells GROUP BY ALL)
            SELECT {key} quantile_cont(total, {risk.QUANTILE}) FROM totals {group_by}""",
    }


def _worst_trades() -> dict[str, str]:
    length = risk.LOWER + 2
    worst = f"ORDER BY var LIMIT {risk.WORST_COUNT}"
    return {
        "lists, min(x, n)": f"""
            SELECT trade_id,
                tail[{length - 1}] * {1 - risk.WEIGHT} + tail[{length}] * {risk.WEIGHT} AS var
            FROM (SELECT trade_id, list_aggregate(pnl, 'min', {length}) AS tail FROM lists)
            {worst}""",
        "lists, quantile_cont": f"""
            SELECT trade_id, list_aggregate(pnl, 'quantile_cont', {risk.QUANTILE}) AS var
            FROM lists {worst}""",
    }


load = Trades
