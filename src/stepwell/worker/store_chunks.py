"""What the chunks of a session in a store offer a worker, beyond `put` and `get`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol, runtime_checkable


class ChunkLinkFolder(Protocol):
    """A folder that one worker may read, in which it finds the chunks that it maps."""

    path: Path

    def offer(self, keys: Iterable[str]) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class StoreChunks(Protocol):
    def key_of(self, data: bytearray) -> str:
        """The key that `put` will give."""

    def release(self, keys: Iterable[str]) -> None:
        """Say that no event will name these chunks, though they were put."""

    def new_links(self) -> ChunkLinkFolder: ...
