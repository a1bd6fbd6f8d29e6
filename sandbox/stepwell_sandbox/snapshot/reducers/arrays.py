"""Reducers for numpy and Arrow data, which is hashed and loaded without a copy."""

import math
import sys
from collections.abc import Iterator
from typing import Any

from stepwell_sandbox.snapshot import mapping, written_pages
from stepwell_sandbox.snapshot.chunks import slices
from stepwell_sandbox.snapshot.pickling import OWN_PART_BYTES, EntryLoader, ValuePickler
from stepwell_sandbox.snapshot.reducers import object_columns
from stepwell_sandbox.wire.constants import CHUNK_BYTES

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
        columns = array if array.ndim == 2 else [array.reshape(-1)]
        return build_objects, (array.shape, [object_columns.save(pickler, column) for column in columns])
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
    part = _write(pickler, laid, by_column)
    return build_array, (pickler.loader, part, laid.shape, array.dtype, order, array.flags.writeable)


def _write(pickler: ValuePickler, array: Any, by_column: bool) -> int:
    """Write an array's bytes in C order, hashing only those that may have changed."""
    owner = memory_owner(array)
    known = None
    if array.nbytes >= written_pages.WATCHED_BYTES:
        bounds = _bounds(owner)
        known = pickler.context.pages.checksums(*bounds, mapped=type(owner.base) is mapping.MappedChunks)
    rows = list(array) if by_column and array.ndim > 1 else [array]
    if not all(row.flags.c_contiguous for row in rows):
        layout = (*_bounds(array), array.strides, array.shape)
        part = pickler.writer.add_known(known[layout]) if known and layout in known else None
        if part is None:
            part = pickler.writer.add(_pieces(array))
        if known is not None:
            known[layout] = pickler.writer.pieces(part)
        return part
    raws = [memoryview(row.reshape(-1).view("u1")) for row in rows]
    if known is None:
        return pickler.writer.add(piece for raw in raws for piece in slices(raw))
    return written_pages.write(
        pickler.writer, [(_bounds(row)[0], raw) for row, raw in zip(rows, raws, strict=True)], known
    )


def _bounds(array: Any) -> tuple[int, int]:
    """Return the first address that an array uses, and the one after its last."""
    start = array.__array_interface__["data"][0]
    extents = [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]
    return start + sum(min(0, it) for it in extents), start + sum(max(0, it) for it in extents) + array.itemsize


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

    # Each column of a frame starts a chunk, and so a page. Other arrays must stay contiguous.
    size = math.prod(shape) * dtype.itemsize
    row_bytes = (
        size // shape[0] if loader.outside and len(shape) == 2 and size // shape[0] >= _OWN_CHUNKS_BYTES else size
    )
    if (mapped := mapping.map_part(loader.context.host, loader.parts, part, row_bytes)) is not None:
        strides = None if row_bytes == size else (mapping.whole_pages(row_bytes), dtype.itemsize)
        array = numpy.ndarray(shape, dtype, mapped, 0, strides)
    else:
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


def build_objects(shape: tuple[int, ...], columns: list[list[Any]]) -> Any:
    import numpy

    array = numpy.empty(shape, object)
    for target, items in zip(array if array.ndim == 2 else [array.reshape(-1)], columns, strict=True):
        target[:] = numpy.fromiter(items, object, len(items))
    return array


def update_dict(obj: object, state: dict[str, Any]) -> None:
    vars(obj).update(state)


def reduce_arrow_array(pickler: ValuePickler, array: Any) -> Any:
    """Pickle a slice without the rest of its parent's buffers."""
    if array.get_total_buffer_size() <= 2 * array.nbytes + 64:
        return NotImplemented
    return sys.modules["pyarrow"].concat_arrays([array]).__reduce__()


REDUCERS = {
    "numpy.ndarray": reduce_array,
    "pyarrow.Array": reduce_arrow_array,
}
