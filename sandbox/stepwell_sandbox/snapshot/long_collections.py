"""Long lists and dicts of plain data, such as a million records, which are saved in independent segments.

Pickle remembers every object that it writes, which takes as much memory as the data, and one inserted item shifts all
the bytes after it. Items that share no container need no such memory. So each segment is a pickle of its own, its
borders follow the content, and a segment that a cell cannot have changed is not pickled again.
"""

import gc
import pickle
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Any

from xxhash import xxh3_64_intdigest

from stepwell_sandbox.snapshot.chunks import Pieces
from stepwell_sandbox.snapshot.name_use import reference_counts
from stepwell_sandbox.snapshot.pickling import EntryLoader, ValuePickler
from stepwell_sandbox.snapshot.type_checks import ATOMS, is_frozen, is_plain_leaf

LONG = 2048
SEGMENT_BYTES = 128 << 10
BLOCK_ITEMS = 4096
_CONTAINERS = frozenset({list, dict, tuple})
_SAMPLE_ITEMS = 16
_LARGE_TEXT = 4096
_MOST_IN_A_LEVEL = 2_000_000
_DEEPEST = 30

Segments = list[tuple[int, Pieces]]
"""For each segment, the position at which it ends and the chunks of its pickle."""


@dataclass
class CollectionScan:
    """What is known of a long collection whose items are trees of plain data. It holds no reference to them."""

    length: int = 0
    blocks: list[tuple[int, int, "array[int]"]] = field(default_factory=list)
    """For each run of `BLOCK_ITEMS` items, the lowest id of a container in it, the highest, and all of them."""
    leaf_types: set[type] = field(default_factory=set)
    segments: Segments = field(default_factory=list)

    def find(self, ids: set[int]) -> dict[int, set[int]]:
        """Return those of `ids` that are inside the collection, by block."""
        ordered, found = sorted(ids), {}
        for at, (lowest, highest, block) in enumerate(self.blocks if ids else ()):
            near = ordered[bisect_left(ordered, lowest) : bisect_right(ordered, highest)]
            if near and (inside := (ids if len(near) > len(block) else set(near)).intersection(block)):
                found[at] = inside
        return found


def long_collections(values: Mapping[str, object]) -> list[Any]:
    """List the long lists and dicts that are among `values` or near their top, longest first."""
    found: dict[int, Any] = {}
    level: list[Any] = [values[name] for name in sorted(values)]
    for _ in range(3):
        containers = [value for value in level if type(value) is list or type(value) is dict]
        found |= {id(value): value for value in containers if len(value) >= LONG}
        small = (value for value in containers if len(value) < min(LONG, 32))
        level = [item for value in small for item in (value.values() if type(value) is dict else value)]
    return sorted(found.values(), key=lambda value: -len(value).bit_length())


def _columns(collection: Any) -> list[list[Any]]:
    """A list is its own single column. A dict has its keys and its values."""
    return [collection] if type(collection) is list else [list(collection), list(collection.values())]


def scan(collection: Any, earlier: CollectionScan | None) -> tuple[CollectionScan, set[int]] | None:
    """Scan a collection, or return `None` if its items are not trees of plain data.

    With `earlier`, the collection has at most grown since, and only its end is read. The second result has the ids of
    the containers read that something else refers to as well.
    """
    if earlier is None or len(collection) < earlier.length:
        earlier = CollectionScan()
    elif len(collection) == earlier.length:
        return earlier, set()
    whole = earlier.length // BLOCK_ITEMS
    kept = CollectionScan(blocks=earlier.blocks[:whole])
    closed = [segment for segment in earlier.segments if segment[0] < earlier.length]
    result = CollectionScan(len(collection), kept.blocks[:], set(earlier.leaf_types), closed)
    columns = _columns(collection)
    shared: set[int] = set()
    texts: set[int] = set()
    for start in range(whole * BLOCK_ITEMS, len(collection), BLOCK_ITEMS):
        ids = _scan_block(columns, start, result.leaf_types, shared, texts)
        if ids is None:
            return None
        result.blocks.append((min(ids, default=0), max(ids, default=0), array("Q", ids)))
    return None if kept.find(shared) or id(collection) in shared else (result, shared)


def _scan_block(
    columns: list[list[Any]], start: int, leaf_types: set[type], shared: set[int], texts: set[int]
) -> list[int] | None:
    ids: list[int] = []
    level = [*chain.from_iterable(column[start : start + BLOCK_ITEMS] for column in columns)]
    holders = len(columns)  # The items of a dict are also in its columns.
    for _ in range(_DEEPEST):
        kinds = set(map(type, level))
        for kind in kinds - ATOMS - _CONTAINERS - leaf_types:
            if not is_plain_leaf(kind):
                return None
            leaf_types.add(kind)
        # A large text that many items refer to would be stored again in every segment.
        if any(map(_is_large_text, level[:64])) and not _all_new(filter(_is_large_text, level), texts):
            return None
        if kinds.isdisjoint(_CONTAINERS):
            return ids
        if not kinds <= _CONTAINERS:
            level = list(compress(level, map(_CONTAINERS.__contains__, map(type, level))))
        counts = reference_counts(level)
        if max(counts) > holders:
            others = compress(level, map(holders.__lt__, counts))
            if not _all_new((node for node in others if type(node) is not tuple or not is_frozen(node)), shared):
                return None
        if sum(map(len, level)) > _MOST_IN_A_LEVEL:
            return None
        ids.extend(map(id, level))
        level, holders = gc.get_referents(*level), 1
    return None


