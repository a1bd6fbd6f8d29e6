"""All that a worker may say. It is untrusted: whatever does not fit here costs it its life."""

import functools
from collections.abc import Container
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, TypeAdapter, ValidationError

from stepwell.schema.record import Record
from stepwell.schema.state import CHUNK_BYTES, FILE_PREFIX, CellError, Delta, Entry, Table, Variable

_META_DEPTH = 32


class ProtocolError(Exception):
    """What the worker sent that it must not."""


class Started(Record):
    """The worker is alive, and from now on heeds a signal."""

    kind: Literal["started"]


class Put(Record):
    """The payload is a chunk to store."""

    kind: Literal["put"]


class Keys(Record):
    """Asks for the keys of the last `count` chunks."""

    kind: Literal["keys"]
    id: int
    count: NonNegativeInt


class Read(Record):
    kind: Literal["read"]
    id: int
    keys: list[str]
    size: NonNegativeInt


class CallRequest(Record):
    kind: Literal["call"]
    id: int
    name: str


class Fonts(Record):
    kind: Literal["fonts"]
    id: int


class Picture(Record):
    kind: Literal["image"]


class Displayed(Record):
    """The worker waits for the reply, so that `text` takes its true place among what is printed."""

    kind: Literal["table"]
    id: int
    text: str
    table: Table


class CodeEnded(Record):
    """The cell's code has ended; its commit or undo begins."""

    kind: Literal["ran"]
    value: str | None = None
    table: Table | None = None
    error: CellError | None = None
    notices: tuple[str, ...] = ()


class Done(Record):
    """Ends a request of any kind. A step that has no `delta` was undone."""

    kind: Literal["done"]
    error: CellError | None = None
    delta: Delta | None = None
    variables: dict[str, Variable | None] = Field(default_factory=dict)
    names: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    missing: dict[str, list[str]] = Field(default_factory=dict)
    failed: dict[str, str] = Field(default_factory=dict)
    confinement: dict[str, str] = Field(default_factory=dict)
    restart: bool = False
    uncompiled: tuple[Annotated[str, Field(max_length=4096)], ...] = ()


Message = Started | Put | Keys | Read | CallRequest | Fonts | Picture | Displayed | CodeEnded | Done


@functools.cache
def _adapter() -> TypeAdapter[Message]:
    return TypeAdapter(Annotated[Message, Field(discriminator="kind")])


def parse(header: bytearray) -> Message:
    try:
        return _adapter().validate_json(header)
    except ValidationError as error:
        raise ProtocolError(f"a malformed message ({error.errors()[0]['type']})") from None


def check_delta(delta: Delta, known: Container[str], file_bytes: int) -> None:
    """Raise `ProtocolError` unless the log, and whoever saves a file from it, can trust `delta`."""
    for key, entry in delta.items():
        if key.startswith(FILE_PREFIX) and not is_safe_path(key.removeprefix(FILE_PREFIX)):
            raise ProtocolError("a file name that leaves the workspace")
        if entry is not None:
            _check_entry(entry, known)
            if key.startswith(FILE_PREFIX) and max(entry.size, (len(entry.chunks) - 1) * CHUNK_BYTES) > file_bytes:
                raise ProtocolError("a file larger than the workspace")


def is_safe_path(path: str) -> bool:
    return "\0" not in path and all(part not in ("", ".", "..") for part in path.split("/"))


def _check_entry(entry: Entry, known: Container[str]) -> None:
    if not all(key in known for key in entry.chunks):
        raise ProtocolError("the key of a chunk that is not its own")
    if not 0 <= entry.size <= len(entry.inline) + len(entry.chunks) * CHUNK_BYTES:
        raise ProtocolError("an entry of an impossible size")
    level: list[Any] = [entry.meta]
    for _ in range(_META_DEPTH):
        members = (inner for outer in level for inner in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [member for member in members if isinstance(member, dict | list)]):
            return
    raise ProtocolError("an entry that is nested too deeply")
