"""Sorts Arrow's types into the kinds that a store has."""

from typing import Any

import pyarrow as pa


def is_number(kind: Any) -> bool:
    return any(f(kind) for f in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))


def is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_vector(kind: Any) -> bool:
    return is_list(kind) and is_number(kind.value_type)


def without_views(kind: Any) -> Any:
    """Each slice of string views is sent with all their text, and pandas takes no list of them."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_map(kind):
        return pa.map_(without_views(kind.key_type), without_views(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(without_views(field.type)) for field in kind])
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if is_list(kind) and (item := without_views(kind.value_type)) != kind.value_type:
        return pa.large_list(item)
    return kind
