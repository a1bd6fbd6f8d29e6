"""The structure of nested values, from a sample, with none of their data."""

import re
from collections import Counter
from typing import Any

from stepwell_sandbox.summary import grids, value_types
from stepwell_sandbox.summary.value_types import listed, type_name

_SAMPLE = 40
_MAX_DEPTH = 4
_MAX_FIELDS = 60
_FIELD_NAME = re.compile(r"[$@#]?[^\W\d][\w .()/%-]{0,39}")


def shape(value: Any, room: int) -> str:
    """The structure of a value, such as `list[{'id': int}]`; empty if that would only repeat its type."""
    found = _ShapeWalk().union([value], room, 0)
    return "" if found == type_name(value) else value_types.clip(found, 2 * room)


class _ShapeWalk:
    def __init__(self) -> None:
        self.visits = 4000

    def union(self, values: list[Any], room: int, depth: int) -> str:
        """One description for values that stand in the same place."""
        self.visits -= len(values)
        groups: dict[type, list[Any]] = {}
        for value in values:
            groups.setdefault(type(value), []).append(value)
        alike = sorted(groups.values(), key=lambda group: group[0] is None)[:5]
        return " | ".join(self._alike(group, room, depth) for group in alike)

    def _alike(self, values: list[Any], room: int, depth: int) -> str:
        first, name = values[0], type_name(values[0])
        if depth >= _MAX_DEPTH or self.visits < 0:
            return name
        if grid := grids.grid_of(first):
            size = f"{grids.size(grid)}; " if len(values) == 1 else "the first has "
            return f"{name}({size}{grids.shape(grid, room)})"
        if value_types.is_array(first):
            return f"{name}[{first.dtype}]"
        if value_types.fields_of(first) is not None:
            fields = self._fields([value_types.fields_of(value) or {} for value in values], "{}", room, depth)
            return f"{name}({fields})"
        if isinstance(first, value_types.MAPPINGS):
            return self._mappings(values, name, room, depth)
        if type(first) is tuple and 0 < len(first) <= 6 and all(len(value) == len(first) for value in values):
            places = (self.union(list(place), room // 2, depth + 1) for place in zip(*values, strict=True))
            return f"tuple[{', '.join(places)}]"
        if isinstance(first, value_types.COLLECTIONS) and (items := _pooled(values)):
            return f"{name}[{self.union(items, room, depth + 1)}]"
        return name

    def _mappings(self, values: list[Any], name: str, room: int, depth: int) -> str:
        if _are_records(values):
            return "{" + self._fields(values, "{!r}", room, depth) + "}"
        pairs = _pooled([value.items() for value in values])
        if not pairs:
            return name
        keys, items = (self.union(list(side), room, depth + 1) for side in zip(*pairs, strict=True))
        return f"{name}[{keys}, {items}]"

    def _fields(self, records: list[Any], label: str, room: int, depth: int) -> str:
        fields: dict[str, list[Any]] = {}
        for record in records:
            for key, item in record.items():
                fields.setdefault(key, []).append(item)
        share = max(room // max(len(fields), 1), room // 3)
        parts = (
            f"{label.format(key)}{'?' * (len(items) < len(records))}: {self.union(items, share, depth + 1)}"
            for key, items in fields.items()
        )
        return listed(parts, len(fields), room)


def _pooled(collections: list[Any]) -> list[Any]:
    each = max(_SAMPLE // len(collections), 2)
    return [item for collection in collections for item in value_types.sample(collection, each)]


def _are_records(mappings: list[Any]) -> bool:
    """Whether keys name fields, as opposed to being data themselves, such as customers or words."""
    if any(len(mapping) > _MAX_FIELDS or isinstance(mapping, Counter) for mapping in mappings):
        return False
    keys = Counter(key for mapping in mappings for key in mapping)
    if not keys or not all(type(key) is str for key in keys):
        return False
    items = [item for item in mappings[0].values() if item is not None]
    if len(mappings) == 1 and items and all(map(value_types.is_grid, items)):
        return all(len(key) <= 60 for key in keys)  # The sheets of a workbook.
    if not all(map(_FIELD_NAME.fullmatch, keys)):
        return False
    if len(mappings) > 1:
        return keys.total() >= len(keys) * max(len(mappings) / 3, 1.5)
    return len({"number" if isinstance(item, int | float) else type(item) for item in items}) > 1
