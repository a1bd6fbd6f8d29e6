import asyncio
import gc
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from confinement.bare import needs
from stepwell.schema.settings import Limits, Sandbox
from stepwell.worker.temp_folder import remove_tree
from support.bench_top import BenchTop


def running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


async def workspace_of(bench):
    await bench.ok("import os; here = os.getcwd()")
    return Path(await bench.get("here"))


@pytest.mark.parametrize(
    ("code", "survives"),
    [
        ("import time; time.sleep(600)", True),
        ("while True:\n try:\n  while True: pass\n except BaseException: pass", True),
        ("sum(range(10**12))", False),
        ("class R:\n def __repr__(s):\n  while True: pass\nR()", True),
        ("class R:\n def __reduce__(s):\n  while True: pass\nr = R()", False),
    ],
    ids=["sleep", "swallowed", "inside C", "repr", "reduce"],
)
async def test_a_time_limit_is_a_limit(hasty, code, survives):
    await hasty.ok("k = [1]")
    pid = hasty.interpreter.pid
    outcome = await hasty.run("k.append(2); print('so far', end='')\n" + code, on_error="keep")
    assert (outcome.output.error.type, outcome.output.stdout, outcome.commit) == (
        "TimeoutError",
        "so far",
        None,
    )
    assert (hasty.interpreter.pid == pid) == survives
    assert await hasty.ok("k") == "[1]"


async def test_the_clock_stops_for_the_host_but_not_for_a_busy_thread(hasty):
    hasty.reset({"wait": asyncio.sleep})
    await hasty.ok("wait(0.7)")
    code = "import threading; threading.Thread(target=wait, args=(600,)).start()\nwhile True: pass"
    error = (await hasty.run(code)).output.error
    assert error.type == "TimeoutError"
    assert "while True: pass" in error.traceback


async def test_a_repr_that_hangs_or_raises_costs_nothing_in_a_summary(bench):
    await bench.ok("class H:\n def __repr__(s):\n  while True: pass\nclass B:\n def __repr__(s): 1/0")
    outcome = await bench.run("h = H(); b = B(); b")
    assert outcome.commit.variables["h"].type == "H"
    assert "ZeroDivisionError" in outcome.output.value


async def test_a_hog_does_not_take_the_session():
    async with BenchTop(limits=Limits(memory_mb=150)) as bench:
        await bench.ok("k = 1")
        for hog in (
            "x = []\nwhile True: x.append(bytearray(10**6))",
            "x = []\nwhile True: x.append(str(len(x)) * 40)",
        ):
            outcome = await bench.run(hog, on_error="keep")
            assert (outcome.output.error.type, outcome.commit) == ("MemoryError", None)
            assert "memory_mb=150" in outcome.output.error.message
            assert await bench.ok("k, 'x' in globals()") == "(1, False)"


async def test_the_workspace_and_threads_are_limited():
    cells = {
        "for n in range(4): open(str(n), 'w').close()": "workspace_files",
        "for n in 'ab': open(n, 'wb').write(bytes(700_000))": "workspace_mb",
        "open('a', 'wb').write(bytes(2 << 20))": "workspace_mb",
        "import threading as t\nfor n in range(9): t.Timer(0.1, int).start()": "threads",
    }
    async with BenchTop(limits=Limits(workspace_files=3, workspace_mb=1, threads=2)) as bench:
        for code, limit in cells.items():
            assert limit in (await bench.run(code)).output.error.traceback
            assert await bench.ok("import os; os.listdir()") == "[]"


@pytest.mark.parametrize(("ending", "error"), [("", "Refused"), ("1/0", "ZeroDivisionError")])
async def test_temporary_files_are_limited_in_total(ending, error):
    async with BenchTop(limits=Limits(workspace_mb=1)) as bench:
        await bench.ok("import os, tempfile\ndef fill(to): open(to + '/big', 'wb').write(bytes(700_000))")
        await bench.ok("k = 1; fill(os.environ['HOME'])")
        outcome = await bench.run(f"k = 2; fill(tempfile.mkdtemp()); {ending}")
        assert (outcome.output.error.type, outcome.commit) == (error, None)
        assert ending or "workspace_mb=1" in outcome.output.error.message
        assert "emptied" in outcome.notices[0]
        assert await bench.ok("k, os.listdir(os.environ['HOME']), os.listdir(tempfile.gettempdir())") == "(1, [], [])"


async def test_a_dead_worker_is_replaced(bench):
    await bench.ok("k = 1; open('f', 'w').write('kept')")
    os.kill(bench.interpreter.pid, signal.SIGKILL)
    assert await bench.ok("k") == "1"
    outcome = await bench.run("import os; k = 2; os.remove('f'); print('bye'); os.abort()")
    assert (outcome.output.error.type, outcome.output.stdout) == ("WorkerDied", "bye\n")
    assert await bench.ok("k, open('f').read()") == "(1, 'kept')"


async def test_only_keep_commits_a_failed_cell(bench):
    assert (await bench.run("a = 1; 1/0")).undone == ("a",)
    assert (await bench.run("b = 1; 1/0", on_error="keep")).commit
    assert await bench.ok("'a' in globals(), b") == "(False, 1)"


@pytest.mark.parametrize("work", ["n.append(1); time.sleep(0.01)", "time.sleep(600)"], ids=["busy", "blocked"])
async def test_a_thread_ends_with_its_cell(bench, work):
    await bench.ok("import threading, time; n = []")
    code = f"def work():\n while True: {work}\nthreading.Thread(target=work).start()"
    assert "was stopped" in (await bench.run(code)).notices[0]
    assert await bench.ok("threading.active_count()") == "1"


