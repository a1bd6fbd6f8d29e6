"""The host of one running cell."""

import asyncio
import contextlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwell.cells.output_spec import Mismatch, OutputSpec
from stepwell.cells.recording import RecordedCalls, answer_of, read_history, unrecorded
from stepwell.cells.transfer import decode, encode
from stepwell.errors import StoreError, ToolError, TransferError
from stepwell.events import CallFinished, Frame, new_id
from stepwell.hooks import ToolResult
from stepwell.log import CellRecord
from stepwell.log.journal import Journal
from stepwell.loop.gate import CallTarget, Gate, GatedCall
from stepwell.loop.halt import Halt
from stepwell.messages import ToolCall
from stepwell.schema.state import Blob
from stepwell.util.text import clip, digest, loggable, printable
from stepwell.worker.operations import Answer, Return, Stop

_THREADS_CATCH_UP_SECONDS = 1.0


@dataclass(frozen=True)
class Callee:
    """A function that cells call through the gate. `target` gives a fresh target for each call."""

    bind: Callable[[Sequence[Any], Mapping[str, Any]], dict[str, Any]]
    target: Callable[[], CallTarget]


def binder(function: Callable[..., Any]) -> Callable[[Sequence[Any], Mapping[str, Any]], dict[str, Any]]:
    return lambda args, kwargs: dict(inspect.signature(function).bind(*args, **kwargs).arguments)


@dataclass(frozen=True)
class CellCapabilities:
    """What a cell can reach. Without a gate it gets only what is recorded."""

    gate: Gate | None = None
    callees: Mapping[str, Callee] = field(default_factory=dict)
    output_spec: OutputSpec = field(default_factory=OutputSpec)
    recorded: Sequence[CallFinished] = ()
    """Calls of an earlier run of this cell, which must not happen again."""
    awaited: Mapping[str, str] = field(default_factory=dict)
    """The calls at which that run paused: the tool's name by the call's key."""
    may_note: bool = False
    answered: Callable[[str], CallFinished | None] = lambda key: None
    """Finds a result in the log for a call that the cell may make or not, by the call's key."""


def deliver_value(journal: Journal, event: CallFinished, result: ToolResult) -> CallFinished:
    """A result as a cell gets it: a value, or an exception."""
    mask = journal.masker.mask
    if not result.ok:
        return event.model_copy(update={"text": mask(printable(str(result.value)))})
    try:
        packed = encode(result.value, f"{event.call.name} ran, but its result cannot enter the cell", plain=True)
    except TransferError as error:
        return event.model_copy(update={"outcome": "error", "error_type": "TypeError", "text": mask(str(error))})
    likeness = mask(json.dumps(loggable({"result": result.value})["result"], ensure_ascii=False))
    value = Blob.of(journal.masker.scrub(packed), journal.chunks)
    return event.model_copy(update={"text": clip(likeness, 1000), "value": value})


