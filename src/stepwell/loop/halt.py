"""Stopping work: from inside with `Halt`, from outside with a `CancelScope`."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from stepwell.events import Status

T = TypeVar("T")


class Halt(Exception):
    """The turn stops short of an answer."""

    def __init__(self, status: Status, reason: str, text: str = "") -> None:
        super().__init__(reason)
        self.status: Status = status
        self.reason = reason
        self.text = text


class CancelScope:
    """Stops one piece of work by cancelling it, and turns that cancellation into a `Halt`."""

    def __init__(self) -> None:
        self._halt: Halt | None = None
        self._task: asyncio.Task[Any] | None = None

    def cancel(self, halt: Halt) -> None:
        if self._halt is None:
            self._halt = halt
            if self._task:
                self._task.cancel()

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        if self._halt:
            work.close()
            raise self._halt
        task: asyncio.Task[T] = asyncio.create_task(work)
        self._task = task
        try:
            return await task
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if self._halt and not (caller and caller.cancelling()):
                raise self._halt from None
            raise
        finally:
            self._task = None
