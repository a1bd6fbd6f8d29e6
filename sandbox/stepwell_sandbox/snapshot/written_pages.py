"""Asks the kernel which pages of a large array were written, so that the others need not be hashed again.

It uses userfaultfd's asynchronous write protection, from Linux 6.7: the kernel notes a page's first write and carries
on. Where that is missing or forbidden, or fails its test, every byte is hashed.
"""

import ctypes
import fcntl
import mmap
import os
import struct
import sys
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import filterfalse, pairwise
from operator import itemgetter
from typing import Any

from stepwell_sandbox.confine import linux
from stepwell_sandbox.snapshot.chunks import EntryWriter, checksums_of
from stepwell_sandbox.wire.constants import CHUNK_BYTES

WATCHED_BYTES = 4 << 20
_USERFAULTFD = {"x86_64": 323, "aarch64": 282}
_USER_MODE_ONLY, _API, _WP_UNPOPULATED, _WP_ASYNC, _MODE_WP = 1, 0xAA, 1 << 13, 1 << 15, 2
_UFFDIO_API, _UFFDIO_REGISTER, _PAGEMAP_SCAN = 0xC018AA3F, 0xC020AA00, 0xC0606610
_PROTECT, _MUST_BE_REGISTERED = 1, 2
_WRITTEN, _FILE, _PRESENT = 2, 4, 8
_MOST_REGIONS = 4096
_MOST_WATCHES = 512
_LOOKS_AT_REST = 8

Checksums = dict[tuple[Any, ...], Any]
"""What has been hashed, by keys that start with the first address that it covers and the one after its last."""
_faults: int | None = None


def prepare() -> None:
    """Open the userfaultfd. It can only ever act on this process's own memory, and not on the kernel's accesses."""
    global _faults
    if sys.platform == "linux" and _faults is None and (number := _USERFAULTFD.get(os.uname().machine)):
        descriptor = ctypes.CDLL(None).syscall(ctypes.c_long(number), ctypes.c_long(os.O_CLOEXEC | _USER_MODE_ONLY))
        if descriptor >= 0:
            try:
                fcntl.ioctl(descriptor, _UFFDIO_API, struct.pack("3Q", _API, _WP_ASYNC | _WP_UNPOPULATED, 0))
                _faults = descriptor
            except OSError:
                os.close(descriptor)


def _register(start: int, end: int) -> None:
    assert _faults is not None
    fcntl.ioctl(_faults, _UFFDIO_REGISTER, struct.pack("4Q", start, end - start, _MODE_WP, 0))


def _scan(pagemap: int, start: int, end: int, *, protect: bool, mapped: bool = False) -> list[tuple[int, int]]:
    """List the ranges that may have changed since they were protected.

    A page that is absent may have been discarded, and one of a file may change with no write by this process. Neither
    happens to `mapped` chunks, and the kernel is several times quicker if it is asked only for what was written.
    """
    doubtful = _WRITTEN | _PRESENT | (0 if protect else _FILE)
    # The kernel's four masks: categories to invert, to require, to require any of, and to report.
    categories = (0, _WRITTEN, 0, _WRITTEN) if mapped else (_PRESENT, 0, doubtful, 0)
    regions = (ctypes.c_uint64 * (3 * _MOST_REGIONS))()
    found: list[tuple[int, int]] = []
    while start < end:
        flags = _MUST_BE_REGISTERED | (_PROTECT if protect else 0)
        fields = (96, flags, start, end, 0, ctypes.addressof(regions), _MOST_REGIONS, 0, *categories)
        request = bytearray(struct.pack("12Q", *fields))
        count = fcntl.ioctl(pagemap, _PAGEMAP_SCAN, request)
        found += zip(regions[0 : 3 * count : 3], regions[1 : 3 * count : 3], strict=True)
        start = struct.unpack("12Q", request)[4]
    return found


