import dataclasses
import json
from collections import deque

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from stepwell.schema.state import Table, Variable
from stepwell_sandbox.summary import summarize, tabulate
from support.wire_samples import FRAME, SAMPLES


def summary(value):
    return Variable(**summarize(value))


@pytest.mark.parametrize(
    "value", [0, None, "a\n'b", b"\xff", (1,), [], set(), {"a": [1.5, (2, 3)], 4: {5}}, deque([1]), list(range(225))]
)
def test_a_small_value_is_shown_whole_as_python_writes_it(value):
    assert (summary(value).whole, summary(value).preview) == (True, repr(value))


def test_a_text_is_whole_up_to_1024_characters_and_then_shows_both_ends():
    assert summary("x" * 1024).whole
    long = summary("start" + "x" * 1017 + "end")
    assert (long.whole, long.size) == (False, "1,025 characters")
    assert long.preview.startswith("'start") and long.preview.endswith("end'")


def test_records_show_their_fields_and_both_ends():
    found = summary([{"id": n, "tags": ["a"], **({"note": None} if n % 2 else {})} for n in range(5000)])
    assert found.size == "5,000 items"
    assert found.shape == "list[{'id': int, 'tags': list[str], 'note'?: None}]"
    assert "'id': 0," in found.preview and "'id': 4999," in found.preview


def test_a_frame_names_its_columns_as_they_must_be_typed():
    frame = pd.DataFrame({"net sales ": [1.5, None] * 500, 2020: 1, "it's": "x"}).rename_axis("row")
    found = summary(frame)
    assert found.size == "1,000 rows x 3 columns"
    assert (
        found.shape
        == """columns: 'net sales ' float64 (500 null), 2020 int64, "it's" TEXT; index: 'row' int64""".replace(
            "TEXT", str(frame["it's"].dtype)
        )
    )
    assert found.preview.splitlines()[-1] == "999,NaN,1,x"
    assert summary(pl.DataFrame({"a": [1, None]})).shape == "columns: 'a' Int64 (1 null)"


def test_a_small_frame_is_whole_with_every_digit():
    found = summary(pd.Series({"a, b": 1 / 3}, name="share"))
    assert (found.whole, found.preview) == (True, ',share\n"a, b",0.3333333333333333')
    assert not summary(pd.DataFrame({"a": ["x" * 2000]})).whole


def test_nulls_are_not_said_to_be_absent_when_they_were_not_counted():
    frame = pd.DataFrame(np.broadcast_to([0.0, np.nan], (10**8, 2)), columns=["a", "b"], copy=False)
    assert summary(frame).shape == "columns: 'a' float64, 'b' float64 (has nulls); nulls not counted"


def test_a_profile_gives_categories_ranges_keys_and_patterns():
    frame = pd.DataFrame(
        {
            "id": range(200),
            "status": ["paid"] * 120 + ["refunded"] + ["paid"] * 79,
            "amount": [0.5, None, 1200.75, 3] * 50,
            "day": pd.date_range("2024-01-01", periods=100).repeat(2),
            "took": [f"{n}:05" for n in range(198)] + ["n/a", "n/a"],
            "flag": [1, 1, 1, 0] * 50,
        }
    )
    expected = """\
id: 0 to 199, unique
status: 'paid' (199), 'refunded' (1)
amount: 0.5 to 1200.75
day: 2024-01-01 to 2024-04-09
took: 199 distinct text, like '0:05' (198 rows), like 'n/a' (2 rows)
flag: 1 (150), 0 (50)"""
    assert summary(frame).profile == summary(pl.from_pandas(frame)).profile == expected
    assert summary(frame.astype({"status": object})).profile == expected
    assert summary(pd.Series([1, "a"] * 50)).profile == "objects of the types int, str"
    assert "refunded" not in summary(frame).shape
    assert summary(pd.DataFrame({"id": [*range(1, 61), 17]})).profile == "id: 1 to 60, 60 distinct"