@pytest.mark.parametrize("code", ["began(); sum(range(10**12))", "began(); hang()"])
@pytest.mark.parametrize("way", ["interrupt", "cancel"])
async def test_a_running_cell_can_be_ended(bench, code, way):
    hanging = []

    async def hang():
        hanging.append(asyncio.current_task())
        await asyncio.Event().wait()

    began = asyncio.Event()
    bench.reset({"began": began.set, "hang": hang})
    bench.interpreter.interrupt()
    task = asyncio.create_task(bench.run("x = 1; print('kept'); " + code))
    await began.wait()
    await asyncio.sleep(0.05)
    if way == "cancel":
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    else:
        bench.interpreter.interrupt()
        output = (await task).output
        assert (output.error.type, output.stdout) == ("Cancelled", "kept\n")
    assert all(call.done() for call in hanging)
    assert await bench.ok("'x' in globals()") == "False"


@pytest.mark.parametrize("turns", [0, 0.002, 0.01])
async def test_a_cancelled_start_leaves_it_usable(turns):
    async with BenchTop() as bench:
        task = asyncio.create_task(bench.interpreter.checkout(bench.target))
        await asyncio.sleep(turns)
        task.cancel()
        await asyncio.wait([task])
        assert await bench.ok("1") == "1"


async def test_inputs_and_libraries_appear_read_only(bench, tmp_path):
    (tmp_path / "a.txt").write_text("one")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "skill_aid.py").write_text("n = 4")
    await bench.ok("k = 1")
    pid = bench.interpreter.pid
    bench.change(inputs={"in.txt": tmp_path / "a.txt"})
    assert (await bench.ok("open('in.txt').read()"), bench.interpreter.pid) == ("'one'", pid)
    bench.change(inputs={"in.txt": tmp_path / "a.txt", "folder": tmp_path / "lib"}, libraries=[tmp_path / "lib"])
    assert await bench.ok("import os, skill_aid; k, skill_aid.n, os.listdir('folder')") == "(1, 4, ['skill_aid.py'])"
    for code in (
        "open('in.txt', 'w')",
        "os.remove('in.txt')",
        "open('t', 'w').close(); os.replace('t', 'in.txt')",
    ):
        assert (await bench.run(code)).commit is None
    assert await bench.ok("open('in.txt').read()") == "'one'"
    assert not [key for key in bench.target.manifest if key.startswith("file:")]


async def test_many_interpreters_run_at_once_and_leave_nothing():
    async def session(number):
        async with BenchTop() as bench:
            assert await bench.ok(f"n = {number}", "n, hash('a')") == f"({number}, 4644417185603328019)"
            return bench.interpreter.pid, await workspace_of(bench)

    await session(0)
    gc.collect()
    descriptors = len(os.listdir("/dev/fd"))
    for pid, workspace in await asyncio.gather(*map(session, range(6))):
        assert not running(pid) and not workspace.parent.exists()
    assert len(os.listdir("/dev/fd")) == descriptors


async def test_a_forgotten_interpreter_cleans_up():
    bench = BenchTop()
    workspace = await workspace_of(bench)
    del bench
    await asyncio.sleep(0)
    gc.collect()
    assert eventually(lambda: not workspace.parent.exists())


HOST = """
import asyncio, sys
from support.bench_top import BenchTop

async def main():
    bench = BenchTop()
    await bench.run(sys.argv[1], on_output=lambda delta: print(bench.interpreter.pid, flush=True))

asyncio.run(main())
"""


def test_a_worker_dies_with_its_host_whose_folder_the_next_host_sweeps(tmp_path):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    (tmp_path / "xxhash.py").write_text("raise SystemExit('the working folder was on the path')")
    env = {**os.environ, "TMPDIR": str(temporary), "PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-P", "-c", HOST]
    with subprocess.Popen(
        [*command, "print(); sum(range(10**12))"], env=env, cwd=tmp_path, stdout=subprocess.PIPE
    ) as host:
        pid = int(host.stdout.readline())
        session = os.getsid(pid)
        host.kill()
    assert session == pid
    assert eventually(lambda: not running(pid))
    assert len(list(temporary.iterdir())) == 1
    subprocess.run([*command, "1"], env=env, check=True)
    assert not list(temporary.iterdir())


def test_removing_a_folder_follows_no_link_at_any_depth(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "canary").write_text("safe")
    top = tmp_path / "top"
    top.mkdir()
    (top / "link").symlink_to(tmp_path / "outside")
    for _ in range(700):
        top.rename(tmp_path / "inner")
        top.mkdir()
        (tmp_path / "inner").rename(top / "nested")
    (top / "nested").chmod(0)
    remove_tree(top)
    assert not top.exists() and (tmp_path / "outside" / "canary").exists()


async def test_a_worker_under_bubblewrap_runs_and_stops():
    needs("bubblewrap")
    async with BenchTop(limits=Limits(cell_seconds=0.5), sandbox=Sandbox(confinement="bubblewrap")) as bench:
        await bench.ok("k = 1")
        assert "while True" in (await bench.run("while True: k += 1")).output.error.traceback
        assert (await bench.ok("k"), bench.interpreter.confinement["backend"]) == ("1", "bubblewrap")


async def test_a_worker_under_bubblewrap_is_dead_before_its_folder_is_removed():
    needs("bubblewrap")
    async with BenchTop(sandbox=Sandbox(confinement="bubblewrap")) as bench:
        await bench.ok("big = bytearray(b'x') * (1 << 26)")  # With memory to give back, it takes a while to die.
        pid = bench.interpreter.pid
        while children := Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            pid = int(children[-1])
        await bench.interpreter.aclose()
        assert not Path(f"/proc/{pid}").exists()
