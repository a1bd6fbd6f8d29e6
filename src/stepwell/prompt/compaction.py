"""Planning a compaction: what stays, what becomes a handle and what is summarised."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepwell.log import Conversation
from stepwell.log.conversation import PASSING, without_reasoning
from stepwell.messages import Message
from stepwell.prompt.render import paragraphs
from stepwell.util.text import clip

LATEST_STEPS = 3
_WORTH_A_HANDLE = 120


class Line(NamedTuple):
    message: Message
    handle: int | None


Where = Callable[[int], str]
"""Says how the model can read what a handle stands for."""


def passing(text: str) -> Line:
    return Line(Message(role="user", text=text), PASSING)


def split(conversation: Conversation, steps: int) -> tuple[list[Line], list[Line]]:
    """The older messages, and those of the latest `steps` replies. No call is parted from its result."""
    lines = [
        Line(without_reasoning(message), handle)
        for message, handle in zip(conversation.messages, conversation.handles, strict=True)
    ]
    starts = [at for at, line in enumerate(lines) if line.message.role == "assistant"][-steps:]
    cut = starts[0] if starts and steps else len(lines)
    return lines[:cut], lines[cut:]


def lasting(lines: Sequence[Line]) -> list[Line]:
    return [line for line in lines if line.handle != PASSING]


def as_handles(lines: Sequence[Line], where: Where) -> list[Line]:
    def replace(line: Line) -> Line:
        if line.handle is None or (len(line.message.text) < _WORTH_A_HANDLE and not line.message.images):
            return line
        text = f"[This output is in {where(line.handle)}.]"
        return Line(line.message.model_copy(update={"text": text, "images": ()}), line.handle)

    return [replace(line) for line in lines]


def squeezed(lines: Sequence[Line], room: int, where: Where) -> list[Line]:
    """Cut each message to its two ends. This is the last resort, for a step that is too large by itself."""
    share = max(room // max(len(lines), 1), _WORTH_A_HANDLE)

    def squeeze(line: Line) -> Line:
        text = clip(line.message.text, share, "" if line.handle is None else where(line.handle))
        calls = tuple(
            call.model_copy(update={"arguments": {key: _short(item, share) for key, item in call.arguments.items()}})
            for call in line.message.calls
        )
        return Line(line.message.model_copy(update={"text": text, "images": (), "calls": calls}), line.handle)

    return [squeeze(line) for line in lines]


def _short(argument: object, limit: int) -> object:
    text = argument if isinstance(argument, str) else json.dumps(argument)
    return clip(text, limit) if len(text) > limit else argument


def record(lines: Sequence[Line], room: int) -> str:
    """The messages as one text for the model that summarises them."""
    share = max(room // max(len(lines), 1), 300)

    def spell(at: int, message: Message) -> str:
        """The first message holds the summary of all that came before, so it gets more room."""
        calls = "".join(f"\n{call.name}({json.dumps(call.arguments)})" for call in message.calls)
        return f"{message.role}: {clip(message.text + calls, share if at else max(share, room // 3))}"

    return clip(paragraphs(*(spell(at, line.message) for at, line in enumerate(lines))), room)
