"""The graph of a path: which step made each version of a value, and from what."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import takewhile
from typing import Self

from stepwell.events import Assigned, CellFinished, InputAdded, LoggedEvent, Noticed
from stepwell.log.history import CellRecord, PathHistory
from stepwell.log.lineage.cell_access import ANSWER, GENERATORS, OUTPUT, Access, Flow
from stepwell.log.lineage.minor_changes import changes_nothing_used
from stepwell.log.lineage.statements import parsed
from stepwell.log.lineage.versions import StepNode, Version, outdate, spare
from stepwell.log.namespace_state import Namespace
from stepwell.schema.state import FILE_PREFIX, Commit, Dependencies, Entry, Variable, Write
from stepwell.util.text import digest

LAST_VALUE = "_"
_WHOLLY_READ = re.compile(r"DataFrame|Series|ndarray|str|bytes|bool_?|u?int\d*|float\d*|list|tuple|dict|set|Counter")
"""The types of values that hold all that they read from a file. Any other may read it again, as a connection does."""
_HOLDS_TEXT = re.compile(r"str|list|tuple|dict|set|function|class|\w*Path")
_MOST_SOURCES = 200
"""For one value. Without a bound, a cell that made every variable from every other would log their square."""
_PLAIN = Write()


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[str, StepNode] = {}
        """By the id of the event that began each step, in order."""
        self.current: dict[str, Version] = {}
        self.summaries: dict[str, Variable] = {}
        self._entries: dict[str, Entry] = {}
        """The entry of the snapshot that holds each variable."""
        self.settings: list[Version] = []
        """Every version of a library's options."""
        self._files: set[str] = set()
        self._ambient: dict[str, tuple[str, ...]] = {}

    @classmethod
    def of(cls, nodes: Iterable[StepNode], current: dict[str, Version], namespace: Namespace) -> Self:
        """A graph that begins where the path has led to `namespace`."""
        graph = cls()
        graph.nodes = {node.id: node for node in nodes}
        graph.summaries = dict(namespace.variables)
        graph._entries = {key: entry for key, entry in _entries_in(namespace.manifest).items() if key in current}
        for key, version in current.items():
            graph._make_current(key, version)
        return graph

    # What `Access` asks of the state before a cell

    def __contains__(self, key: str) -> bool:
        return key in self.current

    def variables(self) -> Iterable[str]:
        return self.summaries

    def files(self) -> Collection[str]:
        return self._files

    def looks_up(self, key: str) -> Iterable[str]:
        return self.current[key].write.looks_up if key in self.current else ()

    def ambient(self) -> Iterable[str]:
        return (name for names in self._ambient.values() for name in names)

    def sharing(self, name: str) -> Iterable[str]:
        return self._entries[name].listed("names") if name in self._entries else ()

    def texts(self, name: str) -> Iterable[str]:
        summary, cell = self.summaries.get(name), self.current[name].node.cell
        if summary is None or not _HOLDS_TEXT.fullmatch(summary.type):
            return ()
        statements = parsed(cell.started.code).statements if cell and not summary.whole else ()
        return (summary.preview, *(text for one in statements if name in one.names.binds for text in one.names.texts))

    # Working out what a cell read

    def dependencies_of(self, code: str, finished: CellFinished) -> Dependencies:
        """For a cell that has just run from the end of the path."""
        commit = finished.commit or Commit()
        entries = _entries_in(commit.delta)
        changed = {name for name, summary in commit.variables.items() if summary}
        changed |= {name for name, entry in entries.items() if entry.listed("steps") or ":" in name}
        access = Access(code, self, changed)
        if finished.commit and not finished.output.error:
            # An assignment of the value that a name already had still says where that value now comes from.
            changed |= {name for name in access.bound if name in self.summaries and name not in commit.variables}
            changed |= {key for key in access.assigned if key.startswith(FILE_PREFIX) and key in self.current}
        writes = {key: self._write(key, code, access, commit, entries.get(key)) for key in sorted(changed)}
        output = finished.output
        for key, happened in ((ANSWER, finished.answer), (OUTPUT, output.stdout or output.value or output.images)):
            if happened:
                flow = access.flows.get(key) or access.whole()
                writes[key] = Write(sources=_sources(key, flow), uses=self._uses(key, flow, access))
        reads = {key: self.current[key].node.id for key in sorted(access.reads)}
        return Dependencies(reads=reads, writes=writes)

    def _write(self, key: str, code: str, access: Access, commit: Commit, entry: Entry | None) -> Write:
        flow, entry = access.flows.get(key) or Flow(), entry or self._entries.get(key)
        now, before = commit.variables.get(key), self.summaries.get(key)
        looks_up = set(entry.listed("classes") if entry else ())
        is_new_class = (
            key.startswith("class:") and key not in self
        )  # Its variable and its instances lead to its globals.
        if entry and any(map(entry.listed, ("sources", "classes", "steps"))) and not is_new_class:
            looks_up |= {name for name in flow.looks_up if not name.startswith(FILE_PREFIX)}
        if (summary := now or before) and not _WHOLLY_READ.fullmatch(summary.type):
            looks_up |= {name for name in flow.looks_up if name.startswith(FILE_PREFIX)}
        if key in self.current and ":" not in key and before:
            cell = self.current[key].node.cell
            # Using an object can fill its caches, and that changes nothing of what it holds.
            is_cache = key in access.consumed and before == now and not _WHOLLY_READ.fullmatch(before.type)
            is_cache = is_cache and not re.search(r"\.(partial_)?fit|\.execute", code)
            minor = (
                now is None
                or is_cache
                or changes_nothing_used(key, code, cell.started.code if cell else "", before, now)
            )
        else:
            minor = key.startswith(FILE_PREFIX) and key not in commit.delta
        return Write(
            sources=_sources(key, flow),
            uses=() if key in access.consumed else self._uses(key, flow, access),
            looks_up=tuple(sorted(looks_up - {key})),
            minor=minor,
        )

    def _uses(self, key: str, flow: Flow, access: Access) -> tuple[str, ...]:
        """What a cell changes without naming it as a target, such as a generator that it draws from, is left out."""
        drawn = {
            name for name in flow.uses & access.consumed if getattr(self.summaries.get(name), "type", "") != "function"
        }
        return tuple(sorted(name for name in flow.uses - drawn if name != key and _can_outdate(name))[:_MOST_SOURCES])

    # The fold

    def apply(self, event: LoggedEvent, history: PathHistory) -> None:
        match event:
            case InputAdded():
                node = self._node(event)
                self._replace({FILE_PREFIX + event.name: Version(FILE_PREFIX + event.name, node, _PLAIN, event.digest)})
            case Assigned():
                writes = dict.fromkeys((name for name, now in event.commit.variables.items() if now), _PLAIN)
                self._commit(self._node(event), writes, event.commit)
            case CellFinished():
                self._close_cell(history.cells[event.cell])
            case Noticed():
                for name in event.lost:
                    self._forget(name)

    def _node(self, step: CellRecord | Assigned | InputAdded) -> StepNode:
        node = StepNode(len(self.nodes), step)
        self.nodes[node.id] = node
        return node

    def _close_cell(self, cell: CellRecord) -> None:
        # The first release logged no reads.
        logged = cell.finished.dependencies or self.dependencies_of(cell.started.code, cell.finished)
        node = self._node(cell)
        node.reads = {key: self.current[key] for key in logged.reads if key in self.current}
        used = {key for write in logged.writes.values() for key in write.sources}
        node.used_stale = self._reasons(version for key, version in node.reads.items() if key in used)
        self._commit(node, logged.writes, cell.finished.commit or Commit())
        if cell.finished.commit and cell.finished.output.value and LAST_VALUE not in self.summaries:
            self.current[LAST_VALUE] = node.writes[OUTPUT]

    def _commit(self, node: StepNode, writes: dict[str, Write], commit: Commit) -> None:
        entries = _entries_in(commit.delta)
        new = {key: Version(key, node, write, _mark(entries.get(key)) or node.id) for key, write in writes.items()}
        marked = self._replace(new)
        for key, summary in commit.variables.items():
            if summary:
                self.summaries[key] = summary
            else:
                self._forget(key)
        for key in (key for key, entry in commit.delta.items() if entry is None and not key.startswith("var:")):
            self._forget(key)
        self._entries |= entries
        node.made_stale = self._reasons(marked)

    def _replace(self, new: dict[str, Version]) -> set[Version]:
        """Make these versions current, and return those that this makes stale."""
        marked: set[Version] = set()
        for key, version in new.items():
            old = self.current.get(key)
            if old is None or old.key != key or not _can_outdate(key):
                continue
            if version.write.minor or version.mark == old.mark:
                version.mark, version.earlier = old.mark, old
            elif old.dependents or old.earlier:
                outdated = outdate(old)
                spare(outdated, version, version.sources())
                version.node.outdated[key] = list(outdated)
                marked |= outdated
        for key, version in new.items():
            self._link(version, new)
            version.node.writes[key] = version
            if not key.startswith(":"):
                self._make_current(key, version)
        return marked

    def _make_current(self, key: str, version: Version) -> None:
        self.current[key] = version
        if key.startswith(FILE_PREFIX):
            self._files.add(key.removeprefix(FILE_PREFIX))
        elif key.startswith("state:") and key not in GENERATORS:
            self.settings.append(version)
            self._ambient[key] = version.write.looks_up

    def _link(self, version: Version, new: dict[str, Version]) -> None:
        cell, write = version.node.cell, version.write
        version.flaw = cell.started.outdated if cell else ""
        for source in version.sources():
            if source.key == version.key or source.key in write.uses or source.key == OUTPUT:
                version.inherit(source)
        if version.key in write.sources:
            # What changed with it, as an alias does, is no newer than it is.
            version.causes = {key: mark for key, mark in version.causes.items() if key not in new}
        for key in write.uses:
            if key in new:
                new[key].dependents.append(version)

    def _forget(self, key: str) -> None:
        for table in (self.current, self.summaries, self._entries, self._ambient):
            table.pop(key, None)
        if key.startswith(FILE_PREFIX):
            self._files.discard(key.removeprefix(FILE_PREFIX))

    def take_back_to(self, earlier: "Graph") -> None:
        """Undo what later steps did to the versions that this graph shares with an earlier copy of it."""
        for node in takewhile(lambda node: node.position >= len(earlier.nodes), reversed(self.nodes.values())):
            for key, versions in node.outdated.items():
                for version in versions:
                    del version.causes[key]
            for source in node.reads.values():
                while source.dependents and source.dependents[-1].node is node:
                    source.dependents.pop()

    # What is stale

    def stale(self) -> dict[str, str]:
        """Each stale variable, with the reason."""
        return self._reasons(self.current[name] for name in self.summaries if name in self.current)

    def stale_behind(self, versions: Iterable[Version]) -> dict[str, str]:
        """The stale variables that these versions were computed from."""
        found = [version for version in versions if self.reason(version)]
        seen = {None, *found}
        for version in found:
            behind = dict.fromkeys([*version.sources(), *(version.node.writes.get(key) for key in version.write.uses)])
            found += [one for one in behind if one and one not in seen and self.reason(one)]
            seen.update(behind)
        return {version.key: self.reason(version) for version in found if ":" not in version.key}

    def changed_behind(self, versions: Iterable[Version]) -> list[str]:
        """The keys that have changed since these versions were computed from them."""
        causes = (cause for version in versions for cause in version.causes.items())
        return list(
            dict.fromkeys(key for key, mark in causes if key in self.current and self.current[key].mark != mark)
        )

    def reason(self, version: Version) -> str:
        """Why a version is stale; empty if it is not. A change that was taken back does not count."""
        if changed := self.changed_behind([version]):
            return f"it came from an older {' and '.join(f'`{key.removeprefix(FILE_PREFIX)}`' for key in changed[:3])}"
        return version.flaw

    def _reasons(self, versions: Iterable[Version]) -> dict[str, str]:
        """For those of the versions that are stale and are a variable's present value."""
        suspects = (one for one in versions if (one.causes or one.flaw) and self.current.get(one.key) is one)
        ordered = sorted(suspects, key=lambda one: (one.node.position, one.key))
        return {one.key: reason for one in ordered if one.key in self.summaries and (reason := self.reason(one))}


def _can_outdate(key: str) -> bool:
    return ":" not in key or key.startswith(FILE_PREFIX)


def _sources(key: str, flow: Flow) -> tuple[str, ...]:
    return tuple(sorted(flow.sources, key=lambda name: (name != key, name))[:_MOST_SOURCES])


def _entries_in(delta: Mapping[str, Entry | None]) -> dict[str, Entry]:
    """Each entry by the variables that it holds or, for a file or a library's state, by its key."""
    entries = {}
    for key, entry in delta.items():
        if entry and key.startswith((FILE_PREFIX, "state:")):
            entries[key] = entry
        elif entry:
            entries |= dict.fromkeys(entry.listed("names"), entry)
    return entries


def _mark(entry: Entry | None) -> str | None:
    """A digest of the stored bytes of a value that is alone in its entry."""
    if entry and len(entry.listed("names")) <= 1 and not entry.listed("steps"):
        return digest(entry.inline, "".join(entry.chunks))
    return None