def _is_large_text(value: Any) -> bool:
    return type(value) in (str, bytes) and len(value) > _LARGE_TEXT


def _all_new(objects: Iterable[object], seen: set[int]) -> bool:
    ids = list(map(id, objects))
    expected = len(seen) + len(ids)
    seen.update(ids)
    return len(seen) == expected


def _containers(columns: list[list[Any]], block: int) -> Iterator[Any]:
    """Yield the containers of a block in an order that a loaded copy has too. Stored positions count in it."""
    level = columns[-1][block * BLOCK_ITEMS : (block + 1) * BLOCK_ITEMS]
    while level := [item for item in level if type(item) in _CONTAINERS]:
        yield from level
        level = [item for node in level for item in (node.values() if type(node) is dict else node)]


def reuse_segments(pickler: ValuePickler, length: int, known: Segments) -> list[int]:
    """Return the parts of a collection all of whose segments are `known`, or else none."""
    writer = pickler.writer
    if known and known[-1][0] == length and all(writer.knows(pieces) for _, pieces in known):
        return [part for _, pieces in known if (part := writer.add_known(pieces)) is not None]
    return []


def write_segments(pickler: ValuePickler, columns: list[list[Any]], known: Segments) -> list[int]:
    """Write parallel lists in segments, and return the parts. `known` segments are reused, and new ones added."""
    parts: list[int] = []
    start = 0
    while start < len(columns[0]):
        at = len(parts)
        if at < len(known) and (part := pickler.writer.add_known(known[at][1])) is not None:
            end = known[at][0]
        else:
            end = _segment_end(columns, start)
            part = pickler.as_part([column[start:end] for column in columns])
            if at == len(known) and not pickler.needs.classes:  # A reused segment would not ask for its classes.
                known.append((end, pickler.writer.pieces(part)))
        parts.append(part)
        start = end
    return parts


def _segment_end(columns: list[list[Any]], start: int) -> int:
    """End at an item chosen by its content, so that the borders after an insertion fall where they did before."""
    sample = len(pickle.dumps([column[start : start + _SAMPLE_ITEMS] for column in columns], 5))
    spacing = 1 << max(0, (SEGMENT_BYTES // sample).bit_length() - 1)
    least, items = spacing * _SAMPLE_ITEMS, columns[0]
    for at in range(start + least, min(start + 2 * least, len(items))):
        if xxh3_64_intdigest(pickle.dumps(items[at], 5)) % spacing == 0:
            return at
    return min(start + 2 * least, len(items))


def read_segments(loader: EntryLoader, parts: Iterable[int], kind: type = list) -> Any:
    collection = kind()
    for part in parts:
        columns = loader.load(part, [])
        if kind is list:
            collection += columns[0]
        else:
            collection.update(zip(*columns, strict=True))
    return collection


def write(
    pickler: ValuePickler, collection: Any, scanned: CollectionScan, shared: Mapping[int, Set[int]]
) -> tuple[dict[str, Any], list[Any]]:
    """Write a collection. Return its metadata, and the objects in it that the entry's main pickle may refer to."""
    writer, known = pickler.writer, scanned.segments
    parts = reuse_segments(pickler, len(collection), known)
    columns = [] if parts and not shared else _columns(collection)
    parts = parts or write_segments(pickler, columns, known)
    meta: dict[str, Any] = {"type": type(collection).__name__, "first": parts[0], "count": len(parts)}
    objects, positions = [collection], array("q")
    for block, ids in sorted(shared.items()):
        found = {at: node for at, node in enumerate(_containers(columns, block)) if id(node) in ids}
        objects += found.values()
        positions.extend([-1 - block, *found])
    if positions:
        meta["shared"] = writer.add_bytes(positions.tobytes())
    return meta, objects


def read(loader: EntryLoader, meta: Mapping[str, Any]) -> list[Any]:
    """Load a collection, and return the objects that `write` did."""
    parts = range(meta["first"], meta["first"] + meta["count"])
    objects = [read_segments(loader, parts, list if meta["type"] == "list" else dict)]
    if "shared" in meta:
        columns, nodes = _columns(objects[0]), []
        for position in array("q", loader.parts.read(meta["shared"])):
            if position < 0:
                nodes = list(_containers(columns, -1 - position))
            else:
                objects.append(nodes[position])
    return objects
