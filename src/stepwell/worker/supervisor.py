"""The operations of an interpreter, blocking: keeps a worker alive and at the world that each one names."""

import difflib
import time
from collections.abc import Callable, Mapping

from stepwell.errors import NotFound, TransferError, WorkerError
from stepwell.events import OutputDelta
from stepwell.schema.settings import OnError
from stepwell.schema.state import Commit, Entry, Output
from stepwell.worker.capture import Capture
from stepwell.worker.cell_run import CellRun, cell_error
from stepwell.worker.link import WorkerExited
from stepwell.worker.operations import Assign, Host, Outcome, Restored, TargetState
from stepwell.worker.protocol import Done
from stepwell.worker.recovery import Recovery
from stepwell.worker.temp_folder import WorkerFolder
from stepwell.worker.thread import Operation, WakeupPipe
from stepwell.worker.worker import Worker, WorkerConfig

_ELSEWHERE = "(no step)"


class Supervisor:
    def __init__(self, setup: WorkerConfig, bell: WakeupPipe) -> None:
        self.confinement: dict[str, str] = {}
        self._setup = setup
        self._bell = bell
        self._folder: WorkerFolder | None = None
        self._worker: Worker | None = None
        self._at: str | None = _ELSEWHERE
        """The id of the world that the worker is at."""
        self._repairs = Commit()
        """How the worker differs from that world after a recovery. The next commit takes it along."""
        self._untold = Restored()

    @property
    def pid(self) -> int | None:
        worker = self._worker
        return worker.link.process.pid if worker and worker.alive else None

    def checkout(self, operation: Operation, world: TargetState) -> Restored:
        try:
            self._ready(operation, world)
        except WorkerExited as ended:
            raise _worker_error(ended) from None
        return self._tell()

    def run(
        self,
        operation: Operation,
        world: TargetState,
        step: str,
        code: str,
        host: Host,
        on_error: OnError,
        on_output: Callable[[OutputDelta], None] | None,
    ) -> Outcome:
        limits = self._setup.limits
        if len(code) > limits.code_chars:
            size = f"the cell has {len(code):,} characters, over Limits(code_chars={limits.code_chars})"
            return Outcome(Output(error=cell_error("LimitError", f"{size}; pass data as a variable or a file")))
        # A worker that died while idle never starts the cell, which then goes to a new one.
        for sure in (False, True):
            try:
                worker = self._ready(operation, world, sure=sure)
            except WorkerExited as ended:
                if not operation.interrupted:
                    raise _worker_error(ended) from None
                return Outcome(Output(error=cell_error("Cancelled", "the cell was cancelled")))
            started = time.monotonic()
            cell = CellRun(worker.link, operation, limits, host, worker.functions)
            try:
                done = worker.run(cell, Capture(limits, on_output), step, code, on_error)
            except WorkerExited as ended:
                done = Done(kind="done", error=cell_error(ended.type, str(ended)))
            if cell.started or cell.abort:
                break
        committed = done.delta is not None and not cell.abort and (not cell.stop or cell.stop.commit)
        if done.missing or done.failed or (done.delta is not None and not committed):
            self._at = _ELSEWHERE
        if cell.failure:
            raise cell.failure
        return Outcome(
            output=cell.output(done.error),
            commit=self._commit(step, done) if committed else None,
            undone=() if committed else done.names or tuple(done.variables),
            notices=(*self._tell().notices, *(cell.ran.notices if cell.ran else ()), *done.notices),
            seconds=time.monotonic() - started,
        )

    def assign(self, operation: Operation, world: TargetState, step: str, action: Assign) -> Outcome:
        limit = self._setup.limits.value_mb
        for name, blob in action.values.items():
            if blob.size > limit << 20:
                raise TransferError(f"{name!r} takes {blob.size:,} bytes, over Limits(value_mb={limit}); pass a file")
        started = time.monotonic()
        try:
            done = self._ready(operation, world).assign(operation, step, action)
        except WorkerExited as ended:
            raise _worker_error(ended) from None
        if done.error or done.delta is None:
            reason = done.error.message or done.error.type if done.error else "no reason was given"
            raise TransferError(f"{', '.join(map(repr, [*action.values, *action.removed]))} cannot be set: {reason}")
        notices = (*self._tell().notices, *done.notices)
        return Outcome(commit=self._commit(step, done), notices=notices, seconds=time.monotonic() - started)

    def get(self, operation: Operation, world: TargetState, name: str) -> bytes:
        try:
            done, payload = self._ready(operation, world).request(operation, {"kind": "get", "name": name})
        except WorkerExited as ended:
            raise _worker_error(ended) from None
        if done.error is None:
            return bytes(payload)
        if done.error.type != "NotFound":
            raise TransferError(f"{name!r} cannot leave the worker: {done.error.message or done.error.type}")
        known = difflib.get_close_matches(name, done.names) or done.names[:10]
        raise NotFound(f"no variable is called {name!r}; " + (f"try {', '.join(known)}" if known else "there are none"))

    def differing(self, operation: Operation, world: TargetState, entries: Mapping[str, Entry]) -> list[str]:
        try:
            return list(self._ready(operation, world).differing(operation, entries).names)
        except WorkerExited as ended:
            raise _worker_error(ended) from None

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        if folder := self._folder:
            self._folder = None
            folder.remove()

    def _ready(self, operation: Operation, world: TargetState, *, sure: bool = True) -> Worker:
        """A worker at `world`. Unless `sure`, it may have died unnoticed."""
        if operation.interrupted:
            raise WorkerExited("Cancelled", "the operation was cancelled")
        worker = self._worker
        try:
            if worker and worker.alive and sure:
                worker.request(operation, {"kind": "ping"})
            usable = worker and worker.alive and worker.configure(operation, world)
        except WorkerExited:
            usable = False
        if worker is None or not usable:
            worker = self._replace(operation, world)
        if self._at != world.id:
            self._at = _ELSEWHERE
            recovery = Recovery(operation, world, worker, lambda: self._replace(operation, world))
            worker = recovery.restore()
            self._at, self._repairs = world.id, recovery.repairs
            self._untold = Restored((*self._untold.notices, *recovery.notices), tuple(recovery.lost))
        return worker

    def _replace(self, operation: Operation, world: TargetState) -> Worker:
        if self._worker:
            self._worker.close()
        try:
            self._folder = self._folder or WorkerFolder()
            worker = self._worker = Worker(self._setup, self._folder, self._bell, world)
        except OSError as error:
            raise WorkerError(f"the worker cannot start: {error}") from error
        self._at = _ELSEWHERE
        self._repairs = Commit()
        worker.start(operation)
        worker.configure(operation, world)
        self.confinement = worker.confinement
        return worker

    def _commit(self, step: str, done: Done) -> Commit:
        repairs, self._repairs, self._at = self._repairs, Commit(), step
        return Commit(delta=repairs.delta | (done.delta or {}), variables=repairs.variables | done.variables)

    def _tell(self) -> Restored:
        untold, self._untold = self._untold, Restored()
        return Restored(tuple(dict.fromkeys(untold.notices)), untold.lost)


def _worker_error(ended: WorkerExited) -> WorkerError:
    return WorkerError(f"{ended}; try again, or check the installation with `stepwell doctor`")