class CellHost:
    """Answers a cell's calls, and holds what the cell asked to happen once it commits."""

    def __init__(self, journal: Journal, cell: CellRecord, capabilities: CellCapabilities) -> None:
        self.answer: bytes | None = None
        self.frame: Frame | None = None
        self.notes: dict[str, str] = {}
        self.halt: Halt | None = None
        self.fault: StoreError | None = None
        self._journal = journal
        self._cell = cell
        self._capabilities = capabilities
        self._recording = RecordedCalls(capabilities.recorded)
        self._awaited = dict(capabilities.awaited)
        self._stop: Stop | None = None
        self._running = 0
        self._changed = asyncio.Condition()

    async def __call__(self, name: str, packed: bytes) -> Answer:
        try:
            answer = self._stop or await self._answer(name, packed)
        except Halt as halt:
            self.halt = self.halt if self.halt and self.halt.status != "paused" else halt
            answer = self._stop = Stop(commit=False)
        except StoreError as error:
            self.fault = error
            answer = self._stop = Stop(commit=False)
        if isinstance(answer, Stop):
            # Calls from other threads finish first, so that their results are known and kept.
            await self._until(lambda: not self._running)
        return answer

    def took_another_path(self, key: str = "") -> Halt | None:
        """For a cell that runs again after a pause: whether it gets to this call, or its end, by another way."""
        skipped = [done.call.name for done in self._recording.unused()]
        skipped += () if key in self._capabilities.awaited else self._awaited.values()
        if not (self._capabilities.gate and skipped):
            return None
        return Halt(
            "aborted",
            f"the cell took another path when it ran again after the pause: it did not repeat its call of "
            f"{skipped[0]} with the same arguments",
        )

    async def _answer(self, name: str, packed: bytes) -> Answer:
        key, journal = digest(name, packed), self._journal
        if recorded := self._recording.take(key) or self._capabilities.answered(key):
            return await self._reuse(recorded)
        try:
            if name == "history":
                return read_history(journal.view.history.items, self._cell.seen, packed, journal.chunks)
            args, kwargs = await asyncio.to_thread(decode, packed) if len(packed) > 1 << 20 else decode(packed)
            if name in ("submit", "note", "continue_as"):
                answer: Answer = getattr(self, f"_{name}")(*args, **kwargs)
                return answer
            callee = self._capabilities.callees.get(name)
            if callee is None or self._capabilities.gate is None:
                return unrecorded(name)
            call = ToolCall(id=new_id(), name=name, arguments=callee.bind(args, kwargs))
        except (TypeError, ValueError, PermissionError, ToolError) as error:
            return await self._refuse(name, key, error)
        return await self._call(self._capabilities.gate, GatedCall(call, key, callee.target(), self._cell.started.id))

    async def _call(self, gate: Gate, asked: GatedCall) -> Answer:
        self._awaited.pop(asked.key, None)
        await self._announce()
        if self.took_another_path(asked.key):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_THREADS_CATCH_UP_SECONDS):
                    await self._until(lambda: not self.took_another_path(asked.key))
            if halt := self.took_another_path(asked.key):
                raise halt
        self._running += 1
        try:
            finished = await gate.call(asked)
        finally:
            self._running -= 1
            await self._announce()
        return answer_of(finished, self._journal.chunks)

    async def _reuse(self, recorded: CallFinished) -> Answer:
        again = recorded.model_dump(include={"key", "outcome", "text", "error_type", "children"})
        cell = self._cell.started.id
        self._journal.note(CallFinished(**again, call=recorded.call, value=recorded.value, cell=cell, reused=True))
        await self._announce()
        return answer_of(recorded, self._journal.chunks)

    async def _refuse(self, name: str, key: str, error: Exception) -> Answer:
        """The refusal is logged, since a replay has neither the tool's signature nor the answer's type."""
        kind = next(k for k in (PermissionError, ValueError, Exception) if isinstance(error, k))
        text = printable(str(error).replace(f"{type(self).__name__}._", ""))
        event = CallFinished(
            call=ToolCall(id=new_id(), name=name),
            key=key,
            cell=self._cell.started.id,
            outcome="skipped",
            text=self._journal.masker.mask(text),
            error_type="TypeError" if kind is Exception else kind.__name__,
        )
        return answer_of(self._journal.note(event), self._journal.chunks)

    async def _until(self, condition: Callable[[], bool]) -> None:
        async with self._changed:
            await self._changed.wait_for(condition)

    async def _announce(self) -> None:
        async with self._changed:
            self._changed.notify_all()

    # The functions that have no effect until the cell commits

    def _submit(self, /, *args: Any, **fields: Any) -> Answer:
        if len(args) + bool(fields) != 1:
            raise TypeError("submit takes one value; put several in a dict or a list")
        value = args[0] if args else fields["value"] if list(fields) == ["value"] else fields
        # Packed first, since a validator may change what it is given.
        output_spec, packed = self._capabilities.output_spec, encode(value, "submit")
        try:
            output_spec.check(value)
        except Mismatch as mismatch:
            raise ValueError(f"submit needs {output_spec.describe()}\n{mismatch}") from None
        except Exception as error:
            raise ValueError(f"checking the answer failed: {type(error).__name__}: {error}") from error
        if self._stop is None:
            self.answer, self._stop = packed, Stop(commit=True)
        return self._stop

    def _note(self, /, key: object, text: object) -> Answer:
        if not self._capabilities.may_note:
            raise PermissionError("only the model's own cells write notes")
        self.notes[printable(str(key))] = self._journal.masker.mask(printable(str(text)))
        return Return(encode(None, "note"))

    def _continue_as(self, /, task: object, bindings: object = None) -> Answer:
        if not self._capabilities.may_note:
            raise PermissionError("only the model's own cells can start a fresh frame")
        if not isinstance(task, str) or not task.strip():
            raise TypeError("continue_as needs the task as text, then the variables by name")
        frame = Frame.model_validate({"task": printable(task), "bindings": bindings or {}})
        if not set(frame.bindings.values()) <= set(self._journal.view.namespace.bindings):
            raise ValueError("continue_as names a binding that does not exist")
        if self._stop is None:
            self.frame, self._stop = frame, Stop(commit=True)
        return self._stop
