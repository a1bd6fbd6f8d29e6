import json
import os
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell.errors import ChunkError, ConfigError, NotFound, SessionBusy, StoreError
from stepwell.events import CallStarted, InputAdded, Noticed, Titled
from stepwell.messages import ToolCall
from stepwell.schema.state import Blob
from stepwell.store import duckdb_setup, layout, open_store
from support.logs import Script, run_python


def test_events_come_back_as_they_were_written(store):
    with Script(store) as s:
        s.cell("print('it''s')", stdout="\0 \\ é 🙂", x=b"bytes")
        s.add(Titled(title="t"), InputAdded(name="a", path="/a", content=Blob(size=2, inline=b"\xff\0")))
    assert store.events(s.id) == s.events


def test_any_text_survives(store):
    with Script(store) as s:

        @settings(derandomize=True, max_examples=40, deadline=None, database=None)
        @given(st.text(st.sampled_from("'\"\\\0\n$?;ud\udc80é🙂\u2028\u00a0")))
        def check(text):
            s.cell(text, stdout=text)

        check()
    assert store.events(s.id) == s.events
    assert len(store.sql("SELECT code, stdout FROM cells")) == (len(s.events) - 1) / 2


def test_deeply_nested_arguments_can_be_read_back(store):
    nested = []
    for _ in range(220):
        nested = [nested]
    with Script(store) as s:
        s.add(CallStarted(call=ToolCall(id="c", name="f", arguments={"a": nested})))
    assert store.events(s.id) == s.events


def test_a_large_payload_spills_and_views_show_both_ends(store):
    with Script(store) as s:
        s.cell("big()", stdout="first" + "x" * 3_000_000 + "last")
    store.gc()
    assert store.events(s.id) == s.events
    [(code, stdout)] = store.sql("SELECT code, stdout FROM cells").rows
    assert code == "big()"
    assert stdout.startswith("first") and stdout.endswith("last") and len(stdout) < 10_000


def test_lineage_holds_exactly_what_a_fork_descends_from(store):
    with Script(store) as a:
        first = a.cell("1")
        a.cell("abandoned")
        a.rewind(first)
        second = a.cell("2")
        later = a.cell("later")
    with Script(store, parent=second) as b:
        third = b.cell("3")
        b.cell("4")
    with Script(store, parent=third) as c:
        assert [e.code for e in store.lineage(c.id) if e.kind == "cell_started"] == ["1", "2", "3"]
        c.rewind(later)
    lineage = store.lineage(c.id)
    assert {e.code for e in lineage if e.kind == "cell_started"} == {"1", "2", "3", "later"}
    assert lineage[-2:] == c.events
    assert all(e.parent in [None, *(x.id for x in lineage[:at])] for at, e in enumerate(lineage))


def test_an_append_out_of_order_commits_nothing(store):
    with Script(store) as s:
        good = Noticed(text="a", session=s.id, parent=s.head, seq=1)
        with pytest.raises(StoreError, match="expects its event 2"):
            s.writer.append([good, Noticed(text="b", session=s.id, parent=good.id, seq=1)])
        with pytest.raises(StoreError, match="nowhere is not in the store"):
            s.writer.append([good.model_copy(update={"parent": "nowhere"})])
        s.cell()
    assert store.events(s.id) == s.events


def test_a_session_has_one_writer_at_a_time(store):
    with Script(store) as s, pytest.raises(SessionBusy, match=s.id):
        store.writer(s.id)
    with pytest.raises(StoreError, match="closed"):
        s.cell()
    with Script.resume(store, s.id) as again:
        again.cell()
    assert store.events(s.id) == again.events


def test_a_forgotten_writer_lets_go(store):
    session = Script(store).id
    with Script.resume(store, session) as s:
        assert len(s.events) == 1


def test_fifty_sessions_write_at_once(store):
    def work(number):
        with Script(store) as s:
            for step in range(5):
                s.cell(f"x = {step}", x=b"%d" % (number % 7))
        return s

    with ThreadPoolExecutor(50) as pool:
        for s in pool.map(work, range(50)):
            assert store.events(s.id) == s.events


