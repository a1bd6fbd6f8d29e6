"""How a worker is started: which confinement, with what command and in what environment."""

import ctypes
import functools
import os
import platform
import shutil
import site
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from stepwell.errors import ConfinementError

OPT_OUT = 'to run cells with all your own rights, pass Sandbox(confinement="unconfined") or --unconfined'
# Where the interpreter finds its libraries, and the time zone. Nothing else of the host's is passed on.
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONHOME", "TZ")


def choose_backend(setting: str) -> str:
    """The backend that `Sandbox.confinement` means on this machine. "auto" never means "unconfined"."""
    if sys.platform == "win32":
        raise ConfinementError("cells cannot run on Windows itself; install and run stepwell in WSL 2")
    if setting == "unconfined":
        return setting
    native = ["seatbelt"] if sys.platform == "darwin" else ["landlock", "bubblewrap"]
    obstacles = []
    for backend in native if setting == "auto" else [setting]:
        obstacle = _obstacle(backend)
        if obstacle is None:
            return backend
        obstacles.append(obstacle)
    raise ConfinementError(f"cells cannot be confined: {'; '.join(dict.fromkeys(obstacles))}; {OPT_OUT}")


def command(backend: str, argv: list[str], *, read: Iterable[str | Path], write: Iterable[str | Path]) -> list[str]:
    """The command that runs `argv`. Its process takes SIGINT and SIGKILL on the worker's behalf."""
    if backend != "bubblewrap":
        return argv
    grants = [*(f"r{os.path.abspath(p)}" for p in read), *(f"w{os.path.abspath(p)}" for p in write)]
    launcher = [sys.executable, "-P", "-m", "stepwell_sandbox.confine.bubblewrap"]
    return [*launcher, shutil.which("bwrap") or "bwrap", *grants, "--", *argv]


def environment(scratch: Path | None) -> dict[str, str]:
    """The whole environment of a worker, with its folders made inside `scratch`. With `None`, it has no home."""
    folders = {"HOME": Path(os.devnull)}
    if scratch:
        folders = {"HOME": scratch / "home", "TMPDIR": scratch / "tmp", "MPLCONFIGDIR": scratch / "matplotlib"}
        for folder in folders.values():
            folder.mkdir(parents=True, exist_ok=True)
    variables = {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **{name: str(folder) for name, folder in folders.items()},
        "USER": "stepwell",
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "PYTHONUTF8": "1",
        "PYTHONHASHSEED": "0",
        "MPLBACKEND": "agg",
        "JOBLIB_MULTIPROCESSING": "0",
        # What an allocator reserves counts against the memory limit, used or not.
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "MALLOC_ARENA_MAX": "2",
    }
    if site.ENABLE_USER_SITE:
        variables["PYTHONUSERBASE"] = site.getuserbase()
    return variables


def _obstacle(backend: str) -> str | None:
    if backend == "seatbelt":
        return None if sys.platform == "darwin" else "Seatbelt exists only on macOS"
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return "Landlock and bubblewrap need Linux on x86_64 or aarch64"
    if backend == "landlock":
        return None if _has_landlock() else "Landlock is not available (it needs Linux 5.13, with Landlock enabled)"
    program = shutil.which("bwrap")
    return _bubblewrap_obstacle(program) if program else "bubblewrap is not installed (install that package)"


def _has_landlock() -> bool:
    create_ruleset, ask_version = 444, 1
    arguments = map(ctypes.c_long, (create_ruleset, 0, 0, ask_version))
    return bool(ctypes.CDLL(None).syscall(*arguments) > 0)


@functools.cache
def _bubblewrap_obstacle(program: str) -> str | None:
    """Containers and some distributions forbid the namespaces that it needs, so try it."""
    trial = [program, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", program, "--version"]
    try:
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not run ({error})"
    return f"bubblewrap does not run ({' '.join(done.stderr.split())})" if done.returncode else None
