"""Small tools for cancellation and for calling users' functions."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def uninterrupted(work: Awaitable[T], hurry: Callable[[], object] | None = None) -> T:
    """Let `work` finish even if the caller is cancelled, and pass the cancellation on afterwards.

    Once cancelled, `hurry` is called again and again, since `work` may not be listening yet.
    """
    task = asyncio.ensure_future(work)
    cancelled: asyncio.CancelledError | None = None
    while not task.done():
        if cancelled and hurry:
            hurry()
        try:
            await asyncio.wait([task], timeout=0.05 if cancelled else None)
        except asyncio.CancelledError as error:
            cancelled = error
    result = task.result()
    if cancelled:
        raise cancelled
    return result


async def call_user(function: Callable[..., Any], *args: Any) -> Any:
    """Call a sync or async function. One that blocks holds up neither a cancel nor the end of the process."""
    if inspect.iscoroutinefunction(function):
        return await _awaited(function(*args))
    result = await in_daemon_thread(lambda: function(*args))
    return await _awaited(result) if inspect.isawaitable(result) else result


async def in_daemon_thread(function: Callable[[], T]) -> T:
    """Run `function` in a thread of its own: in a pool, hung functions would starve the others and block exit."""
    future: Future[T] = Future()

    def work() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(_as_exception(error))

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return await asyncio.wrap_future(future)


async def _awaited(work: Awaitable[T]) -> T:
    """Await a user's coroutine so that it can neither swallow a cancel, nor fake one, nor end the event loop."""
    task = asyncio.current_task()
    assert task is not None
    cancels = task.cancelling()
    try:
        return await work
    except (SystemExit, asyncio.CancelledError) as error:
        raise _as_exception(error) from error
    finally:
        if task.cancelling() > cancels:
            raise asyncio.CancelledError


def _as_exception(error: BaseException) -> Exception:
    """Wrap what asyncio cannot carry: `SystemExit` and its kin end the loop, and `StopIteration` hangs a future."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    return RuntimeError(repr(error))


async def cancel_all(tasks: "set[asyncio.Task[None]]") -> None:
    for task in list(tasks):
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
