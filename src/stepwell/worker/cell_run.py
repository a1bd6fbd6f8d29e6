"""One cell from the host's side: its calls, its clock, and stopping it."""

import asyncio
import math
import signal
import time
from collections import deque
from collections.abc import Collection, Sequence

from stepwell.schema.settings import Limits
from stepwell.schema.state import CellError, Commit, Output
from stepwell.worker import validation
from stepwell.worker.link import Link, WorkerExited, out_of_memory
from stepwell.worker.operations import Answer, Host, Outcome, Raise, Return, Stop
from stepwell.worker.thread import Operation
from stepwell.worker.validation import ProtocolError
from stepwell_sandbox.wire import protocol

GRACE_SECONDS = 0.6
_LEAST_SAVING_SECONDS = 2
_TICK_SECONDS = 0.1
_REPORT_BYTES = 16 << 20


class Clock:
    """A cell's time. While it waits for the host, only what its other threads compute counts."""

    def __init__(self, link: Link) -> None:
        self.used = 0.0
        self._link = link
        self._then = self._now()
        self._cpu: float | None = None

    def tick(self, waiting: bool) -> None:
        """Charge the time since the last tick; `waiting` holds from now on."""
        now = self._now()
        passed, self._then = now - self._then, now
        cpu = self._link.process.cpu_seconds() if waiting or self._cpu is not None else 0
        self.used += passed if self._cpu is None else max(0, min(passed, cpu - self._cpu))
        self._cpu = cpu if waiting else None

    def _now(self) -> float:
        return time.monotonic() - self._link.host_seconds


