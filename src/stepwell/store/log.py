"""Reading and committing events."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwell.errors import NotFound, StoreError
from stepwell.events import LoggedEvent
from stepwell.store import layout, rows
from stepwell.store.chunk_folder import ChunkFolder
from stepwell.store.duckdb_setup import literal, literals
from stepwell.store.log_database import LogDatabase
from stepwell_sandbox.wire.collector import collector_paused


@dataclass
class _Commit:
    rows: Sequence[rows.Row]
    process: int = field(default_factory=os.getpid)
    done: bool = False
    error: BaseException | None = None


class Log:
    """The database and the chunks of one store."""

    def __init__(self, folder: Path, marker: layout.Marker) -> None:
        self.folder = folder
        self.id = marker.id
        self.database = LogDatabase(folder, marker)
        self.chunks = ChunkFolder(folder)
        self._waiting: deque[_Commit] = deque()

    def commit(self, new: Sequence[rows.Row]) -> None:
        """Insert rows durably. Threads that arrive during one commit share the next, and its fsync."""
        mine = _Commit(new)
        self._waiting.append(mine)
        with self.database.mutex:
            if not mine.done:
                self._commit_waiting()
        if mine.error:
            raise StoreError(str(mine.error) or "The commit was interrupted; try again.") from mine.error

    def events(self, session: str, after: int = -1) -> list[LoggedEvent]:
        own = f"session = {literal(session)} AND session NOT IN (SELECT session FROM hidden WHERE NOT whole)"
        found = self.select(f"{own} AND seq > {after:d}")
        if not found and not self.database.read(f"SELECT 1 FROM events WHERE {own} LIMIT 1"):
            raise self.not_found(session)
        return found

    def lineage(self, session: str) -> list[LoggedEvent]:
        own = self.events(session)
        return [*self.ancestors(own), *own]

    def ancestors(self, own: Collection[LoggedEvent]) -> list[LoggedEvent]:
        """The events that `own` descend from, each after its parent."""
        known: dict[str, LoggedEvent] = {}

        def load(wanted: str) -> LoggedEvent:
            if wanted not in known:
                for session, seq in self.database.read(f"SELECT session, seq FROM events WHERE id = {literal(wanted)}"):
                    batch = self.select(f"session = {literal(session)} AND seq <= {seq}")
                    known.update((event.id, event) for event in batch)
            if wanted not in known:
                raise StoreError(
                    f"Event {wanted} is missing from the store {self.folder}; restore the store from a copy."
                )
            return known[wanted]

        return list(_ancestors_of(own, load))

    def select(self, condition: str) -> list[LoggedEvent]:
        found = self.database.read(f"SELECT seq, kind, payload, spill FROM events WHERE {condition}")
        found.sort(key=lambda row: row[0])
        with collector_paused():
            return rows.from_rows((row[1:] for row in found), self.chunks)

    def hidden(self) -> dict[str, bool]:
        """The sessions that are kept only because others refer to them, and whether each has all its events."""
        return dict(self.database.read("SELECT session, whole FROM hidden"))

    def absent(self, ids: Collection[str]) -> set[str]:
        if not ids:
            return set()
        found = self.database.read(f"SELECT id FROM events WHERE id IN ({literals(ids)})")
        return set(ids) - {event for (event,) in found}

    def not_found(self, session: str) -> NotFound:
        return NotFound(f"No session {session!r} in the store {self.folder}; `stepwell sessions` lists them.")

    def _commit_waiting(self) -> None:
        batch: list[_Commit] = []
        try:
            while self._waiting:
                batch.append(self._waiting.popleft())
            # A forked child inherits the queue, but those commits are its parent's to make.
            new = [row for commit in batch if commit.process == os.getpid() for row in commit.rows]
            self.database.write(*rows.inserts(new))
        except BaseException as error:
            for commit in batch:
                commit.error = error
            raise
        finally:
            for commit in batch:
                commit.done = True


def _ancestors_of(own: Collection[LoggedEvent], load: Callable[[str], LoggedEvent]) -> Iterable[LoggedEvent]:
    seen = {event.id for event in own}
    for event in own:
        chain = []
        parent = event.parent
        while parent is not None and parent not in seen:
            seen.add(parent)
            chain.append(load(parent))
            parent = chain[-1].parent
        yield from reversed(chain)
