"""The tree of a session's events: its head, its paths and its totals."""

from collections.abc import Iterable

from stepwell.errors import NotFound
from stepwell.events import CellFinished, CellStarted, LoggedEvent, Rewound, SessionStarted, Spent, Titled, TurnStarted
from stepwell.log.turn_state import spent_by
from stepwell.messages import Usage

_TITLE_CHARS = 80


class Tree:
    """The events of one session on all its branches, and those of other sessions that it descends from."""

    def __init__(self, session: str, events: Iterable[LoggedEvent] = ()) -> None:
        self.session = session
        self.events: dict[str, LoggedEvent] = {}
        self.started: SessionStarted | None = None
        self.head: str | None = None
        self.length = 0
        self.usage = Usage()
        self.title = ""
        for event in events:
            self.add(event)

    def add(self, event: LoggedEvent) -> None:
        self.events[event.id] = event
        if event.session != self.session:
            return
        self.length = event.seq + 1
        if not event.aside:
            self.head = event.id
        if usage := event.usage if isinstance(event, Spent) else spent_by(event):
            self.usage += usage
        match event:
            case SessionStarted():
                self.started = event
            case Rewound():
                self.head = event.parent
            case Titled():
                self.title = event.title
            case TurnStarted() if not self.title:
                self.title = " ".join(event.prompt[: 4 * _TITLE_CHARS].split())[:_TITLE_CHARS]
            case CellFinished(suspended=False) if _is_new_call(self.events.get(event.cell)):
                self.usage += Usage(calls=1)

    def path(self, end: str | None) -> list[LoggedEvent]:
        path = []
        while end is not None:
            path.append(self.events[end])
            end = path[-1].parent
        return path[::-1]

    def open_cell(self, at: str | None) -> CellStarted | None:
        """The start of the cell that is open at this event, if one is."""
        while at is not None and not isinstance(self.events[at], CellStarted | CellFinished):
            at = self.events[at].parent
        event = self.events.get(at or "")
        return event if isinstance(event, CellStarted) else None

    def find(self, prefix: str) -> str:
        """The id of the one event that starts with `prefix`."""
        candidates = [prefix] if prefix in self.events else [id for id in self.events if id.startswith(prefix)]
        found = [id for id in candidates if not self.events[id].aside]
        if len(found) == 1 and prefix:
            return found[0]
        if found:
            raise NotFound(f"{len(found)} checkpoints start with {prefix!r}; give more of the id")
        raise NotFound(f"session {self.session[:8]} has no checkpoint {prefix!r}; `stepwell show --tree` lists them")


def _is_new_call(started: LoggedEvent | None) -> bool:
    return isinstance(started, CellStarted) and bool(started.call) and not started.step
