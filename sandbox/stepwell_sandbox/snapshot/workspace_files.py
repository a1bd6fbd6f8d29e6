"""Saves and restores the files that cells write. Links are saved as links, and never followed."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from stepwell_sandbox.confine.limits import OPEN_FILES
from stepwell_sandbox.snapshot.chunks import ChunkSender, EntryReader, EntryWriter, digest_of, inline_entry, read_whole
from stepwell_sandbox.snapshot.contract import ChunkIO, Delta, Entry, Loaded, Refused, Undone, reason
from stepwell_sandbox.snapshot.file_formats import may_hold_timestamps, without_timestamps
from stepwell_sandbox.wire.constants import CHUNK_BYTES, FILE_PREFIX, INLINE_BYTES

FILE, FOLDER, LINK = FILE_PREFIX, "folder:", "link:"
PREFIXES = (FILE, FOLDER, LINK)
_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}
_CLOCK_TICK_NS = 20_000_000
_SIDE_FILES = ("-journal", "-wal", "-shm", ".wal")


class _Stamp(NamedTuple):
    mode: int
    size: int
    inode: int
    modified: int
    changed: int
    """No program can set the change time, so it shows a rewrite that kept the size and the modification time."""


def _stamp(status: os.stat_result) -> _Stamp:
    return _Stamp(status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def _is_settled(stamp: _Stamp) -> bool:
    """A second write within the same tick of the file system's clock would leave the stamp as it is."""
    tick = _CLOCK_TICK_NS if stamp.changed % 10**9 else 2 * 10**9
    return time.time_ns() - stamp.changed > tick


def path_of(key: str) -> str:
    return key.partition(":")[2]


