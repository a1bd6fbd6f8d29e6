"""Reducers for numpy, pandas and Arrow data, which is hashed and loaded without a copy."""

import copyreg
import sys
from collections.abc import Iterator
from typing import Any

from stepwell_sandbox.snapshot.contract import CHUNK_BYTES
from stepwell_sandbox.snapshot.pickling import OWN_PART_BYTES, EntryLoader, ValuePickler
from stepwell_sandbox.snapshot.type_checks import is_immutable

_OWN_CHUNKS_BYTES = 64 << 10


def memory_owner(array: Any) -> Any:
    """Return the last array in the chain of bases."""
    ndarray = sys.modules["numpy"].ndarray
    link = array
    while link is not None:
        if isinstance(link, ndarray):
            array, link = link, link.base
        else:  # `as_strided` puts a holder between a view and its base
            link = link.base if type(link).__name__ == "DummyArray" else None
    return array


def _memory_order(array: Any) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _pieces(array: Any) -> Iterator[memoryview]:
    """Yield an array's bytes in C order. A long row, such as a frame's column, gets chunks of its own."""
    row_bytes = array.nbytes // len(array)
    if array.ndim > 1 and row_bytes >= _OWN_CHUNKS_BYTES:
        for row in array:
            yield from _pieces(row)
        return
    numpy = sys.modules["numpy"]
    step = max(1, CHUNK_BYTES // row_bytes)
    for at in range(0, len(array), step):
        raw = memoryview(numpy.ascontiguousarray(array[at : at + step]).reshape(-1).view("u1"))
        yield from (raw[start : start + CHUNK_BYTES] for start in range(0, len(raw), CHUNK_BYTES))


def reduce_array(pickler: ValuePickler, array: Any) -> Any:
    if type(array) is not sys.modules["numpy"].ndarray:
        return NotImplemented
    if pickler.in_frame and array.dtype == object:
        return _reduce_objects(pickler, array)
    shared = False
    if pickler.views and not pickler.in_frame and id(owner := memory_owner(array)) in pickler.views:
        shared = _can_lend(owner)
        if shared and owner is not array:
            offset = array.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
            return build_view, (owner, array.shape, array.dtype, offset, array.strides, array.flags.writeable)
    # numpy's own pickle does not keep every layout, and views depend on it.
    relaid = shared and not (array.flags.c_contiguous or array.flags.f_contiguous)
    if array.dtype.hasobject or not array.ndim or (array.nbytes < OWN_PART_BYTES and not relaid):
        return NotImplemented
    # A frame goes column by column even if it lies row by row, so that editing a column stores only that.
    by_column = pickler.in_frame and array.nbytes // len(array) >= _OWN_CHUNKS_BYTES
    order = list(range(array.ndim)) if by_column else _memory_order(array)
    laid = array.transpose(order)
    part = pickler.writer.add(_pieces(laid))
    return build_array, (pickler.loader, part, laid.shape, array.dtype, order, array.flags.writeable)


def _can_lend(owner: Any) -> bool:
    if type(owner) is not sys.modules["numpy"].ndarray or not owner.size:
        return False
    if owner.dtype.hasobject:
        return bool(owner.dtype == object and (owner.flags.c_contiguous or owner.flags.f_contiguous))
    return bool(owner.transpose(_memory_order(owner)).flags.c_contiguous)


def build_array(
    loader: EntryLoader, part: int, shape: tuple[int, ...], dtype: Any, order: list[int], writable: bool
) -> Any:
    import numpy

    array = numpy.empty(shape, dtype)
    loader.parts.read_into(part, array.reshape(-1).view("u1").data)
    if order != sorted(order):
        array = array.transpose(numpy.argsort(order))
    array.flags.writeable = writable
    return array


def build_view(
    owner: Any, shape: tuple[int, ...], dtype: Any, offset: int, strides: tuple[int, ...], writable: bool
) -> Any:
    import numpy

    view = numpy.ndarray(shape, dtype, owner.transpose(_memory_order(owner)), offset, strides)
    if not writable:
        view.flags.writeable = False
    return view


def _reduce_objects(pickler: ValuePickler, array: Any) -> Any:
    """Each column of plain values is a pickle of its own. Other objects may have aliases outside the frame."""
    columns = []
    for column in array if array.ndim == 2 else [array.reshape(-1)]:
        items = column.tolist()
        plain = all(map(is_immutable, set(map(type, items))))
        columns.append(pickler.apart(items) if plain else pickler.outside(items))
    return build_objects, (array.shape, columns)


def build_objects(shape: tuple[int, ...], columns: list[list[Any]]) -> Any:
    import numpy

    array = numpy.empty(shape, object)
    for target, items in zip(array if array.ndim == 2 else [array.reshape(-1)], columns, strict=True):
        target[:] = numpy.fromiter(items, object, len(items))
    return array


def reduce_frame(pickler: ValuePickler, frame: Any) -> Any:
    """Pickle a frame by itself: copy-on-write does not survive a pickle, so shared memory must not either."""
    return NotImplemented if frame is pickler.subject else pickler.apart(frame).__reduce__()


def reduce_frame_part(pickler: ValuePickler, part: Any) -> Any:
    return reduce_frame(pickler, part) if pickler.in_frame else NotImplemented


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
    return copyreg.__newobj__, (type(column),), state, None, None, update_dict  # type: ignore[attr-defined]


def update_dict(obj: object, state: dict[str, Any]) -> None:
    vars(obj).update(state)


def reduce_arrow_array(pickler: ValuePickler, array: Any) -> Any:
    """Pickle a slice without the rest of its parent's buffers."""
    if array.get_total_buffer_size() <= 2 * array.nbytes + 64:
        return NotImplemented
    return sys.modules["pyarrow"].concat_arrays([array]).__reduce__()


def frame_contents(frame: Any) -> tuple[list[Any], set[int]]:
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
                if array.dtype == object and not all(map(is_immutable, set(map(type, array.flat)))):
                    objects.extend(array.flat)
    return objects, memory


REDUCERS = {
    "numpy.ndarray": reduce_array,
    "pandas.NDFrame": reduce_frame,
    "pandas.Block": reduce_frame_part,
    "pandas.Index": reduce_frame_part,
    "pandas.ArrowExtensionArray": reduce_arrow_column,
    "pandas.ExtensionArray": reduce_without_cache,
    "pandas.ExtensionDtype": reduce_without_cache,
    "pyarrow.Array": reduce_arrow_array,
}
