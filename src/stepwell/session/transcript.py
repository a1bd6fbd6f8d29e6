"""Reading a session without opening it: no worker starts, and its writer is not disturbed."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stepwell.agent.attempt_branches import with_attempts
from stepwell.agent.evidence import judge
from stepwell.agent.results import Cell, Result, cell_of, result_of
from stepwell.cells.output_spec import OutputSpec
from stepwell.cells.transfer import load
from stepwell.errors import NotFound
from stepwell.events import (
    Assigned,
    CellFinished,
    CellStarted,
    LoggedEvent,
    ModelStarted,
    Options,
    SessionStarted,
    TurnEnded,
    TurnStarted,
)
from stepwell.log import TurnState, View
from stepwell.log.tree import Tree
from stepwell.messages import Message, Usage
from stepwell.models.base import Request
from stepwell.schema.state import FILE_PREFIX, Blob, Variable
from stepwell.session import provenance
from stepwell.session.arguments import StrPath
from stepwell.session.opening import checkpoint_in
from stepwell.session.provenance import Lineage
from stepwell.store import Store, open_store


@dataclass(frozen=True)
class Checkpoint:
    """A place worth going back to. `parent` is the nearest such place before it."""

    id: str
    parent: str | None
    kind: str
    """`start`, `cell`, `assignment`, `question` or `answer`."""
    label: str
    on_path: bool


class Transcript:
    """One path of a session, by id or prefix, as it is now. The default path ends at the head."""

    def __init__(
        self,
        session: str | None = None,
        *,
        store: StrPath | Store | None = None,
        checkpoint: str | None = None,
    ) -> None:
        self.store = open_store(store)
        self.id = self.store.find_session(session)
        self._tree = Tree(self.id, self.store.lineage(self.id))
        self._end = checkpoint_in(self._tree, checkpoint) if checkpoint else None
        self._view, self._earlier = View(), View()
        self._moving = threading.Lock()
        self._positions: dict[str, int] = {}
        self._follow_path()

    def refresh(self) -> bool:
        """Read the events that were logged since, and tell whether there were any. No other thread may be reading."""
        added = self.store.events(self.id, after=self._tree.totals.length - 1)
        for event in added:
            self._tree.add(event)
        if added:
            self._follow_path()
        return bool(added)

    def _follow_path(self) -> None:
        path, known = self._tree.path(self._end or self._tree.head), len(self._view.path)
        if path[known - 1 : known] != self._view.path[-1:]:
            self._view, self._earlier, self._positions, known = View(), View(), {}, 0
        for at, event in enumerate(path[known:], known):
            self._view.apply(event)
            self._positions[event.id] = at

    @property
    def title(self) -> str:
        return self._tree.totals.title

    @property
    def usage(self) -> Usage:
        """All that the session has spent: on every branch, and through its children."""
        return self._tree.totals.usage

    @property
    def options(self) -> Options:
        return self._view.options

    @property
    def events(self) -> tuple[LoggedEvent, ...]:
        return tuple(self._view.path)

    @property
    def cells(self) -> dict[str, Cell]:
        """By the id of the event that started each, in order."""
        return {id: cell_of(record, self._view) for id, record in self._view.history.cells.items()}

    def cell(self, id: str) -> Cell | None:
        """One of `cells`, without the cost of making the others."""
        record = self._view.history.cells.get(id)
        return cell_of(record, self._view) if record else None

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(self._view.conversation.messages)

    @property
    def variables(self) -> dict[str, Variable]:
        return dict(self._view.namespace.variables)

    @property
    def head(self) -> str:
        return self._view.head or ""

    @property
    def files(self) -> dict[str, int]:
        """The size in bytes of each file that cells have written."""
        return {path: entry.size for path, entry in self._view.namespace.files().items()}

    def why(self, name: str | None = None) -> Lineage:
        """The cells, inputs and calls behind a variable or a workspace file or, with no name, the latest answer."""
        return provenance.why(self._view, self.store, name)

    def stale(self) -> dict[str, str]:
        """Each variable that was computed from something that has since changed, with the reason."""
        return self._view.graph.stale()

    def result(self, turn: str | None = None) -> Result | None:
        """The result of a turn as it was at its end, by the id of its `TurnStarted`. The default is the latest."""
        ended = self._turn(turn).ended
        if ended is None:
            return None
        # One view moves along the path, so that asking for every turn in order costs one pass.
        with self._moving:
            if len(self._earlier.path) > (end := self._positions[ended.id] + 1):
                self._earlier = View()
            for event in self._view.path[len(self._earlier.path) : end]:
                self._earlier.apply(event)
            result = result_of(self._earlier, self.store.chunks, OutputSpec())
        return with_attempts(result, self._turn(turn).chosen, self._tree, self.store.chunks, OutputSpec())

    def outdated(self, turn: str | None = None) -> dict[str, str]:
        """The variables and files behind a turn's answer that have changed since it was computed, with the reason."""
        state = self._turn(turn)
        versions = judge(self._view, state.cells, state.ended).versions if state.ended else []
        names = (key.removeprefix(FILE_PREFIX) for key in self._view.graph.changed_behind(versions))
        return {name: f"it came from an older `{name}`" for name in names}

    def _turn(self, id: str | None) -> TurnState:
        turn = self._view.turns.get(id) if id else self._view.turn
        if turn is None:
            raise NotFound(f"this path has no turn {id!r}" if id else "no question has been asked yet")
        return turn

    def value(self, blob: Blob) -> Any:
        """A value that an event names: an answer, an assignment or a tool's result."""
        return load(blob, self.store.chunks)

    def requests(self) -> Iterator[Request]:
        """Exactly what the model saw at each step."""
        view = View()
        for event in self._view.path:
            view.apply(event)
            if isinstance(event, ModelStarted) and event.purpose == "step" and (prefix := view.conversation.prefix):
                messages = tuple(view.conversation.messages)
                yield Request(prefix.system, messages, prefix.tools, event.settings or view.options.settings, prefix.id)

    def checkpoints(self) -> list[Checkpoint]:
        """Those of all branches, parents first."""
        on_path = {event.id for event in self._view.path}
        nearest: dict[str | None, str | None] = {None: None}
        found = []
        for event in self._tree.events.values():
            nearest[event.id] = before = nearest.get(event.parent)
            if described := self._describe(event):
                nearest[event.id] = event.id
                found.append(Checkpoint(event.id, before, *described, on_path=event.id in on_path))
        return found

    def _describe(self, event: LoggedEvent) -> tuple[str, str] | None:
        match event:
            case SessionStarted():
                return "start", f"{'fork' if event.parent else 'session'} {event.session[:8]}"
            case CellFinished():
                started = self._tree.events[event.cell]
                assert isinstance(started, CellStarted)
                return "cell", _one_line(started.code) + " (edited)" * started.edited + " (undone)" * (not event.commit)
            case Assigned() if event.values or event.lazy:
                return "assignment", _one_line(", ".join((*event.values, *event.lazy)))
            case TurnStarted():
                return "question", _one_line(event.prompt)
            case TurnEnded():
                text = event.text if event.status == "finished" else f"{event.status}: {event.reason}"
                return "answer", _one_line(text) + " (stale)" * bool(event.stale)
        return None


def _one_line(text: str) -> str:
    line = " ".join(text[:400].split())
    return line if len(line) <= 70 else f"{line[:67]}..."
