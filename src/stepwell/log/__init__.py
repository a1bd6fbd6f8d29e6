"""Pure folds over one path of the log. Nothing here does I/O, and each event costs constant time."""

import threading
from collections.abc import Iterable

from stepwell.events import LoggedEvent, Options, OptionsChanged, SessionStarted, TurnStarted
from stepwell.log.conversation import Conversation
from stepwell.log.history import CellRecord, PathHistory
from stepwell.log.lineage.graph import Graph
from stepwell.log.namespace_state import Namespace
from stepwell.log.turn_state import TurnState
from stepwell_sandbox.wire.collector import collector_paused

__all__ = ["CellRecord", "Conversation", "Namespace", "PathHistory", "TurnState", "View"]


class View:
    """All that a path says about the present."""

    def __init__(self, path: Iterable[LoggedEvent] = ()) -> None:
        self.lacks_past = False
        """Whether it began in the middle of the path, and cannot read what came before. See `recent`."""
        self.path: list[LoggedEvent] = []
        self.head: str | None = None
        self.options = Options()
        self.seed = 0
        self.history = PathHistory()
        self.namespace = Namespace()
        self.conversation = Conversation()
        self.turn: TurnState | None = None
        self.turns: dict[str, TurnState] = {}
        """By the id of the event that started each. `turn` is the latest."""
        self._graph = Graph()
        self._applied = self._graphed = 0
        self._catching_up = threading.Lock()
        with collector_paused():
            for event in path:
                self.apply(event)

    @property
    def graph(self) -> Graph:
        """Where each value came from. It catches up with the path only when it is asked for."""
        with self._catching_up, collector_paused():
            for event in self.path[self._graphed : self._applied]:
                self._graph.apply(event, self.history)
                self._graphed += 1
        return self._graph

    def use_graph(self, graph: Graph) -> None:
        """Go on with a graph that has caught up with the path."""
        self._graph, self._graphed = graph, self._applied

    def take_graph(self) -> Graph:
        """Give up the graph as far as it has come. This view builds another if it is asked for one."""
        with self._catching_up:
            graph, self._graph, self._graphed = self._graph, Graph(), 0
        return graph

    @property
    def recent(self) -> "View":
        """A view that never has to read earlier events. Use it at once, and do not keep it.

        It has the open effects, the latest cell with its node, and what is stale, but may lack all else of the past.
        """
        return self

    @property
    def is_settled(self) -> bool:
        """Whether nothing is under way, so that no later event changes the record of an earlier cell."""
        history = self.history
        is_open = history.open_cell or history.open_calls or history.open_requests
        return not is_open and history.runs.keys() <= self.conversation.results.keys()

    def apply(self, event: LoggedEvent) -> None:
        if isinstance(event, SessionStarted) and not self.path:
            self.seed = event.seed
        self.path.append(event)
        self.head = event.id
        if isinstance(event, SessionStarted | OptionsChanged):
            self.conversation.reconfigure(self.options, event.options)
            self.options = event.options
        self.history.apply(event)
        self.namespace.apply(event, self.history)
        self.conversation.apply(event, self.history)
        if isinstance(event, TurnStarted):
            self.turn = self.turns[event.id] = TurnState(event)
        elif self.turn:
            self.turn.apply(event, self.history)
        self._applied += 1
