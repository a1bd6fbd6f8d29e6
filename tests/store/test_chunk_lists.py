"""The long lists of large entries are sent and logged as edits, and always come back whole."""

import random
from datetime import timedelta

import pytest

from stepwell import Session, StoreError
from stepwell.events import CellFinished, CellStarted
from stepwell.schema.state import Commit, Entry, Output
from stepwell.store import chunk_lists
from stepwell.worker import validation
from stepwell_sandbox.wire import long_lists
from support.logs import Script


@pytest.fixture(autouse=True)
def short_lists_count_as_long(monkeypatch):
    monkeypatch.setattr(chunk_lists, "LONG_LIST", 64)


def changed(items, rng, new):
    items = list(items)
    for _ in range(rng.choice([0, 1, 1, 3])):
        at = rng.randrange(len(items) + 1)
        items[at : at + rng.choice([0, 1, 1, 5])] = [new() for _ in range(rng.choice([0, 1, 1, 5, 150]))]
    return items


def test_edits_turn_the_old_lists_into_the_new():
    rng = random.Random(0)
    for _ in range(3000):
        old = {name: rng.choices("ab", k=rng.randrange(7)) for name in ("chunks", "sums")[: rng.randrange(1, 3)]}
        new = {name: changed(old.get(name, []), rng, lambda: rng.choice("ab")) for name in ("chunks", "sums")}
        whole = long_lists.with_lists({"n": 1}, old, long_lists.edits_between(old, new))
        assert whole == {"chunks": new["chunks"], "meta": {"n": 1, "sums": new["sums"]}}


def log_entry(s, keys, stdout=""):
    meta = {"names": ["a"], "sums": [key[:32] for key in keys], "parts": [[1] * len(keys)]}
    delta = {"var:a": Entry(size=len(keys), inline=b"\xff", chunks=keys, meta=meta), "var:gone": None}
    started = CellStarted(code="")
    return s.add(started, CellFinished(cell=started.id, output=Output(stdout=stdout), commit=Commit(delta=delta)))


def test_events_come_back_whole_after_a_removal_a_gc_and_a_merge(store, other, tmp_path):
    rng = random.Random(1)

    def grow(s, keys):
        pool = [s.writer.chunks.put(rng.randbytes(8)) for _ in range(20)]
        for _ in range(15):
            keys = changed(keys or rng.choices(pool, k=100), rng, lambda: rng.choice(pool))
            log_entry(s, keys, rng.choice(["", "", "x" * 40_000, "\udc80"]))
        return keys

    with Script(store) as parent:
        keys = grow(parent, None)
        with Script(store, parent=parent.head) as fork:
            grow(fork, keys)
        shared = list(parent.events)
        grow(parent, keys)
    assert store.events(parent.id, after=8) == parent.events[9:]
    store.remove(parent.id)
    store.gc(snapshots_older_than=timedelta(0))
    assert store.lineage(fork.id) == shared + fork.events
    other.merge(store.pack(fork.id, tmp_path / "fork.pack"))
    other.gc()
    assert other.events(fork.id, after=0) == fork.events[1:]
    assert all(other.chunks.get(key) for key in fork.events[-1].commit.delta["var:a"].chunks)


def test_a_missing_base_is_an_error_and_no_empty_value(store):
    with Script(store) as s:
        key = s.writer.chunks.put(b"x")
        log_entry(s, [key] * 100)
    [base] = [path for path in (store.path / "chunks").iterdir() if path.name != key]
    base.unlink()
    with pytest.raises(StoreError, match="missing"):
        store.events(s.id)


def test_a_small_change_of_a_large_value_sends_and_logs_little(store, monkeypatch):
    sent, parse = [], validation.parse
    monkeypatch.setattr(validation, "parse", lambda frame: sent.append(len(frame.header)) or parse(frame))
    marks = "[at for at in range(70) if a[at << 20]]"
    with Session(store=store) as s:
        s.run("a = bytearray(70 << 20)")
        first = s.run("a[1 << 20] = 1").checkpoint
        for code in ("a[2 << 20] = 1; 1 / 0", "a[3 << 20] = 1"):
            s.run(code)
        s.rewind(first)
        s.run("a[4 << 20] = 1")
        sent.clear()
        last = s.run("a[5 << 20] = 1").checkpoint
    [(logged,)] = store.sql(f"SELECT length(payload::VARCHAR) FROM events WHERE id = '{last}'").rows
    assert max(*sent, logged) < 2000
    with Session.resume(s.id, store=store) as again:
        assert (again.run(marks).value, again.notices) == ("[1, 4, 5]", [])
