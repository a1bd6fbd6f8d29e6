"""Private files, locks on them, and messages for disk failures."""

import errno
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from stepwell.errors import StoreError

LOCK_TIMEOUT_SECONDS = 120.0
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_locks: set["Lock"] = set()
_locks_guard = threading.RLock()


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner can read."""
    return os.open(path, flags, 0o600)


def sync(path: Path) -> None:
    """Make a file's bytes, or a folder's names, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def disk_error(folder: Path, error: Exception) -> StoreError:
    """Explain a failure of the system or of DuckDB, which gives the system's reason only as text."""
    if any(os.strerror(code) in str(error) for code in _FULL):
        return StoreError(
            f"The disk is full, so the store {folder} cannot be written. All that was committed before is"
            " intact; free some space, for example with `stepwell gc`, and try again."
        )
    return StoreError(f"The store {folder} cannot be used ({first_line(error)}); check the folder and its disk.")


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise disk_error(folder, error) from error


class Lock:
    """An open file or folder to `flock`. The kernel releases the lock when the process ends."""

    def __init__(self, path: Path, flags: int = os.O_RDONLY) -> None:
        self.path = path
        _watch_forks()
        with _locks_guard:
            self.descriptor = os.open(path, flags, 0o600)
            _locks.add(self)

    @property
    def closed(self) -> bool:
        return self.descriptor < 0

    def take(self, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(self.descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def wait(self, *, shared: bool = False, first_delay: float = 0) -> None:
        """Take the lock by polling, since a blocking `flock` would wait for ever on a suspended process.

        The delay between polls shrinks from `first_delay`, so the longest waiter tends to win.
        """
        start = time.monotonic()
        while not self.take(shared=shared):
            waited = time.monotonic() - start
            if waited > LOCK_TIMEOUT_SECONDS:
                raise StoreError(
                    f"Another process has held {self.path} for {LOCK_TIMEOUT_SECONDS:g} seconds;"
                    " if it is suspended, let it continue or end it."
                )
            time.sleep(max(0.001, first_delay - waited / 5))

    def release(self) -> None:
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        with _locks_guard:
            if not self.closed:
                # Closing alone would not unlock while a child that is about to exec shares the descriptor.
                self.release()
                self._forget()

    def _forget(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        _locks.discard(self)
        os.close(descriptor)


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    lock = Lock(path)
    try:
        lock.wait(shared=shared)
        yield
    finally:
        lock.close()


def around_fork(before: Callable[[], object], parent: Callable[[], object], child: Callable[[], object]) -> None:
    """Register fork handlers whose `before` may still close locks: handlers run last to first."""
    _watch_forks()
    os.register_at_fork(before=before, after_in_parent=parent, after_in_child=child)


@cache
def _watch_forks() -> None:
    os.register_at_fork(before=_locks_guard.acquire, after_in_parent=_locks_guard.release, after_in_child=_disown_locks)


def _disown_locks() -> None:
    """A forked child must neither release its parent's locks nor keep them alive."""
    for lock in list(_locks):
        lock._forget()
    _locks_guard.release()
