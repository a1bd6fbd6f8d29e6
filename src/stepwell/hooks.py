"""Hooks: plain functions, sync or async, that watch and steer a turn.

A hook returns `None` to let things go on, or one of the actions below. One that raises aborts the turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stepwell.events import CallOutcome

__all__ = ["Abort", "Append", "Cancel", "Deny", "Edit", "Hooks", "Pause", "Skip", "ToolResult"]

_Point = Callable[..., Any] | Sequence[Callable[..., Any]]


@dataclass(frozen=True)
class Edit:
    """Go on with this prompt, these arguments or this result instead. Later hooks see the edit."""

    value: Any


@dataclass(frozen=True)
class Append:
    """Add a message to the conversation."""

    text: str


@dataclass(frozen=True)
class Skip:
    """Do not run the tool, and let this be its result."""

    value: Any = None


@dataclass(frozen=True)
class Pause:
    """Stop the turn here until `proceed`."""

    reason: str = ""


@dataclass(frozen=True)
class Cancel:
    """Drop the prompt."""

    reason: str = ""


@dataclass(frozen=True)
class Abort:
    """End the turn."""

    reason: str = ""


@dataclass(frozen=True)
class Deny:
    """The answer of an `approve` callback that refuses a call and tells the model why."""

    reason: str = ""


@dataclass(frozen=True)
class ToolResult:
    """What a call gave. Unless it is `ok`, `value` is the text of the error."""

    value: Any
    outcome: CallOutcome = "ok"
    error_type: str | None = None

    @property
    def ok(self) -> bool:
        return self.outcome == "ok"


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Each point takes a function, or a list of them that run in order."""

    prompt: _Point = ()
    """`(text)`: `Edit` or `Cancel`."""
    before_model: _Point = ()
    """`(request)`: `Append` or `Abort`."""
    after_model: _Point = ()
    """`(reply)`: `Abort`."""
    before_tool: _Point = ()
    """`(call)`: `Edit`, `Skip`, `Pause` or `Abort`."""
    after_tool: _Point = ()
    """`(call, result)`: `Edit` or `Abort`."""
    turn_end: _Point = ()
    """`(text)`: `Append` or `Pause`."""
    abort: _Point = ()
    """`(reason)`, after a turn was aborted."""
    stream_chunk: _Point = ()
    """`(delta)`, for deltas of any kind: `Abort`."""
    text_delta: _Point = ()
    """`(text)`: `Abort`."""
    call_delta: _Point = ()
    """`(delta)`: `Abort`."""
    stream_complete: _Point = ()
    """`(reply)`: `Abort`."""
