"""Reducers for locks, threads, generators and CSV readers that have nothing in progress.

With them, what is built from such parts is saved too: an executor that was shut down, a future, a closed archive.
"""

import gc
import threading
from collections.abc import Iterator
from typing import Any

from stepwell_sandbox.snapshot.pickling import ValuePickler
from stepwell_sandbox.snapshot.reducers.arrays import update_dict

_DIALECT = ("delimiter", "doublequote", "escapechar", "lineterminator", "quotechar", "quoting", "skipinitialspace")


def reduce_lock(pickler: ValuePickler, lock: Any) -> Any:
    if not repr(lock).startswith("<unlocked"):
        return NotImplemented
    return build_lock, (type(lock).__name__ == "RLock",)


def build_lock(reentrant: bool) -> Any:
    return threading.RLock() if reentrant else threading.Lock()


def reduce_queue(pickler: ValuePickler, queue: Any) -> Any:
    items = [queue.get_nowait() for _ in range(queue.qsize())]
    fill_queue(queue, items)
    return type(queue), (), items, None, None, fill_queue


def fill_queue(queue: Any, items: list[Any]) -> None:
    for item in items:
        queue.put(item)


def reduce_thread(pickler: ValuePickler, thread: threading.Thread) -> Any:
    if thread.ident is None or thread.is_alive():
        raise TypeError("cannot pickle a thread that has not finished")
    standard = vars(threading.current_thread())
    own = {name: value for name, value in vars(thread).items() if name not in standard}
    return build_finished_thread, (type(thread), thread.name, thread.daemon), own, None, None, update_dict


def build_finished_thread(kind: Any, name: str, daemon: bool) -> Any:
    thread = object.__new__(kind)
    threading.Thread.__init__(thread, name=name, daemon=daemon)
    thread.run = lambda: None
    threading.Thread.start(thread)
    threading.Thread.join(thread)
    del thread.run
    return thread


def reduce_generator(pickler: ValuePickler, generator: Any) -> Any:
    if generator.gi_frame is not None:
        return NotImplemented
    return build_spent_generator, (generator.__name__, generator.__qualname__)


def build_spent_generator(name: str, qualified_name: str) -> Any:
    generator: Any = (item for item in range(0))
    generator.close()
    generator.__name__, generator.__qualname__ = name, qualified_name
    return generator


class _CountedLines:
    """Yields empty lines before those of its source, which is the only way to set a reader's `line_num`."""

    def __init__(self, source: Iterator[str], empty: int) -> None:
        self.source, self._empty = source, empty

    def __iter__(self) -> "_CountedLines":
        return self

    def __next__(self) -> str:
        if self._empty:
            self._empty -= 1
            return ""
        return next(self.source)


def _dialect(stream: Any) -> dict[str, Any]:
    return {name: getattr(stream.dialect, name) for name in (*_DIALECT, "strict")}


def reduce_csv_reader(pickler: ValuePickler, reader: Any) -> Any:
    """Between rows, a reader's whole state is the position of its source."""
    (source,) = (obj for obj in gc.get_referents(reader) if hasattr(type(obj), "__next__"))
    source = source.source if type(source) is _CountedLines else source
    return build_csv_reader, (source, _dialect(reader), reader.line_num)


def build_csv_reader(source: Iterator[str], dialect: dict[str, Any], line_number: int) -> Any:
    import csv

    reader = csv.reader(_CountedLines(source, line_number), **dialect)
    for _ in range(line_number):
        next(reader)
    return reader


def reduce_csv_writer(pickler: ValuePickler, writer: Any) -> Any:
    (write,) = (obj for obj in gc.get_referents(writer) if callable(obj) and not isinstance(obj, type))
    return (build_csv_writer, (write.__self__, _dialect(writer))) if hasattr(write, "__self__") else NotImplemented


def build_csv_writer(file: Any, dialect: dict[str, Any]) -> Any:
    import csv

    return csv.writer(file, **dialect)


class ClosedHandle:
    """Takes the place of a closed file or connection of a type that cannot be pickled."""

    closed = True

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def close(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"this {vars(self).get('_kind')} was closed before it was saved, so it has no {name!r}")

    def __repr__(self) -> str:
        return f"<closed {self._kind}>"


def reduce_if_closed(pickler: ValuePickler, handle: Any) -> Any:
    if not pickler.lenient or getattr(handle, "closed", None) is not True or pickler.can_pickle(handle):
        return NotImplemented
    pickler.needs.losses.add(f"a closed {type(handle).__name__} comes back as a placeholder")
    return ClosedHandle, (type(handle).__name__,)


REDUCERS = {
    "_thread.lock": reduce_lock,
    "_thread.RLock": reduce_lock,
    "_queue.SimpleQueue": reduce_queue,
    "threading.Thread": reduce_thread,
    "builtins.generator": reduce_generator,
    "_csv.reader": reduce_csv_reader,
    "_csv.writer": reduce_csv_writer,
}
