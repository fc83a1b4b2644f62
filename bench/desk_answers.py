"""Works out the right answers to a risk desk's questions, in numpy."""

from collections.abc import Callable, Sequence

import numpy as np

import risk_workload as risk
from contender import Expected, Rows
from live_ledger import CSV_HEADER, Correction, Ledger, Vector, csv_vector
from risk_workload import Query

CHUNK_TRADES = 10_000


class Answers:
    ES_CONFIDENCE = 0.975

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, pnl = ledger, ledger.pnl
        self._firm: Vector = pnl.sum(axis=0)
        self.everything = Expected([(_var(self._firm),)])

        order = np.argsort(self._firm)
        lower, upper = pnl[:, order[risk.LOWER]], pnl[:, order[risk.LOWER + 1]]
        var_parts = lower * (1 - risk.WEIGHT) + upper * risk.WEIGHT
        tail = round(risk.SCENARIOS * (1 - self.ES_CONFIDENCE), 9)
        weights = np.clip(tail - np.arange(risk.SCENARIOS), 0, 1) / tail
        worst = np.argsort(var_parts)[: risk.WORST_COUNT]
        self._var_parts = self._of_trades(worst, var_parts[worst])
        self._es_parts = self._of_trades(worst, pnl[worst][:, order] @ weights)

        chunks = np.array_split(pnl, max(1, len(pnl) // CHUNK_TRADES))
        without = [np.quantile(self._firm - chunk, risk.QUANTILE, axis=1) for chunk in chunks]
        incremental = _var(self._firm) - np.concatenate(without)
        worst = np.argsort(incremental)[: risk.WORST_COUNT]
        self.incremental = self._of_trades(worst, incremental[worst])

    def check_contributions(self, rows: Rows, source: str) -> None:
        self._var_parts.check([row[:2] for row in rows], source)
        self._es_parts.check([(row[0], row[2]) for row in rows], source)

    def by_desk_after(self, corrections: Sequence[Correction]) -> Expected:
        """Leaves the ledger as it was."""
        ledger = self._ledger
        undoing = [Correction(c.position, ledger.pnl[c.position].copy()) for c in corrections]
        for correction in corrections:
            ledger.apply(correction)
        expected = ledger.expected(Query.BY_DESK)
        for correction in undoing:
            ledger.apply(correction)
        return expected

    def new_proposal(self) -> tuple[str, Callable[[Rows], None]]:
        """Returns a new trade in a random book, as CSV, and the check of the answer to it."""
        ledger = self._ledger
        like, vector = int(ledger.rng.integers(len(ledger.desks))), ledger.new_vector()
        attributes = ledger.csv_attributes(like).split(",")[1:]
        desk, book = attributes[:2]
        above = {
            (desk, book): ledger.total(Query.BY_BOOK, like),
            (desk, None): ledger.total(Query.BY_DESK, like),
            (None, None): self._firm,
        }

        def check(rows: Rows) -> None:
            for column, added in ((2, 0.0), (3, vector)):
                wanted = [(*member, _var(total + added)) for member, total in above.items()]
                found = [(*row[:2], row[column]) for row in rows]
                Expected(wanted, ordered=True).check(found, "cellcube's pre-trade check")

        return f"{CSV_HEADER}\n0,{','.join(attributes)},{csv_vector(vector)}\n", check

    def _of_trades(self, positions: np.typing.NDArray[np.intp], values: Vector) -> Expected:
        ids = self._ledger.trade_ids[positions].tolist()
        return Expected(list(zip(ids, values.tolist(), strict=True)), ordered=True)


def _var(total: Vector) -> float:
    return float(np.quantile(total, risk.QUANTILE))
