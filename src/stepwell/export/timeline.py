"""A session's path as a list of questions, replies, cells and answers, in order."""

from collections.abc import Iterator
from dataclasses import dataclass

from stepwell.agent.results import Cell, Result, cell_of, result_of
from stepwell.cells.output_spec import OutputSpec
from stepwell.display.replies import prose
from stepwell.events import (
    Assigned,
    AttemptChosen,
    CallFinished,
    CellFinished,
    ContextReset,
    InputAdded,
    LoggedEvent,
    ModelFinished,
    Noticed,
    TurnEnded,
    TurnResumed,
    TurnStarted,
)
from stepwell.export.revisions import AnsweredTurn, Mark, marks_of, own_variables
from stepwell.log import CellRecord, View
from stepwell.session.transcript import Transcript


@dataclass(frozen=True)
class Prose:
    text: str


@dataclass(frozen=True)
class Notice:
    text: str
    lost: tuple[str, ...] = ()


@dataclass(frozen=True)
class RanCell:
    number: int
    record: CellRecord
    cell: Cell
    supporting: bool = False
    """Whether it is kept only because the chosen turns need it."""


TimelineEntry = TurnStarted | Prose | RanCell | CallFinished | Result | Notice | InputAdded | Assigned


class Timeline:
    """`entries` are the steps of a path, in order. `cut.timeline_of` may drop some."""

    def __init__(self, transcript: Transcript, title: str | None = None) -> None:
        self.transcript = transcript
        self.title = " ".join((title or transcript.title).split()) or f"Session {transcript.id[:8]}"
        self.view = View()
        self.entries: list[TimelineEntry] = []
        self._count = 0
        self._votes: dict[int, Mark] = {}
        for event in transcript.events:
            self.view.apply(event)
            self.entries.extend(self._entries(event))
        self.numbers = {id: number for number, id in enumerate(self.view.turns, 1)}
        """The number of each question, by the id of its event."""
        self.answered: list[AnsweredTurn] = []
        for entry in self.entries:
            if isinstance(entry, TurnStarted):
                question = entry
            elif isinstance(entry, Result) and entry.status == "finished":
                own = own_variables(self.view, question.id)
                self.answered.append(AnsweredTurn(self.numbers[question.id], question, entry, own))

    def marks(self) -> dict[str, list[Mark]]:
        """The marks of each answer that is shown, by its checkpoint."""
        shown = {self.numbers[entry.id] for entry in self.entries if isinstance(entry, TurnStarted)}
        return {
            turn.result.checkpoint: [
                *marks_of(self.answered, at, self.transcript, shown),
                *filter(None, [self._votes.get(turn.number)]),
            ]
            for at, turn in enumerate(self.answered)
            if turn.number in shown
        }

    def _entries(self, event: LoggedEvent) -> Iterator[TimelineEntry]:
        match event:
            case TurnStarted() | InputAdded() | Assigned():
                yield event
            case ModelFinished(purpose="step", error=None) if text := prose(event):
                yield Prose(text)
            case CellFinished(suspended=False):
                self._count += 1
                record = self.view.history.cells[event.cell]
                yield RanCell(self._count, record, cell_of(record, self.view))
                if event.frame:
                    yield Notice(f"The model went on afresh, with this task: {event.frame.task}")
            case CallFinished(cell=None) if event.call.id not in self.view.history.runs:
                yield event
            case TurnEnded():
                self._end(event)
            case AttemptChosen() if event.agreement < 1:
                share = f"{round(event.agreement * len(event.ends))} of {len(event.ends)}"
                self._votes[len(self.view.turns)] = Mark("disputed", f"Only {share} attempts gave this answer.")
            case TurnResumed():
                self._note_resumption()
            case Noticed():
                yield Notice(event.text, event.lost)
            case ContextReset(cause="compaction"):
                yield Notice("The conversation was summarised here, to fit the model's context.")

    def _end(self, event: TurnEnded) -> None:
        """Replace the final reply with the turn's result, and put that before the release of the turn's bindings."""
        result = result_of(self.view, self.transcript.store.chunks, OutputSpec())
        released = [self.entries.pop()] if self.entries and isinstance(self.entries[-1], Assigned) else []
        if self.entries[-1:] == [Prose(event.text.strip())]:
            self.entries.pop()
        self.entries += [result or Notice(f"The turn failed: {event.reason}"), *released]

    def _note_resumption(self) -> None:
        """Turn the result of a paused turn into a notice, because the turn went on."""
        for at in reversed(range(len(self.entries))):
            if isinstance(entry := self.entries[at], Result):
                self.entries[at] = Notice(f"The turn was {entry.status} ({entry.reason}), and then went on.")
            if isinstance(entry, Result | TurnStarted):
                return
