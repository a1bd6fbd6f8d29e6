"""Calls a user's function so that the caller can always leave at once."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stepwell.errors import ToolError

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
    try:
        value = await _in_thread(function, name) if blocking else function()
        if inspect.isawaitable(value):
            value = await value
        return [item async for item in value] if inspect.isasyncgen(value) else value
    except SystemExit as error:
        raise ToolError(f"The tool {name} tried to exit the process, with {error.code!r}.") from error


async def _in_thread(function: Callable[[], Any], name: str) -> Any:
    """A daemon thread for each call: in a pool, hung tools would starve the others and block exit."""
    loop = asyncio.get_running_loop()
    done = asyncio.Event()
    value: Any = None
    failure: BaseException | None = None

    def work() -> None:
        nonlocal value, failure
        try:
            value = function()
            if inspect.isgenerator(value):
                value = list(value)
        except BaseException as error:
            failure = error
        with suppress(RuntimeError):  # The loop may have closed since.
            loop.call_soon_threadsafe(done.set)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name=f"stepwell tool {name}", daemon=True).start()
    await done.wait()
    if failure is not None:
        raise failure
    return value
