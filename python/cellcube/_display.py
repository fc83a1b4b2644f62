"""Shows rows to people, as HTML or as text. Both are bounded, and every value stays text."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import pyarrow as pa

from ._types import is_list, is_number, is_vector

MAX_ROWS = 40
MAX_COLUMNS = 30
MAX_ITEMS = 3
MAX_CHARACTERS = 80
MAX_NOTES = 12
MAX_NOTE_CHARACTERS = 400
GAP = "…"


@dataclass(frozen=True)
class _Column:
    name: str
    is_number: bool
    cells: list[str]


def as_text(table: pa.Table, notes: Sequence[str]) -> str:
    padded = []
    for column in _columns(table):
        width = max(map(len, [column.name, *column.cells]))
        pad = str.rjust if column.is_number else str.ljust
        padded.append([pad(cell, width) for cell in [column.name, "-" * width, *column.cells]])
    lines = ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]
    return "\n".join([*lines, _footer(table, notes)])


def as_html(table: pa.Table, notes: Sequence[str]) -> str:
    columns = _columns(table)

    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ("right" if column.is_number else "left" for column in columns)
        parts = (
            f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    head = row("th", [column.name for column in columns])
    body = "".join(row("td", cells) for cells in zip(*(own.cells for own in columns), strict=True))
    # Without these classes, a notebook sets whatever is between two `$` as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        f"<small>{escape(_footer(table, notes))}</small></div>"
    )


def _columns(table: pa.Table) -> list[_Column]:
    """Of a long table, the first rows and the last, which is where a grand total is."""
    rows, half = len(table), MAX_ROWS // 2
    places = range(rows) if rows <= MAX_ROWS else [*range(half), None, *range(rows - half, rows)]
    columns = []
    for field, values in list(zip(table.schema, table.columns, strict=True))[:MAX_COLUMNS]:
        shown = [values[place] for place in places if place is not None]
        decimals = _decimals(shown)
        cells = [GAP if own is None else _cut(_cell(values[own], decimals)) for own in places]
        columns.append(_Column(_cut(field.name), is_number(field.type), cells))
    if table.num_columns > MAX_COLUMNS:
        columns.append(_Column(GAP, False, [GAP] * len(places)))
    return columns


def _footer(table: pa.Table, notes: Sequence[str]) -> str:
    size = f"{len(table):,} row{'' if len(table) == 1 else 's'}"
    size += f" of {table.num_columns:,} columns" if table.num_columns > MAX_COLUMNS else ""
    shown = [_cut(note, MAX_NOTE_CHARACTERS) for note in notes[:MAX_NOTES]]
    return " · ".join([size, *shown, *([GAP] if notes[MAX_NOTES:] else [])])


def _decimals(values: Sequence[Any]) -> int:
    """One number of places for a column, so that its points line up."""
    floats = [own.as_py() for own in values if pa.types.is_floating(own.type) and own.is_valid]
    return 2 if any(abs(own) >= 1000 for own in floats) else 4


def _cell(value: Any, decimals: int) -> str:
    if not value.is_valid:
        return ""
    if is_vector(value.type):
        first = list(value.values[:MAX_ITEMS])
        items = [_cell(item, _decimals(first)) or "null" for item in first]
        more = [f"{GAP} {len(value):,} values"] if len(value) > MAX_ITEMS else []
        return f"[{'; '.join(items + more)}]"
    if is_list(value.type):
        return ", ".join(_cell(item, decimals) for item in value.values[:MAX_CHARACTERS])
    if pa.types.is_floating(value.type):
        number = value.as_py()
        is_plain = number == 0 or 10.0**-decimals <= abs(number) < 1e15
        return f"{number:,.{decimals}f}" if is_plain else f"{number:.4g}"
    return str(value.as_py())


def _cut(text: str, most: int = MAX_CHARACTERS) -> str:
    """Also spells out line breaks and a terminal's escapes."""
    short = text if len(text) <= most else text[: most - 1] + GAP
    return "".join(own if own.isprintable() else repr(own)[1:-1] for own in short)
