"""`replay()` with no arguments: run every cell again in a fresh worker, and report what differs from the log."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from stepwell.cells.calls import CellCapabilities
from stepwell.cells.executor import CellExecutor
from stepwell.cells.inputs import Inputs, change_of
from stepwell.cells.interpreter import Interpreter
from stepwell.cells.recovery import names_in
from stepwell.cells.scratch_chunks import scratch_chunks
from stepwell.errors import ChunkError
from stepwell.events import Assigned, InputAdded, LoggedEvent, Options, OptionsChanged, SessionStarted
from stepwell.log import CellRecord
from stepwell.log.journal import Journal
from stepwell.log.tree import Tree
from stepwell.schema.state import FILE_PREFIX, Chunks, Commit, Entry, Output
from stepwell.session.arguments import trusted_options
from stepwell.session.replay.affected import lasting_cells
from stepwell.session.replay.carrying import NOT_RUN, PathRerun, copy_of, was_cut_short
from stepwell.session.replay.replay_report import Divergence, ReplayReport
from stepwell.session.wiring import Runtime
from stepwell.util.aio import uninterrupted
from stepwell.util.text import clip
from stepwell.worker.operations import Step
from stepwell_sandbox.wire.constants import TIMINGS

_ACCIDENTS = re.compile(
    rf"{TIMINGS}|"
    r" at 0x[0-9a-f]+|(?<=/stepwell-)[\w-]+"
    r"|\bDate: +\w{3}, \d\d \w{3} \d{4}|\bTime: +\d\d:\d\d:\d\d"
    r"|\bDate: +\d{4}-\d\d-\d\d \d\d:\d\d\b|\btime= *[\d.]+(s|min)"
)
"""Addresses of objects, the worker's temporary folder, timings, and the stamps on the report of a fitted model."""


@dataclass
class _NoLog:
    """Where the events of a replay go: nowhere."""

    chunks: Chunks

    def append(self, events: Sequence[LoggedEvent]) -> None: ...

    def keep_present(self, data: bytes) -> None: ...

    def close(self) -> None: ...


async def verify(runtime: Runtime) -> ReplayReport:
    """Children are replayed too, each in a worker of its own."""
    report = ReplayReport(runtime.journal.tree.session)
    sessions, turns = [report.session], None
    for session in sessions:
        tree = Tree(session, await asyncio.to_thread(runtime.store.lineage, session))
        with scratch_chunks(runtime.store.chunks) as chunks:
            children = await _Verification(runtime, report, tree, chunks).verify()
        sessions += [child for child in dict.fromkeys(children) if child not in sessions]
        turns = report.turns[:] if turns is None else turns
    report.turns = turns or []  # A child's task is no question of the user's.
    return report


