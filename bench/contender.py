"""Says what a contender is, and when its answer is right.

A contender may know several forms of a query: ways to spell it or to lay out its data. Which is
fastest depends on the size and the machine, so the run tries them all instead of assuming one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

RELATIVE_TOLERANCE = 1e-9

# Each row holds its keys, if any, and then one figure.
Rows = Sequence[Sequence[Any]]


class BenchmarkError(Exception):
    """A contender failed or answered wrongly, so the run has no result."""


class Contender(Protocol):
    """An engine that holds the workload in a process of its own."""

    name: str
    version: str
    pid: int

    def forms(self, query: str) -> list[str]: ...

    def run(self, query: str, form: str) -> tuple[float, Rows]:
        """Answers once, and returns the milliseconds taken and the answer."""


@dataclass(frozen=True)
class Expected:
    """The right answer to a query."""

    rows: Rows
    ordered: bool = False

    def check(self, found: Rows, source: str) -> None:
        if len(found) != len(self.rows):
            raise BenchmarkError(f"{source} gave {len(found)} rows instead of {len(self.rows)}")
        for got, wanted in zip(self._in_order(found), self._in_order(self.rows), strict=True):
            if not _rows_agree(got, wanted):
                raise BenchmarkError(f"{source} gave {list(got)} instead of {list(wanted)}")

    def _in_order(self, rows: Rows) -> Rows:
        return rows if self.ordered else sorted(rows, key=lambda row: list(map(str, row[:-1])))


def _rows_agree(got: Sequence[Any], wanted: Sequence[Any]) -> bool:
    return (
        len(got) == len(wanted)
        and list(got[:-1]) == list(wanted[:-1])
        and isinstance(got[-1], int | float)
        and math.isclose(got[-1], wanted[-1], rel_tol=RELATIVE_TOLERANCE)
    )
