"""Loads a value once for each new type, so that one which would not come back is known when its cell commits."""

import io
import random
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Any

from stepwell_sandbox.snapshot.chunks import ChunkSender
from stepwell_sandbox.snapshot.class_registry import is_class_key
from stepwell_sandbox.snapshot.contract import Piece, reason
from stepwell_sandbox.snapshot.entries import Pickled, dump, load
from stepwell_sandbox.snapshot.equality import EqualityCheck
from stepwell_sandbox.snapshot.pickling import SnapshotContext
from stepwell_sandbox.snapshot.traits import Traits
from stepwell_sandbox.snapshot.type_checks import is_local_class

_LARGEST_BYTES = 16 << 20
"""A trial holds a second copy of the value, so a larger one waits for a smaller value of its types."""
_MOST_COMPARED = 20_000


class DoesNotLoad(Exception):
    """A value can be pickled, but its pickle cannot be loaded."""


class _ChunksInMemory:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def put(self, pieces: Sequence[Piece]) -> list[str]:
        self._pieces += map(bytes, pieces)
        return [str(at) for at in range(len(self._pieces) - len(pieces), len(self._pieces))]

    def link(self, keys: Sequence[str]) -> None:
        return None

    def read_into(self, keys: Sequence[str], target: memoryview) -> None:
        target[:] = b"".join(self._pieces[int(key)] for key in keys)


def try_loading(context: SnapshotContext, values: dict[str, Any], traits: Traits, pickled: Pickled) -> list[str] | None:
    """Return the names whose copy is not equal to the value, or `None` if there was no trial. Raises `DoesNotLoad`."""
    new = [kind for kind in pickled.needs.types if not context.tried_types.get(kind)]
    # Dropping the copy would run a cell's `__del__`, which may do anything.
    finalized = any(is_local_class(kind) and hasattr(kind, "__del__") for kind in pickled.needs.types)
    # The copy of an open figure would become pyplot's current one.
    drawing = (pyplot := sys.modules.get("matplotlib.pyplot")) and pyplot.get_fignums()
    if not new or finalized or drawing or pickled.writer.size() > _LARGEST_BYTES:
        return None
    trial = replace(context, host=_ChunksInMemory(), notices=[], when_restored=[])
    with _silenced():
        try:
            copies = load(trial, dump(trial, values, ChunkSender(trial.host), traits).entry(list(values)), dry=True)
        except MemoryError:
            return []
        except Exception as error:
            context.tried_types.update(dict.fromkeys(new, False))
            raise DoesNotLoad(reason(error)) from None
        compared = [] if pickled.needs.databases or pickled.needs.losses else list(values)
        unequal = [
            name
            for name in compared
            if not is_class_key(name) and not EqualityCheck(most=_MOST_COMPARED).equal(values[name], copies[name])
        ]
        del copies
    context.tried_types.update({kind: True for kind in new if kind not in context.tried_types})
    return unequal


@contextmanager
def _silenced() -> Iterator[None]:
    """Whatever loading prints, warns of or draws from a random generator is not the cell's doing."""
    generators = [(random.setstate, random.getstate())]
    if numpy_random := sys.modules.get("numpy.random"):
        generators.append((numpy_random.set_state, numpy_random.get_state(legacy=False)))
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        sys.unraisablehook = hook
        for set_state, state in generators:
            set_state(state)
