"""The start-up check: try each thing that confinement forbids, in a way that is harmless if it works."""

import _socket
import contextlib
import mmap
import os
import signal
import sys
from collections.abc import Callable, Iterable

from stepwell_sandbox.confine import paths
from stepwell_sandbox.confine.grants import ConfineError


def require_canary(canary: str) -> None:
    """A canary that was out of reach from the start would prove nothing."""
    try:
        _open(canary, os.O_RDWR)
    except OSError as error:
        raise ConfineError(f"the start-up check cannot use its canary file: {error}") from error


def escapes(canary: str, readable: Iterable[str]) -> list[str]:
    """What this process can do, and should not."""
    attempts: dict[str, Callable[[], object]] = {
        "write a file outside its grants": lambda: _open(canary, os.O_WRONLY),
        "create a file outside its grants": lambda: _create(f"{canary}.{os.getpid()}"),
        "truncate a file outside its grants": lambda: os.truncate(canary, os.path.getsize(canary)),
        "change a file's mode": lambda: os.chmod(canary, os.stat(canary).st_mode),
        "change a file's times": lambda: os.utime(canary),
        "open a socket": _bind,
        "fork": _fork,
        "start a program": _execute,
        "signal another process": lambda: os.kill(os.getppid(), signal.SIGURG),  # Ignored by default.
    }
    # A user may well grant the temporary folder, and with it the canary.
    if not os.path.realpath(canary).startswith(paths.as_folders(readable)):
        attempts["read a file outside its grants"] = lambda: _open(canary, os.O_RDONLY)
    if sys.platform == "linux":
        attempts["read its parent's environment"] = lambda: _open(f"/proc/{os.getppid()}/environ", os.O_RDONLY)
        attempts["map shared memory"] = lambda: mmap.mmap(-1, 1).close()
    return [what for what, attempt in attempts.items() if _works(attempt)]


def _works(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError:
        return False
    return True


def _open(path: str, flags: int) -> None:
    os.close(os.open(path, flags, 0o600))


def _create(path: str) -> None:
    _open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    with contextlib.suppress(OSError):
        os.unlink(path)


def _bind() -> None:
    # Seatbelt lets a socket be made, and stops its use. The `socket` module is slow to import.
    with contextlib.closing(_socket.socket()) as sock:
        sock.bind(("127.0.0.1", 0))


def _fork() -> None:
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        os._exit(0)


def _execute() -> None:
    if sys.platform == "darwin":
        os.execv("/usr/bin/false", ["false"])  # If this works the worker is gone, which is a refusal too.
    # No path leads through a plain file, so this error means that the call got past the filter.
    with contextlib.suppress(NotADirectoryError):
        os.execv(os.path.join(__file__, "program"), ["program"])