def test_a_damaged_chunk_is_noticed_and_healed_by_putting_it_again(store):
    with Script(store) as s:
        key = s.writer.chunks.put(b"content")
        (store.path / "chunks" / key).write_bytes(b"contenT")
        with pytest.raises(ChunkError, match="damaged"):
            store.chunks.get(key)
        assert s.writer.chunks.put(memoryview(bytearray(b"content"))) == key
        assert store.chunks.get(key) == b"content"
        assert store.chunks.get(s.writer.chunks.put(b"")) == b""
    with pytest.raises(ChunkError, match="missing"):
        store.chunks.get("0" * 64)
    with pytest.raises(ChunkError, match="not the key"):
        store.chunks.get("../store.json")


def test_chunks_are_durable_before_their_event(store, monkeypatch):
    synced, fsync = {}, os.fsync

    def record(descriptor):
        synced[os.fstat(descriptor).st_ino] = len(store.events(s.id))
        fsync(descriptor)

    with Script(store) as s:
        monkeypatch.setattr(os, "fsync", record)
        s.cell(**{f"v{n}": b"%d" % n for n in range(9)})
    paths = [store.path / "chunks", *(store.path / "chunks").iterdir()]
    assert [synced[path.stat().st_ino] for path in paths] == [1] * 10


def test_sessions_are_found_by_prefix(store):
    with pytest.raises(NotFound, match="no session yet"):
        store.find_session(None)
    for name in ("abc", "abcd", "abe"):
        Script(store, name).close()
    Script(store, "child", spawned_by="abc").close()
    assert [store.find_session(p) for p in ("abc", "abe", "ch", None)] == ["abc", "abe", "child", "abe"]
    with pytest.raises(NotFound, match=r"ambiguous.*abc, abcd, abe"):
        store.find_session("ab")
    for missing in ("x", "%", "", "' OR true --"):
        with pytest.raises(NotFound):
            store.find_session(missing)
        with pytest.raises(NotFound):
            store.events(missing)


def test_the_store_is_private(tmp_path):
    (tmp_path / "empty").mkdir(mode=0o755)
    store = open_store(tmp_path / "empty")
    store.gc()
    with Script(store) as s:
        s.cell(x=b"secret")
        for path in (store.path, *store.path.rglob("*")):
            assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path


def test_one_folder_is_one_store(tmp_path, monkeypatch):
    store = open_store(tmp_path / "it's a st*re #1")
    (tmp_path / "link").symlink_to(store.path)
    monkeypatch.setenv("STEPWELL_STORE", str(tmp_path / "link"))
    assert open_store() is store
    with Script(store):
        assert len(store.sql("FROM sessions")) == 1


def test_a_newer_format_is_refused_by_name(store):
    (store.path / "store.json").write_text(json.dumps({"id": store.id, "format": 7}))
    with pytest.raises(StoreError, match=r"format 7.*upgrade"):
        open_store(store.path)


def test_an_older_format_is_migrated_once(tmp_path, monkeypatch):
    folder = open_store(tmp_path / "old").path
    migrated = []
    monkeypatch.setitem(layout.MIGRATIONS, layout.FORMAT, migrated.append)
    monkeypatch.setattr(layout, "FORMAT", layout.FORMAT + 1)
    assert open_store(folder).sessions() == open_store(folder).sessions() == []
    assert migrated == [folder]


def test_a_private_folder_becomes_a_store_and_keeps_its_own_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    tmp_path.chmod(0o700)
    open_store(tmp_path).gc()
    assert (tmp_path / "log.duckdb").exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_what_is_not_a_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    tmp_path.chmod(0o755)
    with pytest.raises(StoreError, match=r"not a stepwell store.*notes\.txt"):
        open_store(tmp_path)
    with pytest.raises(StoreError, match="is a file"):
        open_store(tmp_path / "notes.txt")
    with pytest.raises(StoreError, match="question mark"):
        open_store(tmp_path / "why?")
    with pytest.raises(ConfigError, match="not a path"):
        open_store("")
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_a_store_whose_creation_was_cut_short_is_finished(store, tmp_path):
    shutil.copytree(store.path, tmp_path / "half", ignore=shutil.ignore_patterns("store.json", "log.duckdb"))
    (tmp_path / "half" / "log.duckdb.new").write_bytes(b"torn")
    assert open_store(tmp_path / "half").sessions() == []


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: b"junk" * 9000, lambda data: data[:13000]])
def test_a_damaged_database_gives_one_clear_line(store, damage):
    log = store.path / "log.duckdb"
    log.write_bytes(damaged := damage(log.read_bytes()))
    for use in (store.sessions, lambda: store.sql("FROM cells"), store.gc):
        with pytest.raises(StoreError, match=r"log\.duckdb.*restore") as caught:
            use()
        assert "\n" not in str(caught.value)
    assert log.read_bytes() == damaged