class WorkspaceFiles:
    def __init__(self, root: str, host: ChunkIO, megabytes: int, files: int) -> None:
        self._root, self._host = root, host
        self._megabytes, self._files = megabytes, files
        self._entries: dict[str, Entry] = {}
        self._stamps: dict[str, _Stamp] = {}
        self.ignored: set[str] = set()

    def _full(self, key: str) -> str:
        return os.path.join(self._root, path_of(key))

    def _scan(self) -> Iterator[tuple[str, _Stamp]]:
        """Yield each item with its key, folders before what they hold. A pipe or socket has the prefix `:`."""
        folders = [""]
        for folder in folders:
            for item, status in _listing(os.path.join(self._root, folder)):
                path = folder + item
                if path not in self.ignored and item != "__pycache__":
                    kind = _KINDS.get(stat.S_IFMT(status.st_mode), ":")
                    yield kind + path, _stamp(status)
                    if kind == FOLDER:
                        folders.append(path + "/")

    def _within_limits(self) -> dict[str, _Stamp]:
        found, size = {}, 0
        for key, stamp in self._scan():
            found[key] = stamp
            size += stamp.size if key.startswith(FILE) else 0
            if len(found) > self._files:
                raise Refused(f"the workspace has more than Limits(workspace_files={self._files}) files; write fewer")
            if size > self._megabytes << 20:
                raise Refused(f"the workspace holds more than Limits(workspace_mb={self._megabytes}); write less")
            if key.startswith(":"):
                raise Refused(f"{path_of(key)!r} is a pipe or socket, which cannot be saved; remove it")
            if key != key.encode(errors="replace").decode():
                raise Refused(f"the file name {path_of(key)!r} is not valid UTF-8; choose another")
        return found

    def plan(self, *, reread: bool) -> tuple[Delta, Callable[[], None]]:
        """Return the delta, and a function that records it as committed."""
        try:
            found = self._within_limits()
            delta: Delta = dict.fromkeys(sorted(self._entries.keys() - found.keys()))
            settled = {}
            for key, stamp in found.items():
                if _is_settled(stamp):
                    settled[key] = stamp
                if reread or self._stamps.get(key) != stamp:
                    old = self._entries.get(key)
                    entry = self._read(key, stamp, ChunkSender(self._host, [old] if old else []))
                    if not _same(entry, old):
                        delta[key] = entry
        except OSError as error:
            raise Refused(f"the workspace cannot be saved ({reason(error)}); remove that file") from None

        def apply() -> None:
            self._record(delta)
            self._stamps = settled

        return delta, apply

    def _record(self, delta: Delta) -> None:
        for key, entry in delta.items():
            self._stamps.pop(key, None)
            if entry is None:
                self._entries.pop(key, None)
            else:
                self._entries[key] = entry

    def _read(self, key: str, stamp: _Stamp, sender: ChunkSender | None) -> Entry:
        path, mode = self._full(key), stat.S_IMODE(stamp.mode)
        if key.startswith(LINK):
            return inline_entry(os.fsencode(os.readlink(path)))
        if key.startswith(FOLDER):
            return inline_entry(mode=mode)
        with _permitted(path, stat.S_IRUSR), open(path, "rb", opener=_no_links) as file:
            if stamp.size <= INLINE_BYTES:
                return inline_entry(file.read(), mode=mode)
            writer = EntryWriter(sender)
            writer.add(iter(lambda: file.read(CHUNK_BYTES), b""))
        return writer.entry(mode=mode)

    def differs(self, key: str, entry: Entry) -> bool:
        try:
            stamp = _stamp(os.lstat(self._full(key)))
            if not key.startswith(_KINDS.get(stat.S_IFMT(stamp.mode), ":")):
                return True
            resized = key.startswith(FILE) and stamp.size != entry["size"]
            return resized or not _same(self._read(key, stamp, None), entry)
        except OSError:
            return True

    def is_equivalent(self, key: str, entry: Entry) -> bool:
        """Whether the file equals the entry, ignoring the timestamps of its format."""
        if not self.differs(key, entry):
            return True
        try:
            with open(self._full(key), "rb", opener=_no_links) as file:
                if _is_duckdb(self._full(_main_file(key))):
                    return True  # Equal tables are never equal bytes. The cells that query them are compared.
                if not key.startswith(FILE) or not may_hold_timestamps(start := file.read(8)):
                    return False
                return without_timestamps(start + file.read()) == without_timestamps(read_whole(entry, self._host))
        except Exception:
            return False

    def changes(self, *, reread: bool) -> Delta:
        """Return what must be written to put the workspace back to the last commit."""
        found = dict(self._scan())
        delta: Delta = {key: None for key in found if key not in self._entries}
        for key, entry in self._entries.items():
            unmoved = not reread and key in found and self._stamps.get(key) == found[key]
            if not unmoved and (key not in found or self.differs(key, entry)):
                delta[key] = entry
        return delta

    def database_paths(self, delta: Delta) -> set[str]:
        """List the files that `delta` writes, with a database's own file in the place of its log."""
        return {self._full(_main_file(key)) for key in delta if key.startswith(FILE)}

    def undo(self, result: Undone, *, reread: bool) -> None:
        delta = self.changes(reread=reread)
        for database in self._spare_databases(delta):
            result.notices.append(f"The database {database} is open, so what the failed cell wrote to it stays.")
        self._write(delta, result)
        result.names += sorted({path_of(key) for key in delta})

    def _spare_databases(self, delta: Delta) -> list[str]:
        """Take out of `delta`, and name, the databases that would be corrupted if they changed while open.

        SQLite between transactions is not among them: it notices, and reads the file again.
        """
        opened = cache(_open_inodes)  # It takes milliseconds, so it is asked only about a database.
        spared = []
        for key in sorted({_main_file(key) for key in delta if key.startswith(FILE)}):
            path, sides = self._full(key), [key + side for side in _SIDE_FILES]
            with suppress(OSError):
                if not os.path.isfile(path):
                    continue
                with open(path, "rb", opener=_no_links) as file:
                    header = file.read(16)
                logged = any(side in delta or os.path.lexists(self._full(side)) for side in sides)
                fragile = _is_duckdb(path) or (logged and header.startswith(b"SQLite format"))
                if fragile and os.lstat(path).st_ino in opened():
                    spared.append(path_of(key))
                    for part in (key, *sides):
                        delta.pop(part, None)
        return spared

    def restore(self, delta: Delta, result: Loaded, *, keep_live: bool) -> None:
        writes = dict(delta)
        # Closing a database moves its log into its file, so the two are written together.
        for main in {_main_file(key) for key in delta if key.startswith(FILE)}:
            sides = [main + side for side in _SIDE_FILES]
            if any(side in delta or side in self._entries for side in sides):
                writes = {key: self._entries.get(key) for key in (main, *sides)} | writes
        for database in self._spare_databases(writes):
            if not keep_live:  # or else the steps that wrote it have just been run again
                result.notices.append(f"The database {database} is open, so it has been left as it is.")
        self._write(writes, result)
        self._record(delta)

    def _write(self, delta: Delta, result: Loaded) -> None:
        # Removals come first, deepest first; then folders come before what they hold.
        order = sorted((key for key in delta if delta[key] is None), key=path_of, reverse=True)
        for key in order + sorted((key for key in delta if delta[key] is not None), key=path_of):
            try:
                path = self._full(key)
                if not self._is_inside(path):
                    if delta[key] is None:
                        continue
                    raise OSError("its folder is a link")
                with _permitted(os.path.dirname(path), stat.S_IRWXU):
                    self._put(key, path, delta[key])
            except Exception as error:
                result.failed[key] = reason(error)
                result.notices.append(f"The file {path_of(key)} could not be restored ({reason(error)}).")

    def _is_inside(self, path: str) -> bool:
        folder = os.path.dirname(path)
        return os.path.realpath(folder) == folder and (folder + "/").startswith(self._root + "/")

    def _put(self, key: str, path: str, entry: Entry | None) -> None:
        if path_of(key) in self.ignored:
            return
        status = os.lstat(path) if os.path.lexists(path) else None
        # Writing in place keeps open handles valid, but would also write through a hard link.
        reusable = status is not None and (
            stat.S_ISDIR(status.st_mode)
            if key.startswith(FOLDER)
            else key.startswith(FILE) and stat.S_ISREG(status.st_mode) and status.st_nlink == 1
        )
        if status and (entry is None or not reusable):
            (shutil.rmtree if stat.S_ISDIR(status.st_mode) else os.unlink)(path)
        if entry is None:
            return
        if key.startswith(LINK):
            os.symlink(os.fsdecode(bytes(entry["inline"])), path)
            return
        if key.startswith(FOLDER):
            os.makedirs(path, exist_ok=True)
        else:
            self._fill(path, entry)
        if stat.S_IMODE(os.lstat(path).st_mode) != entry["meta"]["mode"]:
            os.chmod(path, entry["meta"]["mode"])

    def _fill(self, path: str, entry: Entry) -> None:
        try:
            with _permitted(path, stat.S_IWUSR), open(path, "wb", opener=_no_links) as file:
                file.write(entry["inline"])
                if entry["chunks"]:
                    shutil.copyfileobj(EntryReader(entry, self._host).open(0), file, CHUNK_BYTES)
        except Exception:
            with suppress(OSError):
                os.unlink(path)  # half a file would pass for the whole
            raise


