"""Turns a pandas frame into Arrow, column by column, so that nothing is lost unseen."""

from datetime import date, datetime
from typing import Any

import pandas as pd
import pyarrow as pa

from . import _values as values
from ._errors import RequestError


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
    try:
        array = pa.array(column, from_pandas=True)
        if column.dtype == object and pa.types.is_struct(array.type):
            array = pa.array(column, pa.map_(pa.string(), pa.string()), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise RequestError(
            f"column `{name}` cannot be sent: {error}; give its values one type, with `astype`"
        ) from None
    # Arrow would cut times down to the day, read numbers as days, and take no zone for UTC.
    if column.dtype == object and pa.types.is_temporal(array.type):
        kinds = {
            (isinstance(own, date), isinstance(own, datetime), getattr(own, "tzinfo", None) is None)
            for own in column.dropna()
        }
        if len(kinds) > 1:
            raise RequestError(
                f"column `{name}` mixes dates, times, times with a zone or numbers; keep one kind"
            )
    return array
