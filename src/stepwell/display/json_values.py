"""Any value as strict JSON data. A frame becomes a list of rows."""

import base64
import dataclasses
import datetime
import json
import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from stepwell_sandbox.wire.rules import holds_labels

_LARGEST_INT = 10**4000
"""Python refuses to write, or to read back, an integer of much more."""


def jsonable(value: Any) -> Any:
    library = type(value).__module__.partition(".")[0]
    if library in ("numpy", "pandas", "polars", "pyarrow") and (native := _native(value, library)) is not value:
        return jsonable(native)
    match value:
        case None | bool() | str():
            return value
        case int():
            return value if abs(value) < _LARGEST_INT else str(Decimal(value))
        case float():
            return value if math.isfinite(value) else None if math.isnan(value) else str(value)
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
        case bytes() | bytearray():
            return base64.b64encode(value).decode()
        case Mapping():
            return record(value.items())
        case set() | frozenset():
            return sorted(map(jsonable, value), key=lambda item: (0, item) if type(item) is int else (1, str(item)))
        case list() | tuple() | range():
            return list(map(jsonable, value))
    if dataclasses.is_dataclass(value):
        return record((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    return jsonable(value.model_dump()) if hasattr(value, "model_dump") else str(value)


def record(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Build a JSON object. Keys that collide, such as 1 and "1" or two columns of one name, are numbered."""
    found: dict[str, Any] = {}
    seen: dict[str, int] = {}
    for key, item in pairs:
        spelled = jsonable(key)
        name = unique = spelled if isinstance(spelled, str) else json.dumps(spelled)
        while unique in found:
            seen[name] = seen.get(name, 0) + 1
            unique = f"{name}.{seen[name]}"
        found[unique] = jsonable(item)
    return found


def has_labels(table: Any) -> bool:
    """Whether the index of a frame or series says more than the position of each row."""
    return holds_labels(table.index)


def _native(value: Any, library: str) -> Any:
    kind = type(value).__name__
    if library == "pandas" and kind in ("NAType", "NaTType"):
        return None
    if library == "pandas" and kind in ("DataFrame", "Series"):
        labelled = has_labels(value)
        if kind == "Series":
            return record(value.items()) if labelled else value.tolist()
        frame = value.reset_index(allow_duplicates=True) if labelled else value
        return [record(zip(frame.columns, row, strict=True)) for row in frame.itertuples(index=False, name=None)]
    if library == "numpy" and hasattr(value, "dtype") and value.dtype.kind in "Mm":
        return value.astype(f"{value.dtype.kind}8[us]").tolist()
    if library == "numpy" and kind in ("longdouble", "clongdouble"):
        return str(value)
    methods = ("to_dicts", "to_pylist", "tolist", "to_list", "as_py")
    return next((getattr(value, method)() for method in methods if hasattr(value, method)), value)
