"""The options that several calls share, and how every option goes into a URL.

An option has the name of its HTTP parameter, so that one manual serves both.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict

from . import _values as values
from ._errors import RequestError

Moment = str | datetime
"""A version, a tag, or a time with a time zone."""
Names = str | Sequence[str]
Condition = str | Sequence[str] | Mapping[str, object]
"""SQL, several pieces of SQL that must all hold, or names with the values that they must have."""

PAIRS = {"param", "set", "type", "wide", "under"}
SWITCHES = {"cache", "rollups"}
DAYS = {"from", "label"}


class Reading(TypedDict, total=False):
    """Of every query."""

    at: Moment | None
    branch: str | None
    cache: bool
    rollups: bool


class Asking(Reading, total=False):
    """Of every question to a cube."""

    where: Condition | None
    limit: int | None
    param: Mapping[str, object] | None


class Ranking(Asking, total=False):
    order: Names | None


class Reporting(Ranking, total=False):
    having: str | None


class Layout(TypedDict, total=False):
    """How rows are to be read."""

    labels: Iterable[object] | None
    set: Mapping[str, object] | None
    type: Mapping[str, str] | None
    ignore: Names | None
    vector: Names | None
    wide: Mapping[str, str] | None
    scenario: str | None
    value: str | None
    transpose: bool
    missing: Literal["error", "zero"] | None
    decimal: Literal["point", "comma"] | None
    date_order: Literal["dmy", "mdy"] | None
    delimiter: str | None
    sheet: str | None
    encoding: str | None


class Proposing(Reporting, Layout, total=False):
    pass


def checked(options: Mapping[str, object], kind: Any) -> dict[str, Any]:
    """Refuses a keyword that `kind` lacks, as a signature would."""
    for name in options.keys() - kind.__optional_keys__:
        known = ", ".join(sorted(kind.__optional_keys__))
        raise TypeError(f"unexpected keyword `{name}`; beside its own, this call takes {known}")
    return dict(options)


def encode(**options: Any) -> list[tuple[str, str]]:
    """Leaves out those that are None."""
    given = ((name.removesuffix("_"), own) for name, own in options.items() if own is not None)
    return [(name, text) for name, own in given for text in _texts(name, own)]


def one_condition(condition: Condition | None) -> str | None:
    """For a route that takes only one."""
    if condition is None or isinstance(condition, str):
        return condition
    parts = _texts("where", condition)
    if not parts:
        raise RequestError('a condition is empty; name a column, or give "true" for every row')
    # A line break ends any comment in a part.
    return " AND ".join(f"({part}\n)" if "--" in part else f"({part})" for part in parts)


def pairs(name: str, given: Mapping[str, object]) -> list[str]:
    if not isinstance(given, Mapping):
        raise RequestError(f"`{name}` takes a dict, of names and their values")
    for key in given:
        if "=" in key:
            raise RequestError(f"the name {key!r} in `{name}` has an `=`; write `_` for it")
    if name != "param":
        given = {key: values.as_stored(own) for key, own in given.items()}
    return [
        key if own is None and name == "under" else f"{key}={values.label(own)}"
        for key, own in given.items()
    ]


def _texts(name: str, given: Any) -> list[str]:
    if name in PAIRS:
        return pairs(name, given)
    if name in SWITCHES and isinstance(given, bool):
        return ["on" if given else "off"]
    if name == "labels":
        return [values.labels(given)]
    if isinstance(given, Mapping):
        if name != "where":
            raise RequestError(f"`{name}` takes no dict; give a value, or a list")
        return values.conditions(given)
    items = list(given) if values.is_many(given) else [given]
    # A mask of pandas would otherwise pass for a list of `true` and `false`.
    if name == "where" and not all(isinstance(own, str) for own in items):
        raise RequestError(
            'a condition is SQL in a string, such as "true", or a dict of names and their values'
        )
    return list(map(values.label if name in DAYS else values.text, items))
