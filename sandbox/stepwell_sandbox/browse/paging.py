"""One page of a table's rows, filtered and sorted."""

import operator
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

from stepwell_sandbox.browse.flat_table import FlatTable, known_column

Sort = Sequence[tuple[str, str]]
Where = Sequence[tuple[str, str, Any]]
_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_latest_order: dict[str, Any] = {}
"""The positions that the latest filter and sort chose, so that its next page costs no pass over the table."""


def page(table: FlatTable, *, version: str, start: int, count: int | None, sort: Sort, where: Where) -> dict[str, Any]:
    """`version` names the value: the same text means the same table."""
    rows: Any = slice(start, None if count is None else start + count)
    kinds, matching = table.kinds(), len(table)
    if sort or where:
        key = repr((version, len(table), sort, where))
        if key not in _latest_order:
            _latest_order.clear()
            _latest_order[key] = _positions(table, kinds, sort, where)
        rows, matching = _latest_order[key][rows], len(_latest_order[key])
    return {"frame": table.take(rows), "kinds": kinds, "matching": matching, "total": len(table)}


def _positions(table: FlatTable, kinds: dict[str, str], sort: Sort, where: Where) -> Any:
    chosen = np.ones(len(table), bool)
    for name, test, value in where:
        kind = kinds[known_column(name, table.names)]
        chosen &= _passes(table.column(name), name, kind, test, value).to_numpy(dtype=bool, na_value=False)
    positions = np.flatnonzero(chosen)
    for name, direction in reversed(sort):
        column = table.column(name).iloc[positions].reset_index(drop=True)
        try:
            ordered = column.sort_values(ascending=direction == "asc", kind="stable")
        except (TypeError, ValueError):  # Values of mixed types have no order but that of their texts.
            ordered = column.astype("str").sort_values(ascending=direction == "asc", kind="stable")
        positions = positions[ordered.index.to_numpy()]
    return positions


def _passes(column: Any, name: str, kind: str, test: str, value: Any) -> Any:
    if test in ("missing", "present"):
        return column.isna() if test == "missing" else column.notna()
    if test == "contains":
        return column.astype("str").str.contains(str(value), case=False, regex=False)
    wanted, present = operand(name, kind, value), column.notna()
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if kind == "text":
        column = column.astype("str")
    elif kind == "date":
        column = pd.to_datetime(column, errors="coerce")
        wanted = wanted.tz_localize(column.dt.tz) if wanted.tz is None else wanted.tz_convert(column.dt.tz)
        column = column.dt.normalize() if is_whole_day(value) else column
    elif kind == "number" and column.dtype == object:
        column = pd.to_numeric(column, errors="coerce", dtype_backend="numpy_nullable")
    return _COMPARISONS[test](column, wanted) & present


def operand(name: str, kind: str, value: Any) -> Any:
    """A filter's value, which may be text, as the kind of thing that the column holds."""
    try:
        if kind == "number":
            number = Decimal(str(value))
            return int(number) if number.adjusted() < 19 and number == number.to_integral_value() else float(number)
        if kind == "date":
            return pd.Timestamp.fromisoformat(str(value))
        return {"true": True, "false": False}[str(value).lower()] if kind == "boolean" else str(value)
    except (ValueError, KeyError, InvalidOperation, OverflowError):
        example = {"number": "12.5", "date": "2026-01-31", "boolean": "true"}[kind]
        raise ValueError(f"the column {name!r} cannot be compared with {value!r}; write it like {example}") from None


def is_whole_day(value: Any) -> bool:
    return len(str(value)) <= len("2026-01-31")
