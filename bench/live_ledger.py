"""Keeps the trades in numpy, follows their corrections, and so knows the right answers.

It takes nothing from cellcube. Its sums follow a correction by subtracting the old vector, and the
drift from that stays many digits below the tolerance of a check.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import risk_workload as risk
from contender import Expected
from risk_workload import Query

QUERIES = (Query.BY_DESK, Query.BY_BOOK)
CSV_HEADER = ",".join(("trade_id", *risk.TEXT_COLUMNS, "pnl"))

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Correction:
    position: int  # The trade's, in the Parquet file.
    vector: Vector


class Ledger:
    def __init__(self, path: Path, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self._columns = risk.read_attributes(path)
        self.desks: NDArray[np.str_] = self._columns["desk"]
        self.trade_ids: NDArray[np.int64] = self._columns["trade_id"]
        self.pnl = risk.read_matrix(path, len(self.desks))
        self._members, self._codes, self._sums = {}, {}, {}
        for query in QUERIES:
            members, codes = np.unique(self._columns[risk.GROUP_KEYS[query]], return_inverse=True)
            self._members[query], self._codes[query] = members.tolist(), codes
            sums = [self.pnl[codes == code].sum(axis=0) for code in range(len(members))]
            self._sums[query] = np.array(sums)

    def expected(self, query: Query, quantile: float = risk.QUANTILE) -> Expected:
        var = np.quantile(self._sums[query], quantile, axis=1)
        return Expected(list(zip(self._members[query], var.tolist(), strict=True)))

    def total(self, query: Query, position: int) -> Vector:
        """Returns the sum of the group that a trade is in."""
        total: Vector = self._sums[query][self._codes[query][position]]
        return total

    def expected_among(self, query: Query, kept: NDArray[np.bool_]) -> Expected:
        """Returns the answer of a table that holds only some of the trades."""
        rows = []
        for code, member in enumerate(self._members[query]):
            if (among := kept & (self._codes[query] == code)).any():
                var = np.quantile(self.pnl[among].sum(axis=0), risk.QUANTILE)
                rows.append((member, float(var)))
        return Expected(rows)

    def apply(self, correction: Correction) -> None:
        change = correction.vector - self.pnl[correction.position]
        self.pnl[correction.position] = correction.vector
        for query in QUERIES:
            self._sums[query][self._codes[query][correction.position]] += change

    def new_vector(self) -> Vector:
        """Returns a vector that is like the trades', but equal to none of them."""
        vector: Vector = self.pnl[self.rng.integers(len(self.pnl))] * self.rng.uniform(0.5, 1.5)
        return vector

    def new_correction(self, desk: str | None = None) -> Correction:
        """Draws a correction of any trade, or of one on `desk`. It does not apply it."""
        among = np.flatnonzero(self.desks == desk) if desk else np.arange(len(self.desks))
        return Correction(int(self.rng.choice(among)), self.new_vector())

    def csv(self, corrections: Iterable[Correction]) -> str:
        rows = (f"{self.csv_attributes(c.position)},{csv_vector(c.vector)}\n" for c in corrections)
        return f"{CSV_HEADER}\n{''.join(rows)}"

    def csv_attributes(self, position: int) -> str:
        return ",".join(str(column[position]) for column in self._columns.values())


def csv_vector(vector: Vector) -> str:
    """Writes every digit, as a pricer's export would, so that both sides hold the same floats."""
    return ";".join(map(repr, vector.tolist()))
