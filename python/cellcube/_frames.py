"""Turns a pandas frame into Arrow, column by column, so that nothing is lost unseen."""

import re
from collections.abc import Iterable, Set, ValuesView
from datetime import date, datetime
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from . import _values as values
from ._errors import RequestError
from ._types import is_list


def to_arrow(frame: pd.DataFrame, is_transposed: bool) -> pa.Table:
    columns = [
        *_index_columns(frame, is_transposed),
        *((_name(name), column) for name, column in frame.items()),
    ]
    if not columns:  # It still has a count of rows, for a matrix to match.
        return pa.table({"": pa.nulls(len(frame))}).select([])
    return pa.Table.from_arrays(
        [_array(name, column) for name, column in columns], [name for name, _ in columns]
    )


def with_dates(table: pa.Table, slicers: Iterable[str], typed: Iterable[str]) -> pa.Table:
    """Makes dates of a slicer's midnights, as pandas holds days, unless it is given a type."""
    names = {_stored_name(part) for own in slicers for part in (own, *own.split(","))}
    names -= set(map(_stored_name, typed))
    for place, field in enumerate(table.schema):
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if _stored_name(field.name) in names and pa.types.is_timestamp(kind) and kind.tz is None:
            times = table.column(place).cast(kind)
            days = times.cast(pa.date32())
            if days.cast(kind, safe=False).equals(times):
                table = table.set_column(place, field.name, days)
    return table


def _stored_name(title: str) -> str:
    """The server takes `Business Date` and `business_date` for one column."""
    return "_".join(re.findall(r"[^\W_]+", title.lower()))


def _index_columns(frame: pd.DataFrame, is_transposed: bool) -> list[tuple[str, Any]]:
    columns = []
    for place, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(place)
        if name is not None:
            # `set_index(drop=False)` leaves the same values in both.
            if not any(own == name and level.equals(pd.Index(c)) for own, c in frame.items()):
                columns.append((_name(name), level))
        elif pd.api.types.is_integer_dtype(level) or level.empty:
            continue  # Rows' numbers, as a filter or a sort leaves them.
        elif is_transposed and frame.index.nlevels == 1:
            columns.append(("", level))
        else:
            raise RequestError(
                f"the frame's index holds values such as {level[0]!r}, but has no name; "
                'load it with `frame.rename_axis("name")`, or drop it with '
                "`frame.reset_index(drop=True)`"
            )
    return columns


def _name(name: object) -> str:
    try:
        return values.label(name)
    except RequestError:
        raise RequestError(f"a column is named {name!r}; rename it with text") from None


def _array(name: str, column: Any) -> Any:
    kinds = _kinds(name, column) if column.dtype == object else set()
    try:
        array = pa.array(column, from_pandas=True)
        if column.dtype == object and pa.types.is_struct(array.type):
            array = pa.array(column, pa.map_(pa.string(), pa.string()), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise RequestError(
            f"column `{name}` cannot be sent: {error}; give its values one type, with `astype`"
        ) from None
    # Arrow would cut numpy's narrow floats down to whole numbers, if there are some beside them.
    item = array.type.value_type if is_list(array.type) else array.type
    if pa.types.is_integer(item) and any(issubclass(kind, np.floating) for kind in kinds):
        raise RequestError(
            f"column `{name}` mixes whole numbers and numpy's floats; convert each with `float`"
        )
    # Arrow would cut times down to the day, read numbers as days, and take no zone for UTC.
    if column.dtype == object and pa.types.is_temporal(array.type):
        moments = {
            (isinstance(own, date), isinstance(own, datetime), getattr(own, "tzinfo", None) is None)
            for own in column.dropna()
        }
        if len(moments) > 1:
            raise RequestError(
                f"column `{name}` mixes dates, times, times with a zone or numbers; keep one kind"
            )
    return array


def _kinds(name: str, column: Any) -> set[type]:
    """The classes of a column's values and of their elements. Refuses what Arrow would misread."""
    kinds: set[type] = set()
    for cell in column.dropna():
        kinds.add(type(cell))
        if isinstance(cell, np.ndarray) and cell.dtype != object:
            kinds.add(cell.dtype.type)
        elif isinstance(cell, list | tuple | ValuesView | np.ndarray) and np.iterable(cell):
            kinds.update(map(type, cell))

    def has(classes: Any) -> bool:
        return any(issubclass(kind, classes) for kind in kinds)

    problem = None
    if has(Set):
        problem = "holds a set, which has no order; give a list, in the order that you mean"
    elif has(np.ma.MaskedArray):
        problem = "holds a masked array; say what the masked values are, with `filled`"
    elif has(bool | np.bool_) and any(issubclass(kind, Number) for kind in kinds - {bool}):
        problem = "mixes numbers with True or False; keep one kind, or write them as 1 and 0"
    if problem:
        raise RequestError(f"column `{name}` {problem}")
    return kinds
