"""Works out the right answers with `numpy.quantile`, in the plainest way.

It shares no arithmetic with the timed forms, so numpy's own are checked like everyone else's.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import risk_workload as risk
from contender import Expected
from risk_workload import Query

Sums = defaultdict[tuple[str, ...], NDArray[np.float64]]


def expected(path: Path) -> dict[Query, Expected]:
    columns = risk.read_attributes(path)
    desks, books = columns["desk"].tolist(), columns["book"].tolist()
    in_slice = (columns["currency"] == risk.SLICE_CURRENCY) & (
        columns["product"] == risk.SLICE_PRODUCT
    )
    sums: dict[Query, Sums] = {
        query: defaultdict(lambda: np.zeros(risk.SCENARIOS))
        for query in (Query.EVERYTHING, Query.BY_DESK, Query.BY_BOOK, Query.SLICE)
    }
    trade_vars = np.empty(len(desks))
    for positions, vectors in risk.read_vectors(path):
        trade_vars[positions] = np.quantile(vectors, risk.QUANTILE, axis=1)
        for trade, vector in enumerate(vectors, positions.start):
            sums[Query.EVERYTHING][()] += vector
            sums[Query.BY_DESK][(desks[trade],)] += vector
            sums[Query.BY_BOOK][(books[trade],)] += vector
            if in_slice[trade]:
                sums[Query.SLICE][(desks[trade],)] += vector

    answers = {query: _var_of_each(groups) for query, groups in sums.items()}
    worst = np.argsort(trade_vars)[: risk.WORST_COUNT]
    rows = [(int(columns["trade_id"][trade]), float(trade_vars[trade])) for trade in worst]
    answers[Query.WORST_TRADES] = Expected(rows, ordered=True)
    return answers


def _var_of_each(groups: Sums) -> Expected:
    return Expected(
        [(*key, float(np.quantile(total, risk.QUANTILE))) for key, total in groups.items()]
    )
