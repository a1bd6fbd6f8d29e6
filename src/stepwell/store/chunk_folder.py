"""The folder of chunks: one file each, named by the BLAKE3 hash of its bytes."""

import os
import re
import secrets
import shutil
from collections.abc import Collection, Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from blake3 import blake3

from stepwell.errors import ChunkError, StoreError
from stepwell.store import layout, private_files

KEY = re.compile(r"[0-9a-f]{64}")
_LINKS = "links"
Buffer = bytes | bytearray | memoryview


def key_of(data: Buffer) -> str:
    return blake3(data).hexdigest()


class ChunkFolder:
    """Reads any chunk. Writing goes through a `Stage`, which shields new chunks from a sweep."""

    def __init__(self, store: Path) -> None:
        self.store = store
        self._path = store / layout.CHUNKS

    def get(self, key: str) -> bytes:
        """The bytes under `key`, verified. Raises `ChunkError`."""
        try:
            data = self.file(key).read_bytes()
        except FileNotFoundError:
            raise ChunkError(
                f"Chunk {key[:12]} is missing from the store {self.store}; gc may have dropped its snapshot."
            ) from None
        except OSError as error:
            raise ChunkError(f"Chunk {key[:12]} cannot be read ({error}); check the store's disk.") from error
        if key_of(data) != key:
            raise ChunkError(f"Chunk {key[:12]} in the store {self.store} is damaged; restore it from a copy.")
        return data

    def put(self, data: Buffer) -> str:
        raise StoreError("A store's chunks are read-only; put new ones through the writer of a session.")

    def has(self, key: str) -> bool:
        return self.file(key).exists()

    @contextmanager
    def steady(self) -> Iterator[None]:
        """No sweep runs during the block."""
        with private_files.explained(self.store), private_files.locked(self._path, shared=True):
            yield

    @contextmanager
    def sweeping(self) -> Iterator[None]:
        """No chunk is written and no session is opened during the block."""
        with private_files.explained(self.store), private_files.locked(self._path):
            yield

    def write(self, key: str, data: Buffer) -> None:
        """Store `data` unless it is there intact. Call it while `steady`."""
        path = self.file(key)
        try:
            if key_of(path.read_bytes()) == key:
                return
        except OSError:
            pass
        draft = path.with_suffix(f".{secrets.token_hex(4)}")
        try:
            with open(draft, "wb", opener=private_files.private) as file:
                file.write(data)
            try:
                os.link(draft, path)
            except OSError:
                # What is there may be another writer's durable copy, so only a durable one may replace it.
                private_files.sync(draft)
                os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)

    def sync(self, keys: Collection[str]) -> None:
        """Make chunks durable. File systems serve concurrent syncs with one flush, so they run together."""
        paths = [*map(self.file, keys), self._path]
        if len(keys) > 4:
            try:
                with ThreadPoolExecutor(16, "stepwell-sync") as pool:
                    list(pool.map(private_files.sync, paths))
                return
            except RuntimeError:  # no thread starts while Python exits
                pass
        for path in paths:
            private_files.sync(path)

    def sweep(self, keep: Container[str]) -> tuple[int, int]:
        """Delete all else, with what killed writers left. Call it while `sweeping`. Gives files and bytes."""
        count = size = 0
        for name in os.listdir(self._path):
            if name not in keep:
                size += private_files.size(self._path / name)
                count += 1
                (self._path / name).unlink()
        return count, size

    def file(self, key: str) -> Path:
        if not KEY.fullmatch(key):
            raise ChunkError(f"{key[:80]!r} is not the key of a chunk.")
        return self._path / key


class ChunkLinks:
    """A folder of hard links, through which one worker maps its own chunks and cannot see any other.

    The worker may only read it. It is in the store, since a hard link cannot leave its file system.
    """

    def __init__(self, chunks: ChunkFolder, claim: str) -> None:
        self._chunks = chunks
        self.path = chunks.store / _LINKS / f"{claim}-{secrets.token_hex(4)}"
        self._linked: list[str] = []
        with suppress(OSError):  # Without the folder, the worker is sent the bytes.
            self.path.parent.mkdir(0o700, exist_ok=True)
            self.path.mkdir(0o700)

    def offer(self, keys: Iterable[str]) -> None:
        """Replace the links. A mapping outlives its link, and gc's removal of the chunk too."""
        while self._linked:
            with suppress(OSError):
                os.unlink(self.path / self._linked.pop())
        with suppress(OSError):  # The worker finds a link missing, and asks for the bytes.
            for key in dict.fromkeys(keys):
                os.link(self._chunks.file(key), self.path / key)
                self._linked.append(key)

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def remove_abandoned_links(store: Path) -> None:
    """Remove the link folders of writers that died. Call it once the claims of those have been cleared."""
    for path in (store / _LINKS).glob("*"):
        if not (store / layout.WRITERS / path.name.partition("-")[0]).exists():
            shutil.rmtree(path, ignore_errors=True)
