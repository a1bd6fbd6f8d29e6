"""Chunks that a replay writes and nobody keeps."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from stepwell.errors import StoreError
from stepwell.schema.state import Chunks


class _Overlay:
    def __init__(self, folder: Path, beneath: Chunks) -> None:
        self._folder = folder
        self._beneath = beneath
        self._keys: set[str] = set()

    def put(self, data: bytes | bytearray | memoryview) -> str:
        from blake3 import blake3

        key = blake3(memoryview(data).cast("B")).hexdigest()
        if key not in self._keys:
            try:
                (self._folder / key).write_bytes(data)
            except OSError as error:
                raise StoreError(f"a replay cannot write to {self._folder}: {error.strerror}") from error
            self._keys.add(key)
        return key

    def get(self, key: str) -> bytes:
        return (self._folder / key).read_bytes() if key in self._keys else self._beneath.get(key)


@contextlib.contextmanager
def scratch_chunks(beneath: Chunks) -> Iterator[Chunks]:
    with tempfile.TemporaryDirectory(prefix="stepwell-replay-") as folder:
        yield _Overlay(Path(folder), beneath)
