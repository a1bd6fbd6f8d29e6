"""Calls a tool's function so that cancelling the call returns at once."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stepwell.errors import ToolError
from stepwell.util.aio import in_daemon_thread

_CLEANUP_SECONDS = 0.2
_running: set[asyncio.Task[Any]] = set()  # The loop holds tasks only weakly.


async def call(function: Callable[[], Any], *, name: str, blocking: bool) -> Any:
    """The function's result. On cancellation a coroutine is cancelled, and a thread is left to finish."""
    task = asyncio.create_task(_finish(function, name, blocking), name=f"tool {name}")
    _running.add(task)
    task.add_done_callback(_forget)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        task.cancel()
        await asyncio.wait([task], timeout=_CLEANUP_SECONDS)
        raise
    if task.cancelled():
        raise ToolError(f"The tool {name} cancelled itself.")
    return task.result()


def _forget(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    if not task.cancelled():
        task.exception()


async def _finish(function: Callable[[], Any], name: str, blocking: bool) -> Any:
    def start() -> Any:
        try:
            with _no_exit(name):
                value = function()
                return list(value) if inspect.isgenerator(value) else value
        except asyncio.CancelledError:
            raise ToolError(f"The tool {name} cancelled itself.") from None

    with _no_exit(name):
        value = await in_daemon_thread(start) if blocking else start()
        if inspect.isawaitable(value):
            value = await value
        return [item async for item in value] if inspect.isasyncgen(value) else value


@contextmanager
def _no_exit(name: str) -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        raise ToolError(f"The tool {name} tried to exit the process, with {error.code!r}.") from error
