"""The one writer of a session: it appends events, keeps their views current and tells listeners."""

import asyncio
import copy
import logging
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar, cast

from stepwell.errors import StoreError
from stepwell.events import CellStarted, Event, LoggedEvent, Rewound
from stepwell.log import View
from stepwell.log.resuming import PresentKeeper, ResumedView
from stepwell.log.saved_views import SavedViews
from stepwell.log.tree import Tree
from stepwell.schema.state import Chunks
from stepwell.util.aio import uninterrupted
from stepwell.util.masking import Masker

log = logging.getLogger("stepwell")
Observer = Callable[[Event], object]
E = TypeVar("E", bound=LoggedEvent)


class EventSink(Protocol):
    @property
    def chunks(self) -> Chunks: ...

    def append(self, events: Sequence[LoggedEvent]) -> None: ...

    def keep_present(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class Journal:
    def __init__(self, writer: EventSink, tree: Tree, masker: Masker, view: View | None = None) -> None:
        self.writer = writer
        self.tree = tree
        self.masker = masker
        self.view = view or View()
        self._saved = SavedViews()
        self._keeper = PresentKeeper(writer.keep_present)
        self.observers: list[Observer] = []
        self._unwritten: list[LoggedEvent] = []
        self._writing = asyncio.Lock()
        self._fault: StoreError | None = None

    @property
    def chunks(self) -> Chunks:
        return self.writer.chunks

    def branch(self, checkpoint: str) -> "Journal":
        """A journal that writes a branch of the same session beside this one, with its own view and observers."""
        branch = copy.copy(self)  # They share the tree and what is unwritten, which keeps `seq` in order.
        branch.view, branch._saved, branch.observers = View(self.tree.path(checkpoint)), SavedViews(), []
        return branch

    def note(self, event: E) -> E:
        """Add an event that needs to be durable only together with the next commit."""
        event = self._add(event)
        self.publish(event)
        return event

    async def commit(self, event: E) -> E:
        """Add an event. It is durable before any listener hears of it, and a cancel does not split the two."""
        event = self._add(event)
        await uninterrupted(self._write(event))
        return event

    async def flush(self) -> None:
        """Make the events that were only noted durable."""
        await uninterrupted(self._write(None))

    def publish(self, event: Event) -> None:
        for observer in tuple(self.observers):
            try:
                observer(event)
            except Exception:
                log.exception("An observer failed on %s", event.kind)

    def mend(self) -> None:
        """After a failed write, forget what did not reach the disk and accept events again."""
        if self._fault:
            lost = {event.id for event in self._unwritten}
            self.tree = Tree(self.tree.session, (e for e in self.tree.events.values() if e.id not in lost))
            self.view, self._saved = View(self.tree.path(self.tree.head)), SavedViews()
            self._unwritten, self._fault = [], None

    def _add(self, event: E) -> E:
        if self._fault:
            raise self._fault
        parent = event.parent if isinstance(event, Rewound) else self.view.head
        place = {"session": self.tree.session, "parent": parent, "seq": self.tree.totals.length}
        placed = self._scrubbed(cast(E, event.model_copy(update=place)))
        self._record(placed)
        return placed

    def _record(self, event: LoggedEvent) -> None:
        if isinstance(event, Rewound):
            view = self._saved.view_at(event.parent, self.tree, self.view.recent)
            self.view = ResumedView(view, self.tree) if view.lacks_past else view
        elif isinstance(event, CellStarted):  # A cell needs the graph anyway, which a copy brings up to date.
            self._saved.offer(self.view.recent)
            self._keeper.offer(self.tree, self.view.recent)
        self.tree.add(event)
        self._unwritten.append(event)
        if not event.aside:
            self.view.apply(event)

    def _scrubbed(self, event: E) -> E:
        """Also the place where an event that has no JSON form fails, before it can spoil a batch."""
        text = event.model_dump_json()
        self._keeper.logged_bytes += len(text)
        clean = self.masker.scrub(text)
        return event if clean == text else cast(E, type(event).model_validate_json(clean))

    async def _write(self, event: LoggedEvent | None) -> None:
        # Whoever holds the lock writes for all who wait, so concurrent calls share one fsync.
        async with self._writing:
            if self._fault:
                raise self._fault
            if batch := tuple(self._unwritten):
                try:
                    await asyncio.to_thread(self.writer.append, batch)
                except StoreError as error:
                    self._fault = error
                    raise
                del self._unwritten[: len(batch)]
        if event:
            self.publish(event)
