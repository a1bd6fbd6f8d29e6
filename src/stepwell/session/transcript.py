"""Reading a session without opening it: no worker starts, and its writer is not disturbed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stepwell.agent.results import Cell, cell_of
from stepwell.cells.transfer import load
from stepwell.events import (
    Assigned,
    CellFinished,
    LoggedEvent,
    ModelStarted,
    Options,
    SessionStarted,
    TurnEnded,
    TurnStarted,
)
from stepwell.log import View
from stepwell.log.tree import Tree
from stepwell.messages import Message, Usage
from stepwell.models.base import Request
from stepwell.schema.state import Blob, Variable
from stepwell.session.arguments import StrPath
from stepwell.session.opening import checkpoint_in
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
        self._view = View(self._tree.path(checkpoint_in(self._tree, checkpoint) if checkpoint else self._tree.head))

    @property
    def title(self) -> str:
        return self._tree.title

    @property
    def usage(self) -> Usage:
        """All that the session has spent: on every branch, and through its children."""
        return self._tree.usage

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

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(self._view.conversation.messages)

    @property
    def variables(self) -> dict[str, Variable]:
        return dict(self._view.namespace.variables)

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
                return "cell", _one_line(getattr(self._tree.events[event.cell], "code", ""), not event.commit)
            case Assigned() if event.values or event.lazy:
                return "assignment", _one_line(", ".join((*event.values, *event.lazy)))
            case TurnStarted():
                return "question", _one_line(event.prompt)
            case TurnEnded():
                return "answer", _one_line(
                    event.text if event.status == "finished" else f"{event.status}: {event.reason}"
                )
        return None


def _one_line(text: str, undone: bool = False) -> str:
    line = " ".join(text[:400].split())
    return (line if len(line) <= 70 else f"{line[:67]}...") + (" (undone)" if undone else "")
