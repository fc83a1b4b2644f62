"""Runs DuckDB in this process and in memory, for any workload."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from pathlib import Path

import duckdb

from contender import Rows


class DuckDB:
    """A workload's peer adds its tables and its `forms`."""

    def __init__(self) -> None:
        self.version: str = duckdb.__version__
        self._statement_numbers = count()
        self._connection = duckdb.connect()
        execute = self._connection.execute
        execute("SET enable_progress_bar = false")
        execute("SET enable_external_file_cache = false")  # It would keep a copy of the file.

    def rows(self, result: Rows) -> Rows:
        return result

    def _enum_casts(self, parquet: Path, columns: Iterable[str]) -> str:
        """Makes the type `{column}_enum` for each column, and returns a select list that casts."""
        execute = self._connection.execute
        casts = []
        for name in columns:
            members = execute(f"SELECT DISTINCT {name} FROM read_parquet(?)", [str(parquet)])
            labels = ", ".join(f"'{member}'" for (member,) in members.fetchall())
            execute(f"CREATE TYPE {name}_enum AS ENUM({labels})")
            casts.append(f"{name}::{name}_enum AS {name}")
        return ", ".join(casts)

    def _prepare(self, sql: str) -> Callable[[], Rows]:
        """Plans the query ahead, since planning hundreds of sums takes a noticeable time."""
        name = f"statement_{next(self._statement_numbers)}"
        self._connection.execute(f"PREPARE {name} AS {sql}")
        return partial(self._fetch, f"EXECUTE {name}")

    def _fetch(self, sql: str) -> Rows:
        rows: Rows = self._connection.execute(sql).fetchall()
        return rows
