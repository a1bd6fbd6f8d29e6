"""Reducers for objects that stand for something outside the namespace: files, paths and figures."""

import gc
import io
import itertools
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from stepwell_sandbox.snapshot.pickling import EntryLoader, ValuePickler

_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
KINDS = {f"_io.{kind.__name__}" for kind in _FILES} | {
    "sqlite3.Connection",
    *(f"_duckdb.DuckDBPy{it}" for it in ("Connection", "Relation")),
}
_NEWLINES = ("", "\n", "\r", "\r\n")


def reduce_file(pickler: ValuePickler, file: Any) -> Any:
    """A closed file comes back closed, and one open for reading at its place. None is opened for writing."""
    name, mode = getattr(file, "name", None), getattr(file, "mode", None)
    if type(file) not in _FILES or not isinstance(mode, str):
        return NotImplemented
    options: dict[str, Any] = {"buffering": 0} if type(file) is io.FileIO else {}
    if type(file) is io.TextIOWrapper:
        options |= {"encoding": file.encoding, "errors": file.errors}
    if file.closed:
        return build_closed_file, (name, mode, options)
    if file.writable() or not isinstance(name, str) or not os.path.samestat(os.stat(name), os.fstat(file.fileno())):
        return NotImplemented
    position = file.tell()  # This fails for a text file in the middle of a `for` loop.
    if type(file) is io.TextIOWrapper:
        options |= {"mode": "r", "newline": _newline(file, position)}
    return build_reader, (pickler.loader, pickler.context.portable(name), options, position)


def _newline(file: io.TextIOWrapper, position: int) -> str | None:
    """Find the `newline` that a file was opened with, which only the garbage collector is shown."""
    file.seek(position)  # This drops the text that was read ahead.
    return next((part for part in gc.get_referents(file) if type(part) is str and part in _NEWLINES), None)


def reduce_memory_file(pickler: ValuePickler, file: Any) -> Any:
    return (build_closed_memory_file, (type(file),)) if file.closed else NotImplemented


def build_closed_memory_file(kind: type[io.IOBase]) -> Any:
    with kind() as file:
        return file


def build_closed_file(name: Any, mode: str, options: dict[str, Any]) -> Any:
    with open(os.devnull, mode, opener=lambda path, _: os.open(path, os.O_RDWR), **options) as file:
        layer: Any = getattr(file, "buffer", file)
        getattr(layer, "raw", layer).name = name
    return file


def build_reader(loader: EntryLoader, name: str, options: dict[str, Any], position: int) -> Any:
    file = open(loader.context.local(name), **{"mode": "rb", **options})  # noqa: SIM115
    file.seek(position)
    return file


def reduce_path(pickler: ValuePickler, path: Any) -> Any:
    """An absolute path into the workspace follows it to the next worker."""
    portable = pickler.context.portable(str(path))
    return NotImplemented if portable == str(path) else (build_path, (pickler.loader, type(path), portable))


def build_path(loader: EntryLoader, kind: type, portable: str) -> Any:
    return kind(loader.context.local(portable))


def reduce_callbacks(pickler: ValuePickler, registry: Any) -> Any:
    """matplotlib advances a counter each time that this is pickled, so a figure would never look unchanged."""
    reduced = registry.__reduce_ex__(5)
    if isinstance(count := reduced[2].get("_cid_gen"), int):
        registry._cid_gen = itertools.count(count)
    return reduced


def mark_positions(handles: Iterable[Any]) -> dict[int, int]:
    """Flush open files, and return what `put_back` needs: positions, and whether a transaction is open."""
    marks = {}
    for handle in handles:
        marks[id(handle)] = -1
        with suppress(Exception):  # it may be closed, or belong to another thread
            if isinstance(handle, _FILES):
                handle.flush()
                marks[id(handle)] = handle.tell()
            else:
                marks[id(handle)] = handle.in_transaction
    return marks


def put_back(handles: Iterable[Any], marks: dict[int, int]) -> None:
    """Take back what a failed cell did through these handles, as far as that is possible."""
    for handle in handles:
        with suppress(Exception):
            if isinstance(handle, _FILES):
                handle.flush()
                handle.seek(marks[id(handle)])
            elif not marks[id(handle)] and handle.in_transaction:
                handle.rollback()


REDUCERS = {
    **{f"_io.{kind.__name__}": reduce_file for kind in _FILES},
    "_io.StringIO": reduce_memory_file,
    "_io.BytesIO": reduce_memory_file,
    "pathlib.PurePath": reduce_path,
    "matplotlib.CallbackRegistry": reduce_callbacks,
}
