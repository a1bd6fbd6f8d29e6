"""The worker's interface to snapshots: commit, undo, restore and compare."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from stepwell_sandbox.snapshot import contract, databases
from stepwell_sandbox.snapshot import workspace_files as files
from stepwell_sandbox.snapshot.baseline import LIVE, VARIABLE, Baseline, Group, variables
from stepwell_sandbox.snapshot.chunks import HostFailed
from stepwell_sandbox.snapshot.class_registry import listed
from stepwell_sandbox.snapshot.commit_plan import CommitPlan
from stepwell_sandbox.snapshot.contract import (
    MODULE_ATTRIBUTES,
    ChunkIO,
    Committed,
    Delta,
    Entry,
    Loaded,
    Undone,
    reason,
)
from stepwell_sandbox.snapshot.databases import default_connection
from stepwell_sandbox.snapshot.definitions import SOURCE, Definitions
from stepwell_sandbox.snapshot.entries import load
from stepwell_sandbox.snapshot.equality import EqualityCheck
from stepwell_sandbox.snapshot.interpreter_state import STATE
from stepwell_sandbox.snapshot.outside_state import OutsideState
from stepwell_sandbox.snapshot.pickling import SnapshotContext
from stepwell_sandbox.snapshot.reloading import Restore, Undo
from stepwell_sandbox.snapshot.salvage import salvage
from stepwell_sandbox.snapshot.touched import Touched
from stepwell_sandbox.snapshot.workspace_modules import affects_modules
from stepwell_sandbox.wire.constants import CLASS_PREFIX as CLASS


class Tracker:
    """Follows a namespace and its workspace from step to step.

    A step is `begin`, `will_run` before each piece of its code, then `commit` or `undo`. A `commit` that
    raises has changed nothing, so `undo` can follow.
    """

    def __init__(
        self,
        module: ModuleType,
        workspace: Path,
        io: ChunkIO,
        *,
        seed: int,
        workspace_mb: int,
        workspace_files: int,
        checking: bool = False,
    ) -> None:
        self._context = SnapshotContext(module, os.path.realpath(workspace), io)
        self._checking = checking
        self._baseline = Baseline(self._context)
        self._definitions = Definitions(self._baseline)
        self._outside = OutsideState(self._baseline, seed)
        self._files = files.WorkspaceFiles(self._context.workspace, io, workspace_mb, workspace_files)
        databases.record_connections(self._context)
        self._touched = Touched(self._baseline, "", frozenset())
        self._new_code = False
        self.readonly: frozenset[str] = frozenset()

    @property
    def ignored_files(self) -> set[str]:
        """Top-level names in the workspace that are inputs."""
        return self._files.ignored

    @ignored_files.setter
    def ignored_files(self, names: set[str]) -> None:
        self._files.ignored = names

    @property
    def outward(self) -> bool:
        """Whether this step can have used more than plain data: a library's state, or a file."""
        return self._touched.outward

    def begin(self, step: str) -> None:
        self._context.registry.step = step
        unowned = self._baseline.unowned
        may_be_gone = self._touched.outward and bool(unowned.names or unowned.dynamic)
        self._baseline.find_unowned(anew=self._new_code or may_be_gone)
        self._new_code = False
        self._touched = Touched(self._baseline, step, self.readonly)
        if self._checking:
            Touched(self._baseline, step, self.readonly).include_all()

    def will_run(self, code: CodeType) -> None:
        self._new_code |= any(isinstance(constant, CodeType) for constant in code.co_consts)
        self._touched.run(code)
        self._outside.patches.watch(self._touched.stores, before=True)

    def import_module(self, name: str, *arguments: Any, **options: Any) -> ModuleType:
        """The `__import__` of cells. A module of the workspace whose file has changed is read again."""
        with self._outside.importing(name, self._touched):
            return __import__(name, *arguments, **options)

    def keep_only(self, values: dict[str, object]) -> None:
        """Within a step, make `values` the whole namespace. A read-only name that does not stay may go."""
        scope, groups, touched = self._baseline.scope, self._baseline.groups, self._touched
        names = (scope.keys() - MODULE_ATTRIBUTES) | values.keys()
        touched.readonly = frozenset(n for n in touched.readonly & values.keys() if values[n] is scope.get(n))
        touched.names.update(names)
        touched.include(groups[name] for name in names if name in groups)
        for name in names - values.keys():
            del scope[name]
        scope.update(values)

    def commit(self) -> Committed:
        try:
            result = self._commit(self._touched, {})
        except MemoryError:
            named = listed(sorted(self._touched.names & self._baseline.scope.keys())[:5]) or "its variables"
            raise MemoryError(f"the cell ran, but no memory was left to save {named}") from None
        if self._checking:
            self._check(result)
        return result

    def _commit(self, touched: Touched, given: Delta) -> Committed:
        with _host_errors():
            others = [self._outside.plan(touched)] if touched.outward else []
            metas = [entry["meta"] for delta, _ in others for entry in delta.values() if entry]
            plan = CommitPlan(self._baseline, touched, given, [key for m in metas for key in m.get("classes", ())])
            if touched.outward:
                self._outside.settings.note_imports(touched.imports)
                others.append(self._files.plan(reread=_writes_unseen(touched)))
                others.append(self._outside.settings.plan(plan.result.notices))
            sources = self._definitions.new_sources(plan.sources().union(*(m.get("sources", ()) for m in metas)))
        result = plan.apply()
        for delta, apply in others:
            apply()
            result.delta |= delta
        self._definitions.drop_unused(result.delta, sources)
        self._finish(result)
        return result

    def _finish(self, result: Committed | Loaded) -> None:
        context = self._context
        while context.when_restored:
            try:
                context.when_restored.pop(0)()
            except Exception as error:
                context.notices.append(f"A database connection was restored only in part ({reason(error)}).")
        result.notices[:] = dict.fromkeys([*result.notices, *context.notices])
        context.notices.clear()

    def _check(self, result: Committed) -> None:
        """Commit again, checking every value, and report what the incremental commit missed."""
        everything = Touched(self._baseline, self._touched.step, frozenset())
        everything.include_all()
        self._context.pages.trusted = False
        self._context.columns.clear()
        try:
            full = self._commit(everything, {})
        finally:
            self._context.pages.trusted = True
        if missed := sorted(full.delta.keys() - result.delta.keys()):
            result.notices.append(f"Missed change in {', '.join(missed)}: only the full check found it.")
        result.delta |= full.delta
        result.changed += [name for name in full.changed if name not in result.changed]
        result.removed += full.removed

    def undo(self) -> Undone:
        touched, default_closed = self._touched, False
        if touched.outward:
            self._outside.undo_modules(touched)
            if databases.in_use():
                _, default_closed = self._close_databases(self._files.changes(reread=False), touched)
        undo = Undo(self._baseline, touched)
        if touched.outward:
            self._files.undo(undo.result, reread=_writes_unseen(touched))
        undo.finish()
        if touched.outward:
            self._outside.undo(touched, undo.result, default_closed=default_closed)
        registry = self._context.registry
        registry.drop(key for key in registry.by_key if key not in self._baseline.groups)
        self._finish(undo.result)
        self._outside.settings.put_back()
        return undo.result

    def _close_databases(self, delta: Delta, touched: Touched | None = None) -> tuple[list[Group], bool]:
        """Close the connections whose files are about to be written, where loading a variable will open them again.

        Returns the groups that held one, and whether DuckDB's default connection was among them.
        """
        baseline, default = self._baseline, False
        closed: list[Group] = []
        live = set(baseline.live).union(*(entry["meta"]["names"] for entry in _only(delta, LIVE).values() if entry))
        for connection in databases.connections_to(self._files.database_paths(delta)):
            holders = [group for group in baseline.all_groups() if id(connection) in group.marks]
            if any(name in live for group in holders for name in group.names):
                continue
            if touched:
                touched.include(holders)
            if (is_default := default_connection.is_default(connection)) or holders:
                connection.close()
                closed, default = closed + holders, default or is_default
        return closed, default

    def assign(self, step: str, blobs: dict[str, Entry], removed: list[str]) -> Committed:
        meta = {"format": contract.FORMAT, "codec": "wire"}
        given: dict[str, Any] = {name: {**blob, "meta": {**meta, "names": [name]}} for name, blob in blobs.items()}
        values = {name: load(self._context, entry)[name] for name, entry in given.items()}
        return self._bind(step, values, removed, given)

    def salvage(self, step: str, entries: dict[str, Entry]) -> Committed:
        """Commit the stored values of those variables in `entries` that load. All of them count as changed."""
        values = {name: value for entry in entries.values() for name, value in salvage(self._context, entry).items()}
        self._outside.settings.put_back()
        return replace(self._bind(step, values, [], {}), changed=list(values))

    def _bind(self, step: str, values: dict[str, object], removed: list[str], given: Delta) -> Committed:
        self.begin(step)
        self._touched.readonly = frozenset()
        groups = self._baseline.groups
        self._touched.names.update(values, removed)
        self._touched.include(groups[name] for name in (*values, *removed) if name in groups)
        for name in removed:
            self._baseline.scope.pop(name, None)
        self._baseline.scope.update(values)
        try:
            return self._commit(self._touched, {**dict.fromkeys(removed), **given})
        except BaseException:
            self.undo()
            raise

    def restore(self, delta: Delta, *, keep_live: bool = False) -> Loaded:
        result = Loaded()
        known = (VARIABLE, CLASS, LIVE, STATE, SOURCE, *files.PREFIXES)
        for key, entry in delta.items():
            if entry is not None and not key.startswith(known):
                result.failed[key] = "this version does not know such an entry"
        stale, default_closed = self._close_databases(delta)
        modules = affects_modules(delta)
        stale += self._outside.module_users() if modules else []
        restore = Restore(self._baseline, _only(delta, VARIABLE, CLASS, LIVE), result, keep_live, stale)
        self._files.restore(_only(delta, *files.PREFIXES), result, keep_live=keep_live)
        self._definitions.restore(_only(delta, SOURCE), result)
        with self._outside.patches.importing():
            self._outside.restore_settings(_only(delta, STATE), result, modules=modules)
            restore.finish()
        self._outside.restore_rest(delta, result, default_closed=default_closed)
        self._finish(result)
        self._new_code |= any(entry and "sources" in entry["meta"] for entry in delta.values())
        self._outside.settings.put_back()
        return result

    def differing(self, entries: dict[str, Entry]) -> list[str]:
        names = []
        for key, entry in entries.items():
            if key.startswith(files.PREFIXES):
                names += [] if self._files.is_equivalent(key, entry) else [files.path_of(key)]
            elif key.startswith((VARIABLE, CLASS, LIVE)):
                names += self._differing_variables(entry)
        self._outside.settings.put_back()
        return sorted(set(names))

    def _differing_variables(self, entry: Entry) -> list[str]:
        scope = self._baseline.scope
        names = variables(entry["meta"].get("names", ()))
        absent = [name for name in names if name not in scope]
        ours = self._baseline.saved.get(names[0]) if names else None
        if not names or "steps" in entry["meta"] or (ours is not None and ours.entry == entry):
            return absent
        try:
            recorded = load(self._context, entry, dry=True)
            now = {name: scope[name] for name in names if name in scope}
            # A trial load describes a connection and does not open it, so compare it with another description.
            for saved in self._baseline.saved_in(names) if "databases" in entry["meta"] else ():
                now |= load(self._context, saved.entry, dry=True)
        except Exception:
            return absent
        return [name for name in names if name in absent or not EqualityCheck().equal(recorded[name], now[name])]


def _only(delta: Delta, *prefixes: str) -> Delta:
    return {key: entry for key, entry in delta.items() if key.startswith(prefixes)}


def _writes_unseen(touched: Touched) -> bool:
    """Whether files must be read to be sure of them. A write through a memory map leaves no time stamp."""
    return touched.thorough or any("mmap" in traits.packages for traits in touched.groups.values())


@contextmanager
def _host_errors() -> Iterator[None]:
    try:
        yield
    except HostFailed as failure:
        raise failure.error from None
