"""Sessions on their way to another store, and the one file that can carry them.

A pack is a zip file: `pack.json`, `events.jsonl` and `chunks/KEY`. Nothing in it is compressed, so reading
one never takes more memory than its size.
"""

import os
import secrets
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stepwell.errors import StoreError
from stepwell.events import CallFinished, LoggedEvent
from stepwell.schema.record import Record
from stepwell.store import cleanup, layout, private_files, rows
from stepwell.store.chunk_folder import key_of
from stepwell.store.duckdb_setup import literal
from stepwell.store.log import Log

_INDEX = "pack.json"
_EVENTS = "events.jsonl"


class _Index(Record):
    format: int
    digest: str = ""
    """Of the events file."""
    hidden: dict[str, bool] = {}  # noqa: RUF012
    chunks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Bundle:
    """Events, and the chunks that go with them. Snapshot chunks that gc has dropped are not among `keys`."""

    events: list[LoggedEvent]
    hidden: dict[str, bool]
    """The sessions that only came along, as in the table `hidden`."""
    keys: Collection[str]
    read: Callable[[str], bytes]


def of_store(log: Log) -> Bundle:
    """All sessions. Call it while the chunks are `steady`, which also keeps removals out."""
    return _bundle(log, log.select("true"), log.hidden())


def of_session(log: Log, session: str) -> Bundle:
    """A session with its children, and its ancestors up to where it left them. Call it while `steady`."""
    removed = log.hidden()
    family = {session} | cleanup.spawned(log, [session]) - removed.keys()
    events: dict[str, LoggedEvent] = {}
    whole: set[str] = set()
    pending = set(family)
    while pending:
        name = pending.pop()
        whole.add(name)
        own = log.select(f"session = {literal(name)}")
        for event in (*_before(log, own), *own):
            events[event.id] = event
            if isinstance(event, CallFinished):
                pending.update(child for child in event.children if removed.get(child, True))
        pending -= whole
    hidden = {event.session: event.session in whole for event in events.values() if event.session not in family}
    return _bundle(log, list(events.values()), hidden)


def _before(log: Log, own: list[LoggedEvent]) -> list[LoggedEvent]:
    """Each ancestor from its start, without gaps, so that it can extend a copy that the receiver has."""
    found: list[LoggedEvent] = []
    while reached := log.ancestors([*found, *own]):
        last: dict[str, int] = {}
        for event in reached:
            last[event.session] = max(event.seq, last.get(event.session, 0))
        for session, seq in last.items():
            found += log.select(f"session = {literal(session)} AND seq <= {seq}")
    return found


def _bundle(log: Log, events: list[LoggedEvent], hidden: dict[str, bool]) -> Bundle:
    keys: set[str] = set()
    for event in events:
        kept, snapshot = rows.named_chunks(event)
        keys.update(kept, filter(log.chunks.has, snapshot - keys))
    return Bundle(events, hidden, keys, log.chunks.get)


def write(bundle: Bundle, path: Path) -> None:
    events = b"".join(rows.to_json(event) + b"\n" for event in bundle.events)
    keys = tuple(sorted(bundle.keys))
    index = _Index(format=layout.FORMAT, digest=key_of(events), hidden=bundle.hidden, chunks=keys)
    draft = path.parent / f".stepwell-{secrets.token_hex(4)}"
    try:
        with open(draft, "xb", opener=private_files.private) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_INDEX, index.model_dump_json())
            archive.writestr(_EVENTS, events)
            for key in keys:
                archive.writestr(f"chunks/{key}", bundle.read(key))
        private_files.sync(draft)
        os.replace(draft, path)
    except OSError as error:
        raise StoreError(f"{path} cannot be written ({error.strerror}); choose another path.") from error
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def opened(path: Path) -> Iterator[Bundle]:
    """The contents of a pack. No name in it is ever used as a path."""
    with _reading(path):
        archive = zipfile.ZipFile(path)

    def member(name: str) -> bytes:
        with _reading(path):
            info = archive.getinfo(name)
            if info.compress_type != zipfile.ZIP_STORED or info.compress_size > private_files.size(path):
                raise ValueError(f"{name} is not stored plainly")
            return archive.read(info)

    def chunk(key: str) -> bytes:
        data = member(f"chunks/{key}")
        with _reading(path):
            if key_of(data) != key:
                raise ValueError(f"chunk {key[:12]} does not match its hash")
        return data

    with archive:
        with _reading(path):
            index = _Index.model_validate_json(member(_INDEX))
            layout.check_format(path, index.format)
            lines = member(_EVENTS)
            if key_of(lines) != index.digest:
                raise ValueError("its events do not match their hash")
            events = [rows.from_json(line) for line in lines.splitlines()]
        yield Bundle(events, index.hidden, frozenset(index.chunks), chunk)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except Exception as error:  # zipfile meets bad bytes with half a dozen kinds of error
        raise StoreError(
            f"{path} is damaged or is not a packed session ({rows.fault(error)}); pack it again."
        ) from error
