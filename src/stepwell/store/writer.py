"""The one writer of a session."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Self
from weakref import finalize

from stepwell.errors import StoreError
from stepwell.events import LoggedEvent, SessionStarted
from stepwell.schema.state import Chunks
from stepwell.store import present_files, rows
from stepwell.store.chunk_lists import ListBases
from stepwell.store.claims import Stage
from stepwell.store.duckdb_setup import literal
from stepwell.store.log import Log


class Writer:
    """Appends to one session, and keeps all other writers out of it until closed.

    What is put into `chunks` is safe from gc until an event names it or the writer closes.
    """

    def __init__(self, log: Log, session: str) -> None:
        self.session = session
        self._log = log
        self._mutex = threading.Lock()
        self._stage = Stage(log.chunks, session)
        self.chunks: Chunks = self._stage
        self._next_seq: int | None = None
        self._ids: set[str] = set()
        self._tip: str | None = None
        self._listed: set[str] = set()
        """The snapshot chunks that `_tip` and its ancestors list, as far as this writer wrote those."""
        self._bases = ListBases(self._stage)
        finalize(self, self._stage.abandon).atexit = False

    def append(self, events: Sequence[LoggedEvent]) -> None:
        """Commit `events` durably: all of them, or none and raise `StoreError`."""
        self._stage.check_open()
        if not events:
            return
        with self._mutex:
            self._check_order(events)
            try:
                new = [self._row(event) for event in events]
                self._stage.sync()
                self._next_seq = None  # if the commit fails, the count is read from the log again
                self._commit(events, new)
            except BaseException as error:
                self._tip, self._listed, self._bases = None, set(), ListBases(self._stage)
                if isinstance(error, StoreError):
                    self._stage.release(key for event in events for key in rows.named_chunks(event)[1])
                raise
            self._next_seq = events[-1].seq + 1
            self._ids.update(event.id for event in events)
            with suppress(OSError):  # a pin that stays does no harm
                self._stage.unpin(*(keys for row in new for keys in (row.kept, row.snapshot)))

    def keep_present(self, data: bytes) -> None:
        """Keep what a resume can start from, in the place of what was kept before. A crash may lose it."""
        present_files.write(self._log.folder, self.session, data)

    def kept_present(self) -> bytes:
        return present_files.read(self._log.folder, self.session)

    def close(self) -> None:
        if not self._stage.closed:
            with self._mutex:
                self._stage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _row(self, event: LoggedEvent) -> rows.Row:
        if event.aside:
            return rows.to_row(event, self._stage, self._bases)
        if event.parent != self._tip:
            self._listed = set()
        row = rows.to_row(event, self._stage, self._bases, self._listed)
        self._tip = event.id
        self._listed |= row.snapshot
        return row

    def _commit(self, events: Sequence[LoggedEvent], new: Sequence[rows.Row]) -> None:
        outside = {event.parent for event in events if event.parent} - self._ids
        outside -= {event.id for event in events}
        if not outside:
            self._log.commit(new)
            return
        # One lease covers the check and the commit, so the parent cannot be removed in between.
        with self._log.database.held():
            if absent := self._log.absent(outside):
                raise StoreError(f"Checkpoint {min(absent)} is not in the store {self._log.folder}; was it removed?")
            self._log.commit(new)

    def _check_order(self, events: Sequence[LoggedEvent]) -> None:
        if self._next_seq is None:
            self._next_seq = self._count()
        for seq, event in enumerate(events, self._next_seq):
            if (event.session, event.seq) != (self.session, seq):
                raise StoreError(
                    f"Session {self.session} expects its event {seq}, not event {event.seq} of"
                    f" {event.session!r}; resume the session to go on from what the log holds."
                )
            if isinstance(event, SessionStarted) != (seq == 0):
                raise StoreError("A session has one session_started event, as its first.")

    def _count(self) -> int:
        session = literal(self.session)
        [(count, hidden)] = self._log.database.read(
            f"SELECT count(*), {session} IN (SELECT session FROM hidden) FROM events WHERE session = {session}"
        )
        if hidden:
            raise self._log.not_found(self.session)
        return int(count)
