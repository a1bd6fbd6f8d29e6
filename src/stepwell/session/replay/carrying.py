"""Carrying the events of a path over to another branch or session. Subclasses say which cells run again."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from stepwell.agent.results import cell_of
from stepwell.cells.calls import CellCapabilities
from stepwell.cells.executor import CellExecutor
from stepwell.cells.rerun import Rerun
from stepwell.cells.target_state import step_of
from stepwell.cells.transfer import load
from stepwell.events import (
    Assigned,
    CallFinished,
    CellFinished,
    CellStarted,
    ContextReset,
    InputAdded,
    LoggedEvent,
    ModelFinished,
    Told,
    TurnEnded,
    TurnResumed,
    TurnStarted,
    new_id,
)
from stepwell.log import CellRecord, View
from stepwell.log.conversation import without_reasoning
from stepwell.messages import Usage
from stepwell.schema.state import Commit, Delta
from stepwell.session.replay.replay_report import ReplayedTurn, ReplayReport
from stepwell.worker.operations import Step

E = TypeVar("E", bound=LoggedEvent)
_NOT_THE_CELLS_DOING = frozenset(
    ("Cancelled", "Interrupted", "Paused", "Aborted", "BindingError", "TimeoutError", "MemoryError", "WorkerDied")
)
NOT_RUN = "NotRun"
"""The error of a cell that a replay on new data left out."""


def copy_of(event: E, **changes: Any) -> E:
    return event.model_copy(update={"id": new_id(), **changes})  # type: ignore[return-value]


def was_cut_short(cell: CellRecord) -> bool:
    """Whether something outside the cell ended it, so that running it again would show nothing."""
    error = cell.finished.output.error
    return bool(error and error.type in _NOT_THE_CELLS_DOING and not cell.finished.commit)


class PathRerun(Rerun):
    """`old` follows the recorded path, while the executor's journal gets the new one."""

    def __init__(self, executor: CellExecutor, report: ReplayReport, shared: Sequence[LoggedEvent] = ()) -> None:
        """`shared` is the part of the path that the journal already has."""
        self.old = View(shared)
        super().__init__(self.old.namespace.manifest)
        self.executor = executor
        self.journal = executor.journal
        self.report = report
        self.carried: dict[str, CellRecord] = {}
        """The new record of each cell, by its old id."""

    @property
    def new(self) -> View:
        return self.journal.view

    async def follow(self, events: Iterable[LoggedEvent]) -> None:
        for event in events:
            in_cell = self.old.history.open_cell or isinstance(event, CellStarted)
            self.old.apply(event)
            if isinstance(event, Assigned | CellFinished):
                await self.walk([step_of(event, self.old, self.journal.chunks)])
            elif not in_cell:
                await self.carry(event)

    @property
    def step(self) -> CellRecord | Assigned:
        """The recorded step that the walk has come to."""
        event = self.old.path[-1]
        assert isinstance(event, Assigned | CellFinished)
        return event if isinstance(event, Assigned) else self.old.history.cells[event.cell]

    # Steps

    @abstractmethod
    async def run_cell(self, old: CellRecord) -> None:
        """Run the cell again, through `execute`."""

    async def run_again(self, step: Step) -> Delta:
        if isinstance(old := self.step, Assigned):
            await self.executor.assign(old.values, old.scope, removed=old.removed, lazy=old.lazy)
        else:
            await self.run_cell(old)
        return self.catch_up()

    def catch_up(self) -> Delta:
        """How the journal's manifest has changed since the walk last advanced."""
        now = self.new.namespace.manifest
        changed = {key: entry for key, entry in now.items() if self.manifest.get(key) is not entry}
        return changed | dict.fromkeys(self.manifest.keys() - now.keys())

    async def execute(self, old: CellRecord, started: CellStarted, capabilities: CellCapabilities) -> CellRecord:
        cell = self.carried[old.started.id] = await self.executor.run(started, capabilities)
        self.report.cells += 1
        self.report.ran.append(cell_of(cell, self.new))
        return cell

    async def keep(self, step: Step) -> Delta:
        old = self.step
        if isinstance(old, Assigned):
            self.journal.note(copy_of(old))
            return step.delta
        return self.keep_cell(old, old.finished.commit)

    def keep_cell(self, old: CellRecord, commit: Commit | None, outdated: str = "") -> Delta:
        started = self.journal.note(copy_of(old.started, step=old.step, outdated=outdated or old.started.outdated))
        for call in old.calls:
            # The calls of a paused cell must still count as made, or else `proceed` would make them again.
            self.journal.note(
                copy_of(call, cell=started.id, usage=None, reused=call.reused or not old.finished.suspended)
            )
        finished = copy_of(old.finished, cell=started.id, commit=commit)
        self.journal.note(self.executor.with_dependencies(started, finished))
        self.carried[old.started.id] = self.new.history.cells[started.id]
        self.report.cells += commit is not None
        return commit.delta if commit else {}

    # The events between steps

    async def carry(self, event: LoggedEvent) -> None:
        """Requests, approvals, options and notices belong to the first run, and are left behind."""
        match event:
            case InputAdded() | TurnResumed() | ContextReset() | Told():
                self.journal.note(copy_of(event))
            case TurnStarted():
                self.journal.note(copy_of(event, attempts=1))
            case ModelFinished(purpose="step", error=None, message=message) if message:
                self.journal.note(copy_of(event, message=without_reasoning(message), usage=Usage(), reused=True))
            case CallFinished():
                self.journal.note(copy_of(event, reused=True))
            case TurnEnded():
                self.end_turn(event)

    def end_turn(self, old: TurnEnded, **changes: Any) -> TurnEnded:
        assert self.old.turn is not None
        for waiting in self.old.turn.waiting.values() if old.status == "paused" else ():
            self.journal.note(copy_of(waiting))
        recorded = self.submitting(old)
        answer = recorded and self.carried[recorded.started.id].finished.answer
        ended = self.journal.note(copy_of(old, answer=answer or old.answer, **changes))
        if old.status == "finished":
            self.report.turns.append(self.compared(old, ended))
        return ended

    def submitting(self, old: TurnEnded) -> CellRecord | None:
        """The recorded cell that submitted the answer. If an earlier edit made that fail, it is the turn's last."""
        cells = self.old.turn.cells[::-1] if self.old.turn and old.answer else []
        return next((cell for cell in cells if cell.finished.answer == old.answer), cells[0] if cells else None)

    def compared(self, old: TurnEnded, new: TurnEnded, reason: str = "") -> ReplayedTurn:
        assert self.new.turn is not None
        question, before = self.new.turn.started.prompt, self.value_of(old)
        if new.stale:
            return ReplayedTurn(question, before, None, "stale", new.stale)
        after = self.value_of(new)
        is_same = (old.answer, old.answer or old.text) == (new.answer, new.answer or new.text) or _equal(before, after)
        return ReplayedTurn(question, before, after, "same" if is_same else "changed", reason)

    def value_of(self, ended: TurnEnded) -> Any:
        return load(ended.answer, self.journal.chunks) if ended.answer else ended.text


def _equal(one: Any, other: Any) -> bool:
    try:
        return bool(one.equals(other) if hasattr(one, "equals") else one == other)
    except (ValueError, TypeError):
        return False
