"""Who is writing: each live writer holds a locked file in writers/.

The file's first line names the session, if there is one. Each further line pins a chunk that no event
names yet. Files are claimed, inspected and deleted only under a lock on the folder, so a look never makes
a claim fail.
"""

import json
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from stepwell.errors import SessionBusy, StoreError
from stepwell.events import new_id
from stepwell.store import layout, private_files
from stepwell.store.chunk_folder import Buffer, ChunkFolder, ChunkLinks, key_of

_CLAIM = os.O_RDWR | os.O_CREAT | os.O_APPEND


@dataclass
class Live:
    sessions: set[str] = field(default_factory=set)
    pins: set[str] = field(default_factory=set)


def live(store: Path) -> Live:
    """The claims that are held now."""
    with frozen(store) as found:
        return found


@contextmanager
def frozen(store: Path) -> Iterator[Live]:
    """The claims, to which none is added during the block. Those of dead processes are cleared."""
    found = Live()
    with private_files.explained(store), private_files.locked(store / layout.WRITERS):
        for path in (store / layout.WRITERS).iterdir():
            if _abandoned(path):
                path.unlink()
                continue
            session, *pins = path.read_text().split("\n")
            found.sessions.update(json.loads(session))
            found.pins.update(pins)
        yield found


def _abandoned(path: Path) -> bool:
    lock = private_files.Lock(path)
    try:
        return lock.take()
    finally:
        lock.close()


class Stage:
    """A claim, and the chunks that were put under it. They stay pinned until an event names them."""

    def __init__(self, folder: ChunkFolder, session: str | None = None) -> None:
        self._folder = folder
        self._mutex = threading.Lock()
        self._header = json.dumps([] if session is None else [session]).encode() + b"\n"
        self._pins: Counter[str] = Counter()
        self._unsynced: set[str] = set()
        writers = folder.store / layout.WRITERS
        with folder.steady(), private_files.locked(writers):
            lock = private_files.Lock(writers / key_of(self._header if session else new_id().encode())[:32], _CLAIM)
            try:
                if not lock.take():
                    raise SessionBusy(
                        f"Session {session} is open elsewhere, in this process or another; close it there, or fork it."
                    )
                self._lock = lock
                self._reset()
            except BaseException:
                lock.close()
                raise

    def put(self, data: Buffer) -> str:
        """Stage `data` and return its key. It is durable by the time that an event names it."""
        view = memoryview(data)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        key = key_of(view)
        try:
            with self._folder.steady():
                self._pin(key)
                self._folder.write(key, view)
        except StoreError:
            self.release([key])
            raise
        with self._mutex:
            self._unsynced.add(key)
        return key

    key_of = staticmethod(key_of)

    def get(self, key: str) -> bytes:
        """The bytes under `key`, verified. Raises `ChunkError`."""
        return self._folder.get(key)

    def sync(self) -> None:
        self.check_open()
        with self._mutex, private_files.explained(self._folder.store):
            if self._unsynced:
                self._folder.sync(self._unsynced)
                self._unsynced.clear()

    def unpin(self, *named: Set[str]) -> None:
        """Committed events name these chunks, and protect them from now on."""
        with self._mutex:
            if self._pins and not self._lock.closed:
                pinned = set(self._pins)
                for key in {key for keys in named for key in pinned & keys}:
                    del self._pins[key]
                if not self._pins:
                    os.ftruncate(self._lock.descriptor, len(self._header))

    def release(self, keys: Iterable[str]) -> None:
        """Take back one `put` of each key. No event will name those chunks, so gc may free them."""
        with suppress(OSError, StoreError), self._folder.steady(), self._mutex:
            pinned = len(self._pins)
            self._pins -= Counter(keys)
            self._unsynced &= self._pins.keys()
            if len(self._pins) < pinned and not self._lock.closed:
                os.ftruncate(self._lock.descriptor, len(self._header))
                self._add("".join(f"{key}\n" for key in self._pins).encode())

    def new_links(self) -> ChunkLinks:
        """Make a folder through which one worker can map chunks."""
        return ChunkLinks(self._folder, self._lock.path.name)

    @property
    def closed(self) -> bool:
        return self._lock.closed

    def abandon(self) -> None:
        """Let go at once, as a dead process does. Unlike `close`, it is safe in a finalizer."""
        self._lock.close()

    def check_open(self) -> None:
        if self.closed:
            raise StoreError("This session was closed, or belongs to the parent process; resume it to go on.")

    def close(self) -> None:
        if self._lock.closed:
            return
        with self._mutex:
            try:
                with private_files.locked(self._lock.path.parent):
                    if not self._lock.closed and os.fstat(self._lock.descriptor).st_nlink:
                        self._lock.path.unlink()
            except OSError:
                pass  # the store is gone or read-only; an unlocked file claims nothing
            finally:
                self._lock.close()

    def _reset(self) -> None:
        os.ftruncate(self._lock.descriptor, 0)
        self._add(self._header)

    def _pin(self, key: str) -> None:
        self.check_open()
        with self._mutex:
            self._pins[key] += 1
            if self._pins[key] == 1:
                # The first line end closes what a write to a full disk may have left.
                self._add(f"\n{key}\n".encode())

    def _add(self, line: bytes) -> None:
        while line:
            line = line[os.write(self._lock.descriptor, line) :]
