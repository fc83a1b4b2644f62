"""Answers the risk queries with numpy and scipy: one matrix, and a code for each attribute.

Both release the interpreter's lock in their loops, so a thread for each core takes a share of the
trades. Nothing is grouped or filtered ahead of a query.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.sparse import coo_array, csc_array

import risk_workload as risk
from contender import Rows
from risk_workload import Query

Floats = NDArray[np.float64]
Result = list[NDArray[Any]]  # The answer's columns.

CACHED_ROWS = 64  # Few enough that the copy which `partition` makes stays in the cache.


class Numpy:
    def __init__(self, path: Path) -> None:
        self.version = f"{np.__version__} with scipy {scipy.__version__}"
        columns = risk.read_attributes(path)
        self._trade_ids = columns["trade_id"]
        self._members: dict[str, NDArray[np.str_]] = {}
        self._codes: dict[str, NDArray[Any]] = {}
        for name in risk.TEXT_COLUMNS:
            self._members[name], codes = np.unique(columns[name], return_inverse=True)
            self._codes[name] = codes.astype(np.min_scalar_type(codes.max()))
        trades = len(self._trade_ids)
        self._pnl = risk.read_matrix(path, trades)
        self._ones = np.ones(trades)
        cores = min(len(os.sched_getaffinity(0)), trades)
        bounds = (core * trades // cores for core in range(cores + 1))
        self._shares = [slice(start, stop) for start, stop in pairwise(bounds)]
        self._pool = ThreadPoolExecutor(cores)

    def forms(self, query: str) -> dict[str, Callable[[], Result]]:
        if query == Query.WORST_TRADES:
            return {"partition on all cores": self._worst_trades}
        if query == Query.EVERYTHING:
            return {"BLAS product": self._total_by_blas, "sum on all cores": self._total_by_sum}
        grouped = partial(self._grouped, risk.GROUP_KEYS[query], query == Query.SLICE)
        return {
            f"{layout.upper()} product on {cores}": partial(grouped, layout, shares)
            for layout in ("csc", "csr")
            for cores, shares in (("all cores", self._shares), ("one core", [slice(None)]))
        }

    def rows(self, result: Result) -> Rows:
        return list(zip(*(column.tolist() for column in result), strict=True))

    def _total_by_blas(self) -> Result:
        return [var_of_rows((self._ones @ self._pnl)[np.newaxis])]

    def _total_by_sum(self) -> Result:
        parts = self._each(lambda share: self._pnl[share].sum(axis=0), self._shares)
        return [var_of_rows(np.sum(parts, axis=0)[np.newaxis])]

    def _grouped(self, key: str, sliced: bool, layout: str, shares: list[slice]) -> Result:
        """Multiplies the vectors by a sparse matrix that has a 1 where a group holds a trade."""
        members = self._members[key]

        def sum_share(share: slice) -> tuple[Floats, NDArray[np.intp]]:
            pnl, codes = self._pnl[share], self._codes[key][share]
            if sliced:
                chosen = self._has("currency", risk.SLICE_CURRENCY, share)
                chosen &= self._has("product", risk.SLICE_PRODUCT, share)
                trades = np.flatnonzero(chosen)
                codes = codes[trades]
                contents: Any = (self._ones[: len(codes)], (codes, trades))
                holds = coo_array(contents, shape=(len(members), len(pnl)))
            else:
                contents = (self._ones[share], codes, np.arange(len(pnl) + 1, dtype=np.int32))
                holds = csc_array(contents, shape=(len(members), len(pnl)))
            return holds.asformat(layout) @ pnl, np.bincount(codes, minlength=len(members))

        (sums, counts), *others = self._each(sum_share, shares)
        for other_sums, other_counts in others:
            sums += other_sums
            counts += other_counts
        present = counts > 0
        return [members[present], var_of_rows(sums)[present]]

    def _worst_trades(self) -> Result:
        var = np.concatenate(self._each(lambda share: var_of_rows(self._pnl[share]), self._shares))
        count = min(risk.WORST_COUNT, len(var))
        worst = np.argpartition(var, count - 1)[:count]
        worst = worst[np.argsort(var[worst])]
        return [self._trade_ids[worst], var[worst]]

    def _has(self, name: str, member: str, share: slice) -> NDArray[np.bool_]:
        members = self._members[name].tolist()
        code = members.index(member) if member in members else len(members)
        matches: NDArray[np.bool_] = self._codes[name][share] == code
        return matches

    def _each(self, work: Callable[[slice], Any], shares: list[slice]) -> list[Any]:
        """Does the first share on this thread, while the pool does the others."""
        others = [self._pool.submit(work, share) for share in shares[1:]]
        return [work(shares[0]), *(other.result() for other in others)]


def var_of_rows(vectors: Floats) -> Floats:
    """Returns each row's VaR. `partition` uses SIMD only when it is given a single position."""
    upper = risk.LOWER + 1
    tails = np.empty((len(vectors), upper + 1))
    for start in range(0, len(vectors), CACHED_ROWS):
        rows = slice(start, start + CACHED_ROWS)
        tails[rows] = np.partition(vectors[rows], upper, axis=1)[:, : upper + 1]
    lower = np.maximum.reduce(list(tails.T[:upper]))
    var: Floats = lower * (1 - risk.WEIGHT) + tails[:, upper] * risk.WEIGHT
    return var


load = Numpy
