"""What has happened: questions, replies, cells and calls, and which effects are still open."""

from dataclasses import dataclass, field

from stepwell.events import (
    CallFinished,
    CallStarted,
    CellFinished,
    CellStarted,
    ContextReset,
    LoggedEvent,
    ModelFinished,
    ModelStarted,
    TurnStarted,
)
from stepwell.messages import Message


@dataclass
class CellRecord:
    """One run of a cell, with all that it asked of the host."""

    started: CellStarted
    seen: int
    """The length of `history` for this cell."""
    finished: CellFinished
    checkpoint: str = ""
    handle: int = -1
    calls: list[CallFinished] = field(default_factory=list)
    queries: list[ModelFinished] = field(default_factory=list)
    progress: bool = False
    """Whether it visibly changed a variable."""
    observation: str = ""
    """What the model was shown, if the cell is its own."""

    @property
    def step(self) -> str:
        """The id by which snapshots know it."""
        return self.started.step or self.started.id


Item = TurnStarted | ModelFinished | CellRecord | CallFinished | Message


class PathHistory:
    """`items` is what cells see as `history`; an index into it is a handle."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self.unread = 0
        """How many items came before those, in a view that lacks the past."""
        self.cells: dict[str, CellRecord] = {}
        self.runs: dict[str, list[CellRecord]] = {}
        """The runs of each cell of the latest reply, by call id."""
        self.spare_replies: dict[str, list[str]] = {}
        """The replies to sub-queries of undone cells, by what was asked."""
        self.open_cell: CellRecord | None = None
        self.open_calls: dict[tuple[str | None, str], CallStarted] = {}
        self.open_requests: dict[str, ModelStarted] = {}

    @property
    def length(self) -> int:
        return self.unread + len(self.items)

    def handle_of(self, call_id: str) -> int:
        """Where the result of the call that just finished is kept."""
        runs = self.runs.get(call_id)
        return runs[-1].handle if runs else self.length - 1

    def apply(self, event: LoggedEvent) -> None:
        match event:
            case TurnStarted():
                self.items.append(event)
            case ContextReset(cause="import"):
                self.items.extend(event.messages)
            case ModelStarted():
                self.open_requests[event.id] = event
            case ModelFinished():
                self._replied(event)
            case CellStarted():
                self.open_cell = CellRecord(event, self.length, CellFinished(cell=event.id))
            case CellFinished():
                self._close_cell(event)
            case CallStarted():
                self.open_calls[event.cell, event.call.id] = event
            case CallFinished():
                self._answered(event)

    def _replied(self, event: ModelFinished) -> None:
        self.open_requests.pop(event.request, None)
        if event.error:
            return
        if event.purpose == "step":
            self.items.append(event)
            self.runs = {}
        elif event.key and self.open_cell:
            self.open_cell.queries.append(event)

    def _close_cell(self, event: CellFinished) -> None:
        cell, self.open_cell = self.open_cell, None
        assert cell is not None, "the log closes a cell that it did not open"
        cell.finished, cell.checkpoint, cell.handle = event, event.id, self.length
        self.items.append(cell)
        self.cells[event.cell] = cell
        if cell.started.call:
            self.runs.setdefault(cell.started.call, []).append(cell)
        if not event.commit:
            for query in cell.queries:
                if query.key and query.message:
                    self.spare_replies.setdefault(query.key, []).append(query.message.text)

    def _answered(self, event: CallFinished) -> None:
        self.open_calls.pop((event.cell, event.call.id), None)
        if event.cell:
            if self.open_cell:
                self.open_cell.calls.append(event)
        elif runs := self.runs.get(event.call.id):
            runs[-1].checkpoint, runs[-1].observation = event.id, event.text
        else:
            self.items.append(event)