class _Verification(PathRerun):
    def __init__(self, runtime: Runtime, report: ReplayReport, tree: Tree, chunks: Chunks) -> None:
        self._runtime = runtime
        self._session = tree.session
        self._path = tree.path(tree.head)
        self._lasting = lasting_cells(self._path)
        journal = Journal(_NoLog(chunks), Tree(tree.session), runtime.journal.masker)
        inputs = Inputs(runtime.store.id, chunks)
        executor = CellExecutor(
            journal, self._interpreter(runtime.options, chunks, 0), inputs, runtime.executor.libraries
        )
        super().__init__(executor, report)

    async def verify(self) -> list[str]:
        """Returns the children that the path spawned."""
        try:
            await self.follow(self._path)
        finally:
            await uninterrupted(self.executor.interpreter.aclose())
            self.executor.inputs.close()
        return [child for cell in self.old.history.cells.values() for call in cell.calls for child in call.children]

    def _interpreter(self, options: Options, chunks: Chunks, seed: int) -> Interpreter:
        sandbox = options.sandbox.model_copy(update={"confinement": self._runtime.options.sandbox.confinement})
        return Interpreter(limits=options.limits, sandbox=sandbox, chunks=chunks, seed=seed)

    async def carry(self, event: LoggedEvent) -> None:
        if isinstance(event, SessionStarted | OptionsChanged):
            await self.executor.interpreter.aclose()
            options = trusted_options(event, self._runtime.store)
            self.executor.interpreter = self._interpreter(options, self.journal.chunks, self.old.seed)
            self.journal.note(copy_of(event))
        elif isinstance(event, InputAdded):
            await self._find(self.journal.note(event))
        else:
            await super().carry(event)

    async def _find(self, added: InputAdded) -> None:
        change = await asyncio.to_thread(change_of, added)
        await asyncio.to_thread(self.executor.inputs.find, added, verify=True)
        used = "the stored copy was used" if added.content else "the store has no copy"
        if change == "missing" and added.content:
            self.report.notices.append(f"{added.name} is no longer at {added.path}; {used}.")
        elif change:
            detail = f"{added.name} at {added.path} {'has changed' if change == 'changed' else 'is missing'}; {used}"
            self.report.divergences.append(Divergence("input", detail, self._session, added.id))

    def must_run(self, step: Step) -> bool:
        if isinstance(cell := self.step, Assigned) or not step.undone:
            return True
        # It may have used a live value that a restart then put back, which nothing here would.
        used_live = cell.finished.notices and any(entry.listed("steps") for entry in self.manifest.values())
        left_out = cell.finished.output.error and cell.finished.output.error.type == NOT_RUN
        return not (was_cut_short(cell) or left_out) and (step.id in self._lasting or not used_live)

    async def run_cell(self, old: CellRecord) -> None:
        capabilities = CellCapabilities(recorded=old.calls, may_note=old.started.author == "model")
        cell = await self.execute(old, copy_of(old.started, step=old.step), capabilities)
        found = list(_differences(old.finished.output, cell.finished.output))
        if names := await self._differing(old, cell):
            found.append(("variables", f"not equal to what was recorded: {', '.join(names)}"))
        for kind, detail in found:
            self.report.divergences.append(Divergence(kind, detail, self._session, old.checkpoint, old.started.code))
        if found:
            await self._put_back()

    async def _put_back(self) -> None:
        """Go on from the recorded state, so that later cells do not report the same difference again."""
        old, new = self.old.namespace, self.new.namespace
        delta = {key: old.manifest.get(key) for key in old.manifest.keys() | new.manifest.keys()}
        delta = {key: entry for key, entry in delta.items() if entry != new.manifest.get(key)}
        readable = (_is_readable(entry, self.journal.chunks) for entry in delta.values() if entry)
        can_load = await asyncio.to_thread(all, readable)
        if delta and can_load:
            variables = {name: old.variables.get(name) for name in old.variables.keys() | new.variables.keys()}
            self.journal.note(Assigned(commit=Commit(delta=delta, variables=variables)))

    async def _differing(self, cell: CellRecord, again: CellRecord) -> list[str]:
        then, now, recorded = cell.finished.commit, again.finished.commit, self.old.namespace
        if not (then and now):
            return []
        names = {**then.variables, **now.variables}
        keys = {**then.delta, **now.delta}
        one_sided = [name for name in names if (name in recorded.variables) != (name in self.new.namespace.variables)]
        one_sided += [
            key.removeprefix(FILE_PREFIX)
            for key in keys
            if key.startswith(FILE_PREFIX) and (key in recorded.manifest) != (key in self.new.namespace.manifest)
        ]
        entries = {key: recorded.manifest[key] for key in keys if key in recorded.manifest}
        entries = await asyncio.to_thread(self._comparable, cell, entries)
        return sorted({*one_sided, *await self.executor.interpreter.differing(await self.executor.checkout(), entries)})

    def _comparable(self, cell: CellRecord, recorded: dict[str, Entry]) -> dict[str, Entry]:
        """Those that came out as other bytes. Where gc has dropped one, nothing can be said, and a notice says that."""
        other = {key: entry for key, entry in recorded.items() if entry != self.new.namespace.manifest.get(key)}
        kept = {key: entry for key, entry in other.items() if _is_readable(entry, self.journal.chunks)}
        if names := names_in({key: entry for key, entry in other.items() if key not in kept}):
            self.report.notices.append(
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
