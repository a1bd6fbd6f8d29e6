"""The pickler and the unpickler. Both give reducers access to the entry that is being written or read."""

import builtins
import importlib
import io
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from stepwell_sandbox.snapshot.chunks import EntryReader, EntryWriter, PickleSink, slices
from stepwell_sandbox.snapshot.class_registry import ClassRegistry
from stepwell_sandbox.snapshot.contract import ChunkIO, Entry
from stepwell_sandbox.snapshot.mapping import map_part
from stepwell_sandbox.snapshot.name_use import CellCodeIndex
from stepwell_sandbox.snapshot.old_names import current_name
from stepwell_sandbox.snapshot.type_checks import ATOMS, Namespaces
from stepwell_sandbox.snapshot.written_pages import WrittenPages

OWN_PART_BYTES = 32 << 10
"""A buffer smaller than this stays inside the pickle."""
_TAKE_GIVEN = pickle.NONE + pickle.BINPERSID + pickle.MEMOIZE + pickle.POP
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
    pages: WrittenPages = field(default_factory=WrittenPages)
    columns: dict[tuple[int, int], Any] = field(default_factory=dict)
    """What is known of long object columns, by their address and length."""
    tried_types: WeakKeyDictionary[type, bool] = field(default_factory=WeakKeyDictionary)
    """The types that have been loaded on trial, and whether every such trial has worked."""
    notices: list[str] = field(default_factory=list)
    """What reducers have to tell the user at the end of this commit, undo or restore."""
    when_restored: list[Callable[[], None]] = field(default_factory=list)
    """What is left to do once all entries of an undo or a restore have loaded."""

    def follows(self, path: str) -> bool:
        """Whether a file will be there for the next worker, unlike those in the home and temporary folders."""
        scratch = [os.environ.get(name) for name in ("HOME", "TMPDIR")]
        return path.startswith(self.workspace + "/") or not path.startswith(tuple(filter(None, scratch)))

    def portable(self, path: str) -> str:
        """Replace the workspace's path, which differs between workers, by a placeholder."""
        return path.replace(self.workspace, _WORKSPACE)

    def local(self, path: str) -> str:
        return path.replace(_WORKSPACE, self.workspace)


@dataclass
class PickleNeeds:
    """What must be in place before a pickle is loaded, and what else pickling has found out."""

    classes: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)
    types: set[type] = field(default_factory=set)
    """The types that were pickled in their own way or field by field, which may not load."""
    losses: set[str] = field(default_factory=set)
    """What a lenient pickler has left out."""
    databases: bool = False


