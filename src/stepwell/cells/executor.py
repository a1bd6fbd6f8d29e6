"""Steps that change the namespace. Each is done in the worker and then logged, or it did not happen."""

import asyncio
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from stepwell.cells.calls import CellCapabilities, CellHost
from stepwell.cells.inputs import Inputs
from stepwell.cells.interpreter import Interpreter
from stepwell.cells.masked_output import LiveOutput, masked_commit, masked_output
from stepwell.cells.target_state import target_state_of
from stepwell.cells.transfer import decode, encode
from stepwell.errors import NotFound, TransferError
from stepwell.events import Assigned, CellFinished, CellStarted, Noticed, new_id
from stepwell.log import CellRecord
from stepwell.log.journal import Journal
from stepwell.loop.halt import Halt
from stepwell.schema.state import Blob, CellError, Commit, Output
from stepwell.util.aio import uninterrupted
from stepwell.util.text import printable
from stepwell.worker.operations import Assign, Outcome, TargetState
from stepwell.worker.worker import RequestFailed
from stepwell_sandbox.wire.protocol import ExamineRequest

log = logging.getLogger("stepwell")
Scope = Literal["variable", "session", "turn"]


class CellExecutor:
    def __init__(self, journal: Journal, interpreter: Interpreter, inputs: Inputs, libraries: Sequence[Path]) -> None:
        self.journal = journal
        self.interpreter = interpreter
        self.inputs = inputs
        self.libraries = libraries

    def target(self) -> TargetState:
        """The state at the head of the log."""
        view = self.journal.view
        return target_state_of(view, self.journal.chunks, self.inputs.paths(view.namespace.inputs), self.libraries)

    async def checkout(self, code: str | None = None) -> TargetState:
        """Bring the worker to the head of the log, and tell of whatever did not come back.

        With `code`, a large snapshot stays unloaded if that cell does not need it.
        """
        view = self.journal.view
        for added in self.inputs.unknown(view.namespace.inputs):
            if notice := await asyncio.to_thread(self.inputs.find, added):
                await self.notice(notice)
        target = self.target()
        restored = await self.interpreter.checkout(target, code)
        if restored.notices or restored.lost:
            await self.notice(" ".join(restored.notices), restored.lost)
        return target

    async def notice(self, text: str, lost: tuple[str, ...] = ()) -> None:
        text = self.journal.masker.mask(printable(text))
        log.warning("%s", text)
        await self.journal.commit(Noticed(text=text, lost=lost))

    async def get(self, name: str) -> Any:
        return await asyncio.to_thread(decode, await self.interpreter.get(await self._checkout_with(name), name))

    async def examine(self, name: str, request: bytes) -> bytes:
        """Have `stepwell_sandbox.browse` answer a request on a variable. Raises `NotFound` or `TransferError`."""
        try:
            reply = await self.interpreter.ask(await self._checkout_with(name), ExamineRequest(name), request)
        except RequestFailed as error:
            raise TransferError(self.journal.masker.mask(str(error))) from None
        return bytes(reply.payload)

    async def _checkout_with(self, name: str) -> TargetState:
        target = await self.checkout()
        if name not in self.journal.view.namespace.variables:
            raise NotFound(f"there is no variable {name!r}; variables() lists those that exist")
        return target

    async def store(self, values: Mapping[str, Any]) -> dict[str, Blob]:
        """All values as blobs, or an error that names the first which cannot cross."""
        limit = self.journal.view.options.limits.value_mb

        def stored(name: str) -> Blob:
            packed = encode(values[name], name)
            if len(packed) > limit << 20:
                raise TransferError(f"{name} takes {len(packed) >> 20:,} MB, and Limits.value_mb is {limit:,}")
            return Blob.of(self.journal.masker.scrub(packed), self.journal.chunks)

        return await asyncio.to_thread(lambda: {name: stored(name) for name in values})

    async def assign(
        self,
        values: Mapping[str, Blob],
        scope: Scope = "variable",
        *,
        removed: Iterable[str] = (),
        lazy: Mapping[str, str] | None = None,
    ) -> None:
        target, step, gone = await self.checkout(), new_id(), tuple(removed)
        target = replace(target, readonly=target.readonly - {*values, *gone})
        present = [name for name in gone if name in self.journal.view.namespace.variables]
        outcome = await self.interpreter.assign(target, step, Assign(values, present))
        commit = masked_commit(outcome.commit or Commit(), self.journal.masker)
        await self.journal.commit(
            Assigned(id=step, values=dict(values), removed=gone, lazy=dict(lazy or {}), scope=scope, commit=commit)
        )
        for notice in outcome.notices:
            await self.notice(notice)

    async def run(self, started: CellStarted, capabilities: CellCapabilities) -> CellRecord:
        """Run a cell and log how it went, also when it is cancelled. Raises `Halt` if one of its calls did."""
        target = await self.checkout(started.code)
        started = self.journal.note(started)
        cell = self.journal.view.recent.history.open_cell
        assert cell is not None
        host = CellHost(self.journal, cell, capabilities)
        await uninterrupted(self._execute(target, started, host), hurry=self.interpreter.interrupt)
        if host.halt:
            raise host.halt
        return cell

    async def fail(self, started: CellStarted, error: CellError) -> CellRecord:
        """Log a cell that could not even start."""
        self.journal.note(started)
        output = masked_output(Output(error=error), self.journal.masker)
        await self.journal.commit(self.with_dependencies(started, CellFinished(cell=started.id, output=output)))
        return self.journal.view.recent.history.cells[started.id]

    async def _execute(self, target: TargetState, started: CellStarted, host: CellHost) -> None:
        live = LiveOutput(started.id, self.journal.masker, self.journal.publish) if self.journal.observers else None
        step, end = started.step or started.id, new_id()
        outcome = await self.interpreter.run(
            target, step, started.code, host, on_error=started.on_error, on_output=live, position=end
        )
        if live:
            live.flush()
        if host.fault:
            raise host.fault
        if outcome.commit and not host.halt:
            host.halt = host.took_another_path()
        finished = self._finished(end, started, _halted(outcome, host.halt), host)
        await self.journal.commit(self.with_dependencies(started, finished))

    def with_dependencies(self, started: CellStarted, finished: CellFinished) -> CellFinished:
        """The end of the open cell, with what that cell read and wrote."""
        dependencies = self.journal.view.recent.graph.dependencies_of(started.code, finished)
        return finished.model_copy(update={"dependencies": dependencies})

    def _finished(self, id: str, started: CellStarted, outcome: Outcome, host: CellHost) -> CellFinished:
        masker, commit = self.journal.masker, outcome.commit
        answer = host.answer if commit else None
        return CellFinished(
            id=id,
            cell=started.id,
            output=masked_output(outcome.output, masker),
            commit=commit and masked_commit(commit, masker),
            undone=outcome.undone,
            notices=tuple(map(masker.mask, outcome.notices)),
            notes=host.notes if commit else {},
            answer=None if answer is None else Blob.of(masker.scrub(answer), self.journal.chunks),
            frame=host.frame if commit else None,
            suspended=bool(started.call and host.halt and host.halt.status == "paused"),
            seconds=outcome.seconds,
        )


def _halted(outcome: Outcome, halt: Halt | None) -> Outcome:
    """If the worker committed all the same, the next checkout takes it back to what the log says."""
    if halt is None:
        return outcome
    error = CellError(type=halt.status.capitalize(), message=printable(halt.reason))
    undone = tuple(outcome.commit.variables) if outcome.commit else outcome.undone
    return replace(outcome, output=outcome.output.model_copy(update={"error": error}), commit=None, undone=undone)
