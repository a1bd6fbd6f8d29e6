"""The worker's side of the grid, called directly."""

import datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stepwell_sandbox.browse import examine
from stepwell_sandbox.wire.values import pack, unpack

ORDERS = pd.DataFrame(
    {
        "id": [1, 2, 3, 2**62 + 1],
        "it's": ["West", "east", None, "West'"],
        "price": [2.5, np.nan, 1.0, 2.5],
        "at": pd.to_datetime(["2026-01-02 10:00", "2026-01-02 23:59", "2026-01-03 00:00", None]),
        "paid": [True, False, True, False],
    }
)
LIBRARIES = {
    "pandas": lambda: ORDERS,
    "polars": lambda: pl.from_pandas(ORDERS),
    "arrow": lambda: pa.Table.from_pandas(ORDERS),
    "duckdb": lambda: duckdb.connect().from_df(ORDERS),
}


def ask(value, operation, **arguments):
    return unpack(examine(value, pack((operation, arguments))))


def page(value, *, start=0, count=100, sort=(), where=(), version=None):
    version = version or np.random.default_rng().bytes(8).hex()
    return ask(value, "page", version=version, start=start, count=count, sort=sort, where=where)


def changes(before, after):
    return ask(after, "compare", before=pack(before))


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_kind_of_table_pages_sorts_and_filters_alike(library):
    table, big = LIBRARIES[library](), 2**62 + 1
    for choice, ids in [
        ({"start": 1, "count": 2}, [2, 3]),
        ({"start": 9}, []),
        ({"sort": [("price", "desc"), ("id", "desc")]}, [big, 1, 3, 2]),
        ({"sort": [("price", "asc")], "start": 1, "count": None}, [1, big, 2]),
        ({"where": [("id", "=", str(big))]}, [big]),
        ({"where": [("id", "=", big - 1)]}, []),
        ({"where": [("price", "!=", 2.5)]}, [3]),
        ({"where": [("it's", "contains", "WEST"), ("price", ">=", "2.5")]}, [1, big]),
        ({"where": [("it's", "=", "West'")]}, [big]),
        ({"where": [("it's", "contains", ".")]}, []),
        ({"where": [("it's", "missing", None)]}, [3]),
        ({"where": [("at", "=", "2026-01-02")]}, [1, 2]),
        ({"where": [("at", ">", "2026-01-02T12:00")]}, [2, 3]),
        ({"where": [("paid", "=", "true")]}, [1, 3]),
    ]:
        assert page(table, **choice)["frame"]["id"].tolist() == ids, choice
    found = page(table, count=1, where=[("price", "present", None)])
    assert (found["matching"], found["total"]) == (3, 4)
    assert list(found["kinds"].values()) == ["number", "text", "number", "date", "boolean"]
    price = ask(table, "summarize")[2]
    assert [price[fact] for fact in ("missing", "distinct", "least", "most", "mean")] == [1, 2, 1.0, 2.5, 2.0]


def test_labels_become_columns_and_no_name_repeats():
    frame = pd.DataFrame([[1, 2, 3]], columns=["a", "a", 0], index=pd.Index(["x"], name="a"))
    assert page(frame)["frame"].to_dict("records") == [{"a": "x", "a.1": 1, "a.2": 2, "0": 3}]
    grouped = ORDERS.groupby("paid")[["price"]].agg(["min", "max"])
    assert list(page(grouped)["frame"]) == ["paid", "price / min", "price / max"]
    assert page(pd.Series([5], index=["k"]))["frame"].to_dict("records") == [{"index": "k", "value": 5}]
    assert page(np.eye(2))["frame"].shape == (2, 2)


def test_odd_columns_can_be_shown_sorted_and_summarised():
    frame = pd.DataFrame(
        {
            "mixed": [2, "a", None],
            "lists": [[2], [1], {"k": object}],
            "money": [Decimal("2.10"), Decimal("10.00"), None],
            "day": [datetime.date(2026, 1, 2), datetime.date(2025, 1, 1), None],
            "band": pd.cut([1, 5, 9], 2),
            "month": pd.period_range("2026-01", periods=3, freq="M"),
            "gaps": pd.array([1, None, 3], "Int64"),
            "zoned": pd.date_range("2026-01-01", periods=3, tz="Asia/Tokyo"),
            "endless": [np.inf, 1.0, 1.0],
            "took": pd.to_timedelta([1, 2, 3], "s"),
            "empty": [np.nan] * 3,
        }
    )
    for name in frame:
        assert len(page(frame, sort=[(name, "desc")])["frame"]) == 3
    assert [column["name"] for column in ask(frame, "summarize")] == list(frame)
    assert page(frame, where=[("money", ">", 3)])["frame"]["money"].tolist() == [Decimal("10.00")]
    assert page(frame, where=[("day", "<", "2026-01-01")])["matching"] == 1
    assert page(frame, where=[("zoned", "=", "2026-01-02")])["frame"]["month"].tolist() == ["2026-02"]
    assert ask(frame.iloc[:0], "summarize")[0]["missing"] == 0


def test_an_order_is_reused_only_for_the_same_version():
    first, second = pd.DataFrame({"v": [1, 2]}), pd.DataFrame({"v": [2, 1]})
    for version, frame in (("one", first), ("two", second)):
        assert page(frame, sort=[("v", "asc")], version=version)["frame"]["v"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("value", "choice", "message"),
    [
        (ORDERS, {"sort": [("nope", "asc")]}, "no column 'nope'; the columns are id"),
        (ORDERS, {"where": [("price", ">", "cheap")]}, "cannot be compared with 'cheap'"),
        ([1, 2], {}, "type list is not a table"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(value, choice, message):
    with pytest.raises(ValueError, match=message):
        page(value, **choice)


def test_rows_are_matched_by_key_whatever_their_order():
    before = pd.DataFrame({"id": [1, 2, 3], "v": [10, 20, 30], "old": 0})
    found = changes(before, pd.DataFrame({"id": [4, 3, 1], "v": [40.0, 31.0, 10.0], "new": 0}))
    counts = [found[fact] for fact in ("key", "rows_added", "rows_removed", "rows_changed", "reordered")]
    assert counts == [["id"], 1, 1, 1, True]
    assert (found["columns_added"], found["columns_removed"], found["columns_changed"]) == (["new"], ["old"], {"v": 1})
    assert found["columns_retyped"] == {"v": ("int64", "float64")}
    assert found["examples"][0] == ({"id": 3, "v": 30, "old": 0}, {"id": 3, "v": 31.0, "new": 0})


def test_rows_with_no_key_are_matched_by_content_and_then_by_number():
    before = pd.DataFrame({"k": ["a", "a", "b", "b"], "v": [1.0, np.nan, 2.0, 2.0]})
    for after, counts in [
        (before.copy(), (0, 0, 0)),
        (before.dropna(), (0, 1, 0)),
        (before.drop_duplicates().reset_index(drop=True), (0, 1, 0)),
        (before.fillna(0), (0, 0, 1)),
        (before.iloc[::-1].reset_index(drop=True), (0, 0, 0)),
        (before.iloc[:0], (0, 4, 0)),
    ]:
        found = changes(before, after)
        assert (found["rows_added"], found["rows_removed"], found["rows_changed"]) == counts


def test_a_row_whose_label_changed_is_not_taken_for_the_same():
    found = changes(pd.Series([1, 2], index=["a", "b"]), pd.Series([1, 3], index=["c", "b"]))
    assert (found["rows_added"], found["rows_removed"], found["rows_changed"]) == (1, 1, 1)
