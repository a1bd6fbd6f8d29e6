"""Values to entries and back, with the C pickler and a reducer for each kind that it gets wrong."""

import builtins
import importlib
import io
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any

from stepwell_sandbox.snapshot import arrays, classes, functions, handles
from stepwell_sandbox.snapshot.chunks import Packer, PickleSink, Shelf, Unpacker, read_whole, slices
from stepwell_sandbox.snapshot.contract import CHUNK_BYTES, FORMAT, INLINE_BYTES, ChunkIO, Entry
from stepwell_sandbox.snapshot.kinds import (
    Namespaces,
    is_immutable,
    is_importable,
    is_local_class,
    other_name,
    package,
    singletons,
    standard_stream,
)
from stepwell_sandbox.snapshot.old_names import current_name
from stepwell_sandbox.snapshot.reach import Codes

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
_REDUCERS: dict[str, Any] = functions.REDUCERS | arrays.REDUCERS | handles.REDUCERS
_WORKSPACE = "<workspace>"
_PICKLED_NATIVELY = (type(None), type(NotImplemented), type(...))


@dataclass
class Context:
    """What saving, loading and surveying share for the life of a worker."""

    module: ModuleType
    workspace: str
    host: ChunkIO
    registry: classes.Registry = field(default_factory=classes.Registry)
    codes: Codes = field(default_factory=Codes)
    namespaces: Namespaces = field(default_factory=Namespaces)

    def portable(self, path: str) -> str:
        """Each worker has its workspace somewhere else."""
        return path.replace(self.workspace, _WORKSPACE)

    def local(self, path: str) -> str:
        return path.replace(_WORKSPACE, self.workspace)


@dataclass
class Needs:
    """What must be in place before a pickle is loaded."""

    classes: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)


class Call:
    """Pickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = (function, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def the_loader() -> None:
    """Pickles name this where they need the `Loader` that is reading them."""


class Saver(pickle.Pickler):
    loader = staticmethod(the_loader)

    def __init__(self, context: Context, packer: Packer, needs: Needs, views: Set[int] = frozenset()) -> None:
        self.context, self.packer, self.needs, self.views = context, packer, needs, views
        self.subject: object = None
        self._outside: list[Any] | None = None
        self._reducers: dict[type, Any] = {}
        self._buffers: list[int] = []
        self._sink = PickleSink(packer)
        super().__init__(self._sink, 5, buffer_callback=partial(_place_buffer, packer, self._buffers))

    @property
    def in_frame(self) -> bool:
        return self._outside is not None

    def run(self, obj: object, keep: int) -> tuple[bytes | int, list[int]]:
        self.dump(obj)
        return self._sink.close(keep), self._buffers

    def apart(self, obj: object) -> Call:
        """`obj` in a pickle of its own, so that it shares nothing with the rest."""
        inner = Saver(self.context, self.packer, self.needs)
        inner.subject, inner._reducers = obj, self._reducers
        inner._outside = [] if self._outside is None else self._outside
        stream, buffers = inner.run(obj, arrays.OWN_PART_BYTES)
        return Call(load_apart, the_loader, stream, buffers, None if self.in_frame else inner._outside)

    def outside(self, obj: object) -> Call:
        """From within `apart`: `obj` in the outermost pickle."""
        assert self._outside is not None
        self._outside.append(obj)
        return Call(load_outside, the_loader, len(self._outside) - 1)

    def namespace(self, scope: dict[str, Any]) -> object:
        name = _namespace_name(self.context, scope)
        return scope if name is None else Call(load_namespace, the_loader, name)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        try:
            reducer = self._reducers[kind]
        except KeyError:
            reducer = self._reducers[kind] = _reducer_for(kind)
        return NotImplemented if reducer is None else reducer(self, obj)


class _NamespaceSaver(Saver):
    """Slower, since it looks at every object: for the rare value that holds a module's dictionary."""

    def persistent_id(self, obj: Any) -> str | None:
        return _namespace_name(self.context, obj) if type(obj) is dict else None


def _namespace_name(context: Context, scope: dict[str, Any]) -> str | None:
    if scope is vars(context.module):
        return "__main__"
    if scope is vars(context.module).get("__builtins__"):
        return "__builtins__"
    return context.namespaces.current().get(id(scope))


def _place_buffer(packer: Packer, placed: list[int], buffer: pickle.PickleBuffer) -> bool:
    raw = buffer.raw()
    if len(raw) < arrays.OWN_PART_BYTES:
        return True
    placed.append(packer.add(slices(raw)))
    return False


def _reducer_for(kind: Any) -> Any:
    if issubclass(kind, type):
        return _reduce_class
    if kind is Call:
        return None
    names = [f"{package(base)}.{base.__name__}" for base in kind.__mro__]
    reducer = next((_REDUCERS[name] for name in names if name in _REDUCERS), None)
    if is_local_class(kind):
        return (lambda _, member: classes.reduce_member(member)) if "enum.Enum" in names else reducer
    if is_immutable(kind):
        return reducer
    named = singletons(kind)
    return partial(_reduce_named, named, reducer) if named or "_io._IOBase" in names else reducer


def _reduce_named(named: dict[int, tuple[str, str, object]], otherwise: Any, saver: Saver, obj: Any) -> Any:
    """An object that a library holds under a name is saved as that name."""
    if id(obj) in named:
        return load_global, named[id(obj)][:2]
    if name := standard_stream(obj):
        return load_global, ("sys", name)
    return NotImplemented if otherwise is None else otherwise(saver, obj)


