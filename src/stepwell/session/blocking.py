"""`Session`: `AsyncSession` on an event loop of its own, so that it also works inside a running one."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from stepwell.errors import SessionBusy, StepwellError
from stepwell.events import Event
from stepwell.session.async_session import AsyncSession
from stepwell.session.base_session import BaseSession, Opener
from stepwell.session.wiring import Runtime

T = TypeVar("T")
P = ParamSpec("P")


class _Threads(concurrent.futures.ThreadPoolExecutor):
    """Pools refuse work once the main thread has ended, while other threads and exit handlers still use sessions."""

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> concurrent.futures.Future[T]:
        if threading.main_thread().is_alive():
            with contextlib.suppress(RuntimeError):
                return super().submit(work, *args, **kwargs)
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        try:
            future.set_result(work(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class _Portal:
    """Runs the coroutines of one session in a thread, and stops them when the caller is interrupted.

    anyio's portal does not serve: on Ctrl-C it leaves the task running, and it cannot work in exit handlers.
    """

    def __init__(self, core: AsyncSession) -> None:
        self.core = core
        self._pid = os.getpid()
        self._closed = False
        self._closing = threading.RLock()
        started: concurrent.futures.Future[asyncio.AbstractEventLoop] = concurrent.futures.Future()
        self._stop = asyncio.Event()

        async def serve() -> None:
            asyncio.get_running_loop().set_default_executor(_Threads(thread_name_prefix="stepwell"))
            started.set_result(asyncio.get_running_loop())
            await self._stop.wait()

        def run() -> None:
            with contextlib.suppress(RuntimeError):  # Ending a loop starts a thread, which 3.12 refuses at exit.
                asyncio.run(serve())

        self._thread = threading.Thread(target=run, name="stepwell", daemon=True)
        self._thread.start()
        self._loop = started.result()

    def call(self, start: Callable[[], Awaitable[T]]) -> T:
        if self._pid != os.getpid():
            raise StepwellError("a session cannot be used in a forked process; open or resume one there")
        if threading.current_thread() is self._thread:
            raise SessionBusy("an observer, or an async hook or tool, cannot wait for its own session")
        finished, tasks, interrupted = threading.Event(), [], False

        async def work() -> T:
            tasks.append(asyncio.current_task())
            try:
                if interrupted:
                    raise asyncio.CancelledError
                return await start()
            finally:
                finished.set()

        async def cancel() -> None:
            for task in filter(None, tasks):
                task.cancel()

        try:
            if future := self._submit(work):
                return future.result()
        except BaseException:
            # Ctrl-C, or whatever another signal's handler raised. Work that has not begun by now never will.
            interrupted = True
            if tasks and not finished.is_set() and self._submit(cancel):
                finished.wait()
            raise
        return _at_once(start())

    def _submit(self, work: Callable[[], Coroutine[Any, Any, T]]) -> concurrent.futures.Future[T] | None:
        """Work that reached the loop after its end would never be answered."""
        with self._closing:
            return None if self._closed else asyncio.run_coroutine_threadsafe(work(), self._loop)

    def close(self) -> None:
        if self._closed or self._pid != os.getpid():
            return
        if threading.current_thread() is self._thread:
            threading.Thread(target=self.close, daemon=True).start()
            return
        try:
            self.call(self.core.close)
        finally:
            with self._closing:
                if not self._closed:
                    self._closed = True
                    self._loop.call_soon_threadsafe(self._stop.set)
            atexit.unregister(self.abandon)
            self._thread.join()

    def abandon(self) -> None:
        """For a session that nobody closed. When the process is ending, threads may no longer start."""
        with contextlib.suppress(RuntimeError):
            self.close()


def _at_once(work: Awaitable[T]) -> T:
    """A closed session still answers what needs no waiting, and refuses the rest."""
    steps = work.__await__()
    try:
        next(steps)
    except StopIteration as done:
        value: T = done.value
        return value
    except RuntimeError:
        pass
    steps.close()
    raise StepwellError("the session is closed; Session.resume(id) opens it again")


def _blocking(
    method: Callable[Concatenate[AsyncSession, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Session", P], T]:
    @functools.wraps(method, assigned=("__name__", "__doc__", "__annotations__"))
    def call(self: "Session", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._portal.call(lambda: method(self._portal.core, *args, **kwargs))

    return call


class Session(BaseSession):
    """A conversation with a model, a namespace that both of you share, and their log.

    docs/sessions.md lists the arguments. All are optional, and `run` needs no model.
    """

    def _open_with(self, opener: Opener) -> Self:
        core = AsyncSession.__new__(AsyncSession)._open_with(opener)
        self._portal = _Portal(core)
        weakref.finalize(self, self._portal.abandon)
        try:
            self._portal.call(core.__aenter__)
        except BaseException:
            self._portal.close()
            raise
        # Exit handlers run last to first, and the session must stop before what it has opened does.
        atexit.register(self._portal.abandon)
        return self

    @property
    def _runtime(self) -> Runtime:
        return self._portal.core._runtime

    @property
    def _busy(self) -> bool:
        return self._portal.core._busy

    ask = _blocking(AsyncSession.ask)
    proceed = _blocking(AsyncSession.proceed)
    run = _blocking(AsyncSession.run)
    get = _blocking(AsyncSession.get)
    complete = _blocking(AsyncSession.complete)
    inspect = _blocking(AsyncSession.inspect)
    rows = _blocking(AsyncSession.rows)
    summarize = _blocking(AsyncSession.summarize)
    compare = _blocking(AsyncSession.compare)
    set = _blocking(AsyncSession.set)
    set_defaults = _blocking(AsyncSession.set_defaults)
    bind = _blocking(AsyncSession.bind)
    load = _blocking(AsyncSession.load)
    add_files = _blocking(AsyncSession.add_files)
    variables = _blocking(AsyncSession.variables)
    files = _blocking(AsyncSession.files)
    save = _blocking(AsyncSession.save)
    rewind = _blocking(AsyncSession.rewind)
    replay = _blocking(AsyncSession.replay)
    edit = _blocking(AsyncSession.edit)
    why = _blocking(AsyncSession.why)
    stale = _blocking(AsyncSession.stale)
    rename = _blocking(AsyncSession.rename)
    configure = _blocking(AsyncSession.configure)
    edit_messages = _blocking(AsyncSession.edit_messages)

    def stream(
        self, prompt: str, *, output: Any = None, bindings: Mapping[str, Any] | None = None, attempts: int = 1
    ) -> Generator[Event, None, None]:
        """`ask`, as events. `result` then holds the outcome. Leaving early cancels the turn."""
        events = self._portal.core.stream(prompt, output=output, bindings=bindings, attempts=attempts)
        try:
            while event := self._portal.call(lambda: anext(events, None)):
                yield event
        finally:
            self._portal.call(events.aclose)

    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Have `callback` called with every event from now on, on the session's thread. Returns what ends that."""
        return self._portal.core.subscribe(callback)

    def cancel(self) -> None:
        """Stop the turn, cell, edit or replay that is running, from any thread. Finished results are kept."""
        self._portal.core.cancel()

    def close(self) -> None:
        """Stop what runs and release the worker. All is already in the store."""
        self._portal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        with contextlib.suppress(StepwellError):  # The status may have to be read from a store that has gone.
            return f"<Session {self.id[:8]} {self.status}>"
        return f"<Session {self.id[:8]}>"
