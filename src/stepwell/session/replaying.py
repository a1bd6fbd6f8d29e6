"""Running a path again from the log alone, and reporting what differs."""

import asyncio
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Literal

from stepwell.cells.inputs import Inputs, change_of
from stepwell.cells.interpreter import Interpreter
from stepwell.cells.masked_output import masked_output
from stepwell.cells.recording import recorded_host
from stepwell.cells.recovery import behind_live_values, names_in
from stepwell.cells.scratch_chunks import scratch_chunks
from stepwell.cells.target_state import target_state_of
from stepwell.errors import ChunkError
from stepwell.events import Assigned, CellFinished, InputAdded, LoggedEvent, OptionsChanged, SessionStarted
from stepwell.log import CellRecord, Namespace, View
from stepwell.log.tree import Tree
from stepwell.schema.state import FILE_PREFIX, Chunks, Entry, Output
from stepwell.session.arguments import trusted_options
from stepwell.session.wiring import Runtime
from stepwell.util.aio import uninterrupted
from stepwell.util.text import clip
from stepwell.worker.operations import Assign, Outcome, RunCell, Step, TargetState
from stepwell_sandbox.wire.constants import TIMINGS

_NOT_THE_CELLS_DOING = frozenset(
    (
        "Cancelled",
        "Interrupted",
        "Paused",
        "Aborted",
        "BindingError",
        "TimeoutError",
        "MemoryError",
        "WorkerDied",
    )
)
_ACCIDENTS = re.compile(r" at 0x[0-9a-f]+|(?<=/stepwell-)[\w-]+|" + TIMINGS)
"""Addresses of objects, the name of the worker's temporary folder, and timings."""


@dataclass(frozen=True)
class Divergence:
    kind: Literal["output", "variables", "error", "input"]
    detail: str
    session: str
    checkpoint: str
    code: str = ""
    """The cell, for all kinds but `input`."""

    def __str__(self) -> str:
        return f"{self.checkpoint[:8]} {self.kind}: {self.detail}"


@dataclass
class ReplayReport:
    session: str
    """The session that was replayed or, with new data, the new one."""
    cells: int = 0
    divergences: list[Divergence] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    """With new data, what the cells submitted this time."""

    @property
    def ok(self) -> bool:
        return not self.divergences


async def replay(runtime: Runtime) -> ReplayReport:
    """Children are replayed too, each in a worker of its own."""
    report = ReplayReport(runtime.journal.tree.session)
    waiting, seen = [report.session], set()
    while waiting:
        if (session := waiting.pop(0)) in seen:
            continue
        seen.add(session)
        tree = Tree(session, await asyncio.to_thread(runtime.store.lineage, session))
        with scratch_chunks(runtime.store.chunks) as chunks:
            waiting += await _Replay(runtime, report, session, chunks).run(tree.path(tree.head))
    return report


def lasting_cells(path: Iterable[LoggedEvent]) -> set[str]:
    """Among them are the failed cells whose effect on a connection or generator has lasted."""
    commits = (event.commit for event in path if isinstance(event, Assigned | CellFinished))
    return behind_live_values(commit.delta for commit in commits if commit)


