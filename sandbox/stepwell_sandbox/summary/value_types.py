"""Telling what a value is without importing its library or running its code."""

import dataclasses
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice
from types import MappingProxyType, SimpleNamespace
from typing import Any

_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
MAPPINGS: tuple[Any, ...] = (dict, MappingProxyType)
SETS: tuple[Any, ...] = (set, frozenset)
COLLECTIONS: tuple[Any, ...] = (list, tuple, deque, *SETS, *_VIEWS)
_LARGE = 10_000


def is_a(value: Any, module: str, *names: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and any(issubclass(type(value), getattr(library, name, ())) for name in names)


def is_array(value: Any) -> bool:
    return is_a(value, "numpy", "ndarray")


def is_grid(value: Any) -> bool:
    return (
        is_a(value, "pandas", "DataFrame", "Series")
        or is_a(value, "polars", "DataFrame", "Series")
        or is_a(value, "pyarrow", "Table", "RecordBatch")
    )


def type_name(value: Any) -> str:
    """The name of a value's type, with its package if it could be taken for a type of pandas or Python."""
    kind = type(value)
    package = str(kind.__module__).partition(".")[0]
    if package in ("polars", "pyarrow", "torch") or (package == "numpy" and kind.__name__ == "bool"):
        return f"{package}.{kind.__name__}"
    return "None" if value is None else kind.__name__


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of an instance, where showing them is better or safer than calling its `__repr__`."""
    kind = type(value)
    if issubclass(kind, tuple):
        return dict(zip(kind._fields, value, strict=True)) if hasattr(kind, "_fields") else None
    if dataclasses.is_dataclass(kind):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(kind) if f.repr}
    if kind is SimpleNamespace or is_a(value, "pydantic.main", "BaseModel"):
        return dict(vars(value))
    if kind.__module__ != "__main__" or issubclass(kind, (*MAPPINGS, *COLLECTIONS, str, bytes)):
        return None
    state = dict(islice(getattr(value, "__dict__", {}).items(), 200))
    has_own_repr = any("__repr__" in vars(base) for base in kind.__mro__[:-1])
    return state if not has_own_repr or any(map(_is_large, state.values())) else None


def _is_large(value: Any) -> bool:
    return issubclass(type(value), (*MAPPINGS, *COLLECTIONS)) and len(value) > _LARGE


def ends(items: Any, count: int) -> tuple[list[Any], list[Any]]:
    """Up to `count` items from the front and, if there are more, up to `count` from the back, last first."""
    front = list(islice(items, count))
    rest = min(count, len(items) - len(front))
    if isinstance(items, SETS):
        return front, []
    return front, list(islice(reversed(items), rest))


def sample(items: Any, count: int) -> list[Any]:
    if type(items) in (list, tuple) and len(items) > count:
        return [items[at] for at in spread(len(items), count)]
    front, back = ends(items, count // 2)
    return front + back


def spread(length: int, count: int) -> Sequence[int]:
    """Positions from first to last, evenly apart."""
    return range(length) if length <= count else [i * (length - 1) // (count - 1) for i in range(count)]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def clip(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    tail = max(room - 3, 0) // 3
    return f"{text[: max(room - 3 - tail, 1)]}...{text[len(text) - tail :]}"


def listed(parts: Iterable[str], total: int, room: int) -> str:
    """As many of `parts` as fit, then how many more there are."""
    shown: list[str] = []
    for part in parts:
        room -= len(part) + 2
        if room < 0 and shown:
            break
        shown.append(part)
    return ", ".join(shown + ([f"... {total - len(shown):,} more"] if len(shown) < total else []))
