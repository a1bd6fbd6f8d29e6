"""Summaries of variables, which no `__repr__` written in a cell can hold up."""

import signal
from collections.abc import Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

from stepwell_sandbox.cell.namespace import cell_frames
from stepwell_sandbox.summary import summarize

_PATIENCE_SECONDS = 0.25


class _TooSlow(BaseException):
    pass


class Summaries:
    """Looking at a value fills caches that libraries pickle with it, so what a cell binds is summarised
    before its snapshot is taken. Afterwards, the snapshot would no longer match the value."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self._scope = scope
        self._ids: dict[str, int] = {}
        self._made: dict[str, Any] = {}

    def begin(self) -> None:
        self._ids, self._made = {}, {}

    def will_run(self, code: CodeType) -> None:
        for name in code.co_names:
            self._ids.setdefault(name, id(self._scope.get(name)))

    def prepare(self) -> None:
        scope = self._scope
        self._made = _summaries({n: scope[n] for n, old in self._ids.items() if n in scope and id(scope[n]) != old})

    def of(self, names: Sequence[str]) -> dict[str, Any]:
        made = self._made | _summaries({name: self._scope[name] for name in names if name not in self._made})
        return {name: made[name] for name in names}


def _summaries(variables: Mapping[str, Any]) -> dict[str, Any]:
    if not variables:
        return {}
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
