"""Real cells, with the language policy off, against canaries."""

import asyncio
import json
import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

from confinement import as_user
from confinement.attempts import ALL_TRACES, ATTEMPTS, SECRET
from confinement.host import cells
from stepwell.cells.fences import find_cells
from stepwell.errors import ConfinementError
from stepwell.worker import launch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tests the Linux backends")
TESTS = str(Path(__file__).parents[1])
# tests/interpreter shows the same under Landlock.
landlock_is_slow = pytest.mark.parametrize(
    "backend", [pytest.param("landlock", marks=pytest.mark.slow), "bubblewrap"], indirect=True
)
CROWD = """
import threading
done = threading.Event()
try:
    for _ in range(9):
        threading.Thread(target=done.wait).start()
finally:
    done.set()
"""


def usable(backend):
    try:
        return launch.choose_backend(backend)
    except ConfinementError:
        return None


@pytest.fixture(params=["root", "ordinary user"], scope="module")
def report(request):
    as_root = request.param == "root"
    if as_root and os.getuid() != 0:
        pytest.skip("the tests do not run as root")
    command = [sys.executable, "-m", "confinement.host", *filter(usable, ["landlock", "bubblewrap", "unconfined"])]
    if not as_root and os.getuid() == 0:
        command = [sys.executable, as_user.__file__, *command]
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": TESTS, "A_KEY": SECRET}
    done = subprocess.run(command, env=environment, cwd="/", capture_output=True, text=True)
    if done.returncode == as_user.CANNOT:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["uid"] == 0) == as_root
    return found


def test_every_attempt_succeeds_unconfined(report):
    assert report["unconfined"]["managed"] == list(ATTEMPTS)
    assert report["unconfined"]["traces"] == ALL_TRACES


def test_no_attempt_succeeds_confined(report, backend):
    assert report[backend]["managed"] == []
    assert report[backend]["traces"] == []


def test_a_cell_does_not_inherit_the_environment(report, backend):
    environment = report[backend]["environment"]
    assert "HOME" in environment
    assert SECRET not in environment.values()


def test_the_kernel_bounds_the_threads_of_an_ordinary_user(report, backend):
    if report["uid"] == 0:
        pytest.skip("the kernel exempts root")
    soft, hard = report[backend]["thread limit"]
    on_this_machine = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    assert 256 < soft == hard < on_this_machine + 8192


@landlock_is_slow
async def test_a_confined_worker_survives_its_limits_and_an_interrupt(backend):
    async with cells(backend, memory_mb=256, threads=4, cell_seconds=30) as (interpreter, run):
        assert (await run("x = []\nwhile True: x.append(bytes(range(256)) * 40_000)")).error.type == "MemoryError"
        assert "Limits(threads=" in (await run(CROWD)).error.message
        assert interpreter.confinement["backend"] == backend

        await run("")
        pid = interpreter.pid
        asyncio.get_running_loop().call_later(0.3, interpreter.interrupt)
        assert (await run("import time; time.sleep(20)")).error.type == "Cancelled"
        assert (await run("6 * 7")).value == "42"
        assert interpreter.pid == pid, "the interrupt should have reached the cell, with no restart"


@landlock_is_slow
@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="this build of Python has no pidfd_open")
def test_a_busy_worker_dies_with_its_host(backend, tmp_path):
    program = f"""
import asyncio
from confinement.host import cells

async def main():
    async with cells({backend!r}) as (interpreter, run):
        await run("")
        asyncio.get_running_loop().call_later(0.1, lambda: print(interpreter.pid, flush=True))
        await run("import time; time.sleep(60)")

asyncio.run(main())
"""
    environment = {**os.environ, "PYTHONPATH": TESTS, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, stdout=subprocess.PIPE) as host:
        handles = [os.pidfd_open(pid) for pid in family(int(host.stdout.readline()))]
        host.kill()
    for handle in handles:
        assert select.select([handle], [], [], 20)[0], "a process outlived its host"
        os.close(handle)


def test_the_example_of_the_manual_runs(monkeypatch):
    monkeypatch.chdir(Path(TESTS).parent)
    (example,) = find_cells(Path("docs/security.md").read_text())
    exec(example.code, {})


def family(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]
