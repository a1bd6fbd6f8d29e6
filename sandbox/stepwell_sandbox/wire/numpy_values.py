"""numpy's arrays, scalars and dtypes. Raw bytes are never read under a dtype that holds pointers."""

import math
import re
import sys
from typing import Any

import numpy as np

from stepwell_sandbox.wire.rules import Node, Raw, Rule, require

Array = np.ndarray[Any, Any]

_SIMPLE = re.compile(r"[<>|]([biufcSUV]\d{1,10}|O|[mM]8(\[([1-9]\d{0,8})?[a-zA-Z]{1,2}\])?)", re.ASCII)
_AS_PYTHON: dict[str, Any] = {kind.__name__: kind for kind in (np.float64, np.int64, np.bool_, np.str_, np.bytes_)}


def take_apart(value: Any) -> Node | None:
    if isinstance(value, np.dtype):
        return _dtype(value)
    if isinstance(value, np.generic):
        return _scalar(value)
    if value is np.ma.masked:
        return Node("numpy.masked_constant")
    if isinstance(value, np.ma.MaskedArray):
        mask = None if value.mask is np.ma.nomask else value.mask
        return Node("numpy.masked", (np.asarray(value.data), _as_array(mask), _as_array(value.fill_value)))
    if isinstance(value, np.recarray):
        return Node("numpy.recarray", (np.asarray(value),))
    if isinstance(value, np.ndarray):
        return _array(np.asarray(value))
    return None


def _as_array(value: Any) -> Array | None:
    return None if value is None else np.asarray(value)


def _scalar(value: Any) -> Node:
    name = type(value).__name__
    if _AS_PYTHON.get(name) is type(value):
        item = str.__str__(value) if name == "str_" else bytes(value) if name == "bytes_" else value.item()
        return Node("numpy.item", (name, item))
    return Node("numpy.scalar", (np.asarray(value),))


def _dtype(dtype: Any) -> Node:
    if dtype.names is not None:
        formats, offsets = ([dtype.fields[name][part] for name in dtype.names] for part in (0, 1))
        names = [(*dtype.fields[name][2:], name) for name in dtype.names]  # With its title, if it has one.
        return Node("numpy.struct", (names, formats, offsets, dtype.itemsize, dtype.isalignedstruct))
    if dtype.subdtype:
        return Node("numpy.subarray", (dtype.base, list(dtype.shape)))
    if dtype.kind == "T":
        return Node("numpy.string", (dtype.coerce, [dtype.na_object] if hasattr(dtype, "na_object") else []))
    require(_SIMPLE.fullmatch(dtype.str), f"its dtype {dtype} is not one of numpy's own")
    return Node("numpy.dtype", (dtype.str,))


def _array(value: Array) -> Node:
    head = (value.dtype, list(value.shape))
    if value.dtype.names is not None:
        # Field by field, since the padding between fields holds whatever was in memory.
        return Node("numpy.records", (*head, [value[name] for name in value.dtype.names]))
    if value.dtype.kind in "OT":
        return Node("numpy.objects", (*head, value.ravel().tolist()))
    data = np.ascontiguousarray(value).reshape(-1).view(np.uint8) if value.nbytes else b""
    return Node("numpy.array", (*head, Raw(data)))


def _shape(shape: list[Any]) -> list[int]:
    require(len(shape) <= 64 and all(type(n) is int and 0 <= n < 1 << 63 for n in shape), "a shape is wrong")
    return shape


def _elements(dtype: Any, shape: list[Any], _: Any = None) -> int:
    return math.prod(n or 1 for n in _shape(shape))


def _build_dtype(text: str) -> Any:
    require(_SIMPLE.fullmatch(text), "a dtype is wrong")
    return np.dtype(text)


