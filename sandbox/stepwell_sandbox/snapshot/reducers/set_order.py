"""Keeps the order in which a set yields its items, which `random.sample(list(ids), n)` and printing depend on.

That order comes from the history of the set's hash table, and pickle keeps only the items. No Python operation places
an item in a chosen slot, so the table is read and written through CPython's own structure.
"""

import ctypes
from collections.abc import Iterable
from functools import cache
from itertools import compress, repeat
from typing import Any

_EMPTY, _ITEM, _DELETED = range(3)
_WORD = ctypes.sizeof(ctypes.c_ssize_t)
_SMALL_SLOTS = 8
_CHEAP_TO_COPY = 1000


class _SetObject(ctypes.Structure):
    """`PySetObject`. Each slot of the table is two words: the address of an item, and its hash."""

    _fields_ = (
        ("header", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask", "table", "hash", "finger")),
        ("small_table", ctypes.c_ssize_t * (2 * _SMALL_SLOTS)),
    )


def _words(address: int, slots: int) -> memoryview:
    return memoryview((ctypes.c_char * (2 * _WORD * slots)).from_address(address)).cast("B").cast("q")


def _table(items: object) -> memoryview:
    fields = _SetObject.from_address(id(items))
    return _words(fields.table, fields.mask + 1)


@cache
def _deleted_marker() -> int | None:
    """Return the address that marks a deleted slot, or `None` if this Python's sets are laid out otherwise."""
    probe = {1, 2}
    probe.remove(2)
    fields = _SetObject.from_address(id(probe))
    expected = (2, 1, _SMALL_SLOTS - 1, id(probe) + _SetObject.small_table.offset)
    if set.__basicsize__ < ctypes.sizeof(fields) or (fields.fill, fields.used, fields.mask, fields.table) != expected:
        return None
    return _table(probe)[4] if _table(probe)[2:4].tolist() == [id(1), 1] else None


def _base(items: object) -> Any:
    return set if isinstance(items, set) else frozenset


def layouts(objects: Iterable[Any]) -> list[tuple[Any, list[Any], bytes, int]]:
    """Describe the table of each set among `objects` that would be loaded in another order."""
    found = []
    for obj in objects:
        if issubclass(type(obj), set | frozenset) and (deleted := _deleted_marker()):
            items, fields = list(_base(obj).__iter__(obj)), _SetObject.from_address(id(obj))
            if len(items) < _CHEAP_TO_COPY and fields.fill == fields.used and not fields.finger:
                rebuilt = set(items)
                if list(rebuilt) == items and _SetObject.from_address(id(rebuilt)).mask == fields.mask:
                    continue
            slots = bytes(map({0: _EMPTY, deleted: _DELETED}.get, _table(obj)[::2], repeat(_ITEM)))
            found.append((obj, items, slots, fields.finger))
    return found


def restore_layout(obj: Any, items: list[Any], slots: bytes, finger: int) -> None:
    """Move a loaded set's items to their saved slots. Items that hash by address cannot go there, and stay."""
    base, deleted = _base(obj), _deleted_marker()
    own = {item: item for item in base.__iter__(obj)}
    fields = _SetObject.from_address(id(obj))
    ordered = [own.pop(item) for item in items if item in own]
    if deleted is None or not fields.used == len(ordered) == slots.count(_ITEM):
        return
    table = memoryview(bytearray(2 * _WORD * len(slots))).cast("q")
    places = compress(range(0, len(table), 2), slots)
    remaining = iter(ordered)
    for at in places:
        if slots[at // 2] == _ITEM:
            item = next(remaining)
            table[at], table[at + 1] = id(item), hash(item)
        else:
            table[at], table[at + 1] = deleted, -1
    before = memoryview(_table(obj).tobytes()).cast("q"), fields.fill, fields.finger
    _install(fields, table, len(slots) - slots.count(_EMPTY), finger)
    if not all(map(base.__contains__, repeat(obj), ordered)):
        _install(fields, *before)


def _install(fields: _SetObject, table: memoryview, fill: int, finger: int) -> None:
    """Replace a set's table by one with the same items, so that no reference count changes."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.c_size_t)(("PyMem_Malloc", ctypes.pythonapi))
    free = ctypes.PYFUNCTYPE(None, ctypes.c_ssize_t)(("PyMem_Free", ctypes.pythonapi))
    small, old, count = ctypes.addressof(fields) + _SetObject.small_table.offset, fields.table, len(table) // 2
    new = small if count == _SMALL_SLOTS else allocate(table.nbytes)
    if not new:
        raise MemoryError
    _words(new, count)[:] = table
    fields.table, fields.mask, fields.fill, fields.finger = new, count - 1, fill, finger
    if old != small:
        free(old)
