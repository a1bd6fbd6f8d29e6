"""Large arrays in a real worker: mapped from the store, watched for writes, and loaded only when a cell needs them."""

import errno
import mmap
import sys
from pathlib import Path

import pytest

from stepwell import Session, StoreError
from stepwell.store import private_files
from stepwell.worker import partial_restore
from support.bench_top import BenchTop

MAKE = "import numpy as np; a = np.arange(2_200_000.0); n = 1"
SUM = str(2_199_999 * 1_100_000)
MAPPED = "sum('/links/' in line for line in open('/proc/self/maps'))"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="chunks are mapped only on Linux")


def chunk_files(store):
    return sorted(path for path in Path(store, "chunks").iterdir() if path.stat().st_size == 1 << 20)


async def test_every_way_of_writing_to_a_large_array_is_saved():
    writes = [
        *("a[1_000_000] = -1", "a[0] = -1", "a[-1] = -1", "view[5] = -1", "a[::100_000] += 1"),
        "open('/dev/urandom', 'rb', buffering=0).readinto(a[700_000:700_001])",
        "import threading; t = threading.Thread(target=view.fill, args=[3]); t.start(); t.join(); del t",
        "del a, view; a = np.zeros(2_200_000); a[9_000] = 1",
        *("del a; a = np.zeros(2_200_000)", "a.resize(2_300_000, refcheck=False)", "a += 1", "a[77_777] = 0"),
    ]
    async with BenchTop(checking=True) as top:
        await top.ok(f"{MAKE}; view = a[500_000:500_100]")
        for code in writes:
            outcome = await top.run(code)
            assert (outcome.notices, "var:a" in outcome.commit.delta) == ((), True), code
            assert (await top.run("a[1_234_567] = 9; 1 / 0")).undone, code
            assert (await top.run("a[:9].sum()")).commit.delta == {}


@linux_only
def test_a_mapped_frame_is_read_and_saved_without_a_copy(tmp_path):
    with Session(store=tmp_path) as s:
        s.run(f"{MAKE}; import pandas as pd; df = pd.DataFrame({{'x': a[:1_100_001], 'y': -a[:1_100_001]}})")
        with s.fork() as fork:
            assert fork.run("import tracemalloc; df.shape; tracemalloc.start()").ok
            assert fork.run("df.shape").ok and fork.run("df.iloc[7, 1] = 5").ok
            assert int(fork.run("tracemalloc.get_traced_memory()[1]").value) < 4_000_000
            with fork.fork() as again:
                assert again.run("df.y[6:9].tolist()").value == "[-6.0, 5.0, -8.0]"


@linux_only
def test_every_way_of_writing_to_a_mapped_array_is_saved(tmp_path):
    writes = [
        *("a[1_000_000] = -1", "a[0] = -1", "a[-1] = -1", "a[::100_000] += 1"),
        "open('/dev/urandom', 'rb', buffering=0).readinto(a[700_001:700_002])",
        f"a.base.madvise({mmap.MADV_DONTNEED})",
        "a[1_000_001] = -2",
    ]
    digest = "import zlib; zlib.crc32(a)"
    with Session(store=tmp_path) as s:
        s.run(MAKE)
        with s.fork() as fork:
            assert int(fork.run(f"a.sum()\n{MAPPED}").value)
            for code in writes:
                assert fork.run(code).ok
                with fork.fork() as stored:
                    assert stored.run(digest).value == fork.run(digest).value, code


@linux_only
def test_forks_map_the_stored_chunks_and_cannot_change_them(tmp_path):
    with Session(store=tmp_path) as s:
        s.run(f"{MAKE}; import pandas as pd; df = pd.DataFrame({{'x': a[:1_100_001], 'y': -a[:1_100_001]}})")
        stored = {path: path.read_bytes() for path in chunk_files(tmp_path)}
        with s.fork() as fork:
            assert int(fork.run(f"a.sum(), df.x.sum()\n{MAPPED}").value) >= 2 * 17
            assert fork.run("a[5] = df.loc[1_100_000, 'y'] = -7; int(a[5]), int(df.y.sum() + df.x.sum())").value == (
                "(-7, 1099993)"
            )
            links = max((tmp_path / "links").iterdir(), key=lambda path: path.stat().st_mtime_ns)
            chunk = next(iter(stored))
            (links / chunk.name).hardlink_to(chunk)
            for attempt in (
                f"open('{links / chunk.name}', 'r+b')",
                f"open('{chunk}', 'rb')",
                f"open('{links}/a', 'w')",
            ):
                assert fork.run(attempt).error.type in ("PermissionError", "FileNotFoundError", "OSError")
            assert s.run(f"open('{links / chunk.name}', 'rb')").error, "the folder of another worker"
            assert {path: path.read_bytes() for path in stored} == stored
            for path in stored:  # as gc would, at the very worst
                path.unlink()
            assert fork.run("int(a[2_000_000])").value == "2000000"
    assert not list((tmp_path / "links").iterdir())


@pytest.mark.parametrize("damage", [lambda data: b"x" + data[1:], lambda data: data[:9]])
def test_a_large_snapshot_is_loaded_and_checked_when_a_cell_first_needs_it(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(partial_restore, "LARGE_BYTES", 1 << 20)
    with Session(store=tmp_path) as s:
        s.run(f"{MAKE}; small = [1]")
    chunk = chunk_files(tmp_path)[0]
    chunk.write_bytes(damage(chunk.read_bytes()))
    with Session.resume(s.id, store=tmp_path) as again:
        assert again.run("small.append(n + 1); small").value == "[1, 2]"
        assert again.notices == []
        assert again.run("int(a.sum()), small").value == f"({SUM}, [1, 2])"
        assert "damaged" in again.notices[0]


@pytest.mark.parametrize(
    "code",
    ["a", "del a", "a = 1", "globals()", "import os", "open('f')", "def f(): pass", "n.__class__", "np", "%who", "_"],
)
def test_a_cell_that_could_use_an_unloaded_value_has_it_loaded(code):
    manifest = {f"var:{name}": partial_restore.Entry(meta={"names": [name]}) for name in "an"}
    assert partial_restore.can_run("x = [n, len('a')]", {"var:n": manifest["var:n"]}, manifest)
    assert not partial_restore.can_run(code, {"var:n": manifest["var:n"]}, manifest)


@pytest.mark.parametrize(("failing", "short_by"), [("private", 3), ("private", 1), ("sync", None)])
def test_gc_frees_the_chunks_of_a_cell_that_a_full_disk_refused(tmp_path, monkeypatch, failing, short_by):
    """The last chunk is stored only after the worker has been told its key."""
    code = "import random; noise = random.Random(0).randbytes(4 << 20)"
    with Session(store=tmp_path / "roomy") as s:
        s.run(code)
    fitting = len(list(tmp_path.glob("roomy/chunks/*"))) - short_by if short_by else 0
    works, room, store = getattr(private_files, failing), iter(range(fitting)), tmp_path / "tight"

    def until_full(path, *arguments):
        if "chunks" in str(path) and next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return works(path, *arguments)

    with Session(store=store) as s:
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(private_files, failing, until_full)
            s.run(code)
        assert chunk_files(store)
        s.store.gc()
        assert not chunk_files(store)
        assert s.run("more = bytes(9000); 'noise' in globals()").value == "False"
