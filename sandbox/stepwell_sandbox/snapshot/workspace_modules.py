"""Modules that cells import from the workspace. Their code follows their files, and their data is saved."""

import importlib
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from xxhash import xxh3_64_hexdigest

from stepwell_sandbox.snapshot.chunks import digest_of
from stepwell_sandbox.snapshot.contract import Delta, Entry, reason
from stepwell_sandbox.snapshot.entries import can_dump, dump_state, load
from stepwell_sandbox.snapshot.pickling import SnapshotContext
from stepwell_sandbox.snapshot.type_checks import is_importable

MODULE = "state:module:"


class WorkspaceModules:
    def __init__(self, context: SnapshotContext) -> None:
        self._context = context
        self._root = Path(context.workspace)
        self._loaded: dict[str, ModuleType] = {}
        self._sources: dict[str, str] = {}
        """The digest of each top-level module's files when it was imported."""
        self._module_count = len(sys.modules)
        self._committed: tuple[dict[str, tuple[ModuleType, dict[str, Any]]], dict[str, str]] = {}, {}

    def loaded(self) -> dict[str, ModuleType]:
        if self._module_count != len(sys.modules):
            self._module_count, inside = len(sys.modules), f"{self._root}/"
            self._loaded = {
                name: module
                for name, module in list(sys.modules.items())
                if type(module) is ModuleType and str(vars(module).get("__file__")).startswith(inside)
            }
            tops = {name.partition(".")[0] for name in self._loaded}
            self._sources = {top: self._sources.get(top) or self._source(top) for top in tops}
        return self._loaded

    def packages(self) -> set[str]:
        self.loaded()
        return set(self._sources)

    def _source(self, top: str) -> str:
        modules = (module for name, module in self._loaded.items() if name.partition(".")[0] == top)
        files = {Path(str(module.__file__)) for module in modules if "." not in module.__name__}
        folders = [self._root / top, *(file.parent for file in files if file.name == "__init__.py")]
        files.update(file for folder in folders for file in folder.rglob("*.py"))
        return xxh3_64_hexdigest(b"\0".join(file.read_bytes() for file in sorted(files) if file.is_file()))

    def is_outdated(self) -> bool:
        """Whether the files of an imported module have changed."""
        return any(self._source(top) != self._sources[top] for top in self.packages())

    def forget(self) -> None:
        """Make the next import of each module read its files. All go together, since they import each other."""
        tops = self.packages()
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            del sys.modules[name]
        self._loaded, self._sources, self._module_count = {}, {}, len(sys.modules)
        importlib.invalidate_caches()

    def _data(self, module: ModuleType) -> dict[str, Any]:
        members = ((name, value) for name, value in vars(module).items() if not name.startswith("__"))
        data = {name: value for name, value in members if type(value) is not ModuleType and not is_importable(value)}
        return {name: value for name, value in data.items() if can_dump(self._context, value)}

    def _state(self, name: str) -> tuple[str, dict[str, Any]]:
        return self._sources[name.partition(".")[0]], self._data(self._loaded[name])

    def plan(self, entries: Mapping[str, Entry]) -> Delta:
        delta: Delta = dict.fromkeys(key for key in entries if key.startswith(MODULE))
        for name in self.loaded():
            delta[MODULE + name] = dump_state(self._context, self._state(name), entries.get(MODULE + name))
        return delta

    def mark_committed(self) -> None:
        modules = {name: (module, vars(module).copy()) for name, module in self.loaded().items()}
        self._committed = modules, dict(self._sources)

    def undo(self, entries: Mapping[str, Entry]) -> None:
        modules, sources = self._committed
        self.forget()
        for name, (module, members) in modules.items():
            sys.modules[name] = module
            vars(module).clear()
            vars(module).update(members)
        self._sources, self._module_count = dict(sources), -1
        for name in self.loaded():
            entry = entries.get(MODULE + name)
            if entry and digest_of(entry) != digest_of(dump_state(self._context, self._state(name), send=False)):
                self._load(name, entry)
        self.mark_committed()

    def restore(self, entries: Mapping[str, Entry]) -> None:
        """Import the modules that the snapshot had, after `forget`."""
        for key in (key for key in entries if key.startswith(MODULE)):
            with suppress(ModuleNotFoundError):  # A cell has deleted its file.
                self._load(key.removeprefix(MODULE), entries[key])

    def _load(self, name: str, entry: Entry) -> None:
        try:
            module = importlib.import_module(name)
            source, data = load(self._context, entry)[""]
        except ModuleNotFoundError:
            raise
        except Exception as error:
            self._context.notices.append(f"The module {name} could not be restored ({reason(error)}).")
            return
        if name in self.loaded() and source == self._sources[name.partition(".")[0]]:  # Or else the file was edited.
            vars(module).update(data)


def affects_modules(keys: Iterable[str]) -> bool:
    """Whether a change to these entries can change a module of the workspace."""
    return any(key.startswith(MODULE) or key.endswith(".py") for key in keys)
