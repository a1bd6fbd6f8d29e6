import random
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest

from stepwell.errors import SessionBusy, StoreError
from stepwell.events import CellFinished
from stepwell.store import private_files
from support.logs import Script, run_python, start_python

WRITER = """
s = Script(store)
print(s.id)
while True:
    print(s.cell(stdout="o" * 3000, x=os.urandom(2000)))
"""
COLLECTOR = """
print("ready")
while True:
    store.gc()
"""


@pytest.fixture
def start(store):
    with ExitStack() as stack:

        def start(code):
            process = stack.enter_context(start_python(code, store.path))
            stack.callback(process.kill)
            return process

        yield start


@pytest.mark.parametrize("rounds", [1, pytest.param(50, marks=[pytest.mark.slow, pytest.mark.timeout(900)])])
def test_killed_writers_lose_nothing_that_was_acknowledged(store, start, rounds):
    chance = random.Random(3)
    for _ in range(rounds):
        collector, *writers = [start(code) for code in (COLLECTOR, WRITER, WRITER, WRITER)]
        collector.stdout.readline()
        # Each gets its turn although none of them ever rests.
        said = [[writer.stdout.readline().strip() for _ in range(4)] for writer in writers]
        with pytest.raises(SessionBusy):
            store.writer(said[0][0])
        for process in chance.sample([collector, *writers], 4):
            store.sessions(limit=3)
            time.sleep(chance.uniform(0, 0.15))
            process.kill()
        for writer, (session, *acknowledged) in zip(writers, said, strict=True):
            acknowledged += [line.strip() for line in writer.stdout if line.endswith("\n")]
            writer.wait()
            with Script.resume(store, session) as s:
                cells = [event for event in s.events if isinstance(event, CellFinished)]
                assert [cell.id for cell in cells][: len(acknowledged)] == acknowledged
                assert len(s.events) == 1 + 2 * len(cells)
                assert all(len(cell.commit.delta["x"].read(store.chunks)) == 2000 for cell in cells)
                s.cell()


def test_updates_from_several_processes_are_not_lost(store, start):
    count = "print(); input()\nfor _ in range(25): store.records.update('c', 'n', lambda n: (n or 0) + 1)"
    others = [start(count), start(count)]
    for process in others:
        process.stdout.readline()
    for process in others:
        print(file=process.stdin, flush=True)
    for _ in range(25):
        store.records.update("c", "n", lambda n: (n or 0) + 1)
    assert [process.wait() for process in others] == [0, 0]
    assert store.records.get("c", "n") == 75


def test_an_endless_query_keeps_nobody_waiting_and_ends_on_ctrl_c(store, start):
    with Script(store) as s:
        query = "SELECT sum(hash(id, range)) FROM events, range(1e15::BIGINT)"
        reader = start(f"""
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
store.sql("SELECT 1")
try:
    print(); store.sql({query!r})
except KeyboardInterrupt:
    print("stopped")
""")
        reader.stdout.readline()
        for _ in range(10):
            time.sleep(0.05)
            s.cell()
        assert reader.poll() is None
    reader.send_signal(signal.SIGINT)
    assert reader.stdout.read() == "stopped\n"


def test_a_stuck_holder_is_reported_not_awaited_for_ever(store, start, monkeypatch):
    holder = start("store.records.update('a', 'b', lambda old: print() or input())")
    holder.stdout.readline()
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="suspended"):
        patch.setattr(private_files, "LOCK_TIMEOUT_SECONDS", 0.05)
        store.sessions()
    holder.communicate("done\n")
    assert store.records.get("a", "b") == "done"


def test_a_fork_shares_no_lock_and_an_exit_handler_can_write(store):
    code = """
import atexit
from stepwell.errors import StoreError
atexit.register(lambda: Script(store, "at-exit").cell(**{name: name.encode() for name in "abcdef"}))
s = Script(store, "parent")
(ready, tell_ready), (done, tell_done) = os.pipe(), os.pipe()
if not os.fork():
    os.close(tell_done)
    try:
        s.cell()
    except StoreError:
        s.close()
        Script(store, "child").cell()
    os.write(tell_ready, b"!")
    os.read(done, 1)
    os._exit(0)
os.close(tell_ready)
os.read(ready, 1)
s.cell()
s.close()
Script.resume(store, "parent").cell()
os.close(tell_done)
os.wait()
"""
    run_python(code, store.path)
    assert {found.id: found.cells for found in store.sessions()} == {"parent": 2, "child": 1, "at-exit": 1}


FILL = """
from stepwell.errors import StoreError
s = Script(store)
s.cell(x=b"before")
squeeze()
for cell in (lambda: s.cell(x=os.urandom(1 << 20)), lambda: s.cell(stdout=os.urandom(9000).hex())):
    for _ in range(3):
        try:
            for _ in range(500):
                cell()
            sys.exit("the disk never filled")
        except StoreError as error:
            assert "disk is full" in str(error) and "\\n" not in str(error), error
        assert store.events(s.id) == s.events
relieve()
s.cell(x=b"after")
store.gc()
assert store.events(s.id) == s.events
assert all(e.commit.delta["x"].read(store.chunks) for e in s.events[2::2] if e.commit.delta)
print("whole")
"""


def test_a_limit_on_file_size_leaves_the_store_whole(store):
    code = """
from resource import *
squeeze = lambda: setrlimit(RLIMIT_FSIZE, (300_000, RLIM_INFINITY))
relieve = lambda: setrlimit(RLIMIT_FSIZE, (RLIM_INFINITY, RLIM_INFINITY))
"""
    assert run_python(code + FILL, store.path) == "whole\n"


def test_a_full_disk_leaves_the_store_whole(tmp_path):
    mount = 'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(tmp_path)]
    if subprocess.run(["env", *wrapper, "true"], capture_output=True).returncode:
        pytest.skip("needs a private mount namespace")
    code = """
ballast = store.path.parent / "ballast"
squeeze, relieve = lambda: ballast.write_bytes(bytes(6 << 20)), ballast.unlink
"""
    assert run_python(code + FILL, tmp_path / "store", wrapper=wrapper) == "whole\n"
