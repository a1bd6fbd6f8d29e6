"""The interpreter as the rest of stepwell sees it."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from stepwell.errors import WorkerError
from stepwell.events import OutputDelta
from stepwell.schema.settings import Limits, OnError, Sandbox
from stepwell.schema.state import Chunks, Entry
from stepwell.worker.operations import Assign, Host, Outcome, Restored, TargetState
from stepwell.worker.supervisor import Supervisor
from stepwell.worker.thread import Operation, WorkerThread
from stepwell.worker.worker import WorkerConfig

T = TypeVar("T")
_EXIT_SECONDS = 5


class Interpreter:
    """Runs cells in a confined worker. Each operation first brings the worker to the `world` that it names.

    Operations run one at a time, in the order asked, and may come from any event loop.
    """

    def __init__(self, *, limits: Limits, sandbox: Sandbox, chunks: Chunks, seed: int, checking: bool = False):
        self._setup = WorkerConfig(limits, sandbox, chunks, seed, checking)
        self._live: tuple[WorkerThread, Supervisor, weakref.finalize[..., Interpreter]] | None = None
        self._operations: set[Operation] = set()
        self._cells: set[Operation] = set()

    @property
    def pid(self) -> int | None:
        return self._live[1].pid if self._live else None

    @property
    def confinement(self) -> dict[str, str]:
        return self._live[1].confinement if self._live else {}

    async def checkout(self, world: TargetState) -> Restored:
        """Start the worker if need be, and bring it to `world`."""
        return await self._do(lambda supervisor, operation: supervisor.checkout(operation, world))

    async def run(
        self,
        world: TargetState,
        step: str,
        code: str,
        host: Host,
        *,
        on_error: OnError = "undo",
        on_output: Callable[[OutputDelta], None] | None = None,
    ) -> Outcome:
        """Run a cell. What `host` raises ends the cell, and is raised here."""

        def run(supervisor: Supervisor, operation: Operation) -> Outcome:
            stream = partial(operation.on_loop, on_output) if on_output else None
            return supervisor.run(operation, world, step, code, host, on_error, stream)

        return await self._do(run, is_cell=True)

    async def assign(self, world: TargetState, step: str, action: Assign) -> Outcome:
        """Set and remove variables, all or none. Raises `TransferError` or `WorkerError`."""
        return await self._do(lambda supervisor, operation: supervisor.assign(operation, world, step, action))

    async def get(self, world: TargetState, name: str) -> bytes:
        """A variable in the wire format. Raises `NotFound` or `TransferError`."""
        return await self._do(lambda supervisor, operation: supervisor.get(operation, world, name))

    async def differing(self, world: TargetState, entries: Mapping[str, Entry]) -> list[str]:
        """The variables and files whose value in `world` is not equal to the one in `entries`."""
        return await self._do(lambda supervisor, operation: supervisor.differing(operation, world, entries))

    def interrupt(self) -> None:
        """End the running cell, if there is one. It is undone, with the error `Cancelled`."""
        for operation in list(self._cells):
            operation.interrupt()

    async def aclose(self) -> None:
        """End the worker and remove its folder. A later operation starts anew."""
        if self._live is None:
            return
        (thread, supervisor, finalizer), self._live = self._live, None
        finalizer.detach()
        for operation in list(self._operations):
            operation.interrupt()
        try:
            await thread.run(Operation(thread.bell), lambda _: _close(thread, supervisor))
        except OSError as error:
            raise WorkerError(f"the worker's folder could not be removed: {error}") from error

    async def _do(self, job: Callable[[Supervisor, Operation], T], is_cell: bool = False) -> T:
        if self._live is None:
            thread = WorkerThread()
            supervisor = Supervisor(self._setup, thread.bell)
            finalizer = weakref.finalize(self, _abandon, os.getpid(), thread, supervisor, self._operations)
            self._live = thread, supervisor, finalizer
        thread, supervisor, _ = self._live
        operation = Operation(thread.bell)
        self._operations.add(operation)
        if is_cell:
            self._cells.add(operation)
        try:
            return await thread.run(operation, partial(job, supervisor))
        finally:
            self._operations.discard(operation)
            self._cells.discard(operation)


def _close(thread: WorkerThread, supervisor: Supervisor) -> None:
    try:
        supervisor.close()
    finally:
        thread.finish()


def _abandon(host: int, thread: WorkerThread, supervisor: Supervisor, operations: set[Operation]) -> None:
    """Clean up after an interpreter that was collected, or is still open when its host exits."""
    if os.getpid() == host:
        for operation in list(operations):
            operation.interrupt()
        thread.submit(partial(_close, thread, supervisor))
        if not threading.main_thread().is_alive():
            thread.join(_EXIT_SECONDS)
