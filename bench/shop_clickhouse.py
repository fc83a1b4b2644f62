"""Answers the shop queries with ClickHouse: `Memory` tables, of `LowCardinality` and of `Enum`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import shop_workload as shop
from peer_clickhouse import ClickHouse

BLOCK_ORDERS = 65_536
TABLES = {"LowCardinality": "dictionaries", "Enum": "enums"}
# A keyword and settings. Left alone, ClickHouse turns WHERE into PREWHERE, which can be slower.
FILTER_FORMS = {
    "WHERE": ("WHERE", ""),
    "PREWHERE": ("PREWHERE", ""),
    "no PREWHERE": ("WHERE", " SETTINGS optimize_move_to_prewhere = 0"),
}


class Orders(ClickHouse):
    def __init__(self, path: Path) -> None:
        super().__init__()
        for kind, table in TABLES.items():
            attributes = ", ".join(f"{name} {_type(kind, name)}" for name in shop.ATTRIBUTES)
            self._query(f"CREATE TABLE {table} (amount Float64, {attributes}) ENGINE = Memory")
            self._insert(table, path, BLOCK_ORDERS)

    def forms(self, query: str) -> dict[str, Callable[[], Any]]:
        return {
            f"{kind}, {name}": partial(self._query, shop.sql(query, table, where) + settings)
            for kind, table in TABLES.items()
            for name, (where, settings) in FILTER_FORMS.items()
        }


def _type(kind: str, attribute: str) -> str:
    labels = ", ".join(f"'{member}'" for member in shop.members(attribute))
    return f"Enum({labels})" if kind == "Enum" else "LowCardinality(String)"


load = Orders
