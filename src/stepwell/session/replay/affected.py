"""Whether a change affects a later cell. When in doubt, it does."""

import re
from collections.abc import Iterable

from stepwell.cells.recovery import behind_live_values
from stepwell.cells.rerun import Rerun
from stepwell.events import Assigned, CellFinished, LoggedEvent
from stepwell.log import CellRecord, View
from stepwell.log.lineage.cell_access import GENERATORS, Access
from stepwell.log.lineage.graph import LAST_VALUE
from stepwell.log.lineage.unnamed import ANY_FILE, ANY_STRING, EVERYTHING
from stepwell.schema.state import FILE_PREFIX, Commit, Delta

_SET_BY_IMPORTS = {"state:warnings": "warn", "state:os": "env", "state:imports": "$^"}
"""State that a library's first import changes, so that it differs by chance. The word shows that a cell meant to."""


def lasting_cells(path: Iterable[LoggedEvent]) -> set[str]:
    """The steps behind live values. Among them are the failed cells whose effect on a generator has lasted."""
    commits = (event.commit for event in path if isinstance(event, Assigned | CellFinished))
    return behind_live_values(commit.delta for commit in commits if commit)


class Differences:
    """How the state that a walk has made differs from the recorded one."""

    def __init__(self, walk: Rerun) -> None:
        self._walk = walk
        self.beyond_snapshots: set[str] = set()
        """Further keys: inputs, the last value and the history."""
        self._meant: set[str] = set()

    def note_run(self, old: CellRecord, new: CellRecord) -> None:
        code = old.started.code + new.started.code
        self._meant |= {key for key, word in _SET_BY_IMPORTS.items() if re.search(word, code)}
        if old.finished.output.value or new.finished.output.value:
            self.beyond_snapshots.add(LAST_VALUE)
        if old.finished.output != new.finished.output or old.started.code != new.started.code:
            self.beyond_snapshots.add("history")

    def _by_entry(self) -> dict[str, set[str]]:
        """For each entry that differs, the keys that stand for it in lineage."""
        walk, found = self._walk, {}
        for key in walk.differing:
            if not key.startswith("source:") and (key not in _SET_BY_IMPORTS or key in self._meant):
                entries = filter(None, (walk.recorded.get(key), walk.manifest.get(key)))
                found[key] = {name for entry in entries for name in entry.listed("names")} or {key}
        return found

    def touch(self, names: Iterable[str]) -> bool:
        return any(not keys.isdisjoint(names) for keys in self._by_entry().values())

    def commit_for(self, cell: CellRecord, old: View, new: View) -> Commit | None:
        """What the cell would commit now, if that can be told without running it. `old` stands after the cell."""
        commit, node = cell.finished.commit or Commit(), old.graph.nodes[cell.started.id]
        by_entry = self._by_entry()
        dirty = self.beyond_snapshots.union(*by_entry.values())
        files = [key.removeprefix(FILE_PREFIX) for key in dirty if key.startswith(FILE_PREFIX)]
        access = Access(cell.started.code, new.graph, [key for key in node.writes if key[0] != ":"], files)
        reads = {*node.reads, *access.reads, *access.mentioned_files}
        if "history" in dirty and any(
            "history" in one.names.loads | one.names.deferred for one in access.cell.statements
        ):
            return None
        dirty.discard("history")
        if reads & dirty or any(_reaches_all(key) for key in dirty) or (files and ANY_FILE in access.marks):
            return None
        if dirty - {LAST_VALUE} and EVERYTHING in access.marks:
            return None
        if ANY_STRING in access.marks and not all(_is_scalar(name, new) for name in dirty - {LAST_VALUE}):
            return None  # A computed query may name any table.
        if dirty.intersection(GENERATORS) - access.seeded and re.search(r"seed|[gs]et_?state", cell.started.code):
            return None
        changed = {*commit.variables, *(key for key in commit.delta if ":" in key)}
        finished_whole = cell.finished.commit and not cell.finished.output.error
        replaced = access.assigned & (changed | (access.bound if finished_whole else set())) | access.seeded
        delta, variables = self._without_tidying(commit), dict(commit.variables)
        for key, names in by_entry.items():
            if key in delta or names & (changed | access.assigned | access.seeded):
                if not (cell.finished.commit and names <= replaced) and key not in _SET_BY_IMPORTS:
                    return None
                delta[key] = old.namespace.manifest.get(key)
                variables |= {name: old.namespace.variables.get(name) for name in names if ":" not in name}
        if cell.finished.output.value and cell.finished.commit:
            self.beyond_snapshots.discard(LAST_VALUE)
        return Commit(delta=delta, variables=variables)

    def _without_tidying(self, commit: Commit) -> Delta:
        """The first run may have dropped a class or a source that a value of this run still needs."""
        entries = filter(None, map(self._walk.manifest.get, self._walk.differing))
        needed = {key for entry in entries for key in entry.listed("classes")}
        return {
            key: entry
            for key, entry in commit.delta.items()
            if entry or not (key in needed or (key.startswith("source:") and self._walk.differing))
        }


def _reaches_all(key: str) -> bool:
    """Options of libraries, folders and modules in the workspace can change what any code does."""
    return key.endswith(".py") or (":" in key and not key.startswith((FILE_PREFIX, "class:", *GENERATORS)))


def _is_scalar(name: str, view: View) -> bool:
    return bool(re.fullmatch(r"str|bool|int\d*|float\d*", getattr(view.namespace.variables.get(name), "type", "")))