class CellRun:
    def __init__(self, link: Link, operation: Operation, limits: Limits, host: Host, functions: Collection[str]):
        self.started = False
        self.ran: Output | None = None
        """The value or error with which the cell's code ended."""
        self.abort: CellError | None = None
        """Why the host ended the cell, which then does not commit, whatever the worker replies."""
        self.stop: Stop | None = None
        self.failure: BaseException | None = None
        """What the host raised instead of answering a call."""
        self._link = link
        self._operation = operation
        self._limits = limits
        self._host = host
        self._functions = functions
        self._notices: Sequence[str] = ()
        self._began = time.monotonic()
        self._clock = Clock(link)
        self._allowed = limits.cell_seconds
        self._kill_at = math.inf
        self._calls = 0
        self._waiting: set[int] = set()
        self._stopped: set[int] = set()
        self._answers: deque[tuple[int, Answer | BaseException]] = deque()

    def follow(self) -> protocol.RunReply:
        """Serve the worker until it is done. Raises `WorkerExited` or `ProtocolError`."""
        try:
            while True:
                self._deliver_answers()
                self._watch()
                if message := self._link.receive(self._patience()):
                    if isinstance(message, protocol.RunReply) and self.ran:
                        self._link.read_output()
                        return message
                    self._handle(message)
        finally:
            self._release_calls()

    @property
    def may_commit(self) -> bool:
        return not self.abort and (not self.stop or self.stop.commit)

    def outcome(
        self,
        commit: Commit | None = None,
        changed: Sequence[str] = (),
        notices: Sequence[str] = (),
        error: CellError | None = None,
    ) -> Outcome:
        commit, seconds = commit if self.may_commit else None, time.monotonic() - self._began
        undone = () if commit else tuple(changed)
        return Outcome(self._output(error), commit, undone, (*self._notices, *notices), seconds)

    def _output(self, error: CellError | None) -> Output:
        """All that the cell showed. `error` is from after its code ended, or from the worker's death."""
        ran = self.ran or Output()
        own = ran.error if ran.error and ran.error.type != "Stopped" else None
        if self.abort:
            where = ran.error.traceback if ran.error and not own else ""
            error = self.abort.model_copy(update={"traceback": where + self.abort.traceback})
        elif ran.error and not own and not self.stop:
            error = cell_error("KeyboardInterrupt", "a signal interrupted the cell")
        elif self.stop and not self.stop.commit:
            error = None
        error = error or own
        if error and error.type == "MemoryError" and (advice := out_of_memory(self._limits)) not in error.message:
            message = "; ".join(filter(None, (error.message, advice)))
            error = CellError(type=error.type, message=message, traceback=f"{error.traceback}{advice}\n")
        return self._link.capture.output(ran.model_copy(update={"error": error}))

    def _handle(self, message: protocol.WireMessage) -> None:
        match message:
            case protocol.SignalsAccepted() if not self.started:
                self.started = True
                if self.abort:
                    self._link.process.signal(signal.SIGINT)
            case protocol.CallRequest():
                self._call(message)
            case protocol.ShowRequest():
                self._link.read_output()
                self._link.capture.add_display(message, self._link.header_bytes)
                self._link.send(protocol.Acknowledged(id=message.id))
            case protocol.CodeEnded() if not self.ran:
                if self._link.header_bytes > 6 * self._limits.output_chars + _REPORT_BYTES:
                    raise ProtocolError("more output than the limit")
                fields = {"value": message.value, "error": message.error, "warnings": message.warnings}
                tables = {"tables": [message.table] if message.table else [], "submitted": message.submitted}
                self.ran = validation.record(Output, fields | tables)
                self._notices = message.notices
                self._release_calls()
                # A cell that finished in time gets as long again to be saved.
                self._clock.tick(waiting=False)
                self._allowed = self._clock.used + max(self._limits.cell_seconds, _LEAST_SAVING_SECONDS)
            case _:
                raise ProtocolError(f"the message {type(message).__name__} out of turn")

    def _call(self, call: protocol.CallRequest) -> None:
        if call.id in self._waiting or len(call.payload) > self._limits.value_mb << 20:
            raise ProtocolError("a call that it must not make")
        self._waiting.add(call.id)
        self._calls += 1
        if self.abort or self.ran:
            self._reply(call.id, Stop(commit=False))
        elif self.stop:
            self._stopped.add(call.id)
        elif self._calls > (limit := self._limits.calls_per_cell):
            self._end(
                "LimitError",
                f"too many calls: Limits(calls_per_cell={limit}); spread them over several cells",
            )
        elif call.name not in self._functions:
            self._reply(call.id, Raise("NameError", f"the function {call.name!r} is not available in this session"))
        else:
            packed = bytes(call.payload)
            self._operation.call(self._host, call.name, packed, lambda got: self._answers.append((call.id, got)))

    def _deliver_answers(self) -> None:
        while self._answers:
            number, answer = self._answers.popleft()
            if number not in self._waiting:
                continue
            if isinstance(answer, BaseException):
                self.failure = None if isinstance(answer, asyncio.CancelledError) else answer
                self._end("Cancelled", "the cell was cancelled")
            elif isinstance(answer, Stop) or self.stop:
                self.stop = self.stop or (answer if isinstance(answer, Stop) else None)
                self._stopped.add(number)
            else:
                self._reply(number, answer)
        # A cell that is undone may run again, so calls that have begun are left to finish and be recorded.
        if self.stop and (self.stop.commit or self._stopped >= self._waiting):
            self._release_calls()

    def _reply(self, number: int, answer: Answer) -> None:
        self._waiting.remove(number)
        match answer:
            case Return(value) if len(value) > self._limits.value_mb << 20:
                message = f"the result takes {len(value):,} bytes, over Limits(value_mb={self._limits.value_mb})"
                self._link.send(protocol.CallReply(raises=("ValueError", message), id=number))
            case Return(value):
                self._link.send(protocol.CallReply(id=number), value)
            case Raise(name, message):
                self._link.send(protocol.CallReply(raises=(name, message), id=number))
            case Stop(commit):
                self._link.send(protocol.CallReply(stop=commit, id=number))

    def _release_calls(self) -> None:
        if self._waiting - self._stopped:
            self._operation.cancel_calls()
        for number in list(self._waiting):
            self._reply(number, Stop(commit=bool(self.stop and self.stop.commit and not self.abort)))

    def _watch(self) -> None:
        self._clock.tick(waiting=bool(self._waiting))
        if self._operation.interrupted:
            self._end("Cancelled", "the cell was cancelled")
        elif self._clock.used >= self._allowed:
            limit = f"Limits(cell_seconds={self._limits.cell_seconds:g})"
            if not self.ran:
                self._end("TimeoutError", f"the cell ran out of time: {limit}; do less in one cell")
            elif self.ran.error or (self.stop and not self.stop.commit):
                self._kill_at = 0
            else:
                self._end("TimeoutError", f"saving the variables ran out of time: {limit}; does a __reduce__ hang?")
                self._kill_at = 0
        if time.monotonic() >= self._kill_at:
            raise WorkerExited("TimeoutError", "undoing the cell ran out of time")

    def _end(self, type: str, message: str) -> None:
        if self.abort:
            return
        self.abort = cell_error(type, message)
        self._kill_at = time.monotonic() + GRACE_SECONDS
        if self.started:
            self._link.process.signal(signal.SIGINT)
        self._release_calls()

    def _patience(self) -> float:
        if self.abort:
            return self._kill_at - time.monotonic()
        left = self._allowed - self._clock.used
        return max(left, _TICK_SECONDS) if self._waiting else left


def cell_error(type: str, message: str) -> CellError:
    return CellError(type=type, message=message, traceback=f"{type}: {message}\n")
