import dataclasses
import enum
import os
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
from dateutil import tz
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st

from stepwell_sandbox.wire.values import MAX_DEPTH, WireError, pack, unpack
from support.wire_samples import SAMPLES, assert_same

seeded = settings(derandomize=True, max_examples=50, deadline=None, database=None)

keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters()),
    st.just("$"),
    st.binary(),
    st.dates(),
    st.timedeltas(),
    st.fractions(),
    st.uuids(),
)
leaves = keys | st.floats() | st.complex_numbers() | st.decimals() | st.times() | st.datetimes(timezones=st.timezones())
values = st.recursive(
    leaves | st.sets(keys) | st.frozensets(keys),
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.lists(inner).map(deque),
        st.dictionaries(keys, inner),
        st.dictionaries(keys, inner).map(OrderedDict),
    ),
    max_leaves=12,
)


def cross(value, **options):
    return unpack(pack(value, **options))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_value_arrives_unchanged(name):
    data = pack(SAMPLES[name])
    assert_same(unpack(data), SAMPLES[name])
    assert pack(unpack(data)) == data


@seeded
@given(values)
def test_any_nesting_of_plain_values_arrives_unchanged(value):
    assert_same(cross(value), value)


@seeded
@given(
    np_st.arrays(
        np_st.scalar_dtypes() | np_st.unicode_string_dtypes() | np_st.array_dtypes(),
        np_st.array_shapes(min_dims=0, min_side=0, max_side=3),
    )
)
def test_any_array_arrives_unchanged_and_writable(array):
    arrived = cross(array)
    assert_same(arrived, array)
    assert arrived.flags.writeable


def test_a_frame_is_writable_on_arrival():
    frame = cross(SAMPLES["frame of every dtype"])
    for column in range(frame.shape[1]):
        frame.iloc[0, column] = frame.iloc[1, column]
    assert frame.iloc[0].tolist()[:3] == frame.iloc[1].tolist()[:3]


def test_what_cannot_stay_itself_arrives_as_its_nearest_plain_kind():
    assert type(cross(namedtuple("Point", "x y")(1, 2))) is tuple
    assert_same(cross(Path("a/b")), PurePosixPath("a/b"))
    assert cross(defaultdict(lambda: 1, a=2)) == {"a": 2}
    for zone in (tz.gettz("Europe/Paris"), tz.tzutc(), tz.tzoffset(None, 3600)):
        moment = datetime(2024, 7, 1, tzinfo=zone)
        assert cross(moment).isoformat() == moment.isoformat()


def test_plain_turns_records_and_enums_into_data():
    class Colour(enum.StrEnum):
        RED = "red"

    class Model(pydantic.BaseModel):
        when: datetime
        colour: Colour

    @dataclasses.dataclass
    class Holder:
        model: Model
        names: object

    holder = Holder(Model(when="2024-01-01T00:00Z", colour="red"), {"a": 1}.keys())
    expected = {"model": {"when": datetime(2024, 1, 1, tzinfo=UTC), "colour": "red"}, "names": ["a"]}
    assert_same(cross(holder, plain=True), expected)
    with pytest.raises(WireError, match="Holder"):
        pack(holder)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"rows": [1, (2, object())]}, r"type object at value\['rows'\]\[1\]\[1\]"),
        ([pd.DataFrame({"a": [len]})], r"builtin_function_or_method inside a pandas.DataFrame at value\[0\]"),
        ({frozenset({1, len})}, "builtin_function_or_method inside a set"),
        (iter([]), "list_iterator"),
        (pl.LazyFrame({"a": [1]}), "collect"),
        (pa.table({"a": pa.array([b"0" * 16], pa.uuid())}), "cast that column"),
    ],
)
def test_a_refusal_names_the_type_and_its_place(value, message):
    with pytest.raises(WireError, match=message):
        pack(value)


def test_a_cycle_is_refused_but_a_shared_value_is_not():
    shared = [1]
    assert cross([shared, shared]) == [[1], [1]]
    shared.append({"back": shared})
    with pytest.raises(WireError, match=r"list .*contains itself"):
        pack(shared)


def test_all_nesting_that_packs_also_unpacks():
    value = ()
    for _ in range(MAX_DEPTH - 1):
        value = (value,)
    assert cross(value) == value
    with pytest.raises(WireError, match="nested more than"):
        pack((value,))


def test_equal_frames_have_equal_bytes_whatever_their_layout():
    frame = pd.DataFrame({"a": [1.0, 2.0], "s": ["x", "y"], "b": [3.0, 4.0]})
    longer = pd.concat([frame, frame[:1], frame[1:]], ignore_index=True)
    pieced = longer[2:].reset_index(drop=True)
    pieced["b"] = np.array([3.0, 4.0])
    assert pack(pieced) == pack(frame)


def test_text_is_stored_as_it_is():
    for text in ("clé-secrète", "clé-secrète" * 1000):
        assert text.encode() in pack({"key": text})


def test_sets_pack_alike_in_another_process_which_imports_no_library():
    value = '[{"a", "b", "c", "d"}, {"a", 1, None, ("b", frozenset("xyz")), b"q"}]'
    code = (
        "import sys; from stepwell_sandbox.wire.values import pack, unpack\n"
        "from stepwell_sandbox import summary, tables\n"
        f"data = pack({value}); summary.summarize(unpack(data)); print(data.hex())\n"
        "assert not {'numpy', 'pandas', 'pyarrow', 'pickle', 'duckdb'} & set(sys.modules)"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True)
    assert bytes.fromhex(printed.stdout.decode()) == pack(eval(value))


def test_a_counter_keeps_counts_that_are_not_positive():
    assert list(cross(Counter(a=0, b=-1)).items()) == [("a", 0), ("b", -1)]
