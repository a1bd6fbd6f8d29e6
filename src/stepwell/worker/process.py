"""Starting and ending the process of a worker."""

import atexit
import contextlib
import json
import os
import signal
import site
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import stepwell_sandbox.wire
from stepwell.errors import WorkerError
from stepwell.worker import launch, temp_folder

_SERVER_SECONDS = 60
_DYING_SECONDS = 10
_SOCKET_BYTES = 4 << 20


def python(code: str) -> list[str]:
    """-P keeps the working folder off `sys.path`; -u writes output at once, so a kill loses none."""
    return [sys.executable, "-P", "-u", "-c", code]


def environment(scratch: Path | None) -> dict[str, str]:
    """The clean environment, with the packages that the host finds and a plain Python would not."""
    usual = {*site.getsitepackages(), site.getusersitepackages()}
    installed = [os.path.abspath(entry) for entry in sys.path if _holds_packages(Path(entry))]
    ours = str(Path(stepwell_sandbox.wire.__file__).parents[2])
    extra = [entry for entry in dict.fromkeys([ours, *installed]) if entry not in usual]
    return launch.environment(scratch) | ({"PYTHONPATH": os.pathsep.join(extra)} if extra else {})


def _holds_packages(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def warm_up() -> None:
    """Have the fork server load its modules while the caller does other work. A failure shows at the first fork."""
    with contextlib.suppress(OSError):
        _ForkServer.start()


class Process:
    """A worker with its channel and its two pipes of output. Make it in a thread that will outlast it."""

    def __init__(self, backend: str, read: Sequence[str], write: Sequence[str], scratch: Path) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._server: _ForkServer | None = None
        self._status: int | None = None
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self.channel, far_end = socket.socketpair()
            ours.enter_context(self.channel)
            ends = [theirs.enter_context(far_end).fileno()]
            for end in (self.channel, far_end):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            self.channel.setblocking(False)
            self.streams: dict[int, Literal["stdout", "stderr"]] = {}
            for name in ("stdout", "stderr"):
                reading, writing = os.pipe()
                ours.callback(os.close, reading)
                theirs.callback(os.close, writing)
                os.set_blocking(reading, False)
                self.streams[reading] = name
                ends.append(writing)
            self.pid = self._spawn(backend, read, write, environment(scratch), ends)
            self._descriptors = ours.pop_all()

    def _spawn(
        self, backend: str, read: Sequence[str], write: Sequence[str], env: dict[str, str], ends: list[int]
    ) -> int:
        argv = python("from stepwell_sandbox.worker import serve; serve()")
        command = launch.command(backend, argv, read=read, write=write)
        if command == argv:
            self._server, pid = _ForkServer.fork(env, ends)
            return pid
        self._child = subprocess.Popen(
            command, stdin=ends[0], stdout=ends[1], stderr=ends[2], env=env, cwd="/", start_new_session=True
        )
        return self._child.pid

    def signal(self, number: int) -> None:
        # Without the server that would reap it, the worker is dead and its id may be another's.
        if self._status is None and (self._server is None or self._server.alive()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def cpu_seconds(self) -> float:
        """The processor time of all its threads; 0 where the system does not tell."""
        if sys.platform != "linux":
            return 0
        try:
            return time.clock_gettime(~self._innermost() << 3 | 2)  # What clock_getcpuclockid(3) computes.
        except OSError:
            return 0

    def kill(self) -> int:
        """Kill the worker and return its exit status, negative for a signal. Its last output can still be read."""
        if self._status is None:
            if self._server:
                self.signal(signal.SIGKILL)
                self._status = self._server.reap(self.pid)
            elif self._child:
                self._status = self._kill_from_within(self._child)
        return self._status or 0

    def _kill_from_within(self, launcher: subprocess.Popen[bytes]) -> int:
        """Each launcher waits for the next, so when they have ended the worker can no longer touch its folder."""
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.kill(self._innermost(), signal.SIGKILL)
            return launcher.wait(_DYING_SECONDS)
        launcher.kill()
        return launcher.wait()

    def _innermost(self) -> int:
        """The worker itself, behind any launchers."""
        pid = self.pid
        with contextlib.suppress(OSError):
            while self._child and (children := Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
                pid = int(children[-1])
        return pid

    def close(self) -> None:
        self.kill()
        self._descriptors.close()


class _ForkServer:
    """The process that forks the workers of this host, so that Python starts only once."""

    _lock = threading.RLock()
    _current: "_ForkServer | None" = None

    @classmethod
    def start(cls) -> None:
        with cls._lock:
            cls._current = cls._current or _ForkServer()

    @classmethod
    def fork(cls, env: dict[str, str], ends: list[int]) -> tuple["_ForkServer", int]:
        with cls._lock:
            reply = cls._current._ask({"environment": env}, ends) if cls._current else None
            if cls._current is None or reply is None:
                cls._current = _ForkServer()
                reply = cls._current._ask({"environment": env}, ends)
            if reply is None or "error" in reply:
                reason = reply["error"] if reply else cls._current._last_words
                raise WorkerError(f"the worker cannot start: {reason}; `stepwell doctor` checks the installation")
            return cls._current, reply["pid"]

    @classmethod
    def forget(cls) -> None:
        cls._lock, cls._current = threading.RLock(), None

    def __init__(self) -> None:
        self._host = os.getpid()
        self._last_words = ""
        self._control, far_end = socket.socketpair()
        self._control.settimeout(_SERVER_SECONDS)
        with far_end:
            self._process = subprocess.Popen(
                python("import gc; gc.disable(); from stepwell_sandbox.forkserver import serve; serve()"),
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=environment(None),
                cwd="/",
                start_new_session=True,
            )
        atexit.register(self._close)
        temp_folder.sweep()

    def alive(self) -> bool:
        return os.getpid() == self._host and self._process.poll() is None

    def reap(self, pid: int) -> int:
        with self._lock:
            return int((self._ask({"reap": pid}, []) or {}).get("status", -signal.SIGKILL))

    def _ask(self, request: dict[str, Any], descriptors: list[int]) -> dict[str, Any] | None:
        try:
            line = json.dumps(request).encode() + b"\n"
            sent = socket.send_fds(self._control, [line], descriptors) if descriptors else 0
            self._control.sendall(line[sent:])
            return dict(json.loads(self._control.recv(4096)))
        except (OSError, ValueError):
            self._close()
            return None

    def _close(self) -> None:
        """At the end of its stream, the server kills the workers that are left."""
        if os.getpid() != self._host or self._control.fileno() < 0:
            return
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        try:
            errors = self._process.communicate(timeout=2)[1]
        except subprocess.TimeoutExpired:
            self._process.kill()
            errors = self._process.communicate()[1]
        self._last_words = errors.decode(errors="replace").strip().rpartition("\n")[2] or "its process ended"


os.register_at_fork(after_in_child=_ForkServer.forget)
