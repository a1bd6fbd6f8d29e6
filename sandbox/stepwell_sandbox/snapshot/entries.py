"""Turns values into an entry and back, with a reducer for each type that pickle gets wrong."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from stepwell_sandbox.snapshot import databases, long_collections, pickling, type_checks
from stepwell_sandbox.snapshot.chunks import ChunkSender, EntryWriter, read_whole
from stepwell_sandbox.snapshot.class_registry import is_class_key
from stepwell_sandbox.snapshot.contract import FORMAT, Entry
from stepwell_sandbox.snapshot.pickling import CallOnLoad, SnapshotContext, ValuePickler, load_global, the_loader
from stepwell_sandbox.snapshot.reducers import (
    arrays,
    caches,
    callables,
    classes,
    handles,
    instances,
    pandas_objects,
    set_order,
    spent,
)
from stepwell_sandbox.snapshot.traits import Traits
from stepwell_sandbox.wire.constants import CHUNK_BYTES, INLINE_BYTES

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
_REDUCERS: dict[str, Any] = {
    name: reducer
    for module in (arrays, caches, callables, databases, handles, pandas_objects, spent)
    for name, reducer in module.REDUCERS.items()
}
_TRUSTED_PACKAGES = frozenset({"builtins", "collections", "datetime", "matplotlib", "stepwell_sandbox"})
_PICKLED_NATIVELY = (type(None), type(NotImplemented), type(...))


def _reducers_for(pickler: ValuePickler, kind: Any) -> list[Any]:
    if issubclass(kind, type):
        return [_reduce_class]
    if kind is CallOnLoad:
        return []
    names = [f"{type_checks.package(base)}.{base.__name__}" for base in kind.__mro__]
    reducers = [_REDUCERS[name] for name in names if name in _REDUCERS][:1]
    local = type_checks.is_local_class(kind)
    if local and "enum.Enum" in names:
        return [lambda _, member: classes.reduce_member(member)]
    if type_checks.is_immutable(kind):
        return reducers
    if not (reducers or pickler.in_frame or type_checks.package(kind) in _TRUSTED_PACKAGES):
        pickler.needs.types.add(kind)
    if not local and ((named := type_checks.singletons(kind)) or "_io._IOBase" in names):
        reducers.insert(0, partial(_reduce_named, named))
    if any("__exit__" in vars(base) for base in kind.__mro__):
        reducers.insert(0, spent.reduce_if_closed)
    return [*reducers, *filter(None, [instances.reducer_for(pickler.context.workspace, kind)])]


def _reduce_named(named: dict[int, tuple[str, str, object]], pickler: ValuePickler, obj: Any) -> Any:
    """An object that a library holds under a name is saved as that name."""
    if id(obj) in named:
        return load_global, named[id(obj)][:2]
    if name := type_checks.standard_stream(obj):
        return load_global, ("sys", name)
    return NotImplemented


def _reduce_class(pickler: ValuePickler, cls: type) -> Any:
    if type_checks.is_local_class(cls):
        key = pickler.context.registry.key(cls)
        pickler.needs.classes.add(key)
        return classes.build_class, (the_loader, key, *classes.skeleton(cls))
    if type_checks.is_importable(cls) or cls in _PICKLED_NATIVELY:
        return NotImplemented
    if name := type_checks.other_name(cls):
        return load_global, (cls.__module__, name)
    return callables.reduce_builtin_type(pickler, cls)


@dataclass
class Pickled:
    """Values that have been pickled and hashed."""

    writer: EntryWriter
    needs: pickling.PickleNeeds
    meta: dict[str, Any]

    def entry(self, names: Sequence[str], **meta: object) -> Entry:
        if self.needs.classes:
            meta["classes"] = sorted(self.needs.classes)
        if self.needs.databases:
            meta["databases"] = True
        if self.needs.sources:
            meta |= {"sources": sorted(self.needs.sources), "python": PYTHON}
        return self.writer.entry(names=list(names), **self.meta, **meta)


def dump(context: SnapshotContext, values: dict[str, Any], sender: ChunkSender | None, traits: Traits) -> Pickled:
    first, *others = values.values()
    if not others and type(first) is str and len(first) > CHUNK_BYTES:
        # Pickling would leave a second copy of the text, in UTF-8, cached inside the string.
        writer, step = EntryWriter(sender), CHUNK_BYTES // (1 if first.isascii() else 4)
        writer.add(first[at : at + step].encode("utf-8", "surrogatepass") for at in range(0, len(first), step))
        return Pickled(writer, pickling.PickleNeeds(), {"codec": "text"})
    try:
        return _dump(context, values, sender, traits, lenient=False)
    except MemoryError:
        raise
    except Exception:
        return _dump(context, values, sender, traits, lenient=True)


def _dump(
    context: SnapshotContext, values: dict[str, Any], sender: ChunkSender | None, traits: Traits, *, lenient: bool
) -> Pickled:
    prelude = []
    items = []
    for name, value in values.items():
        if is_class_key(name):
            prelude.append(CallOnLoad(classes.add_members, the_loader, value, classes.behaviour(value)))
            value = CallOnLoad(classes.fill_class, the_loader, value, classes.body(value), *classes.extras(value))
        elif type(value) is str and context.workspace in value and context.local(value) == value:
            value = CallOnLoad(handles.build_path, the_loader, str, context.portable(value))
        items.append(value)
    writer, needs = EntryWriter(sender), pickling.PickleNeeds()
    pickler = (pickling.NamespacePickler if traits.namespaces else ValuePickler)(context, writer, needs, _reducers_for)
    pickler.views, pickler.lenient = traits.views, lenient
    meta: dict[str, Any] = {}
    given: list[Any] = []
    for collection in long_collections.long_collections(values) if traits.shared else ():
        if (key := id(collection)) in traits.shared:
            described, objects = long_collections.write(pickler, collection, traits.scans[key], traits.shared[key])
            meta.setdefault("collections", []).append(described)
            given += objects
    pickler.write((prelude, items), given)
    # Sets cannot have a reducer, so a second pickle follows, which names those that are in the first.
    if traits.sets and (layouts := set_order.layouts(obj for _, obj in sorted(pickler.memo.copy().values()))):
        pickler.write(layouts)
        meta["sets"] = True
    stream, buffers = pickler.close(INLINE_BYTES)
    if buffers:
        meta["buffers"] = buffers
    if isinstance(stream, bytes):
        writer.inline = stream
    else:
        meta["pickle"] = stream
    return Pickled(writer, needs, meta)


def dump_state(context: SnapshotContext, value: object, old: Entry | None = None, *, send: bool = True) -> Entry:
    """Make the entry of a value that no variable holds."""
    sender = ChunkSender(context.host, [old] if old else []) if send else None
    return dump(context, {"": value}, sender, Traits()).entry([])


def new_pickler(context: SnapshotContext, writer: EntryWriter) -> ValuePickler:
    return ValuePickler(context, writer, pickling.PickleNeeds(), _reducers_for)


def can_dump(context: SnapshotContext, value: object) -> bool:
    return new_pickler(context, EntryWriter(None)).can_pickle(value)


def check_format(entry: Entry) -> None:
    meta = entry["meta"]
    if meta.get("format") != FORMAT:
        raise ValueError(f"it is in snapshot format {meta.get('format')}, and this version reads {FORMAT}")
    if meta.get("python", PYTHON) != PYTHON:
        raise ValueError(f"it holds bytecode of {meta['python']}, and this is {PYTHON}")


def load(context: SnapshotContext, entry: Entry, *, dry: bool = False) -> dict[str, Any]:
    """The values of an entry by name. A class is filled in place, and its value here is its body."""
    check_format(entry)
    meta = entry["meta"]
    if meta.get("codec") == "wire":
        from stepwell_sandbox.wire.values import unpack

        values = [unpack(read_whole(entry, context.host))]
    elif meta.get("codec") == "text":
        values = [read_whole(entry, context.host).decode("utf-8", "surrogatepass")]
    else:
        values = unpickle(pickling.EntryLoader(context, entry, dry), entry)
    return dict(zip(meta["names"] or [""], values, strict=True))


def unpickle(loader: pickling.EntryLoader, entry: Entry) -> list[Any]:
    meta = entry["meta"]
    loader.given = chain.from_iterable(long_collections.read(loader, it) for it in meta.get("collections", ()))
    try:
        unpickler = loader.open(meta.get("pickle", bytes(entry["inline"])), meta.get("buffers", []))
        values: list[Any] = unpickler.load()[1]
        for layout in unpickler.load() if meta.get("sets") else ():
            set_order.restore_layout(*layout)
        for finish in loader.when_loaded:
            finish()
    finally:  # The loader is in a cycle, and must not keep the values alive.
        loader.given, loader.when_loaded = iter(()), []
    return values
