"""Where the latest turn stands. The loop decides from this alone, so a turn can go on in any process."""

from collections import Counter, deque
from dataclasses import dataclass

from stepwell.events import (
    AttemptChosen,
    AttemptStarted,
    CallDecided,
    CallFinished,
    CallStarted,
    CellFinished,
    ContextReset,
    Frame,
    LoggedEvent,
    ModelFinished,
    Told,
    TurnEnded,
    TurnResumed,
    TurnStarted,
)
from stepwell.log.history import CellRecord, PathHistory
from stepwell.messages import Usage
from stepwell.schema.state import Blob

_RECENT_CALLS = 16
SECOND_LOOKS = ("not_a_number", "data_warning")


def spent_by(event: LoggedEvent) -> Usage | None:
    """What an event adds to the spend of its turn and its session."""
    match event:
        case ModelFinished():
            return event.usage
        case CallStarted():
            return Usage(calls=1)
        case CallFinished():
            return event.usage
    return None


@dataclass(frozen=True)
class Trace:
    """A finished call, as the guard sees it. `times` counts it with its recent, identical forerunners."""

    key: str
    digest: str
    times: int
    ok: bool


class TurnState:
    def __init__(self, started: TurnStarted) -> None:
        self.started = started
        self.task = started.prompt
        self.ended: TurnEnded | None = None
        self.usage = Usage()
        self.steps = 0
        self.cells: list[CellRecord] = []
        self.reply: ModelFinished | None = None
        """The latest reply, until the runtime has responded to it."""
        self.pieces: list[str] = []
        """Earlier parts of a text that the token limit cut."""
        self.empty_replies = 0
        self.told: Counter[str] = Counter()
        """How often the runtime has spoken in this turn, by cause."""
        self.last_word: int | None = None
        """The number of steps after which the model was told that its next reply is the last."""
        self.answer: Blob | None = None
        self.questioned: Blob | None = None
        """An answer that went back for a second look. It stands if the model runs out of steps."""
        self.attempt = 0
        """The number of the attempt that this path follows, if the question has several."""
        self.chosen: AttemptChosen | None = None
        self.loops = 0
        """The replies in a row that were stopped because they repeated themselves."""
        self.frame: Frame | None = None
        self.waiting: dict[str, CallDecided] = {}
        self.approved: set[tuple[str, str]] = set()
        self.recent_calls: deque[Trace] = deque(maxlen=_RECENT_CALLS)
        self.recent_steps: deque[list[Trace]] = deque(maxlen=4)
        self.idle_steps = 0

    @property
    def is_open(self) -> bool:
        return self.ended is None or self.ended.status in ("paused", "failed")

    def latest(self, key: str) -> Trace | None:
        return next((trace for trace in reversed(self.recent_calls) if trace.key == key), None)

    def apply(self, event: LoggedEvent, history: PathHistory) -> None:
        if isinstance(event, TurnResumed):
            self.ended, self.empty_replies = None, 0
            if self.reply and self.reply.stop == "empty":
                self.reply = None
        elif isinstance(event, AttemptChosen):
            self.chosen, self.usage = event, event.usage
        elif self.ended is None:
            if usage := spent_by(event):
                self.usage += usage
            self._advance(event, history)

    def _advance(self, event: LoggedEvent, history: PathHistory) -> None:
        match event:
            case AttemptStarted():
                self.attempt = event.number
            case TurnEnded():
                self.ended = event
            case ModelFinished(purpose="step", error=None):
                self._replied(event)
            case Told():
                self._told(event)
            case CellFinished() if (cell := history.cells[event.cell]).started.author == "model":
                self.cells.append(cell)
                self.usage += Usage(calls=not event.suspended)
                self.answer, self.frame = event.answer, event.frame
            case ContextReset(cause="continue_as") if self.frame:
                self.task, self.frame, self.reply = self.frame.task, None, None
            case CallDecided(decision="pause"):
                self.waiting[event.key] = event
            case CallDecided():
                self.waiting.pop(event.key, None)
                self.approved.add((event.call.id, event.key))
            case CallStarted():
                self.waiting.pop(event.key, None)
            case CallFinished():
                self._answered(event, history)

    def _replied(self, event: ModelFinished) -> None:
        self.reply, self.waiting, self.approved = event, {}, set()
        self.empty_replies = self.empty_replies + 1 if event.stop == "empty" else 0
        self.loops = self.loops + 1 if event.stop == "loop" else 0
        self.steps += 1
        self.idle_steps += 1
        self.recent_steps.append([])
        if event.calls:
            self.pieces = []

    def _told(self, event: Told) -> None:
        if event.cause == "continue" and self.reply and self.reply.message:
            self.pieces.append(self.reply.message.text)
        elif event.cause in ("reminder", "hook"):
            self.pieces, self.answer = [], None
        elif event.cause in SECOND_LOOKS:
            self.answer, self.questioned = None, self.answer
        elif event.cause in ("last_word", "stalled"):
            self.last_word = self.steps
        self.told[event.cause] += 1
        self.reply = None

    def _answered(self, event: CallFinished, history: PathHistory) -> None:
        if not event.reused:
            self.waiting.pop(event.key, None)
        if event.cell or event.outcome == "cancelled" or not self.recent_steps:
            return
        runs = history.runs.get(event.call.id)
        before = self.latest(event.key)
        same = before and before.digest == event.digest and not (runs and runs[-1].progress)
        times = before.times + 1 if before and same else 1
        trace = Trace(event.key, event.digest, times, event.outcome == "ok")
        self.recent_calls.append(trace)
        self.recent_steps[-1].append(trace)
        if trace.ok and times == 1:
            self.idle_steps = 0
