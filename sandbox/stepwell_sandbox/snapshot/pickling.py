"""The pickler and the unpickler. Both give reducers access to the entry that is being written or read."""

import builtins
import importlib
import io
import pickle
import sys
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any

from stepwell_sandbox.snapshot.chunks import EntryReader, EntryWriter, PickleSink, slices
from stepwell_sandbox.snapshot.class_registry import ClassRegistry
from stepwell_sandbox.snapshot.contract import ChunkIO, Entry
from stepwell_sandbox.snapshot.name_use import CellCodeIndex
from stepwell_sandbox.snapshot.old_names import current_name
from stepwell_sandbox.snapshot.type_checks import (
    Namespaces,
)

OWN_PART_BYTES = 32 << 10
"""A buffer smaller than this stays inside the pickle."""
_WORKSPACE = "<workspace>"


@dataclass
class SnapshotContext:
    """The state that saving, loading and the graph walk share for the life of a worker."""

    module: ModuleType
    workspace: str
    host: ChunkIO
    registry: ClassRegistry = field(default_factory=ClassRegistry)
    codes: CellCodeIndex = field(default_factory=CellCodeIndex)
    namespaces: Namespaces = field(default_factory=Namespaces)

    def portable(self, path: str) -> str:
        """Replace the workspace's path, which differs between workers, by a placeholder."""
        return path.replace(self.workspace, _WORKSPACE)

    def local(self, path: str) -> str:
        return path.replace(_WORKSPACE, self.workspace)


@dataclass
class PickleNeeds:
    """The classes and source texts that must be in place before a pickle is loaded."""

    classes: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)


class CallOnLoad:
    """Pickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def the_loader() -> None:
    """Pickles name this where they need the `EntryLoader` that is reading them."""


class ValuePickler(pickle.Pickler):
    """Pickles each object with the reducer that `choose` gives for its type."""

    loader = staticmethod(the_loader)

    def __init__(self, context: SnapshotContext, writer: EntryWriter, needs: PickleNeeds, choose: Any) -> None:
        self.context, self.writer, self.needs, self._choose = context, writer, needs, choose
        self.views: Set[int] = frozenset()
        self.subject: object = None
        self._outside: list[Any] | None = None
        self._reducers: dict[type, Any] = {}
        self._buffers: list[int] = []
        self._sink = PickleSink(writer)
        super().__init__(self._sink, 5, buffer_callback=partial(_place_buffer, writer, self._buffers))

    @property
    def in_frame(self) -> bool:
        return self._outside is not None

    def run(self, obj: object, keep: int) -> tuple[bytes | int, list[int]]:
        self.dump(obj)
        return self._sink.close(keep), self._buffers

    def apart(self, obj: object) -> CallOnLoad:
        """Put `obj` in a pickle of its own, so that it shares nothing with the rest."""
        inner = ValuePickler(self.context, self.writer, self.needs, self._choose)
        inner.subject, inner._reducers = obj, self._reducers
        inner._outside = [] if self._outside is None else self._outside
        stream, buffers = inner.run(obj, OWN_PART_BYTES)
        return CallOnLoad(load_apart, the_loader, stream, buffers, None if self.in_frame else inner._outside)

    def outside(self, obj: object) -> CallOnLoad:
        """From within `apart`, put `obj` in the outermost pickle."""
        assert self._outside is not None
        self._outside.append(obj)
        return CallOnLoad(load_outside, the_loader, len(self._outside) - 1)

    def namespace(self, scope: dict[str, Any]) -> object:
        name = _namespace_name(self.context, scope)
        return scope if name is None else CallOnLoad(load_namespace, the_loader, name)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        try:
            reducer = self._reducers[kind]
        except KeyError:
            reducer = self._reducers[kind] = self._choose(kind)
        return NotImplemented if reducer is None else reducer(self, obj)


class NamespacePickler(ValuePickler):
    """A slower pickler, for the rare value that holds a module's dictionary."""

    def persistent_id(self, obj: Any) -> str | None:
        return _namespace_name(self.context, obj) if type(obj) is dict else None


def _namespace_name(context: SnapshotContext, scope: dict[str, Any]) -> str | None:
    if scope is vars(context.module):
        return "__main__"
    if scope is vars(context.module).get("__builtins__"):
        return "__builtins__"
    return context.namespaces.current().get(id(scope))


def _place_buffer(writer: EntryWriter, placed: list[int], buffer: pickle.PickleBuffer) -> bool:
    raw = buffer.raw()
    if len(raw) < OWN_PART_BYTES:
        return True
    placed.append(writer.add(slices(raw)))
    return False


class EntryLoader:
    """Reads one entry. A `dry` one changes no class that is in use."""

    def __init__(self, context: SnapshotContext, entry: Entry, dry: bool) -> None:
        self.context, self.dry = context, dry
        self.module = context.module
        self.parts = EntryReader(entry, context.host)
        self.scratch: dict[str, type] = {}
        self.outside: list[list[Any]] = []

    def may_fill(self, cls: type) -> bool:
        return not self.dry or any(cls is other for other in self.scratch.values())

    def load(self, stream: bytes | int, buffers: list[int]) -> Any:
        file = self.parts.open(stream) if isinstance(stream, int) else io.BytesIO(stream)
        return _Unpickler(self, file, map(self.parts.read, buffers)).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, loader: EntryLoader, file: Any, buffers: Iterator[bytearray]) -> None:
        super().__init__(file, buffers=buffers)
        self._loader = loader

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(*current_name(module, name))
        return self._loader if found is the_loader else found

    def persistent_load(self, name: str) -> Any:
        return load_namespace(self._loader, name)


def load_apart(loader: EntryLoader, stream: bytes | int, buffers: list[int], outside: list[Any] | None) -> Any:
    loader.outside.append(loader.outside[-1] if outside is None else outside)
    try:
        return loader.load(stream, buffers)
    finally:
        loader.outside.pop()


def load_outside(loader: EntryLoader, index: int) -> Any:
    return loader.outside[-1][index]


def load_global(module: str, name: str) -> Any:
    module, name = current_name(module, name)
    return getattr(importlib.import_module(module), name)


def load_namespace(loader: EntryLoader, name: str) -> Any:
    if name == "__main__":
        return vars(loader.module)
    if name == "__builtins__":
        return vars(loader.module).get(name, vars(builtins))
    return vars(importlib.import_module(name)) if name else sys.modules
