"""The result of a query, in a form that can cross from the host with every value whole.

A column is `(name, kind, values)`. The values are an Arrow array, which holds them as text for the kinds
`decimal`, `uuid` and `json`, or else a list of Python values.
"""

import json
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stepwell_sandbox.querying import ResultColumn

_ARROW_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def exact_json(text: str | bytes) -> Any:
    """A number with more digits than a float holds becomes a Decimal."""
    return json.loads(text, parse_float=lambda n: float(n) if Decimal(repr(float(n))) == Decimal(n) else Decimal(n))


_FROM_TEXT: dict[str, Callable[[str], Any]] = {"decimal": Decimal, "uuid": uuid.UUID, "json": exact_json}


def from_rows(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[ResultColumn]:
    columns = zip(*rows, strict=True) if rows else ([] for _ in names)
    return [_from_values(name, list(values)) for name, values in zip(names, columns, strict=True)]


def _from_values(name: str, values: list[Any]) -> ResultColumn:
    types = set(map(type, values)) - {type(None)}
    if types in ({Decimal}, {uuid.UUID}):
        text = pa.array([None if value is None else str(value) for value in values])
        return name, types.pop().__name__.lower(), text
    if types <= {int, float} or types in ({str}, {bool}, {date}, {datetime}, {timedelta}):
        with suppress(*_ARROW_ERRORS):
            return name, "", pa.array(values)
    return name, "", [bytes(value) if isinstance(value, memoryview) else value for value in values]


def from_duckdb(types: Sequence[object], table: Any) -> list[ResultColumn]:
    columns = []
    for name, kind, values in zip(table.column_names, map(str, types), table.columns, strict=True):
        if kind in ("UUID", "JSON"):
            columns.append((name, kind.lower(), values))
        elif kind in ("HUGEINT", "UHUGEINT"):  # The type of any sum of integers.
            columns.append((name, "", _integers(values) or values))
        else:
            columns.append((name, "", values))
    return columns


def _integers(values: Any) -> Any:
    with suppress(pa.ArrowInvalid):
        return values.cast(pa.int64())
    return None


def to_frame(columns: Sequence[ResultColumn]) -> Any:
    import pandas as pd

    found: dict[str, Any] = {}
    for name, kind, values in columns:
        unique, number = name, 0
        while unique in found:
            unique = f"{name}_{(number := number + 1)}"
        found[unique] = _series(kind, values)
    return pd.DataFrame(found, copy=False)


def _series(kind: str, values: Any) -> Any:
    import numpy as np
    import pandas as pd

    if isinstance(values, list):
        return pd.Series(values, dtype=object)
    if kind == "decimal":
        # Amounts repeat, and one object for each distinct amount is quicker to make and to snapshot.
        distinct = pc.unique(values)
        made = np.array([None if text is None else Decimal(text) for text in distinct.to_pylist()], object)
        return pd.Series(made[np.asarray(pc.index_in(values, distinct), np.intp)], dtype=object)
    if kind:
        return pd.Series(
            [None if text is None else _FROM_TEXT[kind](text) for text in values.to_pylist()], dtype=object
        )
    if pa.types.is_nested(values.type):
        return pd.Series(values.to_pylist(), dtype=object)
    if values.type == pa.month_day_nano_interval():
        spans = values.to_pylist()
        if not any(span and span.months for span in spans):
            return pd.Series([span and pd.Timedelta(days=span.days, nanoseconds=span.nanoseconds) for span in spans])
    if pa.types.is_integer(values.type):
        values = _integers(values) or values  # Narrow integers overflow in pandas without a word.
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}
    return values.to_pandas(date_as_object=False, types_mapper=nullable.get if values.null_count else None)


def to_arrow(name: str, values: Any) -> tuple[Any, Any]:
    """A pandas column's field and array for DuckDB, whose own reading of Python objects goes by a sample of them."""
    import pandas as pd

    def each(convert: Callable[[Any], Any], kind: Any, extension: str = "") -> tuple[Any, Any]:
        array = pa.array([None if gap else convert(v) for v, gap in zip(values, values.isna(), strict=True)], kind)
        return pa.field(name, kind, metadata={"ARROW:extension:name": extension} if extension else None), array

    types = set(map(type, values.dropna())) if values.dtype == object else set()
    if types == {uuid.UUID}:
        return each(lambda value: value.bytes, pa.binary(16), "arrow.uuid")
    if dict in types:
        return each(lambda value: json.dumps(value, default=str), pa.string(), "arrow.json")
    if not isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype):
        with suppress(*_ARROW_ERRORS):
            array = pa.array(values, from_pandas=True)
            array = array.cast(pa.float32()) if array.type == pa.float16() else array
            if not pa.types.is_decimal256(array.type):
                return pa.field(name, array.type), array
    if types and types <= {Decimal, int, float}:
        print(f"sql() read {name!r} as floats, since DuckDB has no exact type for its numbers.")
        return each(float, pa.float64())
    if str in types and types & {int, float, Decimal}:
        print(f"sql() read {name!r} as text, since it mixes text and numbers; cast it before you compare or add.")
    return each(str, pa.string())
