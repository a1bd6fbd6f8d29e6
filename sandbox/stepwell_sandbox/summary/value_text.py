"""A value as text: all of it if it fits, or else both ends. The work is bounded by the room given."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stepwell_sandbox.summary import value_types
from stepwell_sandbox.summary.value_types import clip, type_name

_ADDRESS = re.compile(r"(?: object)? at 0x[0-9a-fA-F]+|\b0x[0-9a-f]{11,16}\b")
_BRACKETS: dict[Any, str] = {list: "[]", tuple: "()", set: "{}", dict: "{}"}
_MAX_INT_BITS = 3400
_MAX_DEPTH = 40
_MIN_ROOM = 24


class _NoRoom(Exception):
    pass


@dataclass
class _Container:
    opening: str
    closing: str
    items: Any
    link: str = ""
    """What joins key and value, if the items are pairs."""


def whole(value: Any, room: int) -> str | None:
    """All of the value, or `None` if it does not fit or text cannot show all of it."""
    try:
        return _whole(value, room, 0)
    except _NoRoom:
        return None


def brief(value: Any, room: int) -> str:
    """About `room` characters, with `...` wherever something is left out."""
    container = _container(value)
    if container is None:
        return _leaf(value, room)[0]
    if (text := whole(value, room)) is not None:
        return text
    if room < _MIN_ROOM:
        return f"{container.opening}...{container.closing}"
    return container.opening + ", ".join(_both_ends(container, room - 8)) + container.closing


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def _whole(value: Any, room: int, depth: int) -> str:
    container = _container(value)
    if container is None:
        text, complete = _leaf(value, room)
        if not complete:
            raise _NoRoom
        return text
    if depth > _MAX_DEPTH or 3 * len(container.items) > room:
        raise _NoRoom
    parts = []
    room -= len(container.opening) + len(container.closing)
    for item in container.items:
        key = ""
        if container.link:
            key, item = _key(container, item[0], room, whole_only=True), item[1]
        parts.append(key + _whole(item, room - len(key), depth + 1))
        room -= len(parts[-1]) + 2
    if room + (2 if parts else 0) < 0:
        raise _NoRoom
    return container.opening + ", ".join(parts) + container.closing


def _key(container: _Container, key: Any, room: int, *, whole_only: bool = False) -> str:
    if container.link == "=":
        return f"{key}="
    return (_whole(key, room, 0) if whole_only else brief(key, room)) + container.link


def _both_ends(container: _Container, room: int) -> list[str]:
    total = len(container.items)
    # Every key of a record is worth showing; of a long run, a few items show the pattern.
    slots = total if container.link and total <= room // 30 else min(total, 3 if room > 150 else 2)
    share = room // max(slots, 1)
    front, back = value_types.ends(container.items, max(slots, 5))
    if len(front) + len(back) == total:
        everything = front + back[::-1]
        front, back = everything[: (total + 1) // 2], everything[(total + 1) // 2 :][::-1]
    shown: tuple[list[str], list[str]] = ([], [])
    for side, item in _alternate(front, back):
        key = _key(container, item[0], min(share, 60)) if container.link else ""
        text = key + brief(item[1] if container.link else item, max(share - len(key) - 2, 8))
        room -= len(text) + 2
        if room < 0 and shown[0]:
            break
        shown[side].append(text)
    gap = ["..."] if len(shown[0]) + len(shown[1]) < total else []
    return shown[0] + gap + shown[1][::-1]


def _alternate(front: list[Any], back: list[Any]) -> Iterator[tuple[int, Any]]:
    for position, item in enumerate(front):
        yield 0, item
        if position < len(back):
            yield 1, back[position]


def _container(value: Any) -> _Container | None:
    kind = type(value)
    if kind in (str, int, float, bool) or value is None:
        return None
    if (fields := value_types.fields_of(value)) is not None:
        return _Container(f"{kind.__name__}(", ")", fields.items(), "=")
    if value_types.is_array(value) and value.ndim:
        return _Container("[", "]", value.A if kind.__name__ == "matrix" else value)
    if value_types.is_a(value, "pandas", "Index"):
        return _Container("[", "]", _Positions(value))
    mapping = issubclass(kind, value_types.MAPPINGS)
    if not mapping and not issubclass(kind, value_types.COLLECTIONS):
        return None
    inner = "{}" if mapping or issubclass(kind, value_types.SETS) else "[]"
    named = (f"{kind.__name__}({inner[0]}", f"{inner[1]})")
    opening, closing = tuple(_BRACKETS.get(kind, named))
    if kind is tuple and len(value) == 1:
        closing = ",)"
    if issubclass(kind, value_types.SETS):
        return _Container(opening, closing, _ordered(value)) if value else _Container(f"{kind.__name__}(", ")", ())
    return _Container(opening, closing, value.items() if mapping else value, ": " if mapping else "")


class _Positions:
    """Reads an index item by item; its own iterator may first build all of them."""

    def __init__(self, index: Any) -> None:
        self.index = index

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, position: int) -> Any:
        return self.index[position]


def _ordered(members: Any) -> Any:
    """Sort a small set, since its order can change when it is restored, and the prompt should not."""
    sortable = len(members) <= 1000 and set(map(type, members)) in ({str}, {int}, {float})
    return sorted(members) if sortable else members


def _leaf(value: Any, room: int) -> tuple[str, bool]:
    """The text of a value that has no items, and whether that is all of it."""
    kind = type(value)
    if issubclass(kind, str | bytes | bytearray) and (kind.__module__ in ("builtins", "numpy") or len(value) > room):
        return _quoted(value, room)
    if issubclass(kind, int) and value.bit_length() > _MAX_INT_BITS:
        return f"<int of about {int(value.bit_length() * 0.30103) + 1:,} digits>", False
    if value_types.is_grid(value):
        return f"<{type_name(value)} {' x '.join(f'{n:,}' for n in value.shape)}>", False
    if issubclass(kind, io.IOBase) and isinstance(name := getattr(value, "name", None), str):
        return clip(f"<{'closed' if value.closed else 'open'} file {name!r}>", room), False
    if hasattr(kind, "__next__") or "duckdb" in str(kind.__module__):  # A relation's repr runs its query.
        return f"<{type_name(value)}>", False
    try:
        text = str(value) if value_types.is_a(value, "numpy", "generic", "ndarray") else repr(value)
    except (Exception, SystemExit) as error:
        return f"<{type_name(value)}: its __repr__ raised {type(error).__name__}>", False
    if len(text) > 4 * room + 200:
        text = clip(text, 4 * room + 200)
    if kind.__module__ != "builtins" or "<" in text:
        text = without_addresses(text).replace("<__main__.", "<")
    opaque = "..." in text or (text.startswith("<") and text != "<NA>" and not value_types.is_a(value, "enum", "Enum"))
    return clip(text, room), len(text) <= room and not opaque


def _quoted(value: Any, room: int) -> tuple[str, bool]:
    show = str.__repr__ if isinstance(value, str) else lambda part: repr(bytes(part))
    if len(value) <= room and len(text := show(value)) <= room:
        return text, True
    tail = max(room // 3, 4)
    head = max(room - tail, 8)
    opening, ending = show(value[:head]), show(value[-tail:])
    return f"{opening[: min(head, len(opening)) - 1]}...{ending[max(len(ending) - tail, 2) :]}", False
