"""A long session resumes from a copy of its present, and behaves as if all its events had been read."""

import random
import shutil

import pytest

from stepwell import Store, StoreError, open_store
from stepwell.events import CellFinished, CellStarted
from stepwell.log import View, resuming
from stepwell.log.resuming import Present
from stepwell.log.tree import Tree

CELLS = [
    "{0} = [{2}]",
    "{0} = {1}[-2:] + [{2}]",
    "{0}.append(len({1}))",
    "{0} = {0}[-2:] + {1}[:1]",
    "{0} = {1}",
    "{0} = [len({1})]; {1} = {1}[:1] + {0}",
    "{0} = [{2}]; {1} = {0} * 2",
    "{0} = {1}; 1/0",
    "len({0})",
    "del {0}",
    "def f():\n    return {0}[:1]",
    "{0} = f()",
    "class K:\n    def size(self):\n        return len({0})\nk = K()",
    "{0} = [k.size()]",
    "path = 'n{2}.txt'",
    "open('n{2}.txt', 'w').write(str({0}))",
    "{0} = [open(path).read()[:3]]",
    "import random; {0} = [random.randrange(2)]",
]


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 60), marks=pytest.mark.slow)])
def test_a_saved_present_tells_later_cells_what_the_whole_path_does(new_session, seeds):
    stale_seen = 0
    for rng in map(random.Random, seeds):
        with new_session() as s:
            s.run("a, b, c, d = [1], [2], [3], [4]")
            for _ in range(45):
                s.run(rng.choice(CELLS).format(*rng.sample("abcd", 2), rng.randrange(2)))
        whole, tree, resumed = View(), Tree(s.id), []
        for event in s.store.events(s.id):
            if isinstance(event, CellStarted):
                # Half of the copies are made from a view that itself began from a copy.
                saved = Present.of(tree, rng.choice([whole, *resumed[-1:]])).model_dump_json()
                resumed.append(Present.model_validate_json(saved).view([]))
            if isinstance(event, CellFinished):
                code = whole.history.open_cell.started.code
                assert all(view.graph.dependencies_of(code, event) == event.dependencies for view in resumed), code
            tree.add(event)
            for view in (whole, *resumed):
                view.apply(event)
            if isinstance(event, CellFinished):
                told = [what_is_told(view, event.cell) for view in (whole, *resumed)]
                assert told == told[:1] * len(told), code
                stale_seen += len(whole.graph.stale())
    assert stale_seen


def what_is_told(view, cell):
    node = view.graph.nodes[cell]
    return view.graph.stale(), node.used_stale, node.made_stale, view.history.cells[cell], view.namespace


@pytest.fixture
def whole_reads(monkeypatch):
    """Makes a few cells count as a long session, and lists each time that all of a session's events are read."""
    monkeypatch.setattr(resuming, "EVENTS_BETWEEN_PRESENTS", 6)
    reads, lineage = [], Store.lineage
    monkeypatch.setattr(Store, "lineage", lambda store, session: reads.append(session) or lineage(store, session))
    return reads


@pytest.fixture
def long(new_session, whole_reads):
    with new_session(["```python\nsubmit(total)\n```"]) as s:
        s.first = s.run("prices = [1, 2]").checkpoint
        s.run("total = sum(prices)")
        s.ask("What is the total?")
        for number in range(8):
            s.run(f"n = {number}")
    return s