def _reduce_class(saver: Saver, cls: type) -> Any:
    if is_local_class(cls):
        key = saver.context.registry.key(cls)
        saver.needs.classes.add(key)
        return classes.build_class, (the_loader, key, *classes.skeleton(cls))
    if is_importable(cls) or cls in _PICKLED_NATIVELY:
        return NotImplemented
    if name := other_name(cls):
        return load_global, (cls.__module__, name)
    return functions.reduce_builtin_type(saver, cls)


@dataclass
class Dump:
    """Values that have been pickled and hashed."""

    packer: Packer
    needs: Needs
    meta: dict[str, Any]

    def entry(self, names: Sequence[str], **meta: object) -> Entry:
        if self.needs.classes:
            meta["classes"] = sorted(self.needs.classes)
        if self.needs.sources:
            meta |= {"sources": sorted(self.needs.sources), "python": PYTHON}
        return self.packer.entry(names=list(names), **self.meta, **meta)


def dump(
    context: Context,
    values: dict[str, Any],
    shelf: Shelf | None,
    *,
    views: Set[int] = frozenset(),
    namespaces: bool = False,
) -> Dump:
    packer, needs = Packer(shelf), Needs()
    first, *others = values.values()
    if not others and type(first) is str and len(first) > CHUNK_BYTES:
        # Pickling would leave a second copy of the text, in UTF-8, cached inside the string.
        step = CHUNK_BYTES // (1 if first.isascii() else 4)
        packer.add(first[at : at + step].encode("utf-8", "surrogatepass") for at in range(0, len(first), step))
        return Dump(packer, needs, {"codec": "text"})
    prelude = []
    items = []
    for name, value in values.items():
        if classes.is_class_key(name):
            prelude.append(Call(classes.add_members, the_loader, value, classes.behaviour(value)))
            value = Call(classes.fill_class, the_loader, value, classes.body(value), *classes.extras(value))
        elif type(value) is str and context.workspace in value and _WORKSPACE not in value:
            value = Call(handles.build_path, the_loader, str, context.portable(value))
        items.append(value)
    saver = (_NamespaceSaver if namespaces else Saver)(context, packer, needs, views)
    stream, buffers = saver.run((prelude, items), INLINE_BYTES)
    meta: dict[str, Any] = {"buffers": buffers} if buffers else {}
    if isinstance(stream, bytes):
        packer.inline = stream
    else:
        meta["pickle"] = stream
    return Dump(packer, needs, meta)


class Loader:
    """Reads one entry. A `dry` one changes no class that is in use."""

    def __init__(self, context: Context, entry: Entry, dry: bool) -> None:
        self.context, self.dry = context, dry
        self.module = context.module
        self.parts = Unpacker(entry, context.host)
        self.scratch: dict[str, type] = {}
        self.outside: list[list[Any]] = []

    def may_fill(self, cls: type) -> bool:
        return not self.dry or any(cls is other for other in self.scratch.values())

    def load(self, stream: bytes | int, buffers: list[int]) -> Any:
        file = self.parts.open(stream) if isinstance(stream, int) else io.BytesIO(stream)
        return _Unpickler(self, file, map(self.parts.read, buffers)).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, loader: Loader, file: Any, buffers: Iterator[bytearray]) -> None:
        super().__init__(file, buffers=buffers)
        self._loader = loader

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(*current_name(module, name))
        return self._loader if found is the_loader else found

    def persistent_load(self, name: str) -> Any:
        return load_namespace(self._loader, name)


def check_format(entry: Entry) -> None:
    meta = entry["meta"]
    if meta.get("format") != FORMAT:
        raise ValueError(f"it is in snapshot format {meta.get('format')}, and this version reads {FORMAT}")
    if meta.get("python", PYTHON) != PYTHON:
        raise ValueError(f"it holds bytecode of {meta['python']}, and this is {PYTHON}")


def load(context: Context, entry: Entry, *, dry: bool = False) -> dict[str, Any]:
    """The values of an entry by name. A class is filled in place, and its value here is its body."""
    check_format(entry)
    meta = entry["meta"]
    if meta.get("codec") == "wire":
        from stepwell_sandbox.wire.values import unpack

        values = [unpack(read_whole(entry, context.host))]
    elif meta.get("codec") == "text":
        values = [read_whole(entry, context.host).decode("utf-8", "surrogatepass")]
    else:
        stream = meta.get("pickle", bytes(entry["inline"]))
        _, values = Loader(context, entry, dry).load(stream, meta.get("buffers", []))
    return dict(zip(meta["names"] or [""], values, strict=True))


def load_apart(loader: Loader, stream: bytes | int, buffers: list[int], outside: list[Any] | None) -> Any:
    loader.outside.append(loader.outside[-1] if outside is None else outside)
    try:
        return loader.load(stream, buffers)
    finally:
        loader.outside.pop()


def load_outside(loader: Loader, index: int) -> Any:
    return loader.outside[-1][index]


def load_global(module: str, name: str) -> Any:
    module, name = current_name(module, name)
    return getattr(importlib.import_module(module), name)


def load_namespace(loader: Loader, name: str) -> Any:
    if name == "__main__":
        return vars(loader.module)
    if name == "__builtins__":
        return vars(loader.module).get(name, vars(builtins))
    return vars(importlib.import_module(name)) if name else sys.modules
