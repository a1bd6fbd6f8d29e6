"""Between the caller's event loop and the one thread that drives a worker.

The thread keeps the clock honest while the loop is busy, keeps chunk I/O off the loop, and ties the
interpreter to no loop in particular.
"""

import asyncio
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

from stepwell.worker.operations import Answer, Host

T = TypeVar("T")
_CANCEL_SECONDS = 2


class WakeupPipe:
    """Wakes the thread out of `poll`. Once it is closed, `wake` does nothing."""

    def __init__(self) -> None:
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        os.set_blocking(writing, False)
        self._reading, self._writing = open(reading, "rb", 0), open(writing, "wb", 0)  # noqa: SIM115
        self._lock = threading.RLock()

    def fileno(self) -> int:
        return self._reading.fileno()

    def wake(self) -> None:
        with self._lock, contextlib.suppress(ValueError):
            self._writing.write(b".")

    def clear(self) -> None:
        self._reading.read(4096)

    def close(self) -> None:
        with self._lock:
            self._reading.close()
            self._writing.close()


class Operation:
    """One call of the interpreter, which the thread serves in one job or several. Make it on the caller's loop."""

    def __init__(self, is_cell: bool) -> None:
        self.is_cell = is_cell
        self.interrupted = False
        self._wake: Callable[[], None] = lambda: None
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._tasks: set[asyncio.Task[None]] = set()

    def interrupt(self) -> None:
        self.interrupted = True
        self._wake()

    def on_loop(self, callback: Callable[..., object], *args: object) -> None:
        try:
            self._loop.call_soon_threadsafe(callback, *args, context=self._context)
        except RuntimeError:  # The loop was closed, so nobody waits for this operation.
            self.interrupted = True

    def call(self, host: Host, name: str, packed: bytes, deliver: Callable[[Answer | BaseException], None]) -> None:
        async def answer() -> None:
            try:
                deliver(await host(name, packed))
            except BaseException as error:
                deliver(error)
            self._wake()

        def start() -> None:
            task = self._loop.create_task(answer())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self.on_loop(start)

    def cancel_calls(self) -> None:
        self.on_loop(lambda: [task.cancel() for task in self._tasks if not task.cancelling()])

    async def perform(self, thread: "WorkerThread", job: Callable[[], T]) -> T:
        """Run `job` in `thread`. Even when cancelled, wait for it: it may be reading the caller's state."""
        future: asyncio.Future[T] = self._loop.create_future()

        def work() -> None:
            try:
                self.on_loop(future.set_result, job())
            except BaseException as error:
                self.on_loop(future.set_exception, error)

        self._wake = thread.wakeup.wake
        thread.submit(work)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            self.interrupt()
            while not future.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.wait([future])
            future.exception()
            raise
        finally:
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_CANCEL_SECONDS)


class WorkerThread:
    """Runs jobs in order. It is a daemon, so that a running cell cannot keep its host from exiting."""

    def __init__(self) -> None:
        self.wakeup = WakeupPipe()
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="stepwell-interpreter", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def finish(self) -> None:
        """Make the running job the last one."""
        self.wakeup.close()
        self._jobs.put(None)

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # It would keep the interpreter from being collected.
