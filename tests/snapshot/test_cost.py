"""Cost follows what a cell touched. These count bytes and pickles; times are in the benchmarks."""

import tracemalloc
from importlib.metadata import version

import pytest

from stepwell_sandbox.snapshot import baseline
from stepwell_sandbox.snapshot.pickling import ValuePickler

MB = 1 << 20
FRAME = "import numpy as np, pandas as pd; df = pd.DataFrame(np.random.default_rng(0).random((400_000, 8)){})"


@pytest.fixture
def pickled(monkeypatch):
    names, dump = set(), baseline.dump

    def recording(context, values, *args, **kwargs):
        names.update(values)
        return dump(context, values, *args, **kwargs)

    monkeypatch.setattr(baseline, "dump", recording)
    return names


@pytest.mark.parametrize("restart", [False, True])
def test_a_cell_pickles_only_what_it_can_reach(session, pickled, restart):
    session.run(
        FRAME.format(""),
        "rows = [{'n': n} for n in range(1000)]; text = 'a' * 2_000_000",
        "import dataclasses, enum, functools, pydantic\n@functools.cache\ndef f(): return rows\n"
        "@dataclasses.dataclass\nclass P:\n n: int\n def m(self): return rows, df\n"
        "class M(pydantic.BaseModel):\n n: int\n def m(self): return rows\n"
        "class C(enum.Enum):\n A = 1\n def m(self): return df\nps = [P(1), C.A, M(n=1)]",
        "from sklearn.tree import DecisionTreeRegressor as T; model = T().fit([[0], [1]], [3, 4])",
    )
    if restart:
        session.restart()
    pickled.clear()
    session.run("x = 1", "x = np.sqrt(len(text))", "import math")
    assert pickled == {"x", "math"}


def test_a_small_value_needs_no_chunk(session):
    (entry,) = session.run("x = list(range(100))").delta.values()
    assert entry["chunks"] == [] and entry["size"] == len(entry["inline"]) > 0


@pytest.mark.parametrize("layout", ["", ", copy=False"])
def test_a_frame_is_stored_by_the_column_and_the_chunk(session, layout):
    session.run(FRAME.format(layout))
    column = 3_200_000
    assert session.stored("df.iloc[5, 3] = 0") < 1.1 * MB
    assert session.stored("df['new'] = df[0] + 1") < 1.1 * column
    assert session.stored("df[2] = df[2] + 2") < 1.1 * column
    assert session.stored("df = df.drop(columns=4).copy()") < 5000
    session.restart()
    assert session.stored("df.iloc[7, 0] = 0") < 1.1 * MB


@pytest.mark.parametrize("dtype", ["'str'", "object"])
def test_editing_a_text_column_stores_no_other(session, dtype):
    whole = session.stored(
        "import pandas as pd\n"
        f"df = pd.DataFrame({{c: [c * 99 + str(n) for n in range(5000)] for c in 'abcd'}}, dtype={dtype})"
    )
    assert session.stored("df.loc[3, 'a'] = 'something longer'") < 0.3 * whole
    assert session.stored("df['b'] = df['b'].str.upper()") < 0.3 * whole


def test_a_long_list_stores_only_the_part_around_an_edit(session):
    whole = session.stored("rows = [{'n': n, 'text': f'{n:060}'} for n in range(40_000)]")
    assert session.stored("rows.append({})") < whole / 5
    assert session.stored("rows[500]['text'] = 'short'") < whole / 5
    assert session.stored("rows.insert(7, {})") < whole / 5
    assert session.stored("del rows[9000]") < whole / 5


@pytest.mark.parametrize("dtype", ["'string[pyarrow]'", "object"])
def test_a_longer_value_in_a_text_column_stores_only_its_surroundings(session, dtype):
    whole = session.stored(f"import pandas as pd; s = pd.Series([f'{{n:0200}}' for n in range(30_000)], dtype={dtype})")
    assert session.stored("s[3] = 'x' * 300") < whole / 5
    session.restart()
    assert session.check("len(s[3]), s[29_999][-5:], len(s)") == (300, "29999", 30_000)
    assert session.run("s.head()").delta == {}


@pytest.mark.parametrize(
    ("code", "most"),
    [
        ("len(rows), rows[7]['n'], first['n']", 0),
        ("s.shape, len(rows)", 0),
        ("total = 0\nfor row in rows:\n if row['n'] % 2: total += row['n']", 0),
        ("seen = {}\nfor row in rows: seen[row['n'] % 3] = 1\ndel row", 0),
        ("import random; rows.extend({'n': random.random()} for _ in range(9))", 1),
        ("rows += [{'n': 1}]", 1),
    ],
)
def test_a_cell_that_reads_or_appends_pickles_no_other_segment(session, monkeypatch, code, most):
    session.run(
        "import pandas as pd; s = pd.Series(map(str, range(9000)), dtype=object)",
        "rows = [{'n': n, 'text': f'{n:060}'} for n in range(9000)]; first = rows[0]",
    )
    written, as_part = [], ValuePickler.as_part
    monkeypatch.setattr(ValuePickler, "as_part", lambda *arguments: written.append(1) or as_part(*arguments))
    changed = session.run(code).changed
    assert len(written) == most and ("rows" in changed) == bool(most)


def test_saving_records_takes_little_memory_beside_them(session):
    session.names["make"] = lambda: [{"n": n + 1000, "name": f"n{n}"} for n in range(60_000)]
    session.host.put = lambda pieces: ["key"] * len(pieces)
    session.execute("rows = make(); del make")
    tracemalloc.start()
    try:
        session.tracker.commit()
        assert tracemalloc.get_traced_memory()[1] < 60_000 * 270 / 3
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(version("pandas").startswith("2."), reason="pandas 2 copies the frame itself")
def test_data_is_not_held_twice(session):
    session.run(FRAME.format(""))
    tracemalloc.start()
    try:
        session.run("df.iloc[0, 0] = 1")
        assert tracemalloc.get_traced_memory()[1] < 4 * MB
        session.fail("df.iloc[0, 0] = 2")
        session.fail("df.iloc[0, 0] = 3")
        assert tracemalloc.get_traced_memory()[1] < 1.3 * 400_000 * 8 * 8
    finally:
        tracemalloc.stop()


def test_going_back_reads_only_what_differs(session):
    session.run(FRAME.format(""), "x = [1]")
    earlier, frame = dict(session.manifest), session.names["df"]
    session.run("x.append(2); y = df.shape")
    session.go_to(earlier)
    session.fail("df.sum(); x.clear()")
    assert session.host.read == 0 and session.names["df"] is frame
    assert session.check("x, 'y' in globals()") == ([1], False)
