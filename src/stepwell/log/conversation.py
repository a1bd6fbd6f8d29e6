"""What the model sees, and what it has yet to be told."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from stepwell.events import (
    Assigned,
    CallFinished,
    CellFinished,
    ContextReset,
    LoggedEvent,
    ModelFinished,
    Noticed,
    Options,
    PrefixSet,
    Told,
    TurnStarted,
)
from stepwell.log.history import CellRecord, PathHistory
from stepwell.messages import Message, ToolCall

PASSING = -1
"""In the place of a handle: the runtime wrote this message for its moment, and a compaction drops it."""
IMAGE_CHARS = 3000


def size_of(messages: Iterable[Message]) -> int:
    """The weight of messages, in characters."""
    return sum(
        16
        + len(message.text)
        + IMAGE_CHARS * len(message.images)
        + sum(len(call.name) + len(json.dumps(call.arguments)) for call in message.calls)
        for message in messages
    )


def without_reasoning(message: Message) -> Message:
    """Providers bind reasoning blocks to the prefix that they were written after."""
    return message.model_copy(update={"native": None}) if message.native else message


@dataclass
class News:
    """What happened outside the model's own steps since it was last told."""

    cells: list[CellRecord] = field(default_factory=list)
    names: dict[str, None] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


class Conversation:
    def __init__(self) -> None:
        self.prefix: PrefixSet | None = None
        self.prefix_outdated = True
        self.messages: list[Message] = []
        self.handles: list[int | None] = []
        self.news = News()
        self.introduced = False
        """Whether the messages hold the full table of variables."""
        self.summary = ""
        self.chars = 0
        self.measured: tuple[int, int] | None = None
        """The tokens that a provider last counted, and the characters that they stood for."""
        self.fullness_notices = 0
        self.calls: tuple[ToolCall, ...] = ()
        """The calls of the latest reply, and in `results` those that have been answered."""
        self.results: dict[str, CallFinished] = {}
        self._result_handles: dict[str, int] = {}
        self._native = False

    @property
    def unanswered(self) -> list[ToolCall]:
        return [call for call in self.calls if call.id not in self.results]

    @property
    def prefix_chars(self) -> int:
        if not self.prefix:
            return 0
        return len(self.prefix.system) + sum(len(tool.model_dump_json()) for tool in self.prefix.tools)

    def reconfigure(self, old: Options, new: Options) -> None:
        parts = ("instructions", "mode", "tools", "profile", "skills", "prompt", "model", "limits")
        self.prefix_outdated |= any(getattr(old, part) != getattr(new, part) for part in parts)

    def apply(self, event: LoggedEvent, history: PathHistory) -> None:
        match event:
            case PrefixSet():
                self.prefix, self.prefix_outdated = event, False
                self.messages = [without_reasoning(message) for message in self.messages]
            case ContextReset():
                self._reset(event)
            case TurnStarted() | Told(cause="news"):
                self._append(Message(role="user", text=event.text))
                self.news, self.introduced = News(), True
            case Told(cause="fullness"):
                self._append(Message(role="user", text=event.text), PASSING)
                self.fullness_notices += 1
            case Told():
                self._append(Message(role="user", text=event.text))
            case ModelFinished(purpose="step", error=None, message=Message() as message):
                self._replied(event, message)
            case CallFinished(cell=None):
                self._answered(event, history.handle_of(event.call.id))
            case _:
                self._gather_news(event, history)

    def _gather_news(self, event: LoggedEvent, history: PathHistory) -> None:
        match event:
            case Noticed(for_model=True):
                self.news.notices.append(event.text)
            case Assigned():
                self.news.names.update(dict.fromkeys((*event.commit.variables, *event.lazy, *event.removed)))
            case CellFinished() if (cell := history.cells[event.cell]).started.author != "model":
                self.news.cells.append(cell)
                self.news.names.update(dict.fromkeys(event.commit.variables if event.commit else ()))

    def _append(self, message: Message, handle: int | None = None) -> None:
        self.messages.append(message)
        self.handles.append(handle)
        self.chars += size_of([message])

    def _reset(self, event: ContextReset) -> None:
        self.messages = list(event.messages)
        self.handles = list(event.handles or [None] * len(event.messages))
        self.chars = size_of(self.messages)
        if self.measured and self.measured[0] > self.measured[1]:
            # What was counted beyond the text was reasoning, and that has gone.
            self.measured = (self.measured[1], self.measured[1])
        self.summary, self.fullness_notices = event.summary, 0
        self.introduced = event.cause in ("compaction", "continue_as", "repetition")

    def _replied(self, event: ModelFinished, message: Message) -> None:
        if event.usage.input_tokens:
            self.measured = (event.usage.input_tokens, self.prefix_chars + self.chars)
        if message.text.strip() or message.calls:
            self._append(message)
        self.calls, self._native = event.calls, bool(message.calls)
        self.results, self._result_handles = {}, {}

    def _answered(self, event: CallFinished, handle: int) -> None:
        """Results join the messages together, in the order of their calls, whichever finished first."""
        self.results[event.call.id] = event
        self._result_handles[event.call.id] = handle
        if len(self.results) == len(self.calls):
            for call in self.calls:
                self._append(self._as_message(self.results[call.id]), self._result_handles[call.id])

    def _as_message(self, result: CallFinished) -> Message:
        if not self._native:
            return Message(role="user", text=result.text, images=result.images)
        return Message(
            role="tool",
            text=result.text,
            images=result.images,
            call_id=result.call.id,
            name=result.call.name,
            is_error=result.outcome != "ok",
        )
