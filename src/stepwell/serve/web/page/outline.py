"""A session's path, divided into the entries that the page shows: inputs, cells, turns and notices."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from stepwell import events


@dataclass
class OutlineEntry:
    first: events.LoggedEvent
    index: int
    rest: list[events.LoggedEvent] = field(default_factory=list)
    number: int = 0
    """Its place among the user's cells, or among the questions."""

    @property
    def last(self) -> events.LoggedEvent:
        return self.rest[-1] if self.rest else self.first

    @property
    def ending(self) -> events.TurnEnded | None:
        """How a turn ended, unless it has gone on since."""
        marks = (events.TurnEnded, events.TurnResumed, events.ModelStarted)
        match [event for event in self.rest if isinstance(event, marks)]:
            case [*_, events.TurnEnded(status="failed") as failure, events.TurnResumed(), events.TurnEnded()]:
                return failure  # The next question closed the turn, and the failure is still why it has no answer.
            case [*_, events.TurnEnded() as ending]:
                return ending
        return None


class Outline:
    """Dividing the path is cheap, so a long session opens quickly: only the entries in view are rendered."""

    def __init__(self) -> None:
        self.entries: list[OutlineEntry] = []
        self.entry_of: dict[str, OutlineEntry] = {}
        """The entry that holds each event."""
        self.last_turn: OutlineEntry | None = None
        self.origin: str | None = None
        """The session that this one is a fork or a replay of."""
        self._path: Sequence[events.LoggedEvent] = ()
        self._turn_runs = False
        self._open_cell: OutlineEntry | None = None
        self._counts = {"cell_started": 0, "turn_started": 0}

    def following(self, path: Sequence[events.LoggedEvent]) -> "Outline":
        """This outline with the events that `path` adds, or a new one if `path` is on another branch."""
        known = len(self._path)
        if known and path[known - 1 : known] != self._path[-1:]:
            return Outline().following(path)
        for at, event in enumerate(path[known:], known):
            if entry := self._place(event):
                self.entry_of[event.id] = entry
                entry.rest += [] if event is entry.first else [event]
            elif isinstance(event, events.SessionStarted):
                self.origin = event.labels.get("replay_of") or (path[at - 1].session if at else None)
        self._path = path
        return self

    def _place(self, event: events.LoggedEvent) -> OutlineEntry | None:
        if self._open_cell:
            entry = self._open_cell
            self._open_cell = None if isinstance(event, events.CellFinished) else entry
            return entry
        match event:
            case events.TurnStarted():
                self.last_turn, self._turn_runs = self._begin(event), True
                return self.last_turn
            case events.TurnEnded() | events.TurnResumed():
                self._turn_runs = isinstance(event, events.TurnResumed)
                return self.last_turn
            case events.CellStarted():
                loads = event.author == "host" and self.entries and self._is_bare_input(self.entries[-1])
                by_model = event.author == "model" and self.last_turn
                self._open_cell = self.entries[-1] if loads else by_model or self._begin(event)
                return self._open_cell
            case events.InputAdded():
                return self._begin(event)
            case _ if self._turn_runs:
                return self.last_turn
            case events.Noticed() | events.Assigned(scope="variable" | "session"):
                return self._begin(event) if getattr(event, "values", True) else None
        return None

    def _begin(self, event: events.LoggedEvent) -> OutlineEntry:
        entry = OutlineEntry(event, len(self.entries))
        if event.kind in self._counts:
            entry.number = self._counts[event.kind] = self._counts[event.kind] + 1
        self.entries.append(entry)
        return entry

    @staticmethod
    def _is_bare_input(entry: OutlineEntry) -> bool:
        return isinstance(entry.first, events.InputAdded) and not entry.rest
