"""A value of each kind that crosses, and a comparison that also looks at types."""

from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PureWindowsPath
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa

PARIS = ZoneInfo("Europe/Paris")
FRAME = pd.DataFrame(
    {
        "int": [1, 2, 3],
        "float": [0.5, 1.5, np.nan],
        "str": ["a", "é", None],
        "bool": [True, False, True],
        "complex": [1j, 2, 3],
        "mixed": [1, "a", (2, None)],
        "object text": pd.Series(["a", "b", None], dtype=object),
        "object dates": pd.Series([datetime(2020, 1, 1)] * 3, dtype=object),
        "python text": pd.array(["a", "\ud800", None], "string[python]"),
        "Int8": pd.array([1, 2, None], "Int8"),
        "Float64": pd.array([1.5, 2, None], "Float64"),
        "boolean": pd.array([True, False, None]),
        "arrow": pd.array([1, 2, None], "int32[pyarrow]"),
        "category": pd.Categorical(["b", "a", None], ["b", "a", "z"], ordered=True),
        "cut": pd.cut([1, 5, 9], 2),
        "naive": pd.to_datetime(["2020-01-01", "2021-01-01", None]).as_unit("s"),
        "zoned": pd.date_range("2024-10-27 01:00", periods=3, freq="h", tz=PARIS, unit="ns"),
        "duration": pd.to_timedelta([1, 2, None], "D"),
        "period": pd.period_range("2020Q1", periods=3, freq="Q-MAR"),
        "interval": pd.interval_range(pd.Timestamp("2020", tz=UTC), periods=3),
    }
)
_ATTRS = pd.DataFrame([[1, 2.0, 3]], columns=["a", "a", 0])
_ATTRS.attrs["unit"] = "kg"
_POLARS = pl.DataFrame({"a": [1, None], "s": ["x", None], "l": [[1], []], "r": [{"k": 1}] * 2}).with_columns(
    c=pl.col("s").cast(pl.Categorical),
    e=pl.col("s").cast(pl.Enum(["y", "x"])),
    t=pl.col("a").cast(pl.Datetime("ms", "Europe/Paris")),
    d=pl.col("a").cast(pl.Decimal(9, 2)),
)
SAMPLES = {
    "numbers": [None, True, 2**61, -(2**63), 7**900, float("nan"), float("-inf"), -0.0, complex(-0.0, 1)],
    "text": ["", "\ud83d\ude00", "\\", '"[{\0', "é\udc80" * 3000, b"\xff", bytearray(b"a")],
    "containers": [(), {1}, frozenset({(1, "a")}), {"$": ["set"]}, {(1, 2): 3, None: 4}, range(1, 9, 2), slice(1)],
    "collections": [Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), deque([1], 5)],
    "times": [
        date.min,
        time(1, 2, 3, 4, timezone(timedelta(hours=-3), "BRT")),
        datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
        timedelta.max,
        UTC,
    ],
    "exact": [Decimal("-0.10"), Decimal("NaN"), Fraction(1, 3), UUID(int=5), PureWindowsPath("C:/a")],
    "numpy scalars": [np.float64(1.5), np.float32(0.1), np.uint64(2**64 - 1), np.True_, np.str_("a"), np.bytes_(b"")],
    "numpy times": [np.datetime64("2020-01"), np.timedelta64(3, "h"), np.array(["NaT", "2020"], "M8[ns]")],
    "arrays": [np.arange(6).reshape(2, 3).T[::-1], np.zeros((0, 3)), np.array(1, ">i2"), np.array(["é", ""])],
    "object arrays": [np.array([[1, "a"], [None, [2]]], object), np.array(["a", "bc"], "T")],
    "records": [
        np.array([(1, [1.0, 2.0])], np.dtype([("a", "i1"), ("b", "f8", 2)], align=True)),
        FRAME[["int", "mixed"]].to_records(),
    ],
    "masked": [np.ma.array([1, 2], "i1", mask=[0, 1]), np.ma.array([1.0], fill_value=5), np.ma.masked],
    "frame of every dtype": FRAME,
    "empty frames": [pd.DataFrame(), FRAME[:0], FRAME[[]]],
    "duplicate names": _ATTRS,
    "series": [FRAME[name] for name in FRAME],
    "indexes": [pd.Index(FRAME[name], dtype=FRAME[name].dtype) for name in FRAME],
    "dtypes": FRAME.dtypes,
    "sparse": pd.DataFrame({"a": pd.arrays.SparseArray([0, 1, 0])}),
    "pivot": FRAME.groupby(["bool", "cut"], observed=False)[["int", "float"]].agg(["min", "max"]),
    "frequencies": [
        pd.Series(1, pd.date_range("2020-01-01", periods=3, freq=freq, name="day"))
        for freq in ("2W-TUE", "BME", pd.DateOffset(months=2), pd.offsets.CDay(holidays=["2020-01-02"]))
    ],
    "pandas scalars": [
        pd.NA,
        pd.NaT,
        pd.Timestamp("2020-01-01 00:00:00.000000001", tz=PARIS),
        pd.Timedelta(1),
        pd.Period("2020-03"),
        pd.Interval(0, 1.5, "both"),
    ],
    "pandas arrays": [FRAME[name].array for name in ("int", "category", "naive", "Int8", "str")],
    "arrow": [
        pa.Table.from_pandas(FRAME[["int", "str", "category", "zoned"]])[1:],
        pa.table({"view": pa.array(["a"], pa.string_view()), "none": [None], "list": [[{"k": 1}]]}),
        pa.array([1, None]),
        pa.record_batch({"a": [1]}),
        pa.scalar("a"),
    ],
    "polars": [_POLARS, pl.Series([1.5]), pl.DataFrame()],
}


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_exact=True, check_index_type=True)
        assert found.attrs == expected.attrs
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, check_exact=True, check_index_type=True)
    elif isinstance(expected, pd.Index):
        pd.testing.assert_index_equal(found, expected, exact=True)
    elif isinstance(expected, pl.DataFrame):
        polars.testing.assert_frame_equal(found, expected)
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape, repr(found)) == (expected.dtype, expected.shape, repr(expected))
    elif isinstance(expected, pa.Table | pa.Array | pa.RecordBatch | pa.Scalar | set | frozenset):
        assert found == expected
    elif isinstance(expected, dict):
        assert getattr(found, "default_factory", None) is getattr(expected, "default_factory", None)
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple | deque):
        assert getattr(found, "maxlen", None) == getattr(expected, "maxlen", None)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert repr(found) == repr(expected)
