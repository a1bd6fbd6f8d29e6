"""pandas objects, as their arrays, axes and dtypes. Arrow alone would lose mixed columns and more."""

from contextlib import suppress
from datetime import UTC, tzinfo
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from stepwell_sandbox.wire.rules import Node, Rule, Unsupported, require

_VERSION = tuple(map(int, pd.__version__.split(".")[:2]))
_ARRAY = (np.ndarray, ExtensionArray)
_OFFSET = pd.offsets.BaseOffset
_MASKED = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}
_NULLABLE = {"boolean", "Float32", "Float64"} | {f"{u}Int{n}" for u in ("", "U") for n in (8, 16, 32, 64)}


def take_apart(value: Any) -> Node | None:
    if isinstance(value, pd.DataFrame):
        return Node("pandas.frame", (value.index, value.columns, _blocks(value), value.attrs))
    if isinstance(value, pd.Series):
        return Node("pandas.series", (_values(value), value.index, value.name, value.attrs))
    if isinstance(value, pd.Index):
        return _index(value)
    if isinstance(value, ExtensionArray):
        return _array(value)
    if isinstance(value, ExtensionDtype):
        return _dtype(value)
    return _scalar(value)


def _values(column: Any) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _blocks(frame: Any) -> list[Any]:
    """Columns of one numpy dtype go together, which keeps wide frames quick."""
    together: dict[Any, list[int]] = {}
    blocks: list[Any] = []
    for position, dtype in enumerate(frame.dtypes.tolist()):
        if isinstance(dtype, np.dtype):
            together.setdefault(dtype, []).append(position)
        else:
            blocks.append([[position], frame.iloc[:, position].array])
    for dtype, positions in together.items():
        part = frame if len(positions) == frame.shape[1] else frame.iloc[:, positions]
        blocks.append([positions, part.to_numpy(dtype).T])
    return blocks


def _index(index: Any) -> Node:
    if isinstance(index, pd.MultiIndex):
        codes = [np.asarray(level) for level in index.codes]
        return Node("pandas.multi_index", (list(index.levels), codes, list(index.names)))
    if isinstance(index, pd.RangeIndex):
        return Node("pandas.range_index", (range(index.start, index.stop, index.step), index.name))
    freq = index.freq if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else None
    return Node("pandas.index", (_values(index), index.name, freq))


