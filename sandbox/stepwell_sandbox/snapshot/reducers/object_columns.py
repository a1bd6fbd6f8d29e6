"""A frame's columns of Python objects. One that holds the same immutable objects as before is not pickled again."""

import weakref
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_128_digest

from stepwell_sandbox.snapshot import long_collections
from stepwell_sandbox.snapshot.pickling import CallOnLoad, SnapshotContext, ValuePickler
from stepwell_sandbox.snapshot.type_checks import ATOMS, is_immutable, is_plain_leaf


@dataclass
class _KnownColumn:
    addresses: bytes
    """A checksum of the addresses of its objects."""
    objects: Any
    """A copy of the column, which stops other objects from taking those addresses."""
    segments: long_collections.Segments = field(default_factory=list)


def _known(context: SnapshotContext, column: Any) -> _KnownColumn | None:
    """Return what is known of a long column of plain values, or `None` for any other column."""
    if len(column) < long_collections.LONG:
        return None
    key, columns = (column.__array_interface__["data"][0], len(column)), context.columns
    addresses = xxh3_128_digest(column if column.flags.c_contiguous else column.tobytes())
    if key in columns and columns[key] and columns[key].addresses == addresses:
        known: _KnownColumn = columns[key]
        return known
    if key not in columns:
        weakref.finalize(column if column.base is None else column.base, columns.pop, key, None).atexit = False
    plain = all(map(is_plain_leaf, set(map(type, column)) - ATOMS))
    found = columns[key] = _KnownColumn(addresses, column.copy()) if plain else None
    return found


def is_plain(context: SnapshotContext, column: Any) -> bool:
    return _known(context, column) is not None or all(map(is_immutable, set(map(type, column))))


def save(pickler: ValuePickler, column: Any) -> object:
    """A column of plain values is pickled by itself. Other objects may have aliases outside the frame."""
    if known := _known(pickler.context, column):
        parts = long_collections.reuse_segments(pickler, len(column), known.segments)
        parts = parts or long_collections.write_segments(pickler, [column.tolist()], known.segments)
        return CallOnLoad(long_collections.read_segments, pickler.loader, range(parts[0], parts[-1] + 1))
    return pickler.apart(column.tolist()) if is_plain(pickler.context, column) else pickler.shared(column.tolist())
