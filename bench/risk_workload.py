"""Makes the risk workload: seeded trades in one Parquet file, and the questions asked of them."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from files import cached

TEXT_COLUMNS = ("desk", "book", "currency", "product", "counterparty")
SCENARIOS = 500
DESKS = 20
BOOKS = 2_000
COUNTERPARTIES = 5_000
CURRENCIES = ("AUD", "CAD", "CHF", "EUR", "GBP", "JPY", "NOK", "NZD", "SEK", "USD")
PRODUCTS = ("bond", "cap", "cds", "equity", "forward", "future", "option", "repo", "swap", "trs")
RISK_FACTORS = 8
ROW_GROUP_TRADES = 32_768  # About 128 MB, the usual size of a row group.

CONFIDENCE = 0.99
QUANTILE = 0.01
SLICE_CURRENCY = "EUR"
SLICE_PRODUCT = "swap"
WORST_COUNT = 10

# The linear quantile lies between the sorted scenarios at the zero-based positions LOWER and
# LOWER + 1, and gives the second of them the weight WEIGHT.
LOWER = int((SCENARIOS - 1) * QUANTILE)
WEIGHT = (SCENARIOS - 1) * QUANTILE - LOWER


class Query(StrEnum):
    """A question. Each row of its answer ends with a VaR, after the group's key if there is one."""

    EVERYTHING = "VaR of everything"
    BY_DESK = "VaR by desk"
    BY_BOOK = "VaR by book"
    SLICE = "one currency and product, by desk"
    WORST_TRADES = "VaR of each trade, worst ten"


GROUP_KEYS: dict[str, str] = {Query.BY_DESK: "desk", Query.BY_BOOK: "book", Query.SLICE: "desk"}


def sql_clauses(query: str) -> tuple[str, str, str]:
    """Returns the parts that every dialect shares in a query that sums vectors.

    They are the start of the select list, the WHERE clause and the GROUP BY clause. Any may be
    empty.
    """
    key = GROUP_KEYS.get(query)
    where = f"WHERE currency = '{SLICE_CURRENCY}' AND product = '{SLICE_PRODUCT}'"
    return (
        f"{key}," if key else "",
        where if query == Query.SLICE else "",
        f"GROUP BY {key}" if key else "",
    )


def vector_bytes(trades: int) -> int:
    return trades * SCENARIOS * 8


def parquet_file(directory: Path, trades: int, seed: int) -> Path:
    """Returns the workload's file, which is written only if `directory` does not have it yet."""
    path = directory / f"risk-{trades}x{SCENARIOS}-seed{seed}.parquet"
    return cached(path, lambda file: _write(file, trades, np.random.default_rng(seed)))


def read_attributes(path: Path) -> dict[str, NDArray[Any]]:
    """Returns every column but the vectors."""
    table = pq.read_table(path, columns=["trade_id", *TEXT_COLUMNS])
    return {
        "trade_id": table["trade_id"].to_numpy(),
        **{name: np.array(table[name].to_pylist()) for name in TEXT_COLUMNS},
    }


def read_vectors(path: Path) -> Iterator[tuple[slice, NDArray[np.float64]]]:
    """Yields the vectors a row group at a time: the trades' positions, and a row for each."""
    with pq.ParquetFile(path) as file:
        start = 0
        for group in range(file.num_row_groups):
            lists = file.read_row_group(group, columns=["pnl"])["pnl"].combine_chunks()
            yield (
                slice(start, start + len(lists)),
                lists.flatten().to_numpy().reshape(-1, SCENARIOS),
            )
            start += len(lists)


def read_matrix(path: Path, trades: int) -> NDArray[np.float64]:
    """Returns all the vectors, a row for each trade, without ever holding them twice."""
    matrix = np.empty((trades, SCENARIOS))
    for positions, vectors in read_vectors(path):
        matrix[positions] = vectors
    pa.default_memory_pool().release_unused()
    return matrix


def _write(path: Path, trades: int, rng: np.random.Generator) -> None:
    factor_moves = rng.standard_t(4, (RISK_FACTORS, SCENARIOS))
    trade_ids = rng.permutation(trades) + 1
    schema = pa.schema(
        [
            ("trade_id", pa.int64()),
            *((name, pa.string()) for name in TEXT_COLUMNS),
            ("pnl", pa.list_(pa.float64())),
        ]
    )
    with pq.ParquetWriter(path, schema, use_dictionary=TEXT_COLUMNS) as writer:
        for start in range(0, trades, ROW_GROUP_TRADES):
            ids = trade_ids[start : start + ROW_GROUP_TRADES]
            writer.write_table(pa.table(_columns(ids, factor_moves, rng), schema=schema))


def _columns(
    trade_ids: NDArray[np.int64], factor_moves: NDArray[np.float64], rng: np.random.Generator
) -> dict[str, object]:
    count = len(trade_ids)
    books = rng.integers(BOOKS, size=count)
    pnl = rng.standard_normal((count, RISK_FACTORS)) @ factor_moves
    pnl += rng.standard_normal((count, SCENARIOS))
    pnl *= rng.lognormal(7.0, 1.0, (count, 1))
    offsets = np.arange(count + 1, dtype=np.int32) * SCENARIOS
    return {
        "trade_id": trade_ids,
        "desk": [f"desk-{book % DESKS:02}" for book in books],
        "book": [f"book-{book:04}" for book in books],
        "currency": rng.choice(CURRENCIES, count),
        "product": rng.choice(PRODUCTS, count),
        "counterparty": [f"party-{party:04}" for party in rng.integers(COUNTERPARTIES, size=count)],
        "pnl": pa.ListArray.from_arrays(offsets, pnl.ravel()),
    }
