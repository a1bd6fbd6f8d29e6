"""Random programs that alias and mutate agree with plain CPython running only the committed cells."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.snapshots import InProcessSession

PRELUDE = """
import numpy as np
class Box:
    shared = []
    def put(self, item): self.item = item
a, b, c, d = [], [], [[]], [0]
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


def shape(value, seen):
    """The graph of objects, with each object numbered, so that aliases count."""
    if value is None or type(value) in (int, str):
        return value
    if type(value) is tuple:
        return [shape(item, seen) for item in value]
    if id(value) in seen:
        return ("again", seen[id(value)][0])
    seen[id(value)] = len(seen), value
    if isinstance(value, np.ndarray):
        arrays = [other for _, other in seen.values() if isinstance(other, np.ndarray)]
        return value.tolist(), [np.shares_memory(value, other) for other in arrays]
    if isinstance(value, list | dict):
        return [shape(item, seen) for item in (value.items() if isinstance(value, dict) else value)]
    if isinstance(value, type):
        return shape(value.shared, seen), value.put.__code__.co_code
    if hasattr(value, "__code__"):
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        return value.__code__.co_names, shape(value.__defaults__, seen), shape(cells, seen)
    return shape(value.__self__ if callable(value) else (type(value), vars(value)), seen)


def state(scope):
    return shape(tuple(scope[name] for name in NAMES), {})


@settings(max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(actions, min_size=6, max_size=16))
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