def test_a_fault_of_duckdb_itself_is_not_blamed_on_the_store(store, monkeypatch):
    import duckdb

    connect = duckdb.connect
    store._log.database.release()
    duckdb_setup.close_spare()
    monkeypatch.setattr(duckdb, "connect", lambda config: connect(config={**config, "threads": "many"}))
    for use in (store.sessions, lambda: store.sql("FROM cells"), lambda: open_store(store.path.with_name("new"))):
        with pytest.raises(StoreError, match=r"^DuckDB cannot start \(.*many"):
            use()


@pytest.mark.parametrize("data", [b"inline", b"in a chunk" * 1000])
def test_a_copy_without_empty_files_and_folders_opens(store, tmp_path, data):
    with Script(store) as s:
        s.cell(x=data)
    for file in store.path.rglob("*"):
        if file.is_file() and file.stat().st_size:
            target = tmp_path / "copy" / file.relative_to(store.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
    copy = open_store(tmp_path / "copy")
    with Script.resume(copy, s.id) as resumed:
        resumed.cell(y=b"more" * 2000)
    copy.gc()
    assert [(info.id, info.cells) for info in copy.sessions()] == [(s.id, 2)]


def test_one_session_can_be_described_and_followed(store):
    with Script(store) as s, Script(store):
        s.cell("1")
    assert store.info(s.id[:8]) == next(info for info in store.sessions() if info.id == s.id)
    assert (store.events(s.id, after=0), store.events(s.id, after=2)) == (s.events[1:], [])
    with pytest.raises(NotFound):
        store.events("absent", after=0)


def test_a_torn_commit_is_dropped_and_later_ones_last(store, tmp_path):
    with Script(store) as s:
        s.cell("whole")
        s.cell("torn")
    wal = shutil.copytree(store.path, tmp_path / "copy") / "log.duckdb.wal"
    wal.write_bytes(wal.read_bytes()[:-300])
    with Script.resume(open_store(wal.parent), s.id) as resumed:
        resumed.cell("after")
    again = open_store(shutil.copytree(wal.parent, tmp_path / "again"))
    assert [e.code for e in again.events(s.id) if e.kind == "cell_started"] == ["whole", "after"]


def test_a_folder_can_be_deleted_and_made_again(store):
    with Script(store) as old:
        shutil.rmtree(store.path)
        with pytest.raises(StoreError, match="deleted"):
            old.cell()
        fresh = open_store(store.path)
        with Script(fresh, old.id) as new:
            with pytest.raises(StoreError, match="deleted or replaced"):
                old.cell()
            old.close()
            with pytest.raises(SessionBusy):
                fresh.writer(new.id)
    assert fresh.id != store.id
    assert fresh.events(new.id) == new.events


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="needs /proc")
def test_an_idle_store_holds_no_descriptor(store):
    def held():
        links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
        return [link for link in links if link.startswith(str(store.path)) or "stepwell-sql" in link]

    with Script(store) as s:
        s.cell(x=b"1")
        store.sql("FROM cells")
        assert held()
    deadline = time.monotonic() + 20
    while held() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert held() == []
    assert os.listdir(store.path / "writers") == []


def test_using_a_store_imports_no_data_library(store):
    code = """
assert "duckdb" not in sys.modules
with Script(store) as s:
    s.cell(x=b"1")
store.lineage(s.id), store.sessions(), store.sql("FROM sessions"), store.records.put("a", "b", 1)
print(sorted({"pandas", "numpy", "pyarrow"} & set(sys.modules)))
"""
    assert run_python(code, store.path) == "[]\n"