def _array(array: Any) -> Node | None:
    dtype = array.dtype
    if isinstance(dtype, pd.StringDtype):
        arrow = dtype.storage != "python"
        return Node("pandas.strings", (array.__arrow_array__() if arrow else array.to_numpy(object), dtype))
    if isinstance(dtype, pd.ArrowDtype):
        return Node("pandas.arrow", (array.__arrow_array__(),))
    if isinstance(dtype, pd.CategoricalDtype):
        return Node("pandas.categorical", (array.codes, dtype))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Node("pandas.zoned", (array.tz_convert(None).to_numpy(), dtype.tz))
    if isinstance(dtype, pd.PeriodDtype):
        return Node("pandas.periods", (array.asi8, dtype))
    if isinstance(dtype, pd.IntervalDtype):
        return Node("pandas.intervals", (array.left, array.right, array.closed))
    if isinstance(dtype, pd.SparseDtype):
        return Node("pandas.sparse", (array.to_dense(), dtype))
    if dtype.name in _NULLABLE:
        return Node("pandas.masked", (array.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)), array.isna()))
    if isinstance(array, pd.arrays.NumpyExtensionArray | pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
        return Node("pandas.wrapped", (array.to_numpy(),))
    return None


def _dtype(dtype: Any) -> Node | None:
    if isinstance(dtype, pd.StringDtype):
        return Node("pandas.string_dtype", (dtype.storage.removesuffix("_numpy"), dtype.na_value is pd.NA))
    if isinstance(dtype, pd.ArrowDtype):
        return Node("pandas.arrow_dtype", (dtype.pyarrow_dtype,))
    if isinstance(dtype, pd.CategoricalDtype):
        return Node("pandas.categorical_dtype", (dtype.categories, bool(dtype.ordered)))
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Node("pandas.zoned_dtype", (dtype.unit, dtype.tz))
    if isinstance(dtype, pd.PeriodDtype):
        return Node("pandas.period_dtype", (dtype.freq,))
    if isinstance(dtype, pd.IntervalDtype):
        return Node("pandas.interval_dtype", (dtype.subtype, dtype.closed))
    if isinstance(dtype, pd.SparseDtype):
        return Node("pandas.sparse_dtype", (dtype.subtype, dtype.fill_value))
    return Node("pandas.nullable_dtype", (dtype.name,)) if dtype.name in _NULLABLE else None


def _scalar(value: Any) -> Node | None:
    if value is pd.NA:
        return Node("pandas.NA")
    if value is pd.NaT:
        return Node("pandas.NaT")
    if isinstance(value, pd.Timestamp):
        return Node("pandas.timestamp", (value.asm8, value.tz))
    if isinstance(value, pd.Timedelta):
        return Node("pandas.timedelta", (value.asm8,))
    if isinstance(value, pd.Period):
        return Node("pandas.period", (value.ordinal, value.freq))
    if isinstance(value, pd.Interval):
        return Node("pandas.interval", (value.left, value.right, value.closed))
    if isinstance(value, _OFFSET):
        options = {name: option for name, option in sorted(value.kwds.items()) if name != "calendar"}
        return Node("pandas.offset", (type(value).__name__, value.n, value.normalize, options))
    if "GroupBy" in type(value).__name__:
        raise Unsupported("aggregate it first, for example with .sum()")
    return None


def _column(values: Any, length: int | None = None) -> Any:
    require(isinstance(values, ExtensionArray) or _holdable(values), "a column's type is wrong")
    require(values.ndim == 1 and length in (None, len(values)), "a column's length is wrong")
    return values


def _holdable(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in "biufcmMOS"


def _build_frame(index: Any, columns: Any, blocks: list[Any], attrs: dict[Any, Any]) -> Any:
    """pandas trusts blocks, so all that it assumes of them is checked here."""
    placed: list[int] = []
    for positions, values in blocks:
        require(type(positions) is list and {int} == set(map(type, positions)), "a block is misplaced")
        if isinstance(values, ExtensionArray):
            require(len(positions) == 1 and values.shape == (len(index),), "a block's shape is wrong")
        else:
            require(_holdable(values) and values.shape == (len(positions), len(index)), "a block is wrong")
        placed += positions
    require(len(placed) == len(columns) and sorted(placed) == list(range(len(placed))), "a block is misplaced")
    pairs = [(_block(values), np.array(positions, np.intp)) for positions, values in blocks]
    frame = _from_blocks(pairs, index, columns)
    frame.attrs = attrs
    return frame


def _from_blocks(pairs: list[tuple[Any, Any]], index: Any, columns: Any) -> Any:
    if _VERSION >= (3, 0):
        from pandas.api.internals import create_dataframe_from_blocks

        return create_dataframe_from_blocks(pairs, index=index, columns=columns)
    from pandas.core.internals import BlockManager, make_block

    manager = BlockManager([make_block(values, positions, ndim=2) for values, positions in pairs], [columns, index])
    return pd.DataFrame._from_mgr(manager, manager.axes)


def _block(values: Any) -> Any:
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        return pd.array(values.ravel(), copy=False).reshape(values.shape)
    return values.to_numpy().reshape(1, -1) if type(values) is pd.arrays.NumpyExtensionArray else values


def _build_series(values: Any, index: Any, name: Any, attrs: dict[Any, Any]) -> Any:
    series = pd.Series(_column(values, len(index)), index, values.dtype, name, copy=False)
    series.attrs = attrs
    return series


def _build_index(values: Any, name: Any, freq: Any) -> Any:
    index = pd.Index(_column(values), values.dtype, copy=False, name=name, tupleize_cols=False)
    if freq is not None:
        # pandas can derive an index whose freq fails its own check, as across a change of clocks.
        with suppress(ValueError):
            index.freq = freq
    return index


def _build_multi_index(levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
    require(all(isinstance(level, pd.Index) for level in levels), "a level is wrong")
    return pd.MultiIndex(levels, list(map(_integers, codes)), names=names, verify_integrity=True)


def _integers(values: Any) -> Any:
    require(_column(values).dtype.kind == "i" and isinstance(values, np.ndarray), "codes are wrong")
    return values


def _build_string_dtype(storage: str, nullable: bool) -> Any:
    if _VERSION >= (2, 3):
        return pd.StringDtype(storage, pd.NA if nullable else np.nan)
    return pd.StringDtype(storage if nullable else "pyarrow_numpy")


def _build_strings(values: Any, dtype: Any) -> Any:
    if dtype.storage != "python" and not isinstance(values, np.ndarray):
        options = {"dtype": dtype} if _VERSION >= (3, 0) else {}
        return dtype.construct_array_type()(values, **options)
    require(all(isinstance(item, str | float) or item is pd.NA for item in _column(values)), "not text")
    return pd.array(values, dtype)


def _build_zoned(values: Any, zone: tzinfo) -> Any:
    require(_column(values).dtype.kind == "M", "times are wrong")
    return pd.array(values, copy=False).tz_localize(UTC).tz_convert(zone)


def _build_timestamp(instant: Any, zone: tzinfo | None) -> Any:
    stamp = pd.Timestamp(instant)
    return stamp if zone is None else stamp.tz_localize(UTC).tz_convert(zone)


def _build_offset(name: str, n: int, normalize: bool, options: dict[str, Any]) -> Any:
    require(name in pd.offsets.__all__ and "calendar" not in options, "an offset is unknown")
    require(not any(isinstance(option, range) for option in options.values()), "an offset is wrong")
    return getattr(pd.offsets, name)(n=n, normalize=normalize, **options)


def _build_nullable_dtype(name: str) -> Any:
    require(name in _NULLABLE, "a dtype is unknown")
    return pd.api.types.pandas_dtype(name)


RULES = {
    "pandas.frame": Rule(_build_frame, (pd.Index, pd.Index, list, dict)),
    "pandas.series": Rule(_build_series, (_ARRAY, pd.Index, object, dict)),
    "pandas.index": Rule(_build_index, (_ARRAY, object, _OFFSET | None)),
    "pandas.multi_index": Rule(_build_multi_index, (list, list, list)),
    "pandas.range_index": Rule(
        lambda span, name: pd.RangeIndex.from_range(span, name), (range, object), lambda span, _: len(span)
    ),
    "pandas.strings": Rule(_build_strings, (object, pd.StringDtype)),
    "pandas.arrow": Rule(pd.arrays.ArrowExtensionArray, (object,)),
    "pandas.categorical": Rule(
        lambda codes, dtype: pd.Categorical.from_codes(_integers(codes), dtype=dtype),
        (np.ndarray, pd.CategoricalDtype),
    ),
    "pandas.zoned": Rule(_build_zoned, (np.ndarray, tzinfo)),
    "pandas.periods": Rule(
        lambda ordinals, dtype: pd.arrays.PeriodArray(_integers(ordinals), dtype),
        (np.ndarray, pd.PeriodDtype),
    ),
    "pandas.intervals": Rule(pd.arrays.IntervalArray.from_arrays, (pd.Index, pd.Index, str)),
    "pandas.sparse": Rule(
        lambda dense, dtype: pd.arrays.SparseArray(_column(dense), dtype=dtype), (np.ndarray, pd.SparseDtype)
    ),
    "pandas.masked": Rule(
        lambda data, mask: _MASKED[data.dtype.kind](_column(data), _column(mask)), (np.ndarray, np.ndarray)
    ),
    "pandas.wrapped": Rule(lambda values: pd.array(_column(values), values.dtype), (np.ndarray,)),
    "pandas.string_dtype": Rule(_build_string_dtype, (str, bool)),
    "pandas.arrow_dtype": Rule(pd.ArrowDtype, (object,)),
    "pandas.categorical_dtype": Rule(pd.CategoricalDtype, (pd.Index | None, bool)),
    "pandas.zoned_dtype": Rule(pd.DatetimeTZDtype, (str, tzinfo)),
    "pandas.period_dtype": Rule(pd.PeriodDtype, (_OFFSET,)),
    "pandas.interval_dtype": Rule(pd.IntervalDtype, (np.dtype | ExtensionDtype | None, str | None)),
    "pandas.sparse_dtype": Rule(pd.SparseDtype, (np.dtype, object)),
    "pandas.nullable_dtype": Rule(_build_nullable_dtype, (str,)),
    "pandas.NA": Rule(lambda: pd.NA, ()),
    "pandas.NaT": Rule(lambda: pd.NaT, ()),
    "pandas.timestamp": Rule(_build_timestamp, (np.datetime64, tzinfo | None)),
    "pandas.timedelta": Rule(pd.Timedelta, (np.timedelta64,)),
    "pandas.period": Rule(lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq), (int, _OFFSET)),
    "pandas.interval": Rule(pd.Interval, (object, object, str)),
    "pandas.offset": Rule(_build_offset, (str, int, bool, dict)),
}
