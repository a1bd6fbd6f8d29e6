"""A frame, series or array of any library as plain columns with distinct names, without copying it."""

import datetime
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from stepwell_sandbox.wire.rules import holds_labels

_SAMPLE_ROWS = 200
_PLAIN = (str, bool, int, float, bytes, Decimal, datetime.date, datetime.time, datetime.datetime, datetime.timedelta)
_INFERRED = {
    "integer": "number",
    "floating": "number",
    "mixed-integer-float": "number",
    "decimal": "number",
    "boolean": "boolean",
    "date": "date",
    "datetime": "date",
    "datetime64": "date",
}


class FlatTable:
    """The levels of an index that holds labels come first, as the `label_count` leading columns."""

    def __init__(self, value: Any) -> None:
        self._table = _two_dimensional(value)
        self._is_pandas = isinstance(self._table, pd.DataFrame)
        self.label_count = self._table.index.nlevels if self._is_pandas and holds_labels(self._table.index) else 0
        if self._is_pandas:
            labels = ["index" if name is None else name for name in self._table.index.names[: self.label_count]]
            self.names = distinct([*labels, *self._table.columns])
        else:
            self.names = distinct(self._table.schema.names if _is_arrow(self._table) else self._table.columns)

    def __len__(self) -> int:
        return len(self._table)

    def row_numbers(self) -> Any:
        """A frame's integer index, which survives filtering and sorting; otherwise the positions."""
        return self._table.index.to_numpy() if self._is_pandas and not self.label_count else np.arange(len(self))

    def column(self, name: str) -> Any:
        """One whole column as a pandas series, indexed by position."""
        at = self.names.index(known_column(name, self.names))
        if not self._is_pandas:
            return _from_arrow(self._table.select([at]) if _is_arrow(self._table) else self._table[:, [at]]).iloc[:, 0]
        if at < self.label_count:
            return pd.Series(self._table.index.get_level_values(at))
        return self._table.iloc[:, at - self.label_count].reset_index(drop=True)

    def take(self, rows: Any) -> Any:
        """The rows at a slice or an array of positions, as a pandas frame that can cross to the host."""
        if self._is_pandas:
            part = self._table.iloc[rows]
            labels = [pd.Series(part.index.get_level_values(level)) for level in range(self.label_count)]
        else:
            picks = _is_arrow(self._table) and not isinstance(rows, slice)
            part, labels = _from_arrow(self._table.take(rows) if picks else self._table[rows]), []
        columns = [*labels, *(column.reset_index(drop=True) for _, column in part.items())]
        return pd.DataFrame(dict(zip(self.names, map(portable, columns), strict=True)))

    def kinds(self) -> dict[str, str]:
        """`number`, `date`, `boolean` or `text` for each column, judged by its type or its first rows."""
        return {name: kind_of(column) for name, column in self.take(slice(0, _SAMPLE_ROWS)).items()}


def kind_of(column: Any) -> str:
    if column.dtype == object:
        return _INFERRED.get(pd.api.types.infer_dtype(column), "text")
    return {"i": "number", "u": "number", "f": "number", "b": "boolean", "M": "date"}.get(column.dtype.kind, "text")


def portable(column: Any) -> Any:
    """The column, with the text of each value that is no number, date or string."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)  # Its categories may be far more than its rows.
    if column.dtype != object and (column.dtype.kind in "iufbMm" or isinstance(column.dtype, pd.StringDtype)):
        return column.sparse.to_dense() if isinstance(column.dtype, pd.SparseDtype) else column
    return pd.Series([plain(item) for item in column], dtype=object)


def plain(item: Any) -> Any:
    if pd.api.types.is_scalar(item) and pd.isna(item):
        return None
    if isinstance(item, np.number | np.bool_) and not isinstance(item, np.timedelta64):
        item = item.item()
    return item if type(item) in _PLAIN or isinstance(item, pd.Timestamp) else str(item)


def distinct(labels: Iterable[Any]) -> list[str]:
    names: dict[str, None] = {}
    for label in labels:
        name = base = " / ".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        number = 0
        while name in names:
            number += 1
            name = f"{base}.{number}"
        names[name] = None
    return list(names)


def known_column(name: str, names: list[str]) -> str:
    if name not in names:
        raise ValueError(f"there is no column {name!r}; the columns are {', '.join(names[:30])}")
    return name


def _two_dimensional(value: Any) -> Any:
    library, kind = type(value).__module__.partition(".")[0], type(value).__name__
    if isinstance(value, pd.DataFrame) or (library, kind) in (("polars", "DataFrame"), ("pyarrow", "Table")):
        return value
    if isinstance(value, pd.Series):
        return value.to_frame("value" if value.name is None else value.name)
    if (library, kind) == ("polars", "Series"):
        return value.to_frame()
    if isinstance(value, np.ndarray) and value.ndim in (1, 2):
        return pd.DataFrame(value, copy=False)
    raise ValueError(f"a value of type {kind} is not a table; make a DataFrame of it first")


def _is_arrow(table: Any) -> bool:
    return type(table).__module__.startswith("pyarrow")


def _from_arrow(table: Any) -> Any:
    """Integers with gaps stay integers, where pandas would round them to floats."""
    arrow = table if _is_arrow(table) else table.to_arrow()
    return arrow.to_pandas(integer_object_nulls=True, ignore_metadata=True)
