"""Attributes that cells set on a library's modules and classes, or register with pandas."""

import importlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import compress, repeat
from operator import is_not
from types import ModuleType
from typing import Any

from stepwell_sandbox.importing import after_import
from stepwell_sandbox.snapshot.contract import Entry
from stepwell_sandbox.snapshot.entries import can_dump, dump_state, load
from stepwell_sandbox.snapshot.pickling import SnapshotContext
from stepwell_sandbox.snapshot.type_checks import is_importable

KEY = "state:patches"
_Owner = tuple[str, str]
"""A module's name, and the qualified name of a class in it or else nothing."""
_Patches = dict[tuple[_Owner, str], Any]
_ABSENT, _UNKNOWN = object(), object()
# Libraries add methods to these on a cell's behalf, so all of their attributes are watched.
_PANDAS_CLASSES = (
    *("DataFrame", "Series", "Index", "core.base.PandasObject", "core.generic.NDFrame", "core.groupby.GroupBy"),
    *(f"api.typing.{name}" for name in ("DataFrameGroupBy", "SeriesGroupBy", "Rolling", "Expanding")),
)


class LibraryPatches:
    def __init__(self, context: SnapshotContext) -> None:
        self._context = context
        self._whole: dict[_Owner, dict[str, Any]] = {}
        """The original attributes of the classes that are watched whole."""
        self._single: _Patches = {}
        """The original value of each other attribute that a cell assigns to."""
        self._committed: _Patches = {}
        if "pandas" in sys.modules:
            self._watch_pandas(sys.modules["pandas"])
        after_import({"pandas": self._watch_pandas})

    def _watch_pandas(self, pandas: ModuleType) -> None:
        for path in _PANDAS_CLASSES:
            with suppress(AttributeError):
                cls: Any = reduce(getattr, path.split("."), pandas)
                self._whole["pandas", path] = dict(vars(cls))

    def watch(self, targets: Iterable[tuple[str, ...]], *, before: bool) -> None:
        """Watch targets such as `("np", "linalg", "norm")`. After the cell, their original values are unknown."""
        for root, *path, name in targets:
            holder = vars(self._context.module).get(root)
            for part in path:
                holder = vars(holder).get(part) if isinstance(holder, ModuleType | type) else None
            owner = self._owner(holder)
            if owner and not any(holder is _resolve(other) for other in self._whole):
                self._single.setdefault((owner, name), vars(holder).get(name, _ABSENT) if before else _UNKNOWN)

    def _owner(self, holder: Any) -> _Owner | None:
        if type(holder) is ModuleType:
            owner = holder.__name__, ""
        elif isinstance(holder, type) and is_importable(holder):
            owner = holder.__module__, holder.__qualname__
        else:
            return None
        file = getattr(sys.modules.get(owner[0]), "__file__", None) or ""
        ours = owner[0] in ("sys", "__main__") or owner[0] not in sys.modules
        return None if ours or (not owner[1] and file.startswith(self._context.workspace)) else owner

    def _current(self) -> _Patches:
        patches = {}
        for owner, originals in self._whole.items():
            members = vars(_resolve(owner))
            for name in compress(members, map(is_not, members.values(), map(originals.get, members, repeat(_ABSENT)))):
                if name not in ("__slotnames__", "__annotations__"):
                    patches[owner, name] = members[name]
        for (owner, name), original in self._single.items():
            with suppress(ImportError, AttributeError):
                if (value := vars(_resolve(owner)).get(name, original)) is not original:
                    patches[owner, name] = value
        return patches

    @contextmanager
    def importing(self) -> Iterator[None]:
        """What a library registers while it is imported is not taken back, since it would not register it again."""
        before = self._current()
        try:
            yield
        finally:
            for (owner, name), value in self._current().items():
                if owner in self._whole and before.get((owner, name), _ABSENT) is not value:
                    self._whole[owner][name] = value

    def plan(self, old: Entry | None) -> Entry | None:
        now = self._current()
        if now.keys() == self._committed.keys() and all(now[key] is self._committed[key] for key in now):
            return old
        for key in [key for key, value in now.items() if not can_dump(self._context, value)]:
            if self._committed.get(key, _ABSENT) is not now.pop(key):
                self._context.notices.append(f"`{_shown(key)}` cannot be saved, and will be gone after a restart.")
        return dump_state(self._context, now, old) if now else None

    def mark_committed(self) -> None:
        self._committed = self._current()

    def undo(self) -> None:
        self._set(self._committed)

    def restore(self, entry: Entry | None) -> None:
        wanted: _Patches = load(self._context, entry)[""] if entry else {}
        with self.importing():
            for owner, name in wanted:
                holder = _resolve(owner)
                if owner not in self._whole:
                    self._single.setdefault((owner, name), vars(holder).get(name, _ABSENT))
        self._set(wanted)
        self.mark_committed()

    def _set(self, wanted: Mapping[tuple[_Owner, str], Any]) -> None:
        for key in self._current().keys() - wanted.keys():
            owner, name = key
            original = self._whole[owner].get(name, _ABSENT) if owner in self._whole else self._single[key]
            if original is _UNKNOWN:
                self._context.notices.append(f"`{_shown(key)}` keeps the value that a cell gave it.")
            elif original is _ABSENT:
                delattr(_resolve(owner), name)
            else:
                setattr(_resolve(owner), name, original)
        for (owner, name), value in wanted.items():
            setattr(_resolve(owner), name, value)


def _resolve(owner: _Owner) -> Any:
    module = sys.modules.get(owner[0]) or importlib.import_module(owner[0])
    return reduce(getattr, filter(None, owner[1].split(".")), module)


def _shown(key: tuple[_Owner, str]) -> str:
    return ".".join(filter(None, (*key[0], key[1])))
