"""Loads large data by mapping its stored chunks privately, so that sessions share the pages that none has written."""

import ctypes
import mmap
import os
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from stepwell_sandbox.snapshot.chunks import EntryReader, checksums_of
from stepwell_sandbox.snapshot.contract import ChunkIO

MAPPED_BYTES = 16 << 20
"""Smaller data is read, since it then owns its memory as a new array does."""
_MAP_FIXED = 0x10


class MappedChunks(mmap.mmap):
    """Private memory whose pages come from chunk files. A write copies the page, and never reaches the file."""

    def madvise(self, *advice: Any) -> None:
        """Advice may be ignored. Some would discard written pages, and that change would not be seen."""


@cache
def _libc() -> Any:
    libc = ctypes.CDLL(None)
    libc.mmap.argtypes = (ctypes.c_size_t, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    libc.mmap.restype = ctypes.c_size_t
    libc.mprotect.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
    return libc


def whole_pages(size: int) -> int:
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE


def _offsets(sizes: list[int], row_bytes: int) -> Iterator[int]:
    position = 0
    for size in sizes:
        row, inside = divmod(position, row_bytes)
        yield row * whole_pages(row_bytes) + inside if inside + size <= row_bytes else -1
        position += size


def map_part(host: ChunkIO, parts: EntryReader, part: int, row_bytes: int) -> MappedChunks | None:
    """Map a part, with each row starting a page. `None` means that it must be read, which also reports any damage."""
    sizes, keys = parts.sizes(part), parts.part_keys(part)
    if sys.platform != "linux" or sum(sizes) < MAPPED_BYTES:
        return None
    offsets = list(_offsets(sizes, row_bytes))
    if any(offset % mmap.PAGESIZE for offset in offsets) or (folder := host.link(keys)) is None:
        return None
    try:
        # This reserves the addresses, and counts against the memory limit as the data would.
        memory = MappedChunks(-1, whole_pages(offsets[-1] + sizes[-1]), flags=mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        for key, offset, size in zip(keys, offsets, sizes, strict=True):
            _map_file(os.path.join(folder, key), start + offset, size)
        if _libc().mprotect(start, len(memory), mmap.PROT_READ | mmap.PROT_WRITE):
            return None
    except OSError:
        return None
    finally:
        host.link([])
    view = memoryview(memory)
    found = checksums_of([view[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)])
    return memory if found == parts.checksums(part) else None


def _map_file(path: str, address: int, size: int) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # Reading past the end of a shortened file would kill the process. Populating writable pages would copy them.
        flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE | _MAP_FIXED
        whole = os.fstat(descriptor).st_size == size
        if not whole or _libc().mmap(address, size, mmap.PROT_READ, flags, descriptor, 0) != address:
            raise OSError(f"{path} cannot be mapped")
    finally:
        os.close(descriptor)
