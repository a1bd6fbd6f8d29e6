"""Reducers for pandas' frames, indexes and columns."""

import copyreg
import pickle
import sys
from typing import Any

from stepwell_sandbox.snapshot.pickling import CallOnLoad, EntryLoader, SnapshotContext, ValuePickler
from stepwell_sandbox.snapshot.reducers.arrays import memory_owner, update_dict
from stepwell_sandbox.snapshot.reducers.object_columns import is_plain

_LONG_TEXT_BYTES = 2 << 20
_TEXT_BLOCK_BYTES = 448 << 10


def reduce_frame(pickler: ValuePickler, frame: Any) -> Any:
    """Pickle a frame by itself: copy-on-write does not survive a pickle, so shared memory must not either."""
    return NotImplemented if frame is pickler.subject else pickler.apart(frame).__reduce__()


def reduce_frame_part(pickler: ValuePickler, part: Any) -> Any:
    return reduce_frame(pickler, part) if pickler.in_frame else NotImplemented


def reduce_block(pickler: ValuePickler, block: Any) -> Any:
    """pandas' own reducer copies values that are not contiguous, as those of every mapped frame are."""
    values, is_subject = block.values, block is pickler.subject
    if not is_subject or type(values) is not sys.modules["numpy"].ndarray or values.flags.forc:
        return reduce_frame_part(pickler, block)
    rebuild, (_, *rest) = type(block)(values[..., :0], block.mgr_locs, block.ndim).__reduce__()
    return rebuild, (values, *rest)


def reduce_without_cache(pickler: ValuePickler, obj: Any) -> Any:
    """pandas pickles what it has cached, so a frame that was only read, or summarised, would look changed."""
    reduced = obj.__reduce_ex__(5)
    if isinstance(reduced, str) or len(reduced) < 3:
        return reduced
    return *reduced[:2], _uncached(reduced[2]), *reduced[3:]


def _uncached(state: Any) -> Any:
    """Remove `_cache` from a pickled state. In a tuple, attributes come last, and only if there are any."""
    if type(state) is dict and "_cache" in state:
        return {name: value for name, value in state.items() if name != "_cache"} or None
    if type(state) is tuple and state and type(state[-1]) is dict:
        attributes = _uncached(state[-1])
        return state[:-1] if attributes is None else (*state[:-1], attributes)
    return state


def reduce_arrow_column(pickler: ValuePickler, column: Any) -> Any:
    """Avoid the copy of the whole column that pandas' own reducer makes."""
    if "_pa_array" not in vars(column):
        return NotImplemented
    state = vars(column) | {"_cache": {}}
    values = state["_pa_array"]
    if "string" in str(values.type) and values.type.num_fields == 0 and values.nbytes > _LONG_TEXT_BYTES:
        state["_pa_array"] = CallOnLoad(build_text, pickler.loader, _write_text(pickler, values))
    return copyreg.__newobj__, (type(column),), state, None, None, update_dict  # type: ignore[attr-defined]


def _write_text(pickler: ValuePickler, values: Any) -> list[int]:
    """Cut a text column by rows, with offsets from each cut, so that one longer value shifts no other chunk."""
    pyarrow = sys.modules["pyarrow"]
    rows = 1 << (_TEXT_BLOCK_BYTES * len(values) // values.nbytes).bit_length()
    blocks = (pyarrow.concat_arrays(values.slice(at, rows).chunks) for at in range(0, len(values), rows))
    return [pickler.writer.add_bytes(pickle.dumps(block, 5)) for block in blocks]


def build_text(loader: EntryLoader, parts: list[int]) -> Any:
    import pyarrow

    return pyarrow.chunked_array([pickle.loads(loader.parts.read(part)) for part in parts])


def frame_contents(context: SnapshotContext, frame: Any) -> tuple[list[Any], set[int]]:
    """The objects in a frame that cells can also hold, and the ids of the memory that it may share."""
    manager = frame._mgr
    objects = [value for name, value in vars(frame).items() if name not in ("_mgr", "_flags")]
    memory = {id(axis) for axis in manager.axes}
    ndarray = sys.modules["numpy"].ndarray
    for values in (block.values for block in manager.blocks):
        memory.add(id(values))
        inner = (getattr(values, name, None) for name in ("_ndarray", "_data", "_mask"))
        for array in [values] if isinstance(values, ndarray) else inner:
            if isinstance(array, ndarray):
                memory.add(id(memory_owner(array)))
                if array.dtype == object:
                    columns = array if array.ndim == 2 else [array.reshape(-1)]
                    objects += (it for column in columns if not is_plain(context, column) for it in column.tolist())
    for labels in (axis._data for axis in manager.axes if type(axis).__name__ == "Index" and axis.dtype == object):
        objects += [] if is_plain(context, labels) else labels.tolist()
    return objects, memory


REDUCERS = {
    "pandas.NDFrame": reduce_frame,
    "pandas.Block": reduce_block,
    "pandas.Index": reduce_frame_part,
    "pandas.ArrowExtensionArray": reduce_arrow_column,
    "pandas.ExtensionArray": reduce_without_cache,
    "pandas.ExtensionDtype": reduce_without_cache,
}
