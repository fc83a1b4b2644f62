"""Answers the shop queries with DuckDB, from `ENUM` or `VARCHAR` columns, compressed or not."""

from collections.abc import Callable
from pathlib import Path

import shop_workload as shop
from contender import Rows
from peer_duckdb import DuckDB

DATABASES = {"uncompressed": "memory", "compressed": "packed"}


class Orders(DuckDB):
    def __init__(self, path: Path) -> None:
        super().__init__()
        execute = self._connection.execute
        execute("ATTACH ':memory:' AS packed (COMPRESS)")
        layouts = {"enums": f"amount, {self._enum_casts(path, shop.ATTRIBUTES)}", "texts": "*"}
        for database in DATABASES.values():
            for table, columns in layouts.items():
                create = f"CREATE TABLE {database}.{table} AS SELECT {columns} FROM read_parquet(?)"
                execute(create, [str(path)])
        execute("CHECKPOINT packed")  # This is what compresses.

    def forms(self, query: str) -> dict[str, Callable[[], Rows]]:
        sql = {}
        for storage, database in DATABASES.items():
            # Compared with plain text, an ENUM column may be cast to text row by row.
            sql[f"ENUM, {storage}"] = shop.sql(query, f"{database}.enums", cast="::{}_enum")
            sql[f"VARCHAR, {storage}"] = shop.sql(query, f"{database}.texts")
        return {name: self._prepare(text) for name, text in sql.items()}


load = Orders
