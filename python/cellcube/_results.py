"""Holds rows as Arrow, and hands them to pandas, Polars and numpy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import pyarrow as pa

from . import _display as display
from ._errors import RequestError, warn
from ._http import Request, Transport
from ._types import is_vector, without_views

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from numpy.typing import NDArray


class Rows:
    """A table in memory. Any library that reads Arrow's stream interface takes it as it is."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    @property
    def columns(self) -> list[str]:
        return list(self._table.column_names)

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dict of plain Python values for each row."""
        return list(self._table.to_pylist(maps_as_pydicts="strict"))

    def to_pandas(self) -> "pd.DataFrame":
        """A vector is a numpy array. Integers with nulls among them stay integers, as `Int64`."""
        import pandas as pd

        plain = pa.schema((own.name, without_views(own.type)) for own in self._table.schema)
        frame: pd.DataFrame = self._table.cast(plain).to_pandas(maps_as_pydicts="strict")
        for place, column in enumerate(self._table.columns):
            if pa.types.is_integer(column.type) and column.null_count:
                exact = pd.UInt64Dtype() if column.type == pa.uint64() else pd.Int64Dtype()
                frame.isetitem(place, column.to_pandas(types_mapper={column.type: exact}.get))
        return frame

    def to_polars(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame(self._table)

    def to_matrix(self, column: str) -> "NDArray[Any]":
        """A column of vectors as a new 2-D array, with a row for each row.

        A null vector, a null element, or vectors of two lengths raise `RequestError`, since any
        filling would be a guess. With no rows, the shape is (0, 0).
        """
        import numpy as np

        names = [field.name for field in self._table.schema if is_vector(field.type)]
        if column not in names:
            choice = f"choose among {', '.join(names)}" if names else "these rows have none"
            raise RequestError(f"`{column}` is not a column of vectors; {choice}")
        vectors = self._table[column]
        if vectors.null_count:
            raise RequestError(
                f"`{column}` is null in {vectors.null_count:,} of {len(vectors):,} rows; "
                f"leave them out with `{column} IS NOT NULL`, or use `to_pandas`"
            )
        chunks = [chunk for chunk in vectors.chunks if len(chunk)]
        lengths = {own for chunk in chunks for own in chunk.value_lengths().unique().to_pylist()}
        if len(lengths) > 1:
            raise RequestError(
                f"`{column}` has vectors of {min(lengths)} to {max(lengths)} values; "
                "ask for one slice at a time, or use `to_pandas`"
            )
        parts = [chunk.flatten() for chunk in chunks] or [pa.array([], vectors.type.value_type)]
        if any(part.null_count for part in parts):
            raise RequestError(f"`{column}` has null elements; use `to_arrow`, which keeps them")
        flat = np.concatenate([part.to_numpy(zero_copy_only=False) for part in parts])
        return flat.reshape(len(vectors), max(lengths, default=0))

    def __len__(self) -> int:
        return len(self._table)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return display.as_text(self._table, self._notes())

    def _repr_html_(self) -> str:
        return display.as_html(self._table, self._notes())

    def _notes(self) -> list[str]:
        return []


class Result(Rows):
    """The answer to a query."""

    version: str
    """The state that was read. Give it as `at` to read the same again."""
    slicers: dict[str, str]
    """The slicers that a cube chose unasked, such as the latest business date."""
    parameters: dict[str, str]
    """The cube's parameters that were used."""
    from_: dict[str, str]
    """What `changes` or `compare` held it against."""
    warnings: tuple[str, ...]

    def _notes(self) -> list[str]:
        return [
            *(f"{name} = {own}" for name, own in (self.slicers | self.parameters).items()),
            *(f"from {name} {own}" for name, own in self.from_.items()),
            f"version {self.version}",
            *(f"warning: {own}" for own in self.warnings),
        ]


def ask(transport: Transport, request: Request) -> Result:
    query = [*request.query, ("format", "arrow")]
    reply = transport.send(replace(request, query=query, only_reads=True))
    result, headers = Result(pa.ipc.open_stream(reply.body).read_all()), reply.headers
    result.version = headers["Cellcube-Version"]
    result.slicers, result.parameters, result.from_ = (
        dict(parse_qsl(headers.get(f"Cellcube-{name}", ""), keep_blank_values=True))
        for name in ("Slicers", "Parameters", "From")
    )
    # They are UTF-8, and `http.client` has read them as Latin-1.
    result.warnings = tuple(
        own.encode("latin-1").decode() for own in headers.get_all("Cellcube-Warning", ())
    )
    warn(result.warnings)
    return result


def listing(records: Sequence[Mapping[str, Any]], columns: Mapping[str, Any]) -> Rows:
    """`columns` has their types, so that a list with no rows has them too."""

    def column(name: str, kind: Any) -> Any:
        values = [record.get(name) for record in records]
        is_time = pa.types.is_timestamp(kind)
        return pa.array(values, pa.string() if is_time else kind).cast(kind)

    return Rows(pa.table({name: column(name, kind) for name, kind in columns.items()}))