class CallOnLoad:
    """Pickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def the_loader() -> None:
    """Pickles name this where they need the `EntryLoader` that is reading them."""


class ValuePickler(pickle.Pickler):
    """Pickles each object with the first of the reducers that `choose` gives for its type to accept it."""

    loader = staticmethod(the_loader)

    def __init__(self, context: SnapshotContext, writer: EntryWriter, needs: PickleNeeds, choose: Any) -> None:
        self.context, self.writer, self.needs, self._choose = context, writer, needs, choose
        self.views: Set[int] = frozenset()
        self.lenient = False
        """Whether to leave out what cannot be pickled, where a value is of use without it."""
        self._probing = False
        self.subject: object = None
        self._outside: list[Any] | None = None
        self._reducers: dict[type, Any] = {}
        self._buffers: list[int] = []
        self._sink = PickleSink(writer)
        super().__init__(self._sink, 5, buffer_callback=partial(_place_buffer, writer, self._buffers))

    @property
    def in_frame(self) -> bool:
        return self._outside is not None

    def write(self, obj: object, given: Sequence[object] = ()) -> None:
        """Add a pickle to the stream. The loader supplies the `given` objects, so they are only referred to."""
        if given:
            self.memo = {id(item): (at, item) for at, item in enumerate(given)}
        self._sink.start_pickle(_TAKE_GIVEN * len(given))
        self.dump(obj)

    def close(self, keep: int) -> tuple[bytes | int, list[int]]:
        """Return the stream if it has at most `keep` bytes or else its part, and the parts of its buffers."""
        return self._sink.close(keep), self._buffers

    def _inner(self) -> "ValuePickler":
        inner = ValuePickler(self.context, self.writer, self.needs, self._choose)
        inner._reducers, inner.lenient, inner._probing = self._reducers, self.lenient, self._probing
        return inner

    def as_part(self, obj: object) -> int:
        """Write plain data as a pickle of its own, and return its part."""
        inner = self._inner()
        inner.write(obj)
        return int(inner.close(0)[0])

    def can_pickle(self, obj: object) -> bool:
        """Whether `obj` can be pickled with nothing left out."""
        if self._probing or type(obj) in ATOMS:
            return True
        probe = ValuePickler(self.context, EntryWriter(None), PickleNeeds(), self._choose)
        probe._probing = True
        try:
            probe.write(obj)
        except Exception:
            return False
        return True

    def apart(self, obj: object) -> CallOnLoad:
        """Put `obj` in a pickle of its own, so that it shares nothing with the rest."""
        inner = self._inner()
        inner.subject = obj
        inner._outside = [] if self._outside is None else self._outside
        inner.write(obj)
        stream, buffers = inner.close(OWN_PART_BYTES)
        return CallOnLoad(load_apart, the_loader, stream, buffers, None if self.in_frame else inner._outside)

    def shared(self, obj: object) -> object:
        """Put `obj` in the outermost pickle, also from within `apart`, so that its aliases hold."""
        if self._outside is None:
            return obj
        self._outside.append(obj)
        return CallOnLoad(load_outside, the_loader, len(self._outside) - 1)

    def namespace(self, scope: dict[str, Any]) -> object:
        name = _namespace_name(self.context, scope)
        return scope if name is None else CallOnLoad(load_namespace, the_loader, name)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        try:
            reducers = self._reducers[kind]
        except KeyError:
            reducers = self._reducers[kind] = self._choose(self, kind)
        for reducer in reducers:
            if (reduced := reducer(self, obj)) is not NotImplemented:
                return reduced
        return NotImplemented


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


class ValueUnpickler(pickle.Unpickler):
    def __init__(self, loader: "EntryLoader", file: Any, buffers: Iterator[bytearray]) -> None:
        super().__init__(file, buffers=buffers)
        self._loader = loader

    def find_class(self, module: str, name: str) -> Any:
        return self._loader.resolve(super().find_class, module, name)

    def persistent_load(self, name: str | None) -> Any:
        return next(self._loader.given) if name is None else load_namespace(self._loader, name)


class EntryLoader:
    """Reads one entry. A `dry` one changes no class that is in use, and opens no database."""

    unpickler: Callable[..., pickle.Unpickler] = ValueUnpickler

    def __init__(self, context: SnapshotContext, entry: Entry, dry: bool) -> None:
        self.context, self.dry = context, dry
        self.module = context.module
        self.parts = EntryReader(entry, context.host)
        self.scratch: dict[str, type] = {}
        self.outside: list[list[Any]] = []
        self.given: Iterator[object] = iter(())
        self.when_loaded: list[Callable[[], None]] = []

    def resolve(self, find: Callable[[str, str], Any], module: str, name: str) -> Any:
        found = find(*current_name(module, name))
        return self if found is the_loader else found

    def may_fill(self, cls: type) -> bool:
        return not self.dry or any(cls is other for other in self.scratch.values())

    def _buffer(self, part: int) -> Any:
        size = sum(self.parts.sizes(part))
        mapped = map_part(self.context.host, self.parts, part, size)
        return self.parts.read(part) if mapped is None else memoryview(mapped)[:size]

    def open(self, stream: bytes | int, buffers: list[int]) -> pickle.Unpickler:
        file = self.parts.open(stream) if isinstance(stream, int) else io.BytesIO(stream)
        return self.unpickler(self, file, map(self._buffer, buffers))

    def load(self, stream: bytes | int, buffers: list[int]) -> Any:
        return self.open(stream, buffers).load()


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
