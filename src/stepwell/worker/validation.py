"""Checks all that a worker sends. It is untrusted, so an invalid message kills it."""

import functools
import re
from collections.abc import Mapping
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from stepwell.schema.record import Record
from stepwell.schema.state import Commit, Delta, Entry
from stepwell_sandbox.wire import long_lists
from stepwell_sandbox.wire.bundle_rules import is_shallow
from stepwell_sandbox.wire.constants import CHUNK_BYTES, FILE_PREFIX
from stepwell_sandbox.wire.frames import WireFrame
from stepwell_sandbox.wire.protocol import KINDS, CommitReply, Fields, WireMessage

R = TypeVar("R", bound=Record)
_KIND = re.compile(rb'{"kind":"(\w{1,40})"')


class ProtocolError(Exception):
    """The worker sent something that it must not. The message names it."""


@functools.cache
def _adapter(kind: str) -> TypeAdapter[WireMessage]:
    return TypeAdapter(KINDS[kind])


def parse(frame: WireFrame) -> WireMessage:
    named = _KIND.match(frame.header)
    if not named or (kind := named[1].decode()) not in KINDS:
        raise ProtocolError("a message of an unknown kind")
    try:
        message = _adapter(kind).validate_json(frame.header)
    except ValidationError as error:
        raise ProtocolError(f"a malformed message ({error.errors()[0]['type']})") from None
    message.payload = frame.payload
    return message


def record(kind: type[R], fields: Fields) -> R:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise ProtocolError(f"a malformed {kind.__name__} ({error.errors()[0]['type']})") from None


def optional(kind: type[R], fields: Fields | None) -> R | None:
    return None if fields is None else record(kind, fields)


def commit(reply: CommitReply, manifest: Mapping[str, Entry]) -> Commit:
    """The commit of a reply, with the lists that came as edits of those in `manifest` made whole."""
    sent = record(Commit, reply.commit)
    for key, (checksum, edits) in (reply.edits or {}).items():
        entry, old = sent.delta.get(key), manifest.get(key)
        lists = long_lists.lists_of(old.chunks, old.meta) if old else {}
        if not (entry and lists and long_lists.checksum(lists) == checksum):
            raise ProtocolError("edits of an entry that it does not hold")
        sent.delta[key] = record(Entry, vars(entry) | long_lists.with_lists(entry.meta, lists, edits))
    return sent


def check_delta(delta: Delta, known: set[str], file_bytes: int) -> None:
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


def _check_entry(entry: Entry, known: set[str]) -> None:
    if not known.issuperset(entry.chunks):
        raise ProtocolError("the key of a chunk that is not its own")
    if not 0 <= entry.size <= len(entry.inline) + len(entry.chunks) * CHUNK_BYTES:
        raise ProtocolError("an entry of an impossible size")
    if not is_shallow(entry.meta):
        raise ProtocolError("an entry that is nested too deeply")
