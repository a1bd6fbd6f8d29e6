"""Converting between an event and a row of the table `events`."""

import json
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from stepwell.errors import StoreError
from stepwell.events import LoggedEvent, TurnEnded, TurnResumed, TurnStarted
from stepwell.schema.state import Blob, Chunks, Entry
from stepwell.store import chunk_lists
from stepwell.store.duckdb_setup import Value, literals

SPILL_BYTES = 32 << 10
"""A larger payload goes into chunks, and the row keeps an abridged copy for queries."""
_ABRIDGED = ((8000, 200), (2000, 32), (200, 32))
"""Characters per text and items per container, tried in turn until the copy fits."""
_ROWS_PER_STATEMENT = 500
_EDITED = '{"edited_lists":'
"""How a payload begins if the lists of its large entries were taken out. All others begin with their kind."""


@dataclass(frozen=True)
class Row:
    values: str
    kept: Set[str]
    """The chunks that the row names, apart from those of its snapshot."""
    snapshot: Set[str]


def to_row(event: LoggedEvent, chunks: Chunks, bases: chunk_lists.ListBases, inherited: Set[str] = frozenset()) -> Row:
    """`inherited` are snapshot chunks that the rows of its ancestors list. Those outlast it, so it need not."""
    kept, snapshot = named_chunks(event)
    event, edited = bases.take_out(event)
    data = to_json(event)
    if edited:
        data = f"{_EDITED}{json.dumps(edited, separators=(',', ':'))},".encode() + data[1:]
        kept.update(base for base, _ in edited.values())
    spill: list[str] = []
    if len(data) > SPILL_BYTES:
        spill = list(Blob.of(data, chunks).chunks)
        payload = _abridge(event)
    elif b"\\ud" in data and _has_surrogates(event):
        spill = [chunks.put(data)]
        payload = _abridge(event)
    else:
        payload = data.decode()
    head: list[Value] = [event.id, event.session, event.parent, event.seq, event.kind, event.time]
    values = literals([*head, payload, _turn(event), spill, sorted(kept), sorted(snapshot - inherited)])
    return Row(f"({values})", kept.union(spill), snapshot)


def inserts(rows: Sequence[Row]) -> list[str]:
    batches = (rows[at : at + _ROWS_PER_STATEMENT] for at in range(0, len(rows), _ROWS_PER_STATEMENT))
    return [f"INSERT INTO events VALUES {', '.join(row.values for row in batch)}" for batch in batches]


def from_rows(rows: Iterable[tuple[str, str, Sequence[str]]], chunks: Chunks) -> list[LoggedEvent]:
    """The events of rows, each given by its kind, its payload and its spill."""

    read_base = cache(lambda key: json.loads(chunks.get(key)))

    def event(kind: str, payload: str, spill: Sequence[str]) -> LoggedEvent:
        data = b"".join(map(chunks.get, spill)).decode() if spill else payload
        if not data.startswith(_EDITED):
            return from_json(data, kind)
        fields = json.loads(data)
        chunk_lists.put_back(fields, fields.pop("edited_lists"), read_base)
        return _adapter(kind).validate_python(fields)

    try:
        return [event(*row) for row in rows]
    except ValueError as error:
        raise StoreError(f"An event cannot be read ({fault(error)}); if a newer stepwell wrote it, upgrade.") from error


def to_json(event: LoggedEvent) -> bytes:
    try:
        return event.model_dump_json().encode()
    except PydanticSerializationError:
        pass
    try:
        # Lone surrogates, as in a file name that is not UTF-8, exist in JSON only as escapes.
        return json.dumps(event.model_dump(mode="json")).encode()
    except (ValueError, TypeError) as error:
        raise StoreError(f"A {event.kind} event has no JSON form and cannot be logged: {error}.") from error


def from_json(data: str | bytes, kind: str = "") -> LoggedEvent:
    try:
        return _adapter(kind).validate_json(data)
    except ValidationError as error:
        if error.errors()[0]["type"] != "json_invalid":
            raise
    # pydantic's parser refuses lone surrogates, and nesting that its own serializer accepts.
    return _adapter(kind).validate_python(json.loads(data))


def fault(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")[:120]
    return str(error)


def named_chunks(event: LoggedEvent) -> tuple[set[str], set[str]]:
    """The chunks that replay needs, and those of the event's snapshot, which can be made again."""
    kept: set[str] = set()
    snapshot: set[str] = set()
    for blob in _blobs(event):
        (snapshot if isinstance(blob, Entry) else kept).update(blob.chunks)
    return kept, snapshot


@cache
def _adapter(kind: str) -> TypeAdapter[LoggedEvent]:
    """For events of this kind, or else of any. Building the parser of all kinds would slow a resume."""
    for event_class in get_args(get_args(LoggedEvent)[0]):
        if event_class.model_fields["kind"].default == kind:
            event_class.model_rebuild()  # The adapter and the class then share what is built.
            return TypeAdapter(event_class)
    return TypeAdapter(LoggedEvent)


def _blobs(event: LoggedEvent) -> Iterator[Blob]:
    pending: list[object] = [event]
    while pending:
        value = pending.pop()
        if value is None or isinstance(value, str | int | float):
            continue
        if isinstance(value, dict):
            pending.extend(value.values())
        elif isinstance(value, list | tuple):
            pending.extend(value)
        elif isinstance(value, Blob):
            yield value
        elif isinstance(value, BaseModel):
            pending.extend(vars(value).values())


def _turn(event: LoggedEvent) -> str | None:
    """The state that the event leaves its turn in, if it changes it."""
    if isinstance(event, TurnEnded):
        return event.status
    return "open" if isinstance(event, TurnStarted | TurnResumed) else None


def _has_surrogates(event: LoggedEvent) -> bool:
    """Whether the event holds lone surrogates, on which DuckDB's JSON functions fail even when escaped."""
    try:
        event.model_dump_json()
    except PydanticSerializationError:
        return True
    return False


def _abridge(event: LoggedEvent) -> str:
    fields = event.model_dump(mode="json")
    for chars, items in _ABRIDGED:
        text = json.dumps(_clip(fields, chars, items), ensure_ascii=False, separators=(",", ":"))
        if len(text) <= SPILL_BYTES:
            break
    return text.encode(errors="replace").decode()


def _clip(value: Any, chars: int, items: int) -> Any:
    if isinstance(value, str) and len(value) > chars:
        return f"{value[: chars // 2]} [... {len(value) - chars:,} characters ...] {value[-chars // 2 :]}"
    if isinstance(value, dict):
        return {key: _clip(item, chars, items) for key, item in islice(value.items(), items)}
    if isinstance(value, list):
        return [_clip(item, chars, items) for item in value[:items]]
    return value
