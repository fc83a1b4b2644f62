"""What the clients of a cluster did and were told, and whether that could be so if all were well.

The workload is made so that an answer shows exactly which writes it holds. Order number n has the
amount 2^(n mod 50), so the sum of a block of 50 is the set of its orders. Each load gives every
row of the book its own number.
"""

import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from uuid import UUID

BLOCK = 50
BOOK_ROWS = 200
MODEL = """
[tables.orders]
from = [{{ column = "ORDER", fields = ["block:int", "amount:int"] }}]

[indexes.by_block]
column = "ORDER"
fields = ["block:int"]

[triggers.orders]
columns = ["ORDER"]
webhook = "{webhook}"
secret_env = "HOOK_SECRET"
"""
ORDERS = "SELECT block, sum(amount), count(*) FROM orders GROUP BY block ORDER BY block"
BOOK = "SELECT min(round), max(round), count(*), sum(pnl) FROM book"
VISIBLE = (200, 201)
ACCEPTED = (200, 201, 202)


@dataclass
class Call:
    """A status of 0 is no answer."""

    kind: str
    number: int
    worker: int
    start: float
    end: float = 0
    status: int = 0
    answer: Any = None


@dataclass
class Fault:
    kind: str
    # The worker that it cuts off, if any.
    worker: int | None
    start: float
    end: float = float("inf")


@dataclass
class History:
    calls: list[Call] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    delivered: set[int] = field(default_factory=set)
    # The orders in the log at the end.
    logged: list[int] = field(default_factory=list)

    def record(
        self, kind: str, number: int, worker: int, ask: Callable[[], tuple[int, Any]]
    ) -> Call:
        self.calls.append(call := Call(kind, number, worker, time.monotonic()))
        try:
            call.status, call.answer = ask()
        except (OSError, HTTPException) as error:
            call.answer = repr(error)
        call.end = time.monotonic()
        return call

    def of(self, kind: str, statuses: tuple[int, ...] | None = None) -> list[Call]:
        own = (call for call in self.calls if call.kind == kind)
        return [call for call in own if statuses is None or call.status in statuses]

    def hear(self, cells: list[dict[str, Any]]) -> None:
        self.delivered.update(UUID(cell["row_key"]).int for cell in cells)

    def problems(self) -> list[str]:
        accepted = {call.number for call in self.of("put", ACCEPTED)}
        logged = Counter(self.logged)
        found = [f"order {n} was acknowledged, and is lost" for n in sorted(accepted - set(logged))]
        found += [f"order {n} is in the log twice" for n, count in logged.items() if count > 1]
        found += [f"the trigger skipped order {n}" for n in sorted(set(logged) - self.delivered)]
        found += [
            f"a {call.kind} got {call.status}: {json.dumps(call.answer)}"
            for call in self.calls
            if call.status not in (0, 503, *ACCEPTED) and (call.kind, call.status) != ("load", 409)
        ]
        return found + self._refusals() + self._orders() + self._books()

    def _refusals(self) -> list[str]:
        def is_excused(call: Call) -> bool:
            during = (own for own in self.faults if own.start < call.end and call.start < own.end)
            return any(fault.worker == call.worker for fault in during)

        refused = (call for call in self.of("put") if call.status not in ACCEPTED)
        return [
            f"a live worker refused order {call.number}: {call.answer}"
            for call in refused
            if not is_excused(call)
        ]

    def _orders(self) -> list[str]:
        found, puts = [], self.of("put")
        for query in self.of("orders", VISIBLE):
            rows = query.answer["rows"]
            seen = {
                BLOCK * b + bit for b, total, _ in rows for bit in range(BLOCK) if total >> bit & 1
            }
            due = {put.number for put in puts if put.status in VISIBLE and put.end < query.start}
            begun = {put.number for put in puts if put.start < query.end}
            if not (due <= seen <= begun and len(seen) == sum(count for *_, count in rows)):
                found.append(
                    f"a wrong total at {query.answer['version']}: it lacks {sorted(due - seen)},"
                    f" and should lack {sorted(seen - begun)}"
                )
        return found

    def _books(self) -> list[str]:
        found, loads = [], {load.number: load for load in self.of("load")}
        done = self.of("load", VISIBLE)
        for query in self.of("book", VISIBLE):
            [[first, last, rows, total]] = query.answer["rows"]
            if (last, rows) != (first, BOOK_ROWS):
                found.append(f"half a load at {query.answer['version']}: {query.answer['rows']}")
            elif total != book_total(first) or loads[first].start > query.end:
                found.append(f"a wrong total at {query.answer['version']}: {query.answer['rows']}")
            # A load that was never answered may commit at any later time.
            elif loads[first] in done and any(
                loads[first].end < later.start and later.end < query.start for later in done
            ):
                found.append(f"load {first} is shown after a later one was acknowledged")
        return found


def order(number: int) -> tuple[str, dict[str, int]]:
    """The route and the body of its put."""
    body = {"block": number // BLOCK, "amount": 1 << number % BLOCK}
    return f"/v1/cells/{UUID(int=number)}/ORDER/1", body


def book(number: int) -> str:
    """Its first scenario is hedged."""
    rows = (f"{k},{number},{(-1) ** k * number};{k + number}\n" for k in range(BOOK_ROWS))
    return "k,round,pnl\n" + "".join(rows)


def book_total(number: int) -> list[float]:
    return [0, sum(k + number for k in range(BOOK_ROWS))]


def read_log(get: Callable[[str], Any]) -> list[int]:
    numbers: list[int] = []
    page: Any = {"next": ""}
    while (page := get(f"/v1/cells?column=ORDER&limit=1000&after={page['next']}"))["cells"]:
        numbers += (UUID(cell["row_key"]).int for cell in page["cells"])
    return numbers