def test_cells_and_rewinds_over_them_read_no_earlier_event(new_session, long, whole_reads):
    s = new_session(resume=long.id)
    assert (s.title, s.usage, s.head, s.get("n")) == (long.title, long.usage, long.head, 7)
    start = s.run("m = n").checkpoint
    assert "`total` (it came from an older `prices`)" in s.run("prices = [5]").observation
    assert list(s.stale()) == ["total"]
    s.rewind(start)
    assert (s.stale(), s.run("prices, m").value, whole_reads) == ({}, "([1, 2], 7)", [])
    assert [cell.code for cell in s.why("m").cells] == ["n = 7", "m = n"]
    assert whole_reads == [long.id]


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda s, long: s.run("history[0].code, len(history)").value, "('prices = [1, 2]', 14)"),
        (lambda s, long: (s.status, s.result.value, len(s.messages)), ("finished", 3, 3)),
        (lambda s, long: s.ask("And twice that?").value, 6),
        (lambda s, long: s.rewind(long.first) or list(s.variables()), ["prices"]),
        (lambda s, long: s.rewind(long.first[:12]) or list(s.variables()), ["prices"]),
        (lambda s, long: s.edit(long.first, "prices = [10]").turns[0].after, 10),
    ],
)
def test_the_past_is_read_when_it_is_needed(new_session, long, use, expected):
    s = new_session(["```python\nsubmit(total * 2)\n```"], resume=long.id)
    s.run("m = n")
    assert use(s, long) == expected
    s.run("after = prices")
    s.close()
    again = new_session(resume=long.id)
    assert (again.variables(), again.usage, again.messages) == (s.variables(), s.usage, s.messages)


def test_a_few_large_events_make_a_session_long(new_session, whole_reads, monkeypatch):
    monkeypatch.setattr(resuming, "EVENTS_BETWEEN_PRESENTS", 8)
    for size in (10, 40_000):
        with new_session() as s:
            for code in (f"print('x' * {size})", f"print('y' * {size})", "n = 1"):
                s.run(code)
        assert new_session(resume=s.id).get("n") == 1
        assert (s.id in whole_reads) == (size == 10)


def test_a_value_that_cannot_be_saved_is_rebuilt_from_the_past(new_session, whole_reads):
    with new_session() as s:
        s.run("numbers = (n for n in range(9))")
        for _ in range(5):
            s.run("next(numbers)")
    assert new_session(resume=s.id).run("next(numbers)").value == "5"


@pytest.mark.parametrize("harm", [b"", b"{}", "flip", "later", "rewound", "other rules"])
def test_a_copy_that_does_not_fit_the_log_is_passed_over(new_session, long, whole_reads, harm, tmp_path, monkeypatch):
    [copy] = (long.store.path / "present").iterdir()
    store, expected = long.store, "[1, 2]"
    if harm == "later":  # The log was restored from a backup, and has gone on in another way.
        store = open_store(shutil.copytree(long.store.path, tmp_path / "backup"))
        for place, expected in ((long.store, "[3]"), (store, "[4]")):
            with new_session(resume=long.id, store=place) as s:
                for _ in range(6):
                    s.run(f"prices = {expected}")
        shutil.copy(copy, store.path / "present")
    elif harm == "other rules":
        monkeypatch.setattr(resuming, "RULES", "new")
    elif harm == "rewound":
        with new_session(resume=long.id) as s:
            s.run("prices = None")
            s.rewind(long.first)
    else:
        copy.write_bytes(copy.read_bytes().replace(b"[1, 2]", b"[1, 3]") if harm == "flip" else harm)
    whole_reads.clear()
    s = new_session(resume=long.id, store=store)
    assert (whole_reads, s.run("prices").value) == ([long.id], expected)


def test_a_session_goes_on_once_a_store_that_had_gone_is_back(new_session, long, tmp_path):
    s = new_session(resume=long.id)
    s.store._log.database.release()
    away = s.store.path.rename(tmp_path / "away")
    with pytest.raises(StoreError):
        s.run("n = 100")
    assert repr(s) == f"<Session {s.id[:8]}>"
    away.rename(s.store.path)
    assert (s.run("n").value, s.status) == ("7", "finished")


def test_the_copy_is_private_and_goes_with_its_session(long):
    [copy] = (long.store.path / "present").iterdir()
    long.store.gc()
    assert (copy.stat().st_mode & 0o777, copy.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    long.store.remove(long.id)
    assert not copy.exists()
