"""Answers the risk queries with ClickHouse: a `Memory` table with an array for each trade."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import risk_workload as risk
from peer_clickhouse import ClickHouse
from risk_workload import Query

# A block is the unit of work of a thread. Left alone, the insert would make so few that some
# cores would finish well before others.
BLOCK_TRADES = 8192


class Trades(ClickHouse):
    def __init__(self, path: Path) -> None:
        super().__init__()
        attributes = ", ".join(f"{name} LowCardinality(String)" for name in risk.TEXT_COLUMNS)
        self._query(
            f"CREATE TABLE trades (trade_id Int64, {attributes}, pnl Array(Float64)) "
            "ENGINE = Memory"
        )
        self._insert("trades", path, BLOCK_TRADES)

    def forms(self, query: str) -> dict[str, Callable[[], Any]]:
        if query == Query.WORST_TRADES:
            sql = {
                name: f"SELECT trade_id, {var} AS var FROM trades "
                f"ORDER BY var LIMIT {risk.WORST_COUNT}"
                for name, var in _var_forms("pnl").items()
            }
        else:
            key, where, group_by = risk.sql_clauses(query)
            filters = {"": where, ", PREWHERE": f"PRE{where}"} if where else {"": ""}
            sql = {
                f"sumForEach, {name}{note}": f"SELECT {key} {var} FROM trades {clause} {group_by}"
                for name, var in _var_forms("sumForEach(pnl)").items()
                for note, clause in filters.items()
            }
        return {name: partial(self._query, text) for name, text in sql.items()}


def _var_forms(vector: str) -> dict[str, str]:
    count = risk.LOWER + 2

    def interpolate(tail: str) -> str:
        return f"({tail} AS tail)[{count - 1}] * {1 - risk.WEIGHT} + tail[{count}] * {risk.WEIGHT}"

    exact = "quantileExactInclusive"
    return {
        "groupArraySorted": interpolate(f"arrayReduce('groupArraySorted({count})', {vector})"),
        "arrayPartialSort": interpolate(f"arrayPartialSort({count}, {vector})"),
        exact: f"arrayReduce('{exact}({risk.QUANTILE})', {vector})",
    }


load = Trades
