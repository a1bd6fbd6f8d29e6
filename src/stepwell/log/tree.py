"""The tree of a session's events: its head, its paths and its totals."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from stepwell.errors import NotFound
from stepwell.events import (
    CellFinished,
    CellStarted,
    LoggedEvent,
    OptionsChanged,
    Rewound,
    SessionStarted,
    Spent,
    Titled,
    TurnStarted,
)
from stepwell.log.turn_state import spent_by
from stepwell.messages import Usage

_TITLE_CHARS = 80


@dataclass
class Totals:
    """What a session's own events add up to, over all its branches."""

    length: int = 0
    last: str | None = None
    head: str | None = None
    usage: Usage = field(default_factory=Usage)
    title: str = ""
    titled: bool = False
    """Whether it, or a session that it came from, was given a title."""
    configured: SessionStarted | OptionsChanged | None = None
    """The event with its latest options."""


class Tree:
    """The events of one session on all its branches, and those of other sessions that it descends from."""

    def __init__(self, session: str, events: Iterable[LoggedEvent] = ()) -> None:
        self.session = session
        self.totals = Totals()
        self._events: dict[str, LoggedEvent] = {}
        self._read_earlier: Callable[[], Iterable[LoggedEvent]] | None = None
        self._changing = threading.Lock()
        for event in events:
            self.add(event)

    @classmethod
    def resumed(
        cls, session: str, totals: Totals, known: Sequence[LoggedEvent], lineage: Callable[[], Iterable[LoggedEvent]]
    ) -> Self:
        """A tree whose `totals` count up to the first of `known`. Earlier events are read when one is needed."""
        tree, first = cls(session), known[0]
        tree.totals, tree._events = totals, {first.id: first}
        tree._read_earlier = lambda: (one for one in lineage() if one.session != session or one.seq < first.seq)
        for event in known[1:]:
            tree.add(event)
        return tree

    @property
    def events(self) -> dict[str, LoggedEvent]:
        """All of them. In a resumed tree, the first use reads the store, and may raise `StoreError`."""
        with self._changing:
            if self._read_earlier:
                self._events = {event.id: event for event in self._read_earlier()} | self._events
                self._read_earlier = None
        return self._events

    @property
    def head(self) -> str | None:
        return self.totals.head

    def event(self, id: str) -> LoggedEvent:
        return self._events.get(id) or self.events[id]

    def add(self, event: LoggedEvent) -> None:
        with self._changing:
            self._events[event.id] = event
        totals = self.totals
        totals.titled |= isinstance(event, Titled)
        if event.session != self.session:
            return
        totals.length, totals.last = event.seq + 1, event.id
        if not event.aside:
            totals.head = event.id
        if usage := event.usage if isinstance(event, Spent) else spent_by(event):
            totals.usage += usage
        match event:
            case SessionStarted() | OptionsChanged():
                totals.configured = event
            case Rewound():
                totals.head = event.parent
            case Titled():
                totals.title = event.title
            case TurnStarted() if not totals.title:
                totals.title = " ".join(event.prompt[: 4 * _TITLE_CHARS].split())[:_TITLE_CHARS]
            case CellFinished(suspended=False, cell=id) if _is_new_call(self._events.get(id) or self.events.get(id)):
                totals.usage += Usage(calls=1)

    def path(self, end: str | None) -> list[LoggedEvent]:
        path, events = [], self.events
        while end is not None:
            path.append(events[end])
            end = path[-1].parent
        return path[::-1]

    def path_since(self, start: str) -> list[LoggedEvent] | None:
        """The events after `start` up to the head, or `None` unless those that were read lead back to it."""
        path, at = [], self.head
        while at != start:
            if at not in self._events:
                return None
            path.append(self._events[at])
            at = path[-1].parent
        return path[::-1]

    def open_cell(self, at: str | None) -> CellStarted | None:
        """The start of the cell that is open at this event, if one is."""
        while at is not None and not isinstance(self.event(at), CellStarted | CellFinished):
            at = self.event(at).parent
        event = self._events.get(at or "")
        return event if isinstance(event, CellStarted) else None

    def find(self, prefix: str) -> str:
        """The id of the one event that starts with `prefix`."""
        is_id = prefix in self._events or prefix in self.events
        candidates = [prefix] if is_id else [id for id in self._events if id.startswith(prefix)]
        found = [id for id in candidates if not self._events[id].aside]
        if len(found) == 1 and prefix:
            return found[0]
        if found:
            raise NotFound(f"{len(found)} checkpoints start with {prefix!r}; give more of the id")
        raise NotFound(f"session {self.session[:8]} has no checkpoint {prefix!r}; `stepwell show --tree` lists them")


def _is_new_call(started: LoggedEvent | None) -> bool:
    return isinstance(started, CellStarted) and bool(started.call) and not started.step