def test_a_rare_category_is_found_in_a_long_column_also_after_it_changes():
    frame = pd.DataFrame({"status": ["paid"] * 100_000})
    assert summary(frame).profile == "status: 'paid' (100,000)"
    frame.loc[54_321, "status"] = "void"
    assert summary(frame).profile == "status: 'paid' (99,999), 'void' (1)"


def test_a_profile_says_when_it_rests_on_a_sample():
    frame = pd.DataFrame(np.broadcast_to([7.0], (10**8, 1)), columns=["a"], copy=False)
    assert summary(frame).profile == "a: always 7 (in a sample of 10,000 rows)"


def test_floats_in_a_table_follow_the_options_of_pandas():
    values = pd.Series([0.1 + 0.2, 1 / 3, 1200.0, 1e-9])
    assert [row[1] for row in tabulate(values)["rows"]] == ["0.3", "0.333333", "1200.0", "1e-09"]
    with pd.option_context("display.float_format", "{:,.1f}".format):
        assert [row[1] for row in tabulate(values)["rows"]] == ["0.3", "0.3", "1,200.0", "0.0"]


def greet(name: str, token="secret", *, loud=False) -> str: ...


@pytest.mark.parametrize(
    "value",
    [
        {"secret": 1, "other": 2.5},
        [{f"secret{n}": n} for n in range(9)],
        {"secret@example.com": 1, "b": "x"},
        {"name": "secret", "n": 1},
        pd.Series({"secret": "secret"}, dtype="category"),
        np.array(["secret"]),
        greet,
    ],
)
def test_the_shape_holds_no_data(value):
    assert summary(value).shape and "secret" not in summary(value).shape


def test_code_is_shown_by_signature_or_name():
    assert str(summary(greet)) == "function; greet(name: str, token=..., *, loud=False) -> str"
    assert str(summary(np)) == "module; numpy"


def awkward_values():
    cycle, deep, doubling = {}, [], []
    cycle.update(a=cycle, b=[cycle])
    for _ in range(5000):
        deep = [deep]
    for _ in range(200):
        doubling = [doubling, doubling]
    holder = dataclasses.make_dataclass("Holder", ["rows"])([0] * 10**6)
    wide = pd.DataFrame(np.zeros((3, 2000))).add_prefix("column ")
    cube = np.broadcast_to(0, (2,) * 30)
    return [cycle, deep, doubling, holder, wide, cube, 10**9999, "\0" * 10**6, {"k" * 10**5: 1}, [object()] * 999]


def test_every_summary_is_short_valid_and_free_of_addresses():
    samples = [item for value in SAMPLES.values() for item in (value if isinstance(value, list) else [value])]
    for value in [*awkward_values(), *samples]:
        found = summary(value)
        assert len(found.shape) < 2500 and len(found.preview) <= 1026 and len(found.profile) <= 1500
        assert " at 0x" not in found.preview and "raised" not in found.preview
        assert json.loads(found.model_dump_json())["type"]


def test_a_raising_repr_is_tolerated():
    class Broken:
        def __repr__(self):
            raise SystemExit

    found = summary([1, Broken()])
    assert (found.preview, found.whole) == ("[1, <Broken: its __repr__ raised SystemExit>]", False)


def test_nothing_is_consumed_or_run():
    numbers = iter([1, 2])
    assert not summary({"it": numbers}).whole
    assert list(numbers) == [1, 2]
    with duckdb.connect() as connection:
        relation = connection.sql("SELECT error('ran')::INT AS a")
        assert (summary(relation).shape, summary(relation).preview) == ("columns: 'a' INTEGER", "<DuckDBPyRelation>")


def test_a_table_is_cut_to_both_ends():
    table = Table(**tabulate(pd.DataFrame(np.arange(10_000).reshape(100, 100))))
    assert (table.shape, table.index_columns, len(table.rows)) == ((100, 100), 1, 11)
    assert (table.rows[0][:2], set(table.rows[5]), table.rows[-1][-1]) == (("0", "0"), {"..."}, "9999")
    assert {len(row) for row in table.rows} == {len(table.columns)}
    assert tabulate(FRAME.set_index(["int", "str"])["float"])["columns"] == ("int", "str", "float")
    assert tabulate([1]) is None
