"""Whatever befalls a session, its variables and files are those of plain CPython after only the committed cells."""

import contextlib
import os
import random
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from stepwell import Session

PRELUDE = """
import os, random
random.seed(1)
class Box:
    def __init__(self, item):
        self.item = item
def counter():
    seen = []
    return lambda item=None: seen.append(item) or seen
a, b, c = [1], [2], [3]
box, remember, numbers = Box(a), counter(), (n for n in range(1000))
def grow():
    a.append(len(a))
"""
STATEMENTS = [
    "{x} = [{n}]",
    "{x} = {y}",
    "{x} = list({y})",
    "{x}.append({n})",
    "{x}.append({y})",
    "{x}.append({{'key': {y}}})",
    "{x}.clear()",
    "box = Box({x})",
    "box.item.append({n})",
    "{x} = box.item",
    "remember({x})",
    "{x} = remember()",
    "grow()",
    "globals()['{x}'].append({n})",
    "Box.shared = {x}",
    "{x}.append(random.random())",
    "{x}.append(next(numbers))",
    "extra = {x}",
    "globals().pop('extra', None)",
    "with open('{x}.txt', 'a') as file: file.write('{n}')",
    "os.path.exists('{x}.txt') and os.remove('{x}.txt')",
]
# The shape of the whole graph of objects, so that aliases and cycles are compared as well as values.
PORTRAIT = """
def portrait():
    seen = {}
    def draw(value):
        if not isinstance(value, (list, dict)):
            return value
        if id(value) in seen:
            return f"#{seen[id(value)]}"
        seen[id(value)] = len(seen)
        return [draw(item) for item in (value.values() if isinstance(value, dict) else value)]
    roots = [a, b, c, box.item, remember(), getattr(Box, "shared", 0)]
    files = {name: open(name).read() for name in sorted(os.listdir())}
    return repr((draw([*roots, globals().get("extra")]), isinstance(box, Box), files, random.random()))
raise RuntimeError(portrait())
"""
NAMES = st.sampled_from("abc")
CELLS = st.lists(
    st.builds(
        lambda text, **parts: text.format(**parts), st.sampled_from(STATEMENTS), x=NAMES, y=NAMES, n=st.integers(0, 9)
    ),
    min_size=1,
    max_size=3,
).map("\n".join)


def plain_portrait(cells):
    state, names = random.getstate(), {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), pytest.raises(RuntimeError) as raised:
        try:
            for code in (*cells, PORTRAIT):
                exec(code, names)
        finally:
            random.setstate(state)
    return str(raised.value)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.session = Session()
        self.committed, self.checkpoints = (), []
        self.run(PRELUDE)

    def teardown(self):
        self.session.close()

    @rule(code=CELLS)
    def run(self, code):
        cell = self.session.run(code)
        assert cell.ok, cell.error
        self.committed += (code,)
        self.checkpoints.append((cell.checkpoint, self.committed))

    @rule(code=CELLS.filter(lambda code: "next(" not in code), ending=st.sampled_from(["1 / 0", "os._exit(1)"]))
    def fail(self, code, ending):
        # An ordinary exception cannot turn a generator back; that is told, and tested, elsewhere.
        assert self.session.run(f"{code}\n{ending}").undone

    @rule()
    def kill(self):
        if pid := self.session._runtime.executor.interpreter.pid:
            os.kill(pid, signal.SIGKILL)

    @rule()
    def resume(self):
        self.session.close()
        self.session = Session.resume(self.session.id)

    @rule(data=st.data())
    def rewind(self, data):
        checkpoint, self.committed = self.checkpoints[data.draw(st.integers(0, len(self.checkpoints) - 1))]
        self.session.rewind(checkpoint)

    @precondition(lambda self: len(self.committed) > 1)
    @rule(data=st.data())
    def fork(self, data):
        checkpoint, self.committed = self.checkpoints[data.draw(st.integers(0, len(self.checkpoints) - 1))]
        with self.session as parent:
            self.session = parent.fork(checkpoint)
        self.checkpoints = [(id, cells) for id, cells in self.checkpoints if self._reaches(id)]

    def _reaches(self, checkpoint):
        return any(event.id == checkpoint for event in self.session.transcript().events)

    @invariant()
    def agrees_with_plain_python(self):
        assert self.session.run(PORTRAIT).error.message == plain_portrait(self.committed)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("examples", [6, pytest.param(100, marks=[pytest.mark.slow, pytest.mark.timeout(1200)])])
@pytest.mark.heavy
def test_a_session_agrees_with_plain_python_running_only_the_committed_cells(examples):
    options = settings(
        derandomize=True,
        max_examples=examples,
        stateful_step_count=25,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=options)
