"""Sharing log.duckdb between processes, each of which holds it for a short lease.

DuckDB admits one process to a file. A process therefore takes `lease.lock` before it attaches the log,
and holds `queue.lock` while it waits for that. The holder sees the waiter there and detaches, and since
it has to pass the same queue to come back, it cannot overtake.
"""

import atexit
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from stepwell.errors import StoreError
from stepwell.store import duckdb_setup, layout, private_files

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

IDLE_SECONDS = 0.25
SLICE_SECONDS = 0.02
"""How long a busy holder goes on while others wait, so that attaching is not most of the work."""
POLL_SECONDS = 0.01
WAL_BYTES = 256 << 10
"""Each attach replays the write-ahead log, so it is kept short."""
IDLE_WAL_BYTES = 16 << 10
"""A lower limit for the write-ahead log applies on going idle, when nobody waits for a checkpoint."""

_databases: "WeakSet[LogDatabase]" = WeakSet()
_databases_guard = threading.RLock()


class LogDatabase:
    """Runs statements on the log for all threads of this process, one at a time."""

    def __init__(self, folder: Path, marker: layout.Marker) -> None:
        self.folder = folder
        self._marker = marker
        self.mutex = threading.RLock()
        self._depth = 0
        self._connection: DuckDBPyConnection | None = None
        self._lease: private_files.Lock | None = None
        self._queue: private_files.Lock | None = None
        self._watcher: threading.Thread | None = None
        self._attached_at = self._used_at = 0.0
        with process_guard():
            _databases.add(self)

    def read(self, query: str) -> list[tuple[Any, ...]]:
        with self.held() as connection:
            return connection.execute(query).fetchall()

    def write(self, *statements: str) -> None:
        """Commit all of `statements` durably, or none."""
        with self.held() as connection:
            fresh = not private_files.size(self.folder / layout.WAL)
            try:
                for statement in statements if len(statements) == 1 else ("BEGIN", *statements, "COMMIT"):
                    connection.execute(statement)
            except BaseException:
                self._detach(reuse=False)
                raise
            self._maintain_wal(connection, fresh)

    @contextmanager
    def held(self) -> Iterator["DuckDBPyConnection"]:
        """Keep other threads and processes out of the log for the length of the block."""
        import duckdb

        with self.mutex:
            self._depth += 1
            try:
                yield self._attached()
            except (duckdb.Error, OSError) as error:
                # After a failed write DuckDB may refuse all else; the files are whole, so start afresh.
                self._detach(reuse=False)
                raise private_files.disk_error(self.folder, error) from error
            finally:
                self._depth -= 1
                self._used_at = time.monotonic()
                if not self._depth and self._connection is None:
                    self.release()

    def compact(self) -> None:
        """Rewrite the log into a new file: DuckDB leaves deleted rows in the old one."""
        with self.held() as connection:
            layout.discard_new_log(self.folder)
            try:
                # The old write-ahead log must be empty, or it would be replayed over the new file.
                connection.execute("CHECKPOINT log")
                connection.execute(duckdb_setup.attach(self.folder / layout.NEW_LOG, "compact"))
                connection.execute("COPY FROM DATABASE log TO compact; CHECKPOINT compact; DETACH compact")
                self._detach()
                layout.install_new_log(self.folder)
            finally:
                self._detach(reuse=False)
                layout.discard_new_log(self.folder)

    def release(self) -> None:
        """Give up the lease and every descriptor. The next statement takes them again."""
        with self.mutex:
            self._detach()
            for lock in (self._lease, self._queue):
                if lock:
                    lock.close()
            self._lease = self._queue = None

    def _attached(self) -> "DuckDBPyConnection":
        if self._depth == 1 and self._lease and (self._deleted(self._lease) or self._should_yield()):
            self.release()
        if self._lease is None:
            self._take_lease()
        if self._connection is None:
            self._connection = self._attach()
            self._attached_at = self._used_at = time.monotonic()
        if not (self._watcher and self._watcher.is_alive()):
            self._start_watcher()
        return self._connection

    def _take_lease(self) -> None:
        self._check_folder()
        self._queue = private_files.Lock(self.folder / layout.QUEUE, os.O_RDONLY | os.O_CREAT)
        self._lease = private_files.Lock(self.folder / layout.LEASE, os.O_RDONLY | os.O_CREAT)
        self._queue.wait(first_delay=SLICE_SECONDS)
        self._lease.wait()
        self._queue.release()
        self._check_folder()

    def _check_folder(self) -> None:
        if layout.read_marker(self.folder) != self._marker:
            raise StoreError(f"The store {self.folder} was deleted or replaced while in use; open it again.")

    def _attach(self) -> "DuckDBPyConnection":
        import duckdb

        log = self.folder / layout.LOG
        if not private_files.size(log):
            raise StoreError(f"{log} is missing or empty; restore the store from a copy, or use another folder.")
        try:
            return duckdb_setup.open_log(log)
        except duckdb.Error as error:
            advice = "if it is damaged, restore the store from a copy or use another folder"
            if "lock" in str(error).replace(str(log), "").split():
                advice = "close the program that has it open"
            elif isinstance(error, duckdb.OutOfMemoryException) or "Cannot open file" in str(error):
                advice = "check its permissions, and this process's limits on memory and open files"
            raise StoreError(f"{log} cannot be opened ({private_files.first_line(error)}); {advice}.") from error

    def _detach(self, *, reuse: bool = True) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            duckdb_setup.close_log(connection, reuse=reuse)

    def _maintain_wal(self, connection: "DuckDBPyConnection", fresh: bool, most: int = WAL_BYTES) -> None:
        """Make a new write-ahead log private, and checkpoint a long one. A failure does not undo the commit."""
        import duckdb

        wal = self.folder / layout.WAL
        try:
            if fresh and wal.exists():
                wal.chmod(0o600)
                private_files.sync(self.folder)
            if private_files.size(wal) > most:
                connection.execute("CHECKPOINT log")
        except (duckdb.Error, OSError):
            self._detach(reuse=False)

    @staticmethod
    def _deleted(lease: private_files.Lock) -> bool:
        return os.fstat(lease.descriptor).st_nlink == 0

    def _should_yield(self) -> bool:
        if self._queue is None or time.monotonic() - self._attached_at < SLICE_SECONDS:
            return False
        if not self._queue.take():
            return True
        self._queue.release()
        return False

    def _start_watcher(self) -> None:
        self._watcher = threading.Thread(target=self._watch, name="stepwell-lease", daemon=True)
        with suppress(RuntimeError):  # no thread starts while Python exits, and the exit ends the lease
            self._watcher.start()

    def _watch(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self.mutex:
                if self._should_yield():
                    self.release()
                elif time.monotonic() - self._used_at > IDLE_SECONDS:
                    if self._connection is not None:
                        self._maintain_wal(self._connection, fresh=False, most=IDLE_WAL_BYTES)
                    self.release()
                if self._lease is None:
                    self._watcher = None
                    return


@contextmanager
def process_guard() -> Iterator[None]:
    """Keeps other threads from opening a store, and the process from forking."""
    _watch_process()
    with _databases_guard:
        yield


def release_all(folder: Path) -> None:
    """Detach any store that was at `folder` before, since DuckDB identifies a file by its path."""
    with process_guard():
        for database in list(_databases):
            if database.folder == folder:
                database.release()


@cache
def _watch_process() -> None:
    """Detach every log before a fork and at exit."""
    paused: list[LogDatabase] = []

    def pause() -> None:
        _databases_guard.acquire()
        for database in list(_databases):
            database.mutex.acquire()
            paused.append(database)
            database.release()
        duckdb_setup.close_spare()

    def proceed() -> None:
        while paused:
            paused.pop().mutex.release()
        _databases_guard.release()

    def finish() -> None:
        pause()
        proceed()

    private_files.around_fork(pause, proceed, proceed)
    atexit.register(finish)
