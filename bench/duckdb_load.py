"""Times DuckDB's durable load of a file into a new database file."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from contender import BenchmarkError

PARQUET = "FROM read_parquet(?)"
# Settings by form. Compressing random floats costs time and saves little.
FORMS: dict[str, dict[str, str]] = {
    "default settings": {},
    "uncompressed, in any order": {
        "force_compression": "uncompressed",
        "preserve_insertion_order": "false",
    },
}


def load(database: Path, data: Path, rows: int, form: str, reader: str = PARQUET) -> float:
    """Returns the milliseconds from opening the database to the end of its checkpoint.

    Each load has a new process, as cellcube's has, but starting Python is not counted. The database
    is removed afterwards.
    """
    _remove(database)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            elapsed_ms, stored = pool.submit(_load, database, data, FORMS[form], reader).result()
    finally:
        _remove(database)
    if stored != rows:
        raise BenchmarkError(f"DuckDB stored {stored} rows instead of {rows}")
    return elapsed_ms


def _load(database: Path, data: Path, settings: dict[str, str], reader: str) -> tuple[float, int]:
    import duckdb  # Here, so that its threads never start in the process that leads the run.

    start = time.perf_counter()
    with duckdb.connect(database) as connection:
        for name, value in {"enable_progress_bar": "false", **settings}.items():
            connection.execute(f"SET {name} = '{value}'")
        connection.execute(f"CREATE TABLE loaded AS {reader}", [str(data)])
        connection.execute("CHECKPOINT")
        elapsed_ms = (time.perf_counter() - start) * 1000
    with duckdb.connect(database, read_only=True) as connection:
        return elapsed_ms, connection.execute("SELECT count(*) FROM loaded").fetchall()[0][0]


def _remove(database: Path) -> None:
    database.unlink(missing_ok=True)
    Path(f"{database}.wal").unlink(missing_ok=True)
