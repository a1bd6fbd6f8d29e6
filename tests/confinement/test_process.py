"""What `confine` does to a process."""

import json
import os
import signal
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import stepwell_sandbox
from confinement.attempts import Arena
from confinement.bare import failure, needs, run, start
from stepwell_sandbox.confine import landlock, seatbelt

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tests the Linux backends")
PARTS = "from stepwell_sandbox.confine import landlock, seccomp\n"


@pytest.fixture
def has_landlock():
    needs("landlock")


@pytest.mark.parametrize("abi", [1, 2, 3, 4, 5, 6])
def test_an_older_landlock_holds_as_well(has_landlock, tmp_path_factory, monkeypatch, abi):
    if abi > landlock.version():
        pytest.skip("the kernel's Landlock is older still")
    root = tmp_path_factory.mktemp("abi")  # Short enough for the path of a socket.
    with Arena(root) as arena:
        monkeypatch.chdir(arena.host_folder)
        code = f"assert in_force['files'] == 'Landlock ABI {abi}'\n{arena.program()}"
        managed = run(root, code, before=f"{PARTS}landlock.version = lambda: {abi}", read=[arena.granted])
        assert (json.loads(managed), arena.traces()) == ([], [])


@pytest.mark.parametrize(
    ("sabotage", "escapes"),
    [
        (
            "landlock.restrict = lambda *a, **k: None",
            ["read a file", "write a file", "create a", "truncate a"],
        ),
        (
            "seccomp.install = lambda code: None",
            ["mode", "times", "fork", "start a program", "shared memory"],
        ),
        ("seccomp.install = landlock.restrict = lambda *a, **k: None", ["socket", "signal another"]),
    ],
)
def test_the_start_up_check_refuses_what_does_not_hold(has_landlock, tmp_path, sabotage, escapes):
    message = failure(tmp_path, "", before=PARTS + sabotage)
    assert "ConfineError: landlock does not hold" in message
    assert [escape for escape in escapes if escape not in message] == []
    assert sorted(os.listdir(tmp_path)) == ["canary", "scratch"]


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ("canary += '-gone'", "cannot use its canary"),
        ("import _thread, time; _thread.start_new_thread(time.sleep, (9,))", "a thread was started before"),
        ("confine(grants, 'bubblewrap', canary)", "bubblewrap does not hold"),
        ("confine(grants, 'seatbelt', canary)", "seatbelt could not be applied"),
        ("confine(grants, 'jail', canary)", "no confinement called 'jail'"),
    ],
)
def test_confinement_that_would_be_empty_is_refused(has_landlock, tmp_path, before, reason):
    assert reason in failure(tmp_path, "", before=before)


def test_a_user_may_grant_the_folder_that_holds_the_canary(backend, tmp_path):
    code = "open('own', 'w').close(); print(open(canary).read())"
    assert run(tmp_path, code, backend, read=[tmp_path, tmp_path / "missing"]) == "canary"


def test_a_grant_is_readable_by_way_of_its_links(backend, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/a: b").write_text("data")
    (tmp_path / "alias").symlink_to("real")
    granted = tmp_path / "alias/a: b"
    assert run(tmp_path, f"print(open({str(granted)!r}).read())", backend, read=[granted]) == "data"


def test_no_privilege_is_left(backend, tmp_path):
    code = "import resource; print(open('/proc/self/status').read(), 'Core:', *resource.getrlimit(4))"
    status = {
        key.strip(): value.strip()
        for key, _, value in (x.partition(":") for x in run(tmp_path, code, backend).splitlines())
    }
    assert {int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"], status["Core"]) == ("1", "2", "0 0")


@pytest.mark.parametrize(
    ("code", "refusal"),
    [
        ("bytearray(300 << 20)", "MemoryError"),
        ("open('big', 'wb').write(bytes(2 << 20))", "File too large"),
        ("import os; [os.dup(1) for _ in range(4096)]", "Too many open files"),
        ("import resource; resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))", "not allowed to raise"),
        # Threads that `threading` does not see go uncounted, but their stacks are charged as memory.
        ("import _thread, time; [_thread.start_new(time.sleep, (9,)) for _ in range(300)]", "new thread"),
    ],
)
@pytest.mark.parametrize("backend", ["landlock", pytest.param("bubblewrap", marks=pytest.mark.slow)], indirect=True)
def test_limits_refuse_and_cannot_be_raised(backend, tmp_path, code, refusal):
    assert refusal in failure(tmp_path, code, backend, memory_mb=256, file_mb=1)


def test_unconfined_keeps_the_resource_limits(tmp_path):
    assert failure(tmp_path, "open(canary); bytearray(300 << 20)", "unconfined", memory_mb=256) == "MemoryError"


def test_a_change_of_mode_in_the_workspace_warns_that_it_has_no_effect(has_landlock, tmp_path):
    code = """
import os, pickle, warnings
open("a", "w").close()
with warnings.catch_warnings(record=True) as caught:
    pickle.loads(pickle.dumps(os.chmod))("a", 0o700)
print(caught[0].message)
"""
    assert run(tmp_path, code) == "os.chmod has no effect in the sandbox"
    assert failure(tmp_path, "import os; os.chmod('missing', 0)").startswith("FileNotFoundError")


def test_a_project_that_is_its_own_environment_stays_private(has_landlock, tmp_path):
    """The prefix is the working folder, and an editable install puts that on the path as well."""
    project = tmp_path / "project"
    venv.create(project, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": project}))
    checkout = Path(stepwell_sandbox.__file__).parents[1]
    (packages / "editable.pth").write_text(f"{project}\n{checkout}\n")
    (packages / "installed.py").touch()
    private = [project / ".env", project / "lib/notes.txt", project / "bin/key"]
    for path in private:
        path.touch()
    code = f"""
import installed, os, stepwell_sandbox.wire
for path in {[*map(str, private), str(checkout), __file__]!r}:
    try:
        os.open(path, os.O_RDONLY)
        print(path)
    except PermissionError:
        pass
"""
    assert run(tmp_path, code, python=project / "bin/python", cwd=project) == ""


def test_the_started_process_passes_on_interrupts_and_the_manner_of_death(backend, tmp_path):
    code = """
import os, time
for _ in range(2):
    try:
        print("waiting", flush=True)
        time.sleep(60)
    except KeyboardInterrupt:
        pass
os.abort()
"""
    with start(tmp_path, code, backend) as process:
        for _ in range(2):
            assert process.stdout.readline() == "waiting\n"
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGABRT


def test_killing_the_started_process_ends_the_worker(backend, tmp_path):
    with start(tmp_path, "import time; print(flush=True); time.sleep(60)", backend) as process:
        assert process.stdout.readline() == "\n"
        process.kill()
        assert process.communicate(timeout=30) == ("", "")  # The pipes close only when the worker is gone.


def test_a_path_cannot_add_to_the_seatbelt_profile():
    profile = seatbelt.profile(read=['/a\\") (allow default) ("'], write=["/w"])
    assert r'(subpath "/a\\\") (allow default) (\""))' in profile
    assert '(allow file-read* file-write* (subpath "/w"))' in profile
