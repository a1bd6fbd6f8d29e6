"""Loads the variables of an entry that do not depend on the part of it that fails to load."""

import pickle
from collections.abc import Callable
from typing import Any, ClassVar

from stepwell_sandbox.snapshot.chunks import EntryWriter
from stepwell_sandbox.snapshot.class_registry import is_class_key
from stepwell_sandbox.snapshot.contract import FORMAT, Entry
from stepwell_sandbox.snapshot.entries import PYTHON, new_pickler, unpickle
from stepwell_sandbox.snapshot.pickling import EntryLoader, SnapshotContext, ValueUnpickler
from stepwell_sandbox.snapshot.reducers.callables import build_code

_PythonUnpickler: Any = pickle._Unpickler


class _Unloadable:
    """Takes the place of an object that did not load, and accepts whatever the pickle goes on to put into it."""

    def __reduce__(self) -> Any:
        raise TypeError("it did not load")

    def _ignore(self, *arguments: object) -> None:
        pass

    append = extend = add = __setitem__ = __setstate__ = _ignore


def _tolerant(opcode: bytes, operands: int, *, fills: bool = False) -> tuple[int, Callable[[Any], None]]:
    """Wrap an opcode that takes `operands` from the stack, and leaves a new object or else `fills` the first."""
    execute = _PythonUnpickler.dispatch[opcode[0]]

    def handler(self: "_TolerantUnpickler") -> None:
        depth, taken = len(self.stack) - operands, self.stack[-operands:]
        arguments = taken[1] if opcode == pickle.REDUCE else ()
        try:
            if any(type(item) is _Unloadable for item in (*taken, *arguments)):
                raise TypeError("it needs an object that did not load")
            execute(self)
        except Exception:
            # A state setter is called with the object and its state.
            self.spoiled += taken[:1] if fills else arguments[:1] if len(arguments) == 2 else ()
            self.stack[depth:] = [taken[0] if fills else _Unloadable()]

    return opcode[0], handler


class _TolerantUnpickler(_PythonUnpickler):  # type: ignore[misc]
    dispatch: ClassVar[dict[int, Any]] = _PythonUnpickler.dispatch | dict(
        [
            *(_tolerant(opcode, 2) for opcode in (pickle.STACK_GLOBAL, pickle.REDUCE, pickle.NEWOBJ)),
            _tolerant(pickle.NEWOBJ_EX, 3),
            _tolerant(pickle.BUILD, 2, fills=True),
        ]
    )

    def __init__(self, loader: "_TolerantLoader", file: Any, buffers: Any) -> None:
        super().__init__(file, buffers=buffers)
        self._loader, self.spoiled = loader, loader.spoiled
        self.persistent_load = ValueUnpickler(loader, file, buffers).persistent_load

    def find_class(self, module: str, name: str) -> Any:
        found = self._loader.resolve(super().find_class, module, name)
        if found is build_code and not self._loader.same_python:
            raise ValueError("it is bytecode of another Python")
        return found


class _TolerantLoader(EntryLoader):
    unpickler: Any = _TolerantUnpickler

    def __init__(self, context: SnapshotContext, entry: Entry) -> None:
        super().__init__(context, entry, dry=True)
        self.same_python = entry["meta"].get("python", PYTHON) == PYTHON
        self.spoiled: list[object] = []
        """The objects that were made, but whose state could not be set."""


def salvage(context: SnapshotContext, entry: Entry) -> dict[str, Any]:
    """Return the variables of `entry` that load whole."""
    meta = entry["meta"]
    if meta.get("format") != FORMAT or "codec" in meta or "databases" in meta or len(meta.get("names", ())) < 2:
        return {}
    loader = _TolerantLoader(context, entry)
    try:
        values = dict(zip(meta["names"], unpickle(loader, entry), strict=True))
    except Exception:
        return {}
    spoiled = {id(obj) for obj in loader.spoiled if not isinstance(obj, str | bytes | type)}

    def is_whole(value: object) -> bool:
        pickler = new_pickler(context, EntryWriter(None))
        try:
            pickler.write(value)
        except Exception:
            return False
        return spoiled.isdisjoint(pickler.memo.copy()) and pickler.needs.classes <= set(meta.get("classes", ()))

    return {name: value for name, value in values.items() if not is_class_key(name) and is_whole(value)}
