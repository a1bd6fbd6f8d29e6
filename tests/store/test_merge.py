import json
import random
import zipfile
from datetime import timedelta

import pytest
from blake3 import blake3

from stepwell.errors import ChunkError, NotFound, SessionBusy, StoreError
from stepwell.events import CallFinished, InputAdded, Titled
from stepwell.messages import ToolCall
from stepwell.schema.state import Blob
from support.logs import Script, chunk_contents


@pytest.fixture
def file(tmp_path):
    return tmp_path / "session.pack"


def listed(store):
    return {found.id for found in store.sessions(all=True)}


def arrived(events):
    return [event.model_copy(update={"store": ""}) if event.seq == 0 else event for event in events]


def test_a_pack_carries_a_session_with_its_ancestors_and_children(store, other, file):
    with Script(store, "base") as base:
        with Script(store, "helper", spawned_by="base") as helper:
            helper.cell(x=b"helper")
        base.add(CallFinished(call=ToolCall(id="c", name="spawn"), children=("helper",)), Titled(title="t"))
        point = base.cell(stdout="long" * 20_000, x=b"inherited")
        base.cell("PRIVATE", x=b"PRIVATE")
    with Script(store, "fork", parent=point) as fork, Script(store, "child", spawned_by="fork") as child:
        fork.cell(y=b"own")
        child.cell(z=b"child")
        assert store.pack("fo", file) == file
    assert b"PRIVATE" not in file.read_bytes()
    assert other.merge(file) == other.merge(file) == ["fork", "child"]
    assert listed(other) == {"fork", "child"}
    assert other.lineage("fork") == arrived(store.lineage("fork"))
    assert (other.events("child"), other.events("helper")) == (arrived(child.events), arrived(helper.events))
    other.gc()
    assert chunk_contents(other) == chunk_contents(store) - {b"PRIVATE"}
    with Script.resume(other, "fork") as resumed:
        resumed.cell()
    assert set(other.merge(store.path)) == listed(other) == listed(store)
    assert (other.events("base"), other.events("fork")) == (arrived(base.events), resumed.events)


def test_merge_extends_a_grown_session_and_refuses_a_diverged_or_open_one(store, other, file):
    with Script(store) as s:
        s.cell(x=b"1")
        other.merge(store.pack(s.id, file))
        s.cell(x=b"2")
        with pytest.raises(SessionBusy):
            other.merge(store.path)
    with Script.resume(other, s.id), pytest.raises(SessionBusy):
        other.merge(store.path)
    assert other.merge(store.path) == other.merge(file) == other.merge(other.path) == [s.id]
    assert other.events(s.id) == arrived(s.events)
    for place in (store, other):
        with Script.resume(place, s.id) as resumed:
            resumed.cell()
    Script(store, "innocent").close()
    with pytest.raises(StoreError, match=f"{s.id} has diverged"):
        other.merge(store.path)
    assert (listed(other), other.events(s.id)) == ({s.id}, resumed.events)


def test_a_session_travels_after_gc_and_the_removal_of_its_ancestor(store, other, file):
    with Script(store, "base") as base:
        base.cell(x=b"old")
        base.add(Titled(title="leaves a gap"))
        Script(store, "fork", parent=base.cell(x=b"new")).close()
    store.remove("base")
    store.gc(snapshots_older_than=timedelta(0))
    assert other.merge(store.pack("fork", file)) == other.merge(store.path) == ["fork"]
    assert (other.lineage("fork"), chunk_contents(other)) == (arrived(store.lineage("fork")), {b"new"})


def test_events_from_outside_cannot_claim_this_stores_grants(store, other, file):
    Script(store, "s").close()
    other.merge(store.pack("s", file))
    with Script.resume(other, "s") as s:
        s.add(InputAdded(name="key", path="/canary", store=store.id))
    store.merge(other.path)
    assert [event.store for event in store.events("s")] == [store.id, ""]


