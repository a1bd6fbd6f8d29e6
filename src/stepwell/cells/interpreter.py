"""The interpreter as the rest of stepwell sees it: a worker that is kept alive, and at the state that is asked for."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace

from stepwell.cells.recovery import Recovery, last_value_in
from stepwell.errors import TransferError, WorkerError
from stepwell.events import OutputDelta
from stepwell.schema.settings import Limits, OnError, Sandbox
from stepwell.schema.state import Chunks, Commit, Entry, Output
from stepwell.worker import partial_restore
from stepwell.worker.cell_run import cell_error
from stepwell.worker.link import WorkerExited
from stepwell.worker.operations import Assign, Host, Outcome, Restored, RunCell, Step, TargetState
from stepwell.worker.thread import Operation
from stepwell.worker.worker import UNKNOWN_POSITION, RequestFailed, Worker, WorkerConfig
from stepwell_sandbox.wire.constants import NO_LAST_VALUE
from stepwell_sandbox.wire.protocol import GetRequest, ReplyT, WireRequest


class Interpreter:
    """Runs cells in a confined worker. Operations run one at a time, each from the `target` that it names."""

    def __init__(self, *, limits: Limits, sandbox: Sandbox, chunks: Chunks, seed: int, checking: bool = False):
        self._limits = limits
        self._worker = Worker(WorkerConfig(limits, sandbox, chunks, seed, checking))
        self._lock = asyncio.Lock()
        self._operations: set[Operation] = set()
        self._repairs = Commit()
        """How the worker differs from its position after a recovery. The next commit includes it."""
        self._unreported = Restored()
        self._ready_for: tuple[TargetState, str | None] | None = None
        """The target and the code, if the latest operation was their checkout."""
        weakref.finalize(self, self._worker.abandon, os.getpid())

    @property
    def pid(self) -> int | None:
        return self._worker.link.process.pid if self._worker.alive else None

    @property
    def confinement(self) -> dict[str, str]:
        return self._worker.confinement

    async def checkout(self, target: TargetState, code: str | None = None) -> Restored:
        """Start the worker if need be, and bring it to `target`: all of it, or at least what `code` needs."""
        async with self._operation():
            await self._bring_to(target, code=code)
            self._ready_for = target, code
            return self._report()

    async def run(
        self,
        target: TargetState,
        step: str,
        code: str,
        host: Host,
        *,
        on_error: OnError = "undo",
        on_output: Callable[[OutputDelta], None] | None = None,
        position: str | None = None,
    ) -> Outcome:
        """Run a cell. What `host` raises ends the cell, and is raised here.

        `position` is the id that the `TargetState` after this cell will have, if that is not `step`.
        """
        if len(code) > (limit := self._limits.code_chars):
            size = f"the cell has {len(code):,} characters, over Limits(code_chars={limit})"
            return Outcome(Output(error=cell_error("LimitError", f"{size}; pass data as a variable or a file")))
        action = RunCell(code, on_error, lambda: host)

        async def attempt(last_value: Step | None = None, *, ready: bool = False) -> Outcome:
            try:
                if not ready or self._worker.operation.interrupted:
                    await self._bring_to(target, ping=False, last_value=last_value, code=None if last_value else code)
            except WorkerExited:
                if not self._worker.operation.interrupted:
                    raise
                return Outcome(Output(error=cell_error("Cancelled", "the cell was cancelled")))
            return await self._worker.run_cell(step, action, position or step, on_output, last_value)

        last = None if self._operations else self._ready_for
        async with self._operation(is_cell=True):
            try:
                outcome = await attempt(ready=last is not None and last[0] is target and last[1] == code)
            except WorkerExited:  # A worker that died while idle never starts the cell, which goes to a new one.
                outcome = await attempt()
            lacks_value = (error := outcome.output.error) and error.message == NO_LAST_VALUE and not outcome.commit
            if lacks_value and (last_value := last_value_in(target.steps())):
                outcome = await attempt(last_value)
            return self._completed(outcome)

    async def assign(self, target: TargetState, step: str, action: Assign) -> Outcome:
        """Set and remove variables, all or none. Raises `TransferError` or `WorkerError`."""
        limit = self._limits.value_mb
        for name, blob in action.values.items():
            if blob.size > limit << 20:
                raise TransferError(f"{name!r} takes {blob.size:,} bytes, over Limits(value_mb={limit}); pass a file")
        async with self._operation():
            await self._bring_to(target)
            try:
                return self._completed(await self._worker.assign(step, action, step))
            except RequestFailed as error:
                names = ", ".join(map(repr, [*action.values, *action.removed]))
                raise TransferError(f"{names} cannot be set: {error}") from None

    async def ask(self, target: TargetState, request: WireRequest[ReplyT], payload: bytes = b"") -> ReplyT:
        """Send a request that changes nothing. Raises `RequestFailed`."""
        async with self._operation():
            await self._bring_to(target)
            return await self._worker.ask(request, payload)

    async def get(self, target: TargetState, name: str) -> bytes:
        """A variable in the wire format. Raises `TransferError`."""
        try:
            return bytes((await self.ask(target, GetRequest(name))).payload)
        except RequestFailed as error:
            raise TransferError(f"{name!r} cannot leave the worker: {error}") from None

    async def differing(self, target: TargetState, entries: Mapping[str, Entry]) -> list[str]:
        """The variables and files whose value in `target` is not equal to the one in `entries`."""
        async with self._operation():
            await self._bring_to(target)
            return await self._worker.differing(entries)

    def interrupt(self) -> None:
        """End the running cell, if there is one. It is undone, with the error `Cancelled`."""
        for operation in list(self._operations):
            if operation.is_cell:
                operation.interrupt()

    async def aclose(self) -> None:
        """End the worker and remove its folder. A later operation starts a new one."""
        for operation in list(self._operations):
            operation.interrupt()
        async with self._operation():
            try:
                if self._worker.thread:
                    await self._worker.close()
            except OSError as error:
                raise WorkerError(f"the worker's folder could not be removed: {error}") from error

    @contextlib.asynccontextmanager
    async def _operation(self, *, is_cell: bool = False) -> AsyncIterator[Operation]:
        operation = Operation(is_cell)
        self._operations.add(operation)
        try:
            async with self._lock:
                self._worker.operation, self._ready_for = operation, None
                try:
                    yield operation
                finally:
                    del self._worker.operation  # Its context could keep this interpreter from being collected.
        except WorkerExited as exited:
            raise WorkerError(f"{exited}; try again, or check the installation with `stepwell doctor`") from None
        finally:
            self._operations.discard(operation)

    async def _bring_to(
        self, target: TargetState, *, ping: bool = True, last_value: Step | None = None, code: str | None = None
    ) -> None:
        """Without `ping`, the worker may have died unnoticed. With `code`, it may hold only what that cell needs."""
        worker = self._worker
        if worker.operation.interrupted:
            raise WorkerExited("Cancelled", "the operation was cancelled")
        try:
            usable = worker.alive and await worker.configure(target, ping=ping)
        except WorkerExited:
            usable = False
        if not usable:
            await worker.start(target)
        if code is not None and (worker.partial or not worker.used) and await self._load_in_part(target, code):
            return
        if worker.position != target.id or last_value or worker.partial:
            worker.partial, worker.position = False, UNKNOWN_POSITION
            recovery = Recovery(worker, target, last_value)
            await recovery.restore()
            worker.position, self._repairs = target.id, recovery.repairs
            self._unreported = Restored((*self._unreported.notices, *recovery.notices), tuple(recovery.lost))

    async def _load_in_part(self, target: TargetState, code: str) -> bool:
        worker = self._worker
        there = worker.partial and worker.position == target.id
        loaded = worker.manifest if there else partial_restore.small_entries(target.manifest)
        if loaded is None or not partial_restore.can_run(code, loaded, target.manifest):
            return False
        if not there and (await worker.restore(loaded)).failed:
            return False
        worker.partial, worker.position = True, target.id
        return True

    def _completed(self, outcome: Outcome) -> Outcome:
        """Add what a recovery before this step repaired, and what it had to say."""
        if (commit := outcome.commit) and (self._repairs.delta or self._repairs.variables):
            repairs, self._repairs = self._repairs, Commit()
            merged = {"delta": repairs.delta | commit.delta, "variables": repairs.variables | commit.variables}
            commit = commit.model_copy(update=merged)
        return replace(outcome, commit=commit, notices=(*self._report().notices, *outcome.notices))

    def _report(self) -> Restored:
        unreported, self._unreported = self._unreported, Restored()
        return Restored(tuple(dict.fromkeys(unreported.notices)), unreported.lost)
