"""The state that no variable holds: library settings and patches, workspace modules, DuckDB's default connection."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from stepwell_sandbox.snapshot import library_patches
from stepwell_sandbox.snapshot.baseline import Baseline, Group
from stepwell_sandbox.snapshot.chunks import digest_of
from stepwell_sandbox.snapshot.contract import Delta, Loaded, reason
from stepwell_sandbox.snapshot.databases import default_connection
from stepwell_sandbox.snapshot.interpreter_state import InterpreterState
from stepwell_sandbox.snapshot.touched import Touched
from stepwell_sandbox.snapshot.workspace_modules import MODULE, WorkspaceModules


class OutsideState:
    def __init__(self, baseline: Baseline, seed: int) -> None:
        self._baseline, self._context, self._entries = baseline, baseline.context, baseline.state
        self.settings = InterpreterState(baseline.context, seed)
        self.patches = library_patches.LibraryPatches(baseline.context)
        self.modules = WorkspaceModules(baseline.context)

    @contextmanager
    def importing(self, name: str, touched: Touched) -> Iterator[None]:
        """Surround a cell's import, so that an edited module of the workspace is read again."""
        if name.partition(".")[0] in self.modules.packages() and self.modules.is_outdated():
            touched.include(self.module_users())  # What they hold can no longer be saved by name.
            self.modules.forget()
        if name in sys.modules:
            yield
            return
        importlib.invalidate_caches()  # A cell may have written the module, or the user installed it, just now.
        with self.patches.importing():
            yield
        self.modules.loaded()

    def module_users(self) -> list[Group]:
        """List the groups that may refer to a module of the workspace."""
        packages = self.modules.packages()
        return [
            group
            for group in (self._baseline.all_groups() if packages else ())
            if not (traits := group.traits) or not packages.isdisjoint(traits.modules | traits.packages)
        ]

    def _uses_modules(self, touched: Touched) -> bool:
        packages = self.modules.packages()
        traits = (touched.groups[group] for group in touched.named)
        return bool(packages) and (
            bool(touched.imports)
            or touched.may_use(packages)
            or any(t.exposed or t.packages & packages for t in traits)
        )

    def _uses_duckdb(self, touched: Touched) -> bool:
        """Looking opens the default connection and starts its threads, which only code that uses DuckDB pays for."""
        if "duckdb" not in sys.modules:
            return False
        # A relation, or a variable that holds the default connection, can write to it as well.
        holders = default_connection.KEY in self._entries and any(
            not touched.groups[group].packages.isdisjoint(("duckdb", "_duckdb")) for group in touched.named
        )
        return holders or touched.may_use({"duckdb", "_duckdb", *self.modules.packages()})

    def plan(self, touched: Touched) -> tuple[Delta, Callable[[], None]]:
        """Return the delta of all but the settings, and a function that records it as committed."""
        self.patches.watch(touched.stores, before=False)
        old = self._entries
        new: Delta = {library_patches.KEY: self.patches.plan(old.get(library_patches.KEY))}
        if self._uses_modules(touched):
            new |= self.modules.plan(old)
        if self._uses_duckdb(touched):
            new[default_connection.KEY] = default_connection.save(self._context, old.get(default_connection.KEY))
        delta = {
            key: it
            for key, it in new.items()
            if (it and digest_of(it)) != (digest_of(old[key]) if key in old else None)
        }

        def apply() -> None:
            self._record(delta)
            self.patches.mark_committed()
            self.modules.mark_committed()

        return delta, apply

    def _record(self, delta: Delta) -> None:
        for key, entry in delta.items():
            if entry is None:
                self._entries.pop(key, None)
            else:
                self._entries[key] = entry

    def undo_modules(self, touched: Touched) -> None:
        """This comes before variables are compared, since their pickles name the modules."""
        if self._uses_modules(touched):
            self.modules.undo(self._entries)

    def undo(self, touched: Touched, result: Loaded, *, default_closed: bool) -> None:
        self.settings.note_imports(touched.imports)
        self.patches.watch(touched.stores, before=False)
        self.patches.undo()
        if default_closed or self._uses_duckdb(touched):
            entry = self._entries.get(default_connection.KEY)
            _attempt(default_connection.KEY, partial(default_connection.undo, self._context, entry), result)

    def restore_settings(self, delta: Delta, result: Loaded, *, modules: bool) -> None:
        """Restore what must be in place before variables load."""
        own = {
            key: delta[key] for key in delta if key.startswith((MODULE, library_patches.KEY, default_connection.KEY))
        }
        self._record(own)
        self.settings.restore({key: entry for key, entry in delta.items() if key not in own}, result)
        if modules:
            self.modules.forget()
            self.modules.restore(self._entries)

    def restore_rest(self, delta: Delta, result: Loaded, *, default_closed: bool) -> None:
        """Restore what may refer to the classes of cells."""
        if (key := library_patches.KEY) in delta:
            _attempt(key, partial(self.patches.restore, self._entries.get(key)), result)
        if (key := default_connection.KEY) in delta or default_closed:
            _attempt(key, partial(default_connection.restore, self._context, self._entries.get(key)), result)
        self.modules.mark_committed()


def _attempt(key: str, action: Callable[[], None], result: Loaded) -> None:
    try:
        action()
    except Exception as error:
        result.failed[key] = reason(error)