@cache
def _pagemap() -> int | None:
    """Return the page map, if it reports exactly the pages that this process, and the kernel for it, write."""
    if _faults is None or (pagemap := linux.own_page_map()) is None:
        return None
    page = mmap.PAGESIZE
    with suppress(OSError), mmap.mmap(-1, 4 * page, flags=mmap.MAP_PRIVATE) as memory:
        memory.write(b"x" * 4 * page)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        _register(start, start + 4 * page)
        _scan(pagemap, start, start + 4 * page, protect=True)
        memory[0] = 0
        with open("/dev/urandom", "rb", buffering=0) as source, memoryview(memory) as view:
            source.readinto(view[2 * page : 2 * page + 8])
        expected = [(start, start + page), (start + 2 * page, start + 3 * page)]
        if all(_scan(pagemap, start, start + 4 * page, protect=False, mapped=it) == expected for it in (False, True)):
            return pagemap
    return None


@dataclass
class _Watch:
    checksums: Checksums = field(default_factory=dict)
    edges: bytes = b""
    """The bytes in the first and last page, which other allocations share."""
    rest: int = 0


class WrittenPages:
    """Checksums are kept by address, so they hold whichever array uses that memory."""

    def __init__(self) -> None:
        self._watches: dict[tuple[int, int], _Watch] = {}
        self.trusted = True
        """Turned off while a full snapshot checks the incremental one."""

    def checksums(self, start: int, end: int, *, mapped: bool) -> Checksums | None:
        """Return those checksums of this memory that still hold, for the caller to add to. `None` if unwatched."""
        if not self.trusted or (pagemap := _pagemap()) is None:
            return None
        watch = self._watches.pop((start, end), None)
        if watch is None:
            # A scan takes the news of a write away from every other watch of those pages.
            apart = [item for item in self._watches.items() if item[0][1] <= start or item[0][0] >= end]
            self._watches, watch = dict(apart[-_MOST_WATCHES:]), _Watch()
        self._watches[start, end] = watch
        if watch.rest:
            watch.rest -= 1
            return None
        try:
            self._forget_written(pagemap, watch, start, end, mapped)
        except OSError:  # The memory was freed and allocated again, or is of a kind that cannot be watched.
            del self._watches[start, end]
            return None
        return None if watch.rest else watch.checksums

    def _forget_written(self, pagemap: int, watch: _Watch, start: int, end: int, mapped: bool) -> None:
        low, high = -(-start // mmap.PAGESIZE) * mmap.PAGESIZE, end // mmap.PAGESIZE * mmap.PAGESIZE
        edges = ctypes.string_at(start, low - start) + ctypes.string_at(high, end - high)
        if not watch.checksums:
            _register(low, high)
            _scan(pagemap, low, high, protect=True)
            watch.edges = edges
            return
        written = _scan(pagemap, low, high, protect=False, mapped=mapped)
        if sum(stop - first for first, stop in written) > (high - low) // 2:
            # The first write to a protected page is slow, so leave an array that is being rewritten alone.
            watch.checksums, watch.rest = {}, _LOOKS_AT_REST
            return
        if written:
            _scan(pagemap, written[0][0], written[-1][1], protect=True)
        if edges != watch.edges:
            watch.edges, written = edges, [(start, low + 1), *written, (high - 1, end)]
        ends = [stop for _, stop in written]
        for key in list(watch.checksums) if written else ():
            if (at := bisect_right(ends, key[0])) < len(ends) and written[at][0] < key[1]:
                del watch.checksums[key]


@lru_cache(16)
def _spans(rows: tuple[tuple[int, int], ...]) -> list[tuple[int, int]]:
    """Where each chunk starts and ends, for rows that are given by address and size."""
    return [span for start, size in rows for span in pairwise([*range(start, start + size, CHUNK_BYTES), start + size])]


def write(writer: EntryWriter, rows: list[tuple[int, memoryview]], known: Checksums) -> int:
    """Write a part from rows of memory, each given with its address, and hash only the chunks that are not `known`."""
    by_address = sorted(rows, key=itemgetter(0))
    spans = _spans(tuple((address, len(raw)) for address, raw in rows))

    def memory(span: tuple[int, int]) -> memoryview:
        address, raw = by_address[bisect_right(by_address, span[0], key=itemgetter(0)) - 1]
        return raw[span[0] - address : span[1] - address]

    new = list(filterfalse(known.__contains__, spans))
    for span, checksum in zip(new, checksums_of(list(map(memory, new))), strict=True):
        known[span] = checksum, span[1] - span[0]
    return writer.add_hashed(list(map(known.__getitem__, spans)), lambda at: memory(spans[at]))
