import os
import threading
from datetime import UTC, datetime, timedelta

import pytest

from stepwell.errors import ConfigError, NotFound, SessionBusy
from stepwell.events import Assigned, CallFinished, Noticed
from stepwell.messages import ToolCall
from stepwell.schema.state import Blob, Commit
from support.logs import Script, chunk_contents, on_disk

NOW = timedelta(0)


def spawn(parent, name):
    with Script(parent.store, name, spawned_by=parent.id) as child:
        child.cell(x=name.encode())
    parent.add(CallFinished(call=ToolCall(id="c", name="spawn"), children=(name,)))
    return child


def listed(store):
    return {found.id for found in store.sessions(all=True)}


def test_a_removed_session_leaves_the_disk(store):
    with Script(store, "doomed") as s, Script(store, "kept") as kept:
        s.cell("SECRET-code", stdout="SECRET" * 10_000, x=b"SECRET-value", y=b"shared")
        spawn(s, "SECRET-child")
        kept.cell(y=b"shared")
    store.records.put("a", "b", 1)
    assert b"SECRET-code" in on_disk(store)
    freed = store.remove("doo")
    assert (freed.sessions, freed.events, freed.chunks) == (2, 7, 3)
    assert freed.bytes > 60_000
    assert b"SECRET" not in on_disk(store)
    assert (listed(store), chunk_contents(store)) == ({"kept"}, {b"shared"})
    assert (store.events("kept"), store.records.get("a", "b")) == (kept.events, 1)
    with pytest.raises(NotFound):
        store.remove("doomed")


def test_an_open_session_or_child_is_not_removed(store):
    with Script(store) as s, pytest.raises(SessionBusy):
        store.remove(s.id)
    with Script(store, spawned_by=s.id) as child, pytest.raises(SessionBusy, match=child.id):
        store.remove(s.id)
    assert listed(store) == {s.id, child.id}


def test_removal_keeps_what_forks_reach_until_they_go(store):
    with Script(store, "base") as base:
        base.cell(x=b"early")
        child = spawn(base, "reached")
        point = base.head
        base.cell("SECRET", x=b"late")
        spawn(base, "unreached")
    with Script(store, "fork", parent=point) as fork, Script(store, "second", parent=fork.cell()):
        lineage = store.lineage("second")
    store.remove("base")
    store.remove("fork")
    assert store.lineage("second") == lineage
    assert store.events("reached") == child.events
    assert (listed(store), chunk_contents(store)) == ({"second"}, {b"early", b"reached"})
    assert store.sql("FROM cells").rows == []
    assert b"SECRET" not in on_disk(store)
    for use in (store.events, store.lineage, store.find_session, lambda name: Script(store, name)):
        with pytest.raises(NotFound):
            use("base")
    store.remove("second")
    assert (store.sql("FROM events").rows, chunk_contents(store)) == ([], set())


def test_a_chunk_that_two_branches_name_outlasts_either(store):
    with Script(store, "base") as base:
        start = base.cell(a=b"early")
        base.cell(x=b"twice", y=b"only here")
        base.rewind(start)
        point = base.cell(x=b"twice", a=b"early")
    Script(store, "fork", parent=point).close()
    store.remove("base")
    assert chunk_contents(store) == {b"early", b"twice"}


def test_a_child_can_be_removed_on_its_own(store):
    with Script(store) as s:
        spawn(s, "one"), spawn(s, "two")
    store.remove("one", "two")
    assert (listed(store), chunk_contents(store)) == ({s.id}, set())


def test_gc_spares_a_staged_chunk_until_its_writer_closes(store):
    with Script(store) as s:
        named, _ = s.entry(b"named"), s.entry(b"never named")
        s.add(Noticed(text="an append in between"))
        assert store.gc().chunks == 0
        s.add(Assigned(commit=Commit(delta={"x": named})))
    (store.path / "chunks" / f"{'0' * 64}.draft").write_bytes(b"left by a kill")
    assert store.gc().chunks == 2
    assert chunk_contents(store) == {b"named"}


def test_dropping_snapshots_keeps_heads_open_sessions_and_what_replay_needs(store):
    with Script(store) as s:
        s.add(Assigned(values={"v": Blob(size=7, chunks=(s.writer.chunks.put(b"binding"),))}))
        s.cell(a=b"dropped", b=b"still at head", c=b"deleted")
        forked = s.cell(a=b"head of fork", c=None)
        head = s.cell(a=b"head")
        s.cell(a=b"abandoned")
        s.rewind(head)
    Script(store, parent=forked).close()
    everything = chunk_contents(store)
    assert store.gc().chunks == store.gc(snapshots_older_than=timedelta.max).chunks == 0
    with Script.resume(store, s.id):
        store.gc(snapshots_older_than=NOW)
    assert chunk_contents(store) == everything
    store.gc(snapshots_older_than=NOW)
    assert everything - chunk_contents(store) == {b"dropped", b"deleted", b"abandoned"}
    assert store.events(s.id) == s.events
    with pytest.raises(ConfigError, match="timedelta"):
        store.gc(snapshots_older_than=3)


def test_a_recent_checkpoint_keeps_its_whole_snapshot(store):
    last_week = datetime.now(UTC) - timedelta(7)
    with Script(store) as s:
        for value in (b"older", b"old"):
            s.add(Assigned(time=last_week, commit=Commit(delta={"x": s.entry(value)})))
        s.cell(y=b"recent")
        s.cell(x=b"head", y=None)
    store.gc(snapshots_older_than=timedelta(1))
    assert chunk_contents(store) == {b"old", b"recent", b"head"}


def test_gc_beside_a_running_session_takes_nothing_that_it_needs(store):
    def collect():
        for _ in range(4):
            store.gc(snapshots_older_than=NOW)

    values = []
    with Script(store) as s:
        collector = threading.Thread(target=collect)
        collector.start()
        while collector.is_alive():
            values.append(os.urandom(8))
            with store.writer("garbage") as writer:
                writer.chunks.put(values[-1])
            s.cell(x=values[-1])
    assert chunk_contents(store) == set(values) != set()
