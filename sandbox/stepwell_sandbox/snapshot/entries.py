"""Turns values into an entry and back, with a reducer for each type that pickle gets wrong."""

import sys
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

from stepwell_sandbox.snapshot import pickling, type_checks
from stepwell_sandbox.snapshot.chunks import ChunkSender, EntryWriter, read_whole
from stepwell_sandbox.snapshot.class_registry import is_class_key
from stepwell_sandbox.snapshot.contract import CHUNK_BYTES, FORMAT, INLINE_BYTES, Entry
from stepwell_sandbox.snapshot.pickling import CallOnLoad, SnapshotContext, ValuePickler, load_global, the_loader
from stepwell_sandbox.snapshot.reducers import arrays, callables, classes, handles

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
_REDUCERS: dict[str, Any] = callables.REDUCERS | arrays.REDUCERS | handles.REDUCERS
_PICKLED_NATIVELY = (type(None), type(NotImplemented), type(...))


def _reducer_for(kind: Any) -> Any:
    if issubclass(kind, type):
        return _reduce_class
    if kind is CallOnLoad:
        return None
    names = [f"{type_checks.package(base)}.{base.__name__}" for base in kind.__mro__]
    reducer = next((_REDUCERS[name] for name in names if name in _REDUCERS), None)
    if type_checks.is_local_class(kind):
        return (lambda _, member: classes.reduce_member(member)) if "enum.Enum" in names else reducer
    if type_checks.is_immutable(kind):
        return reducer
    named = type_checks.singletons(kind)
    return partial(_reduce_named, named, reducer) if named or "_io._IOBase" in names else reducer


def _reduce_named(named: dict[int, tuple[str, str, object]], otherwise: Any, pickler: ValuePickler, obj: Any) -> Any:
    """An object that a library holds under a name is saved as that name."""
    if id(obj) in named:
        return load_global, named[id(obj)][:2]
    if name := type_checks.standard_stream(obj):
        return load_global, ("sys", name)
    return NotImplemented if otherwise is None else otherwise(pickler, obj)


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
        if self.needs.sources:
            meta |= {"sources": sorted(self.needs.sources), "python": PYTHON}
        return self.writer.entry(names=list(names), **self.meta, **meta)


def dump(
    context: SnapshotContext,
    values: dict[str, Any],
    sender: ChunkSender | None,
    *,
    views: Set[int] = frozenset(),
    namespaces: bool = False,
) -> Pickled:
    writer, needs = EntryWriter(sender), pickling.PickleNeeds()
    first, *others = values.values()
    if not others and type(first) is str and len(first) > CHUNK_BYTES:
        # Pickling would leave a second copy of the text, in UTF-8, cached inside the string.
        step = CHUNK_BYTES // (1 if first.isascii() else 4)
        writer.add(first[at : at + step].encode("utf-8", "surrogatepass") for at in range(0, len(first), step))
        return Pickled(writer, needs, {"codec": "text"})
    prelude = []
    items = []
    for name, value in values.items():
        if is_class_key(name):
            prelude.append(CallOnLoad(classes.add_members, the_loader, value, classes.behaviour(value)))
            value = CallOnLoad(classes.fill_class, the_loader, value, classes.body(value), *classes.extras(value))
        elif type(value) is str and context.workspace in value and context.local(value) == value:
            value = CallOnLoad(handles.build_path, the_loader, str, context.portable(value))
        items.append(value)
    pickler = (pickling.NamespacePickler if namespaces else ValuePickler)(context, writer, needs, _reducer_for)
    pickler.views = views
    stream, buffers = pickler.run((prelude, items), INLINE_BYTES)
    meta: dict[str, Any] = {"buffers": buffers} if buffers else {}
    if isinstance(stream, bytes):
        writer.inline = stream
    else:
        meta["pickle"] = stream
    return Pickled(writer, needs, meta)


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
        stream = meta.get("pickle", bytes(entry["inline"]))
        _, values = pickling.EntryLoader(context, entry, dry).load(stream, meta.get("buffers", []))
    return dict(zip(meta["names"] or [""], values, strict=True))
