"""Pure folds over one path of the log. Nothing here does I/O, and each event costs constant time."""

from collections.abc import Iterable

from stepwell.events import LoggedEvent, Options, OptionsChanged, SessionStarted, TurnStarted
from stepwell.log.conversation import Conversation
from stepwell.log.history import CellRecord, PathHistory
from stepwell.log.namespace_state import Namespace
from stepwell.log.turn_state import TurnState

__all__ = ["CellRecord", "Conversation", "Namespace", "PathHistory", "TurnState", "View"]


class View:
    """All that a path says about the present."""

    def __init__(self, path: Iterable[LoggedEvent] = ()) -> None:
        self.path: list[LoggedEvent] = []
        self.options = Options()
        self.seed = 0
        self.history = PathHistory()
        self.namespace = Namespace()
        self.conversation = Conversation()
        self.turn: TurnState | None = None
        for event in path:
            self.apply(event)

    @property
    def head(self) -> str | None:
        return self.path[-1].id if self.path else None

    def apply(self, event: LoggedEvent) -> None:
        if isinstance(event, SessionStarted) and not self.path:
            self.seed = event.seed
        self.path.append(event)
        if isinstance(event, SessionStarted | OptionsChanged):
            self.conversation.reconfigure(self.options, event.options)
            self.options = event.options
        self.history.apply(event)
        self.namespace.apply(event, self.history)
        self.conversation.apply(event, self.history)
        if isinstance(event, TurnStarted):
            self.turn = TurnState(event)
        elif self.turn:
            self.turn.apply(event, self.history)
