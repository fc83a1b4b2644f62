"""Keeps what the writers of `test_kills.py` sent, and checks a store against that.

The log says which of the unanswered writes were stored. Cells, the index and the tables must then
all agree with it. Writers only add to the ledger, and checks run only while none is at work.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode

from harness import Client

COLUMNS = ("BASE", "STATUS")
TABLES = ("by_http", "by_cli")
DRIVERS = tuple(f"d{number}" for number in range(8))
SHARED_IDS = 10

Key = tuple[str, str, int]  # The row key, the column and the ref key.
Load = tuple[str, int]  # The table, and the load's number.
Cell = dict[str, Any]


def body_of(key: Key) -> dict[str, Any] | None:
    """A key has one body, or is a tombstone, so writers that meet on a key do not conflict."""
    rng = random.Random(repr(key))
    if rng.random() < 0.15:
        return None
    note = rng.randbytes(rng.randrange(100)).hex()
    return {"driver": rng.choice(DRIVERS), "fare": rng.randrange(100), "note": note}


def rows_of(number: int, row_count: int) -> list[int]:
    """Returns a load's ids. Those that all loads share come first and last, around its own."""
    first = (number + 1) * 1_000_000
    own = range(first, first + row_count - SHARED_IDS)
    return [*range(SHARED_IDS // 2), *own, *range(SHARED_IDS // 2, SHARED_IDS)]


def name_of(cell: Cell) -> Key:
    return cell["row_key"], cell["column"], cell["ref_key"]


class Ledger:
    def __init__(self) -> None:
        self.sent_puts: set[Key] = set()
        self.acknowledged_puts: set[Key] = set()
        self.acknowledged_loads: set[Load] = set()
        # The `added_id` of each cell that the log has shown, in the log's order.
        self.log: dict[Key, int] = {}

        self._cursor: str | None = None
        self._row_counts: dict[str, list[int]] = {table: [] for table in TABLES}
        self._unchecked_loads: set[Load] = set()
        self._stored_loads: set[Load] = set()
        self._ref_keys: defaultdict[tuple[str, str], list[int]] = defaultdict(list)

    def begin_load(self, table: str, row_count: int) -> int:
        number = len(self._row_counts[table])
        self._row_counts[table].append(row_count)
        self._unchecked_loads.add((table, number))
        return number

    def check_news(self, client: Client) -> None:
        """Checks what has been written since the last check, and the whole index and tables."""
        cells, self._cursor = _read_log(client, self._cursor)
        for cell in cells:
            assert name_of(cell) not in self.log, f"the log has a cell twice: {name_of(cell)}"
            self.log[name_of(cell)] = cell["added_id"]
        puts = [cell for cell in cells if cell["column"] != "$row"]
        self._take_puts(puts)
        self._take_loads(cell for cell in cells if cell["column"] == "$row")
        self._check_cells(client, {(cell["row_key"], cell["column"]) for cell in puts})
        self._check_index(client)
        self._check_tables(client)

    def check_everything(self, client: Client) -> None:
        """Also checks that no later kill harmed what an earlier check saw."""
        self.check_news(client)
        cells, _ = _read_log(client, None)
        assert sorted((name_of(cell), cell["added_id"]) for cell in cells) == sorted(
            self.log.items()
        )
        self._check_cells(client, self._ref_keys)
        for table in TABLES:
            expected = {n: self._row_counts[table][n] for n in self._loads_in(table)}
            assert _rows_by_load(client, f"history('{table}')") == expected, table

    def _take_puts(self, cells: list[Cell]) -> None:
        for cell in cells:
            key = name_of(cell)
            assert key in self.sent_puts, f"nobody put {cell}"
            assert cell["body"] == body_of(key), key
            self._ref_keys[key[:2]].append(key[2])
        lost = self.acknowledged_puts - self.log.keys()
        assert not lost, f"{len(lost)} acknowledged puts are lost, such as {sorted(lost)[:5]}"

    def _take_loads(self, cells: Iterable[Cell]) -> None:
        ids: defaultdict[Load, list[int]] = defaultdict(list)
        for cell in cells:
            ids[cell["table"], cell["body"]["load_number"]].append(cell["body"]["id"])
        for load, found in ids.items():
            assert load in self._unchecked_loads, f"{load} appeared after it had been settled"
            expected = rows_of(load[1], self._row_counts[load[0]][load[1]])
            assert sorted(found) == sorted(expected), f"the log has a part of {load}"
        self._unchecked_loads.clear()
        self._stored_loads.update(ids)
        lost = self.acknowledged_loads - self._stored_loads
        assert not lost, f"acknowledged loads are lost: {sorted(lost)}"

    def _check_cells(self, client: Client, places: Iterable[tuple[str, str]]) -> None:
        for row, column in places:
            route = f"/v1/cells/{row}/{column}"
            keys = [(row, column, ref_key) for ref_key in sorted(self._ref_keys[row, column])]
            history = _all_pages(client, f"{route}/history", "cells")
            assert [(name_of(c), c["body"]) for c in history] == [(k, body_of(k)) for k in keys]

            status, current = client.send("GET", route)
            if (body := body_of(keys[-1])) is None:
                assert status == 404, (route, current)
            else:
                assert status == 200, (route, current)
                assert (name_of(current), current["body"]) == (keys[-1], body)

    def _check_index(self, client: Client) -> None:
        expected: dict[str, dict[Key, Any]] = {driver: {} for driver in DRIVERS}
        for (row, column), ref_keys in self._ref_keys.items():
            key = row, column, max(ref_keys)
            if column == "BASE" and (body := body_of(key)):
                expected[body["driver"]][key] = body
        for driver in DRIVERS:
            entries = _all_pages(client, "/v1/indexes/by_driver", "entries", driver=driver)
            assert {name_of(entry): entry["fields"] for entry in entries} == expected[driver]
            fares = sorted(body["fare"] for body in expected[driver].values())
            assert [entry["fields"]["fare"] for entry in entries] == fares

    def _check_tables(self, client: Client) -> None:
        for table in TABLES:
            numbers = self._loads_in(table)
            expected = Counter({n: self._row_counts[table][n] - SHARED_IDS for n in numbers})
            expected[max(numbers)] += SHARED_IDS
            assert _rows_by_load(client, table) == expected, table

    def _loads_in(self, table: str) -> list[int]:
        return [number for name, number in self._stored_loads if name == table]


def _read_log(client: Client, cursor: str | None) -> tuple[list[Cell], str]:
    """Returns the puts and loaded rows after `cursor`, and the cursor at the log's end."""
    cells: list[Cell] = []
    while True:
        after = {"after": cursor} if cursor else {}
        page = client.get(f"/v1/cells?{urlencode({'limit': 5000, **after})}")
        if not page["cells"]:
            return cells, page["next"]
        cells += (c for c in page["cells"] if c["column"] == "$row" or c["column"][0] != "$")
        cursor = page["next"]


def _all_pages(client: Client, route: str, member: str, **parameters: str) -> list[Cell]:
    items: list[Cell] = []
    while True:
        page = client.get(f"{route}?{urlencode(parameters)}")
        items += page[member]
        if page["next"] is None:
            return items
        parameters["after"] = page["next"]


def _rows_by_load(client: Client, source: str) -> dict[int, int]:
    return dict(client.sql(f"SELECT load_number, count(*) FROM {source} GROUP BY load_number"))
