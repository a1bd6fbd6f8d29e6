import os
import stat
from contextlib import ExitStack

import pytest

from stepwell_sandbox.snapshot import Refused

SETUP = """
import os, pathlib, shutil
os.makedirs('a/b'); os.mkdir('empty')
pathlib.Path('a/b/big').write_bytes(bytes(range(256)) * 9000)
pathlib.Path('f').write_text('one'); os.chmod('f', 0o440)
pathlib.Path('g').write_text('two'); pathlib.Path('none').touch()
os.symlink('a/b', 'link')
"""
EDITS = [
    "s = os.stat('g'); pathlib.Path('g').write_text('six'); os.utime('g', ns=(s.st_atime_ns, s.st_mtime_ns))",
    "shutil.rmtree('a'); os.rmdir('empty'); os.remove('link')",
    "os.remove('g'); os.makedirs('g/h'); os.rmdir('empty'); open('empty', 'w').close()",
    "os.chmod('f', 0o600); open('f', 'a').write('!'); os.chmod('a/b', 0o500)",
    "os.rename('a', 'z'); os.symlink('z', 'a')",
    "os.remove('none'); os.link('g', 'none')",
    "with open('a/b/big', 'r+b') as big: big.seek(2_000_000); big.write(b'x')",
]


def tree(root):
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (os.path.join(folder, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            else:
                content = os.readlink(path) if stat.S_ISLNK(mode) else None
            found[os.path.relpath(path, root)] = mode, content
    return found


@pytest.mark.parametrize("edit", EDITS)
def test_files_are_undone_restored_and_rewound(session, edit):
    session.run(SETUP)
    manifest, before = dict(session.manifest), tree(session.workspace)
    assert not session.fail(edit).notices
    assert tree(session.workspace) == before
    session.run(edit)
    after = tree(session.workspace)
    session.restart()
    assert tree(session.workspace) == after != before
    session.go_to(manifest)
    assert tree(session.workspace) == before


def test_links_are_never_followed(session, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "f").write_text("canary")
    session.run("import os, shutil; os.mkdir('d'); open('d/f', 'w').write('ours'); open('f', 'w').write('ours')")
    swap = f"shutil.rmtree('d'); os.remove('f'); os.symlink({str(outside)!r}, 'd'); os.symlink('d/f', 'f')"
    session.fail(swap)
    assert (session.workspace / "d/f").read_text() == "ours"
    session.run(swap)
    assert not any(key.startswith("file:") for key in session.manifest)
    session.restart()
    assert (outside / "f").read_text() == "canary"


def test_inputs_are_left_alone(session):
    (session.workspace / "input.csv").write_text("a")
    session.tracker.ignored_files = {"input.csv"}
    assert list(session.run("open('out', 'w').close()").delta) == ["file:out"]
    session.fail("open('more', 'w').close()")
    assert sorted(os.listdir(session.workspace)) == ["input.csv", "out"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("for n in range(201): open(str(n), 'w').close()", "workspace_files=200"),
        ("open('f', 'w').truncate(65 << 20)", "workspace_mb=64"),
        ("import os; os.mkfifo('p')", "pipe"),
    ],
)
def test_a_workspace_that_cannot_be_saved_is_refused(session, code, message):
    with pytest.raises(Refused, match=message):
        session.run(code)
    assert os.listdir(session.workspace) == [] and session.manifest == {}


def test_a_closed_file_comes_back_closed_and_its_content_stays(session):
    session.run("with open('out.txt', 'w') as fh: fh.write('total')", "x = 1")
    session.restart()
    assert session.check("fh.closed, fh.name, fh.mode, open('out.txt').read()") == (True, "out.txt", "w", "total")


def test_an_open_file_is_flushed_and_taken_back_but_never_reopened(session):
    session.run("log = open('log', 'w'); log.write('a')")
    session.fail("log.write('failed')")
    session.run("log.write('b')")
    assert list(session.restart(clean=False).missing) == ["log"]
    assert (session.workspace / "log").read_text() == "ab"


def test_a_binary_reader_comes_back_at_its_place(session):
    session.run("open('f', 'w').write('abc'); reader = open('f', 'rb'); reader.read(1)")
    session.restart()
    assert session.check("reader.read()") == session.check("reader.read()") == b"bc"


def test_a_write_through_a_memory_map_is_saved(session):
    session.run("import numpy as np; m = np.memmap('m', 'u1', 'w+', shape=3); m[0] = 1", "import time; time.sleep(.03)")
    assert session.run("m[1] = 2").delta["file:m"]["inline"] == b"\1\2\0"


@pytest.mark.parametrize("connect", ["duckdb.connect('db')", "sqlite3.connect('db', isolation_level=None)"])
def test_a_database_is_not_changed_under_a_connection_that_cannot_be_reopened(session, connect):
    with ExitStack() as stack:
        for _ in range(min(300, os.sysconf("SC_OPEN_MAX") // 2)):
            stack.enter_context(open(os.devnull))
        session.run(f"import duckdb, sqlite3; con = {connect}; holder = (con for _ in [con])")
    log = "con.execute('pragma journal_mode=wal');" * ("sqlite" in connect)
    session.run(f"{log}con.execute('create table t(n int)')")
    undone = session.fail("con.execute('insert into t values (1)')")
    assert "The database db is open, so what the failed cell wrote to it stays." in undone.notices
    session.run("con.close(); del con, holder")
