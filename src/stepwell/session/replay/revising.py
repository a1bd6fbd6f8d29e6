"""A path after a change: an edited cell, new data, or calls that are made again. Only what is affected runs."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from stepwell.agent.run_scope import RunScope
from stepwell.cells.inputs import change_of
from stepwell.errors import InputError, TransferError
from stepwell.events import (
    Assigned,
    InputAdded,
    LoggedEvent,
    new_id,
)
from stepwell.log import CellRecord
from stepwell.log.lineage.shown import shown_by
from stepwell.log.lineage.statements import called, parsed
from stepwell.log.lineage.unnamed import outside_paths
from stepwell.loop.halt import CancelScope, Halt
from stepwell.schema.state import FILE_PREFIX, CellError, Commit, Delta
from stepwell.session import input_loading
from stepwell.session.replay.affected import Differences, lasting_cells
from stepwell.session.replay.calls_again import CallPolicy
from stepwell.session.replay.carrying import NOT_RUN, PathRerun, copy_of, was_cut_short
from stepwell.session.replay.outdating import ShownChanges
from stepwell.session.replay.replay_report import Divergence, ReplayReport
from stepwell.session.wiring import Runtime
from stepwell.worker.operations import Step


@dataclass(frozen=True)
class Change:
    """What is different this time."""

    edited: Mapping[str, str] = field(default_factory=dict)
    """New code or a new question, by the id of the event that began the cell or turn."""
    inputs: Mapping[str, input_loading.InputSource] = field(default_factory=dict)
    live: bool = False
    ask: bool = False


class Revision(PathRerun):
    """Goes through the steps. `TurnRevision` adds what concerns the conversation."""

    def __init__(
        self, runtime: Runtime, calls: CallPolicy, change: Change, path: Sequence[LoggedEvent], shared: int
    ) -> None:
        super().__init__(runtime.executor, ReplayReport(runtime.journal.tree.session), path[:shared])
        self.runtime = runtime
        self.change = change
        self.calls = calls
        self.scope = RunScope(runtime.agent, CancelScope())
        self.shown = ShownChanges(self.old)
        self.stale = ""
        """Why the turn at hand is stale, as far as its cells tell."""
        self.unset: dict[str, str] = {}
        """The variables and files that a cell no longer sets as it did, with the reason."""
        self.differences = Differences(self)
        self._lasting = lasting_cells(path)
        self._swapped: tuple[InputAdded, InputAdded] | None = None
        self._commit: Commit | None = None

    async def carry(self, event: LoggedEvent) -> None:
        if not isinstance(event, InputAdded):
            await super().carry(event)
            return
        if source := self.change.inputs.get(event.name):
            added = await input_loading.swap(self.runtime, event, source)
            self._swapped = event, added
            is_other = added.origin == "database" or (added.name, added.digest) != (event.name, event.digest)
        else:
            added = self.journal.note(copy_of(event))
            # With no copy in the store, cells read it as it is now.
            is_other = not (self.change.edited or added.content) and (
                added.digest is None or bool(await asyncio.to_thread(change_of, added))
            )
        if is_other:
            self.differences.beyond_snapshots |= {FILE_PREFIX + event.name, FILE_PREFIX + added.name}

    def must_run(self, step: Step) -> bool:
        old, store = self.step, self.runtime.store
        is_stored = all(store.chunks.has(key) for entry in step.delta.values() if entry for key in entry.chunks)
        if isinstance(old, Assigned):
            return not is_stored or self.differences.touch({*old.values, *old.removed, *old.commit.variables})
        if old.started.id in self.change.edited:
            return True
        self._commit = self.differences.commit_for(old, self.old, self.new)
        if step.undone and (was_cut_short(old) or not self._may_succeed(old)):
            return step.id in self._lasting and not was_cut_short(old)
        is_left_out = bool(old.finished.output.error and old.finished.output.error.type == NOT_RUN)
        return (
            self._commit is None
            or not is_stored
            or is_left_out
            or (step.undone and step.id in self._lasting)
            or self.calls.repeats_any(old)
            or (not self.change.edited and self._looks_outside(old))
        )

    def _may_succeed(self, failed: CellRecord) -> bool:
        """A model mends its failed cell in the next one, so the failed one must not take effect as well."""
        return failed.started.ran_again or (bool(self.change.edited) and failed.started.author != "model")

    def _looks_outside(self, cell: CellRecord) -> bool:
        """Whether it asks for today's date, or reads a file that is no input."""
        statements, node = parsed(cell.started.code).statements, self.old.graph.nodes[cell.started.id]
        calls = (called(call) for one in statements for call in (*one.names.calls, *one.names.deferred_calls))
        knows_its_files = any(key.startswith(FILE_PREFIX) for key in (*node.reads, *node.writes))
        return any(name in ("now", "today") for name in calls) or bool(
            outside_paths(statements) and not knows_its_files
        )

    async def keep(self, step: Step) -> Delta:
        if isinstance(old := self.step, Assigned):
            self.settle(old.values)
            return await super().keep(step)
        outdated = self._outdated(old)
        before = shown_by(old.finished, self.old)
        # A failed cell that is not run again would have printed who knows what.
        self.shown.note(before, before if self._commit else [])
        self.calls.note_reused(old.calls)
        self.settle(self.written(old), outdated if step.undone else "")
        return self.keep_cell(old, self._commit if old.finished.commit else None, outdated)

    async def run_again(self, step: Step) -> Delta:
        delta = await super().run_again(step)
        if isinstance(old := self.step, Assigned):
            self.settle(old.values)
        return delta

    async def run_cell(self, old: CellRecord) -> None:
        node, code = self.old.graph.nodes[old.started.id], self.change.edited.get(old.started.id)
        # A live value is known by its steps alone, so on another branch those need other ids.
        is_live = any(key.startswith("live:") for key in (old.finished.commit.delta if old.finished.commit else ()))
        started = copy_of(old.started, ran_again=True, step=new_id() if is_live else old.step)
        if code is not None:
            started = started.model_copy(update={"code": code, "step": new_id(), "edited": True, "outdated": ""})
        elif old.started.author == "host" and self._swapped:
            started = started.model_copy(update={"code": input_loading.code_after_swap(started.code, *self._swapped)})
        else:
            started = started.model_copy(update={"outdated": self._outdated(old)})
        missing = next((self.unset[key] for key in node.reads if key in self.unset), "")
        if missing and not self.change.edited and old.finished.commit:
            cell = await self.executor.fail(started, CellError(type=NOT_RUN, message=missing))
            self.carried[old.started.id] = cell
        else:
            try:
                await self.runtime.bindings.resolve_for(started.code)
            except (InputError, TransferError) as error:
                raise Halt("aborted", str(error)) from error
            cell = await self.execute(old, started, self.calls.capabilities(self.scope, old))
            self.calls.note_reused(cell.calls)
        self._after_run(old, cell, missing)

    def _after_run(self, old: CellRecord, cell: CellRecord, missing: str) -> None:
        self.differences.note_run(old, cell)
        images = old.finished.output.images != cell.finished.output.images
        self.shown.note(shown_by(old.finished, self.old), shown_by(cell.finished, self.new), drew=images)
        error, before = cell.finished.output.error, old.finished.output.error
        if error and (not (before and before.type == error.type) or cell.started.edited or old.started.ran_again):
            missing = missing or f"a cell that it needs now fails with {error.type}: {error.message}"
            if error.type != NOT_RUN:
                left = "" if self.change.edited else "; later cells were not run if they need it"
                detail = f"{error.type}: {error.message}{left}"
                self.report.divergences.append(
                    Divergence("error", detail, self.report.session, cell.checkpoint, cell.started.code)
                )
        self.settle(self.written(old), missing)
        writes = self.new.graph.nodes[cell.started.id].writes.values()
        if cell.started.author == "model":
            self.stale = self.stale or missing or next((version.flaw for version in writes if version.flaw), "")

    def _outdated(self, old: CellRecord) -> str:
        if not old.finished.commit:
            return ""
        reason = old.started.outdated or self.shown.in_code(old)
        if old.started.author == "model":
            reads = self.old.graph.nodes[old.started.id].reads
            current = self.new.graph.current
            flaws = (self.unset.get(key) or (current[key].flaw if key in current else "") for key in reads)
            self.stale = self.stale or reason or next(filter(None, flaws), "")
        return reason

    def written(self, old: CellRecord) -> list[str]:
        return [key for key in self.old.graph.nodes[old.started.id].writes if key[0] != ":" and "state:" not in key]

    def settle(self, keys: Collection[str], missing: str = "") -> None:
        for key in keys:
            self.unset.pop(key, None)
        self.unset |= dict.fromkeys(keys if missing else (), missing)