def rewrite(file, change, compression=zipfile.ZIP_STORED):
    """Edit a pack as someone would who knows its format."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(members["pack.json"])
    events = [json.loads(line) for line in members["events.jsonl"].splitlines()]
    change(events, index, members)
    members["events.jsonl"] = "\n".join(map(json.dumps, events)).encode()
    members["pack.json"] = json.dumps(index | {"digest": blake3(members["events.jsonl"]).hexdigest()})
    with zipfile.ZipFile(file.with_suffix(".bad"), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.with_suffix(".bad")


def test_a_forged_pack_changes_nothing(store, other, file):
    with Script(other, "mine") as mine, Script(store) as s:
        s.add(InputAdded(name="a", path="/a", content=Blob(size=1, chunks=(s.writer.chunks.put(b"a"),))))
        s.turn("q")
    store.pack(s.id, file)
    forgeries = {
        "format 9": lambda e, index, m: index.update(format=9),
        "does not match": lambda e, index, m: m.update({f"chunks/{index['chunks'][0]}": b"b"}),
        "lacks a chunk": lambda e, index, m: index.update(chunks=[]),
        "malformed chunk": lambda e, *_: e[1]["content"].update(chunks=["../../canary"]),
        "id is malformed": lambda e, *_: e[0].update(session="../x"),
        "same id": lambda e, *_: e.append(e[-1]),
        "id of another": lambda e, *_: e[-1].update(id=mine.head),
        "lacks its parent": lambda e, *_: e[0].update(parent=mine.head),
        "before its parent": lambda e, *_: e[0].update(parent=e[-1]["id"]),
        "lacks events": lambda e, *_: e[-1].update(seq=99),
        "out of place": lambda e, *_: e[-1].update(seq=-1),
        "no valid time": lambda e, *_: e[-1].update(time="0001-01-01T00:00:00+05:00"),
        "impossible usage": lambda e, *_: e[-2]["usage"].update(input_tokens=10**30),
        "not a packed session": lambda e, *_: e[-1].update(kind="unheard_of"),
        "descend from each other": lambda e, *_: (
            e.append(e[0] | {"id": "x", "session": "y", "parent": e[0]["id"]}),
            e[0].update(parent="x"),
        ),
    }
    for message, change in forgeries.items():
        with pytest.raises(StoreError, match=message):
            other.merge(rewrite(file, change))
    with pytest.raises(StoreError, match="not stored plainly"):
        other.merge(rewrite(file, lambda *_: None, zipfile.ZIP_DEFLATED))
    assert other.sql("SELECT id FROM events").rows == [(mine.head,)]
    assert other.merge(rewrite(file, lambda *_: None)) == [s.id]


def test_a_cut_or_flipped_pack_is_refused_or_arrives_intact(store, other, file):
    with Script(store) as s:
        s.cell(x=b"value" * 100)
    whole = store.pack(s.id, file).read_bytes()
    chance = random.Random(1)
    for at in (0, *chance.sample(range(len(whole)), 60)):
        file.write_bytes(whole[:at])
        with pytest.raises(StoreError, match="damaged"):
            other.merge(file)
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :])
        try:
            other.merge(file)
        except StoreError as error:
            assert "\n" not in str(error)
        else:
            assert (other.events(s.id), chunk_contents(other)) == (arrived(s.events), {b"value" * 100})


def test_a_bad_source_or_target_is_named(store, other, file, tmp_path):
    with Script(store) as s:
        s.cell(x=b"value")
    (tmp_path / "empty").mkdir()
    with pytest.raises(NotFound, match="does not exist"):
        other.merge(file)
    with pytest.raises(StoreError, match="not a stepwell store"):
        other.merge(tmp_path / "empty")
    for target in (tmp_path / "empty", tmp_path / "absent" / "file"):
        with pytest.raises(StoreError, match="cannot be written"):
            store.pack(s.id, target)
    next((store.path / "chunks").iterdir()).write_bytes(b"rot")
    for use in (lambda: other.merge(store.path), lambda: store.pack(s.id, file)):
        with pytest.raises(ChunkError, match="damaged"):
            use()
    assert listed(other) == set()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "other", "store"]
