"""Runs ClickHouse in this process, for any workload."""

import json
from pathlib import Path
from typing import Any

from chdb.session import Session

from contender import Rows


class ClickHouse:
    """A workload's peer adds its tables and its `forms`."""

    def __init__(self) -> None:
        self._session = Session()
        self.version: str = self.rows(self._query("SELECT version()"))[0][0]

    def rows(self, result: Any) -> Rows:
        return [json.loads(line) for line in result.bytes().splitlines()]

    def _query(self, sql: str) -> Any:
        return self._session.query(sql, "JSONCompactEachRow")

    def _insert(self, table: str, parquet: Path, block_rows: int) -> None:
        quoted = str(parquet).replace("\\", "\\\\").replace("'", "\\'")
        self._query(
            f"INSERT INTO {table} SELECT * FROM file('{quoted}', Parquet) SETTINGS "
            f"max_block_size = {block_rows}, "
            f"input_format_parquet_max_block_size = {block_rows}, "
            f"min_insert_block_size_rows = {block_rows}, min_insert_block_size_bytes = 0"
        )
