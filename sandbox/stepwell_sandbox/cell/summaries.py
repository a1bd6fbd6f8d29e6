"""Summaries of variables, which no `__repr__` written in a cell can hold up."""

import signal
from collections.abc import Mapping
from types import FrameType
from typing import Any

from stepwell_sandbox.cell.namespace import cell_frames
from stepwell_sandbox.summary import summarize

_PATIENCE_SECONDS = 0.25


class _TooSlow(BaseException):
    pass


def summaries(variables: Mapping[str, Any]) -> dict[str, Any]:
    previous = signal.signal(signal.SIGALRM, _give_up)
    try:
        return {name: _summary(value) for name, value in variables.items()}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _summary(value: Any) -> dict[str, Any]:
    signal.setitimer(signal.ITIMER_REAL, _PATIENCE_SECONDS, _PATIENCE_SECONDS)
    try:
        return summarize(value)
    except BaseException:
        return {"type": type(value).__name__}


def _give_up(number: int, frame: FrameType | None) -> None:
    if cell_frames(frame):
        raise _TooSlow
