"""Cuts the bytes of an entry into chunks, sends those that the host lacks, and reads them back."""

import io
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from operator import itemgetter

from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from stepwell_sandbox.snapshot.contract import FORMAT, ChunkIO, Entry, Piece
from stepwell_sandbox.wire.constants import CHUNK_BYTES, INLINE_BYTES

_BATCH_BYTES = 8 * CHUNK_BYTES
_HASHED_TOGETHER = 24
_SHORTEST_CUT = 96 << 10
_PROTO, _FRAME = 0x80, 0x95
_BATCH_END = b"e("  # APPENDS, MARK: pickle writes it after every thousandth item of a list
_DICT_BATCH_END = b"u("
Pieces = list[tuple[str, int]]
"""The checksum and the size of each chunk of a part."""
_CHECKSUM, _SIZE = itemgetter(0), itemgetter(1)


class HostFailed(BaseException):
    """Carries a host error through pickling, where an `Exception` means "cannot be pickled"."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class ChunkSender:
    """Sends chunks to the host in batches, skipping those that `entries` show it to have."""

    def __init__(self, host: ChunkIO, entries: Iterable[Entry] = ()) -> None:
        self._host = host
        self._keys: dict[str, str] = {}
        self._waiting: dict[str, Piece] = {}
        self._waiting_bytes = 0
        for entry in entries:
            self._keys.update(zip(entry["meta"].get("sums", ()), entry["chunks"], strict=False))

    def add(self, checksum: str, piece: Piece) -> None:
        if checksum not in self._keys:
            self._waiting[checksum] = piece
            self._waiting_bytes += len(piece)
            if self._waiting_bytes >= _BATCH_BYTES:
                self._send()

    def lacking(self, checksums: Iterable[str]) -> list[int]:
        """The places of those that it has neither sent nor been given."""
        keys, waiting = self._keys, self._waiting
        return [at for at, checksum in enumerate(checksums) if checksum not in keys and checksum not in waiting]

    def keys(self, checksums: list[str]) -> list[str]:
        self._send()
        return list(map(self._keys.__getitem__, checksums))

    def _send(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        if waiting:
            try:
                self._keys.update(zip(waiting, self._host.put(list(waiting.values())), strict=True))
            except Exception as error:
                raise HostFailed(error) from None


class EntryWriter:
    """Collects the parts of one entry. Without a sender it only takes their checksums."""

    def __init__(self, sender: ChunkSender | None) -> None:
        self._sender = sender
        self._parts: list[Pieces] = []
        self.inline = b""

    def start(self) -> int:
        self._parts.append([])
        return len(self._parts) - 1

    def extend(self, part: int, piece: Piece, checksum: str = "") -> None:
        checksum = checksum or xxh3_128_hexdigest(piece)
        self._parts[part].append((checksum, len(piece)))
        if self._sender is not None:
            self._sender.add(checksum, piece)

    def add(self, pieces: Iterable[Piece]) -> int:
        part, rest = self.start(), iter(pieces)
        while batch := list(islice(rest, _HASHED_TOGETHER)):
            for piece, checksum in zip(batch, checksums_of(batch), strict=True):
                self.extend(part, piece, checksum)
        return part

    def add_bytes(self, data: Piece) -> int:
        return self.add(slices(memoryview(data)))

    def knows(self, pieces: Pieces) -> bool:
        """Whether a part can be made of these chunks without their bytes."""
        return self._sender is None or not self._sender.lacking(map(_CHECKSUM, pieces))

    def add_known(self, pieces: Pieces) -> int | None:
        if not self.knows(pieces):
            return None
        self._parts.append(pieces)
        return len(self._parts) - 1

    def add_hashed(self, pieces: Pieces, bytes_at: Callable[[int], Piece]) -> int:
        """Add a part whose checksums are known, and read only those of its chunks that the host lacks."""
        self._parts.append(pieces)
        if sender := self._sender:
            for at in sender.lacking(map(_CHECKSUM, pieces)):
                sender.add(pieces[at][0], bytes_at(at))
        return len(self._parts) - 1

    def pieces(self, part: int) -> Pieces:
        return self._parts[part]

    def size(self) -> int:
        return len(self.inline) + sum(map(_SIZE, chain.from_iterable(self._parts)))

    def _sums(self) -> list[str]:
        return list(map(_CHECKSUM, chain.from_iterable(self._parts)))

    def digest(self) -> str:
        return _digest(self.inline, self._sums())

    def entry(self, **meta: object) -> Entry:
        sums = self._sums()
        sizes = [list(map(_SIZE, part)) for part in self._parts]
        if sums:
            meta |= {"parts": sizes, "sums": sums}
        return {
            "size": self.size(),
            "inline": self.inline,
            "chunks": [] if self._sender is None else self._sender.keys(sums),
            "meta": {"format": FORMAT, **meta},
        }


def checksums_of(pieces: Sequence[Piece]) -> list[str]:
    """One core cannot read memory as fast as it can hash, so a second takes half of a large batch."""
    half = len(pieces) // 2
    later: list[str] = []
    if sum(map(len, pieces)) < _BATCH_BYTES:
        return list(map(xxh3_128_hexdigest, pieces))
    helper = threading.Thread(target=later.extend, args=(map(xxh3_128_hexdigest, pieces[half:]),))
    try:
        helper.start()
    except RuntimeError:  # The cell has used up its threads or its memory.
        return list(map(xxh3_128_hexdigest, pieces))
    try:
        earlier = list(map(xxh3_128_hexdigest, pieces[:half]))
    finally:
        helper.join()
    return earlier + later


def _digest(inline: bytes, sums: Iterable[str]) -> str:
    return xxh3_128_hexdigest(bytes(inline) + "".join(sums).encode())


def digest_of(entry: Entry) -> str:
    return _digest(entry["inline"], entry["meta"].get("sums", ()))


def inline_entry(data: bytes = b"", **meta: object) -> Entry:
    return {"size": len(data), "inline": data, "chunks": [], "meta": {"format": FORMAT, **meta}}


def bytes_entry(data: bytes, host: ChunkIO, **meta: object) -> Entry:
    if len(data) <= INLINE_BYTES:
        return inline_entry(data, **meta)
    writer = EntryWriter(ChunkSender(host))
    writer.add_bytes(data)
    return writer.entry(**meta)


def slices(view: memoryview) -> Iterator[memoryview]:
    return (view[at : at + CHUNK_BYTES] for at in range(0, len(view), CHUNK_BYTES))


class PickleSink:
    """The file that a pickler writes to.

    Cuts fall where the content says, not at fixed offsets, so an edit in the middle of a long list
    leaves the later chunks as they were. Frames would defeat that, and are optional, so they are dropped.
    """

    def __init__(self, writer: EntryWriter) -> None:
        self._writer = writer
        self._part: int | None = None
        self._pending = bytearray()
        self._searched = _SHORTEST_CUT
        self._first = True
        self._payload_follows = False

    def start_pickle(self, opcodes: bytes = b"") -> None:
        """Expect a pickle to begin, and put `opcodes` before it."""
        self._pending += opcodes
        self._first, self._payload_follows = True, False

    def write(self, data: Piece) -> None:
        view = memoryview(data).cast("B")
        if self._payload_follows:
            self._payload_follows = False
            self._cut(len(self._pending))
            for piece in slices(view):
                self._emit(piece)
            return
        if self._first and view[0] == _PROTO:
            self._pending += view[:2]
            view, self._first = view[2:], False
        framed = 0
        if view[0] == _FRAME:
            framed, view = int.from_bytes(view[1:9], "little"), view[9:]
        # A large string or buffer comes in a write of its own; its header ends the write before it.
        self._payload_follows = len(view) > framed
        self._pending += view
        while end := self._next_cut():
            self._cut(end)

    def close(self, keep: int) -> bytes | int:
        """Return the pickle itself if it has at most `keep` bytes, or else the number of its part."""
        if self._part is None and len(self._pending) <= keep:
            return bytes(self._pending)
        self._cut(len(self._pending))
        assert self._part is not None
        return self._part

    def _next_cut(self) -> int:
        pending = self._pending
        stop = min(len(pending), CHUNK_BYTES) - 32
        if stop > self._searched:
            cuts = [at for anchor in (_BATCH_END, _DICT_BATCH_END) if (at := self._find(anchor, stop))]
            if cuts:
                return min(cuts)
            self._searched = stop - 1
        return CHUNK_BYTES if len(pending) >= CHUNK_BYTES else 0

    def _find(self, anchor: bytes, stop: int) -> int:
        at = self._searched
        while (at := self._pending.find(anchor, at, stop) + 1) > 0:
            if xxh3_64_intdigest(self._pending[at : at + 32]) % 4 == 0:
                break
        return at

    def _cut(self, end: int) -> None:
        if end:
            self._emit(self._pending[:end])
            del self._pending[:end]
        self._searched = _SHORTEST_CUT

    def _emit(self, piece: Piece) -> None:
        if self._part is None:
            self._part = self._writer.start()
        self._writer.extend(self._part, piece)


class EntryReader:
    """Reads the parts of one entry."""

    def __init__(self, entry: Entry, host: ChunkIO) -> None:
        self._host = host
        self._keys: list[str] = list(entry["chunks"])
        self._sizes: list[list[int]] = entry["meta"].get("parts", [])
        self._sums: list[str] = entry["meta"].get("sums", [])
        self._starts = [0, *accumulate(map(len, self._sizes))]

    def sizes(self, part: int) -> list[int]:
        return self._sizes[part]

    def part_keys(self, part: int) -> list[str]:
        return self._keys[self._starts[part] : self._starts[part + 1]]

    def checksums(self, part: int) -> list[str]:
        return self._sums[self._starts[part] : self._starts[part + 1]]

    def read_into(self, part: int, target: memoryview) -> None:
        if len(target):
            self._host.read_into(self.part_keys(part), target)

    def read(self, part: int) -> bytearray:
        data = bytearray(sum(self._sizes[part]))
        self.read_into(part, memoryview(data))
        return data

    def open(self, part: int) -> io.BufferedReader:
        return io.BufferedReader(_ChunkStream(self._pieces(part)), 1 << 18)

    def _pieces(self, part: int) -> Iterator[bytearray]:
        keys, sizes = self.part_keys(part), self._sizes[part]
        for at in range(0, len(keys), 8):
            data = bytearray(sum(sizes[at : at + 8]))
            self._host.read_into(keys[at : at + 8], memoryview(data))
            yield data


class _ChunkStream(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytearray]) -> None:
        self._pieces = pieces
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: memoryview) -> int:  # type: ignore[override]
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        count = min(len(target), len(self._rest))
        target[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def read_whole(entry: Entry, host: ChunkIO) -> bytearray:
    """Return an entry's inline bytes followed by all of its chunks."""
    data = bytearray(entry["size"])
    start = len(entry["inline"])
    data[:start] = entry["inline"]
    if entry["chunks"]:
        host.read_into(entry["chunks"], memoryview(data)[start:])
    return data
