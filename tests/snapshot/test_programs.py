"""Random programs that alias and mutate plain and library objects agree with CPython running the committed cells."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.snapshots import QUICK_AND_SEEDED, InProcessSession, shape

PRELUDE = """
import numpy as np
class Box:
    shared = []
    def put(self, item): self.item = item
a, b, c, d = [], [], [[]], [0]
import collections, functools, sqlite3, pandas as pd
class Last(collections.OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        if len(self) > 2: self.popitem(last=False)
last, ids, df = Last(), set(range(0, 64, 8)), pd.DataFrame({'n': [0, 1, 2]})
size = functools.lru_cache(2)(lambda n: len(a) + n)
con = sqlite3.connect(':memory:'); con.execute('create table t (n)')
box, array, view, call = Box(), np.zeros(4), np.zeros(2), lambda: None
"""
STATEMENTS = [
    *("X = Y", "X = []", "X = [Y]", "X = list(Y)", "X, Y = Y, X", "X = Box.shared", "del X; X = [N]"),
    *("X.append(Y)", "X.append(N)", "X.append([])", "X.clear()", "X[:1] = [Y]", "X.append({'k': (Y,)})"),
    "X = next((item for item in Y if type(item) is list), X)",
    *("box.put(X)", "getattr(box, 'item', []).append(N)", "box = Box()", "X.append(box)"),
    *("Box.shared = X", "box.shared.append(N)", "class Box:\n shared = X\n def put(s, v): s.item = [v]"),
    *("call = lambda: X.append(N)", "call = lambda to=X: to.append(N)", "call = X.clear", "call()"),
    *("call = (lambda to: lambda: to.append(N))(X)", "def call():\n global X; X = Y", "call()"),
    *("view = array[N:]", "view[0] += 1", "array += 1", "array = array.copy()", "X.append(view)"),
    "globals()['X'].append(N)",
    *("last[N] = X", "last.note = X", "ids ^= {N, 8 * N, 72}", "ids.add(ids.pop() + 64)", "X.append(size(N))"),
    *("df.loc[N, 'n'] += 1", "vars(df)['note'] = X", "df = df.copy()", "X.append(last)"),
    *("con.execute('insert into t values (N)')", "con.commit()", "con.rollback()"),
]
NAMES = ("a", "b", "c", "d", "box", "Box", "array", "view", "call")
names = st.sampled_from("abcd")
statements = st.builds(
    lambda text, x, y, n: text.replace("X", x).replace("Y", y).replace("N", n),
    *(st.sampled_from(STATEMENTS), names, names, st.sampled_from("012")),
)
actions = st.tuples(
    st.sampled_from(["run"] * 4 + ["fail"] * 2 + ["restart", "rewind"]),
    st.lists(statements, min_size=1, max_size=3).map("\n".join),
    st.integers(0, 30),
)


def state(scope):
    last, df, con = scope["last"], scope["df"], scope["con"]
    notes = tuple(vars(holder).get("note") for holder in (last, df))
    contents = list(scope["ids"]), df.n.tolist(), con.in_transaction, con.execute("select n from t").fetchall()
    return shape((*(scope[name] for name in NAMES), last, notes), {}), contents, scope["size"].cache_info().currsize


@settings(QUICK_AND_SEEDED, max_examples=20)
@given(st.lists(actions, min_size=6, max_size=16))
@pytest.mark.heavy
def test_a_session_agrees_with_plain_python(program):
    with tempfile.TemporaryDirectory() as folder, InProcessSession(Path(folder)) as session:
        session.run(PRELUDE)
        cells = [PRELUDE]
        checkpoints = [(cells, dict(session.manifest))]
        for action, code, choice in [*program, ("restart", "", 0)]:
            if action == "run":
                session.run(code)
                cells = [*cells, code]
                checkpoints.append((cells, dict(session.manifest)))
            elif action == "fail":
                assert not session.fail(code).failed
            elif action == "restart":
                session.restart()
            else:
                cells, manifest = checkpoints[choice % len(checkpoints)]
                assert not session.go_to(manifest).failed
            plain = {"__name__": "plain"}
            exec("\n".join(cells), plain)
            assert state(session.names) == state(plain)