def _build_struct(names: list[Any], formats: list[Any], offsets: list[Any], size: int, aligned: bool) -> Any:
    require(all(isinstance(dtype, np.dtype) for dtype in formats), "a dtype is wrong")
    layout: Any = {"formats": formats, "offsets": offsets, "itemsize": size}
    layout["names"] = [name[-1] for name in names]
    if any(len(name) > 1 for name in names):
        layout["titles"] = [name[0] if len(name) > 1 else None for name in names]
    return np.dtype(layout, align=aligned)


def _build_string(coerce: bool, missing: list[Any]) -> Any:
    return np.dtypes.StringDType(coerce=coerce, **({"na_object": missing[0]} if missing else {}))


def _build_array(dtype: Any, shape: list[int], data: bytearray) -> Array:
    require(_SIMPLE.fullmatch(dtype.str) and not dtype.hasobject, "raw bytes cannot hold objects")
    require(dtype.names is None and not dtype.subdtype, "raw bytes cannot hold records")
    require(len(data) == math.prod(shape) * dtype.itemsize, "an array's size is wrong")
    if dtype.kind == "U" and data:
        require(np.frombuffer(data, f"{dtype.str[0]}u4").max() <= sys.maxunicode, "text is not Unicode")
    return np.ndarray(shape, dtype, data)


def _build_objects(dtype: Any, shape: list[int], items: list[Any]) -> Array:
    require(dtype.kind in "OT" and len(items) == math.prod(shape), "an array's size is wrong")
    if dtype.kind == "T":
        require(
            all(isinstance(item, str | float) or item is getattr(dtype, "na_object", "") for item in items),
            "not text",
        )
        return np.array(items, dtype).reshape(shape)
    return np.fromiter(items, object, len(items)).reshape(shape)


def _build_records(dtype: Any, shape: list[int], columns: list[Any]) -> Array:
    records = np.zeros(shape, dtype)
    for name, column in zip(dtype.names, columns, strict=True):
        field = records[name]
        fitting = type(column) is np.ndarray and (column.shape, column.dtype) == (field.shape, field.dtype)
        require(fitting, "a field of records is wrong")
        field[...] = column
    return records


def _build_item(name: str, item: Any) -> Any:
    require(name != "bytes_" or type(item) is bytes, "a scalar is wrong")  # np.bytes_(n) allocates n bytes.
    return _AS_PYTHON[name](item)


def _build_masked(data: Array, mask: Array | None, fill: Array) -> Any:
    require(mask is None or mask.shape == data.shape, "a mask's shape is wrong")
    require(fill.shape == (), "a fill value is wrong")
    return np.ma.MaskedArray(data, np.ma.nomask if mask is None else mask, fill_value=_fill(data, fill))


def _fill(data: Array, fill: Array) -> Any:
    """numpy's default fill value, 999999, does not fit small integers and may not be passed back."""
    default = np.asarray(np.ma.default_fill_value(data))
    return None if default.tolist() == fill.tolist() else fill


RULES = {
    "numpy.dtype": Rule(_build_dtype, (str,)),
    "numpy.struct": Rule(_build_struct, (list, list, list, int, bool)),
    "numpy.subarray": Rule(lambda base, shape: np.dtype((base, tuple(shape))), (np.dtype, list), _elements),
    "numpy.string": Rule(_build_string, (bool, list)),
    "numpy.array": Rule(_build_array, (np.dtype, list, bytearray), _elements),
    "numpy.objects": Rule(_build_objects, (np.dtype, list, list), _elements),
    "numpy.records": Rule(
        _build_records,
        (np.dtype, list, list),
        lambda dtype, shape, _: _elements(dtype, shape) * max(dtype.itemsize, 1),
    ),
    "numpy.item": Rule(_build_item, (str, float | int | str | bytes)),
    "numpy.scalar": Rule(lambda array: array.reshape(())[()], (np.ndarray,)),
    "numpy.recarray": Rule(lambda array: array.view(np.recarray), (np.ndarray,)),
    "numpy.masked": Rule(_build_masked, (np.ndarray, np.ndarray | None, np.ndarray)),
    "numpy.masked_constant": Rule(lambda: np.ma.masked, ()),
}
