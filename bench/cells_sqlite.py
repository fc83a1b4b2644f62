"""Times bare SQLite, which commits each insert by itself and as durably as cellcube does."""

import random
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path

from contender import BenchmarkError

# What ends CREATE TABLE, by form.
FORMS = {"a table with row ids": "", "`WITHOUT ROWID`": "WITHOUT ROWID"}


class Inserter:
    def __init__(self, database: Path, form: str, bodies: Sequence[str], seed: int) -> None:
        self._bodies = [body.encode() for body in bodies]
        self._rng = random.Random(seed)
        self._inserted = 0
        # With no isolation level, each statement is a transaction.
        self._connection = sqlite3.connect(database, isolation_level=None)
        (mode,) = self._connection.execute("PRAGMA journal_mode = WAL").fetchone()
        if mode != "wal":
            raise BenchmarkError(f"SQLite cannot use WAL mode in {database.parent}")
        self._connection.execute("PRAGMA synchronous = FULL")
        self._connection.execute(
            f"CREATE TABLE cells (row_key BLOB PRIMARY KEY, body BLOB) {FORMS[form]}"
        )

    def run(self, secs: float) -> float:
        """Inserts for `secs`, and returns the milliseconds for each insert."""
        before = self._inserted
        start = time.perf_counter()
        while (elapsed_secs := time.perf_counter() - start) < secs:
            row = self._rng.randbytes(16), self._bodies[self._inserted % len(self._bodies)]
            self._connection.execute("INSERT INTO cells VALUES (?, ?)", row)
            self._inserted += 1
        (stored,) = self._connection.execute("SELECT count(*) FROM cells").fetchone()
        if stored != self._inserted:
            raise BenchmarkError(f"SQLite stored {stored} rows instead of {self._inserted}")
        return elapsed_secs * 1000 / (self._inserted - before)

    def close(self) -> None:
        self._connection.close()
