"""pyarrow's tables and arrays, as Arrow IPC streams that are inspected before Arrow reads them."""

import re
import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from stepwell_sandbox.wire.rules import Node, Raw, Rule, Unsupported, require, zone_key

_OFFSET = re.compile(r"[+-]\d\d:?\d\d", re.ASCII)
_DICTIONARY_BATCH = 2


def take_apart(value: Any) -> Node | None:
    if isinstance(value, pa.Table):
        return _table(value)
    if isinstance(value, pa.RecordBatch):
        return Node("pyarrow.batch", (pa.Table.from_batches([value]),))
    if isinstance(value, pa.ChunkedArray):
        return Node("pyarrow.column", (pa.table([value], [""]),))
    if isinstance(value, pa.Array):
        return Node("pyarrow.array", (pa.chunked_array([value]),))
    if isinstance(value, pa.Scalar):
        return Node("pyarrow.scalar", (pa.repeat(value, 1),))
    if isinstance(value, pa.DataType):
        return Node("pyarrow.type", (pa.chunked_array([], value),))
    if isinstance(value, pa.Schema):
        return Node("pyarrow.schema", (pa.Table.from_batches([], value),))
    return None


def _table(table: Any) -> Node:
    views = [i for i, kind in enumerate(table.schema.types) if kind in (pa.string_view(), pa.binary_view())]
    table = _swap_views(table, views)
    try:
        for field in table.schema:
            _check_type(field.type)
    except ValueError as error:
        raise Unsupported(f"{error}; cast that column to a plain type") from None
    if table.num_columns:
        table = pa.Table.from_arrays([_compact(column) for column in table.columns], schema=table.schema)
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(allow_64bit=True, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return Node("pyarrow.table", (Raw(sink.getvalue(), "bytes"), views))


def _compact(column: Any) -> Any:
    """One fresh chunk, so that the bytes depend neither on chunking nor on what a slice left out."""
    try:
        return pa.concat_arrays(column.chunks) if column.num_chunks else column
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowCapacityError):
        return column  # Too long for 32-bit offsets, or dictionaries that cannot be merged.


def _swap_views(table: Any, positions: list[int]) -> Any:
    """Views can point at the same bytes any number of times, so they cross as the text that they show."""
    if not positions:
        return table
    swaps = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    swaps |= {plain: view for view, plain in swaps.items()}
    chosen = set(positions)
    fields = [f.with_type(swaps[f.type]) if i in chosen else f for i, f in enumerate(table.schema)]
    return table.cast(pa.schema(fields, table.schema.metadata))


def _check_type(kind: Any) -> None:
    name = str(kind).partition("<")[0] if kind.num_fields else str(kind)
    aliasing = name.endswith(("_view", "_union", "run_end_encoded"))
    require(not aliasing and not isinstance(kind, pa.BaseExtensionType), f"Arrow's {name} does not cross")
    if pa.types.is_timestamp(kind) and kind.tz and not _OFFSET.fullmatch(kind.tz):
        zone_key(kind.tz)
    if pa.types.is_dictionary(kind):
        _check_type(kind.value_type)
    for position in range(kind.num_fields):
        _check_type(kind.field(position).type)


class _Flat:
    """One table of a flatbuffer. Arrow has no call that shows what a message declares without acting on it."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self.data = data
        self.start = pointer + self.number("<I", pointer)

    def number(self, layout: str, at: int) -> int:
        require(at >= 0, "an Arrow message is malformed")
        return int(struct.unpack_from(layout, self.data, at)[0])

    def slot(self, index: int) -> int:
        """Where a field lies; 0 if it is absent."""
        vtable, entry = self.start - self.number("<i", self.start), 4 + 2 * index
        offset = self.number("<H", vtable + entry) if entry < self.number("<H", vtable) else 0
        return offset and self.start + offset

    def scalar(self, index: int, layout: str) -> int:
        return self.number(layout, at) if (at := self.slot(index)) else 0

    def table(self, index: int) -> "_Flat":
        require(self.slot(index), "an Arrow message is malformed")
        return _Flat(self.data, self.slot(index))

    def pairs(self, index: int) -> Iterator[tuple[int, int]]:
        if at := self.slot(index):
            at += self.number("<I", at)
            yield from struct.iter_unpack("<QQ", self.data[at + 4 : at + 4 + 16 * self.number("<I", at)])


def _inspect(stream: bytes, _: Any) -> int:
    """Refuse what would load code or expand on reading; count the elements that the stream declares."""
    elements = 0
    for message in pa.ipc.MessageReader.open_stream(pa.py_buffer(stream)):
        metadata = message.metadata.to_pybytes()
        if message.type == "schema":
            require(b"ARROW:extension:name" not in metadata, "Arrow extension types do not cross")
            continue
        root = _Flat(metadata, 0)
        batch = root.table(2)
        if root.scalar(1, "<B") == _DICTIONARY_BATCH:
            require(not batch.scalar(2, "<B"), "Arrow dictionary deltas do not cross")
            batch = batch.table(1)
        # Older streams name their compression in the message's own metadata, field 4.
        require(not batch.slot(3) and not root.slot(4), "compressed Arrow data does not cross")
        body = message.body.size if message.body else 0
        require(sum(size for _, size in batch.pairs(2)) <= body, "Arrow buffers overlap")
        elements += max(batch.scalar(0, "<Q"), sum(length for length, _ in batch.pairs(1)))
    return elements


def _build_table(stream: bytes, views: list[Any]) -> Any:
    reader = pa.ipc.open_stream(pa.py_buffer(stream), options=pa.ipc.IpcReadOptions(use_threads=False))
    for field in reader.schema:
        _check_type(field.type)
    table = reader.read_all()
    table.validate(full=True)
    return _swap_views(table, views)


def _single(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


RULES = {
    "pyarrow.table": Rule(_build_table, (bytes, list), _inspect),
    "pyarrow.batch": Rule(
        lambda table: pa.RecordBatch.from_arrays(list(map(_single, table.columns)), schema=table.schema),
        (pa.Table,),
    ),
    "pyarrow.column": Rule(lambda table: table.column(0), (pa.Table,)),
    "pyarrow.array": Rule(_single, (pa.ChunkedArray,)),
    "pyarrow.scalar": Rule(lambda array: array[0], (pa.Array,)),
    "pyarrow.type": Rule(lambda column: column.type, (pa.ChunkedArray,)),
    "pyarrow.schema": Rule(lambda table: table.schema, (pa.Table,)),
}