class _Replay:
    """`_view` follows the log; `_replayed` holds what the fresh worker has made of the same steps."""

    def __init__(self, runtime: Runtime, report: ReplayReport, session: str, chunks: Chunks) -> None:
        self._runtime = runtime
        self._report = report
        self._session = session
        self._chunks = chunks
        self._inputs = Inputs(runtime.store.id, chunks)
        self._view = View()
        self._replayed = Namespace()
        self._steps: list[Step] = []
        self._lasting: set[str] = set()
        self._interpreter = self._new_interpreter(None)

    async def run(self, path: list[LoggedEvent]) -> list[str]:
        """Returns the children that the path spawned."""
        self._lasting = lasting_cells(path)
        try:
            for event in path:
                await self._follow(event)
        finally:
            await uninterrupted(self._interpreter.aclose())
            self._inputs.close()
        return [child for cell in self._view.history.cells.values() for call in cell.calls for child in call.children]

    async def _follow(self, event: LoggedEvent) -> None:
        before = self._world() if isinstance(event, Assigned | CellFinished) else TargetState()
        self._view.apply(event)
        match event:
            case SessionStarted() | OptionsChanged():
                await self._interpreter.aclose()
                self._interpreter = self._new_interpreter(event)
            case InputAdded():
                await self._find(event)
            case Assigned():
                before = replace(before, readonly=before.readonly - {*event.values, *event.removed})
                action = Assign(event.values, [name for name in event.removed if name in self._replayed.variables])
                self._keep(event.id, action, await self._interpreter.assign(before, event.id, action))
            case CellFinished() if event.commit or self._repeatable(event):
                await self._rerun(before, self._view.history.cells[event.cell])

    def _repeatable(self, failed: CellFinished) -> bool:
        error = failed.output.error
        if error and error.type in _NOT_THE_CELLS_DOING:
            return False
        # It may have used a live value that a restart then put back, which nothing here would.
        used_live = failed.notices and behind_live_values([dict(self._replayed.manifest)])
        return failed.cell in self._lasting or not used_live

    def _new_interpreter(self, event: SessionStarted | OptionsChanged | None) -> Interpreter:
        now = self._runtime.options
        then = trusted_options(event, self._runtime.store) if event else now
        sandbox = then.sandbox.model_copy(update={"confinement": now.sandbox.confinement})
        return Interpreter(limits=then.limits, sandbox=sandbox, chunks=self._chunks, seed=self._view.seed)

    def _world(self) -> TargetState:
        inputs = self._inputs.paths(self._view.namespace.inputs)
        logged = target_state_of(self._view, self._chunks, inputs, self._runtime.executor.libraries)
        return replace(logged, id=self._replayed.step_id, manifest=self._replayed.manifest, steps=lambda: self._steps)

    def _keep(self, step: str, action: RunCell | Assign, outcome: Outcome) -> None:
        if outcome.commit:
            self._replayed.advance(step, outcome.commit)
            self._steps.append(Step(step, action, outcome.commit.delta, value=outcome.output.value))

    async def _find(self, added: InputAdded) -> None:
        change = await asyncio.to_thread(change_of, added)
        await asyncio.to_thread(self._inputs.find, added, verify=True)
        used = "the stored copy was used" if added.content else "the store has no copy"
        if change == "missing" and added.content:
            self._report.notices.append(f"{added.name} is no longer at {added.path}; {used}.")
        elif change:
            detail = f"{added.name} at {added.path} {'has changed' if change == 'changed' else 'is missing'}; {used}"
            self._report.divergences.append(Divergence("input", detail, self._session, added.id))

    async def _rerun(self, world: TargetState, cell: CellRecord) -> None:
        started, items = cell.started, self._view.history.items
        action = RunCell(started.code, started.on_error, lambda: recorded_host(cell, items, self._chunks))
        outcome = await self._interpreter.run(
            world, started.id, started.code, action.recorded(), on_error=started.on_error
        )
        self._report.cells += 1
        found = list(_differences(cell.finished.output, masked_output(outcome.output, self._runtime.journal.masker)))
        if not cell.finished.commit:
            self._steps.append(Step(started.id, action, {}, undone=True))
        elif outcome.commit:
            self._keep(started.id, action, outcome)
            if names := await self._differing(cell, outcome):
                found.append(("variables", f"not equal to what was recorded: {', '.join(names)}"))
        for kind, detail in found:
            self._report.divergences.append(Divergence(kind, detail, self._session, cell.checkpoint, started.code))

    async def _differing(self, cell: CellRecord, outcome: Outcome) -> list[str]:
        then, now, recorded = cell.finished.commit, outcome.commit, self._view.namespace
        assert then and now
        names = {**then.variables, **now.variables}
        keys = {**then.delta, **now.delta}
        one_sided = [name for name in names if (name in recorded.variables) != (name in self._replayed.variables)]
        one_sided += [
            key.removeprefix(FILE_PREFIX)
            for key in keys
            if key.startswith(FILE_PREFIX) and (key in recorded.manifest) != (key in self._replayed.manifest)
        ]
        entries = {key: recorded.manifest[key] for key in keys if key in recorded.manifest}
        entries = await asyncio.to_thread(self._comparable, cell, entries)
        return sorted({*one_sided, *await self._interpreter.differing(self._world(), entries)})

    def _comparable(self, cell: CellRecord, recorded: dict[str, Entry]) -> dict[str, Entry]:
        """Those that came out as other bytes. Where gc has dropped one, nothing can be said, and a notice says that."""
        other = {key: entry for key, entry in recorded.items() if entry != self._replayed.manifest.get(key)}
        kept = {key: entry for key, entry in other.items() if _is_readable(entry, self._chunks)}
        if names := names_in({key: entry for key, entry in other.items() if key not in kept}):
            self._report.notices.append(
                f"{cell.checkpoint[:8]}: {', '.join(names)} may differ, but the recorded value is gone."
            )
        return kept


def _is_readable(entry: Entry, chunks: Chunks) -> bool:
    try:
        for key in entry.chunks:
            chunks.get(key)
    except ChunkError:
        return False
    return True


def _differences(then: Output, now: Output) -> Iterator[tuple[Literal["output", "variables", "error"], str]]:
    """Stderr is left out: libraries warn once in a process, and so not where they did the first time."""
    before, after = (f"{o.error.type}: {o.error.message}" if o.error else "no error" for o in (then, now))
    if _ACCIDENTS.sub("", before) != _ACCIDENTS.sub("", after):
        yield "error", f"was {clip(before, 200)}, now {clip(after, 200)}"
        return
    for name in ("stdout", "value"):
        old, new = (_ACCIDENTS.sub("", getattr(output, name) or "").split("\n") for output in (then, now))
        if old != new:
            was, is_now = next(pair for pair in zip_longest(old, new) if pair[0] != pair[1])
            yield "output", f"{name} had {clip(repr(was), 200)}, and now has {clip(repr(is_now), 200)}"
    if len(then.images) != len(now.images):
        yield "output", f"it drew {len(then.images)} figures, and now draws {len(now.images)}"
