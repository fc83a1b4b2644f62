"""Answers the risk queries with Polars, from a column per scenario or an array for each trade.

Polars does the sums. numpy takes the quantile of the few summed vectors, which is quicker than
having Polars gather hundreds of columns into arrays.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

import risk_workload as risk
from contender import Rows
from risk_numpy import var_of_rows
from risk_workload import Query

Engine = Literal["in-memory", "streaming"]
ENGINES: tuple[Engine, ...] = ("in-memory", "streaming")
SCENARIO_COLUMNS = [f"s{i}" for i in range(risk.SCENARIOS)]


class Polars:
    def __init__(self, path: Path) -> None:
        self.version: str = pl.__version__
        attributes = pl.read_parquet(path, columns=["trade_id", *risk.TEXT_COLUMNS]).rechunk()
        attributes = attributes.with_columns(
            pl.col(name).cast(pl.Enum(attributes[name].unique())) for name in risk.TEXT_COLUMNS
        )
        # Polars adopts numpy's buffers, so each layout is one chunk and is held once.
        matrix = risk.read_matrix(path, attributes.height)
        self._arrays = attributes.with_columns(pl.Series("pnl", matrix))
        self._wide = attributes.hstack(
            list(map(pl.Series, SCENARIO_COLUMNS, np.ascontiguousarray(matrix.T)))
        )

    def forms(self, query: str) -> dict[str, Callable[[], pl.DataFrame]]:
        if query == Query.WORST_TRADES:
            var = pl.col("pnl").arr.agg(pl.element().quantile(risk.QUANTILE, "linear"))
            worst = self._arrays.lazy().select("trade_id", var=var).sort("var")
            return {
                f"arrays, {engine}": partial(_collect, worst.head(risk.WORST_COUNT), engine)
                for engine in ENGINES
            }

        sources = {"a column per scenario": self._wide.lazy()}
        if query == Query.SLICE:
            chosen = {"currency": risk.SLICE_CURRENCY, "product": risk.SLICE_PRODUCT}
            condition = [pl.col(name) == member for name, member in chosen.items()]
            sources = {
                "a column per scenario": self._wide.lazy().filter(condition),
                "filtered arrays, unnested": self._arrays.lazy()
                .filter(condition)
                .with_columns(pl.col("pnl").arr.to_struct(SCENARIO_COLUMNS))
                .unnest("pnl"),
            }
        key = risk.GROUP_KEYS.get(query)
        sums = pl.col(SCENARIO_COLUMNS).sum()
        return {
            f"{layout}, {engine}": partial(
                _var_of_sums, source.group_by(key).agg(sums) if key else source.select(sums), engine
            )
            for layout, source in sources.items()
            for engine in ENGINES
        }

    def rows(self, result: pl.DataFrame) -> Rows:
        rows: Rows = result.rows()
        return rows


def _collect(plan: pl.LazyFrame, engine: Engine) -> pl.DataFrame:
    return plan.collect(engine=engine)


def _var_of_sums(plan: pl.LazyFrame, engine: Engine) -> pl.DataFrame:
    sums = _collect(plan, engine)
    keys = [sums.drop_in_place(name) for name in sums.columns[: -risk.SCENARIOS]]
    return pl.DataFrame([*keys, pl.Series("var", var_of_rows(sums.to_numpy(order="c")))])


load = Polars