def _same(entry: Entry, other: Entry | None) -> bool:
    if other is None:
        return False
    return digest_of(entry) == digest_of(other) and entry["meta"].get("mode") == other["meta"].get("mode")


def _main_file(key: str) -> str:
    return next((key.removesuffix(side) for side in _SIDE_FILES if key.endswith(side)), key)


def _is_duckdb(path: str) -> bool:
    with suppress(OSError), open(path, "rb", opener=_no_links) as file:
        return file.read(12)[8:] == b"DUCK"
    return False


def _open_inodes() -> set[int]:
    inodes = set()
    for descriptor in range(3, OPEN_FILES):
        with suppress(OSError):
            inodes.add(os.fstat(descriptor).st_ino)
    return inodes


def _no_links(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)


def _listing(folder: str) -> Iterable[tuple[str, os.stat_result]]:
    def read() -> list[tuple[str, os.stat_result]]:
        with os.scandir(folder) as items:
            return [(item.name, item.stat(follow_symlinks=False)) for item in items]

    try:
        return read()
    except PermissionError:
        with _permitted(folder, stat.S_IRWXU):
            return read()


@contextmanager
def _permitted(path: str, bits: int) -> Iterator[None]:
    """Give the owner, for a moment, the rights that a cell may have taken away."""
    mode = stat.S_IMODE(os.lstat(path).st_mode) if os.path.lexists(path) else bits
    if mode & bits == bits:
        yield
        return
    os.chmod(path, mode | bits)
    try:
        yield
    finally:
        os.chmod(path, mode)
