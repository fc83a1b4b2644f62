"""Makes the shop workload: seeded orders in one Parquet file, its questions and their answers."""

from collections import defaultdict
from enum import StrEnum
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from contender import Expected
from files import cached

# How many values each has. They are drawn independently, so the rows are in no order.
ATTRIBUTES = {
    "gender": 2,
    "channel": 4,
    "size": 8,
    "colour": 20,
    "region": 30,
    "category": 200,
    "city": 500,
    "brand": 2_000,
}
SKEW = 1.1  # Zipf's exponent: the value of rank r has the weight r ** -SKEW.
ROW_GROUP_ORDERS = 1 << 20


class Query(StrEnum):
    """A question. Each row of its answer has a region, its count of orders and their amount."""

    FOUR = "shop, four attributes"
    TWO = "shop, two attributes"


# The rank of the value that each attribute must have. They choose about 0.04% and 34% of the rows.
# The rarest comes first, which helps an engine that tests them in the order written.
FILTERS: dict[str, dict[str, int]] = {
    Query.FOUR: {"category": 5, "brand": 3, "colour": 1, "gender": 1},
    Query.TWO: {"channel": 1, "gender": 1},
}


def member(attribute: str, rank: int) -> str:
    return f"{attribute}-{rank}"


def members(attribute: str) -> list[str]:
    return [member(attribute, rank) for rank in range(1, ATTRIBUTES[attribute] + 1)]


def sql(query: str, table: str = "orders", where: str = "WHERE", cast: str = "") -> str:
    """Spells a query. `cast` follows each value, with the attribute's name in place of `{}`."""
    conditions = " AND ".join(
        f"{name} = '{member(name, rank)}'{cast.format(name)}"
        for name, rank in FILTERS[query].items()
    )
    return f"SELECT region, count(*), sum(amount) FROM {table} {where} {conditions} GROUP BY region"


def parquet_file(directory: Path, orders: int, seed: int) -> Path:
    """Returns the workload's file, which is written only if `directory` does not have it yet."""
    path = directory / f"shop-{orders}-seed{seed}.parquet"
    return cached(path, lambda file: _write(file, orders, np.random.default_rng(seed)))


def expected(path: Path, query: Query) -> Expected:
    """Works out the right answer from the file, with numpy."""
    counts: defaultdict[str, int] = defaultdict(int)
    amounts: defaultdict[str, float] = defaultdict(float)
    attributes = ["region", *FILTERS[query]]
    with pq.ParquetFile(path, read_dictionary=attributes) as file:
        for batch in file.iter_batches(ROW_GROUP_ORDERS, columns=["amount", *attributes]):
            chosen = np.ones(len(batch), dtype=bool)
            for name, rank in FILTERS[query].items():
                matches = np.array(batch[name].dictionary.to_pylist()) == member(name, rank)
                chosen &= matches[batch[name].indices.to_numpy()]
            codes = batch["region"].indices.to_numpy()[chosen]
            sizes = np.bincount(codes)
            sums = np.bincount(codes, batch["amount"].to_numpy()[chosen])
            regions = batch["region"].dictionary.to_pylist()
            for code in np.flatnonzero(sizes):
                counts[regions[code]] += int(sizes[code])
                amounts[regions[code]] += float(sums[code])
    return Expected([(region, counts[region], amounts[region]) for region in counts])


def _write(path: Path, orders: int, rng: np.random.Generator) -> None:
    schema = pa.schema([("amount", pa.float64()), *((name, pa.string()) for name in ATTRIBUTES)])
    with pq.ParquetWriter(path, schema, use_dictionary=list(ATTRIBUTES)) as writer:
        for start in range(0, orders, ROW_GROUP_ORDERS):
            count = min(ROW_GROUP_ORDERS, orders - start)
            columns = {"amount": rng.lognormal(3.5, 1.0, count).round(2)}
            for name, values in ATTRIBUTES.items():
                weights = np.arange(1, values + 1) ** -SKEW
                codes = rng.choice(values, count, p=weights / weights.sum())
                columns[name] = pa.array(members(name)).take(codes)
            writer.write_table(pa.table(columns, schema=schema))
