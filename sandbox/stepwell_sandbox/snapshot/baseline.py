"""The namespace as it was at the last commit: its groups of variables, and their entries."""

import builtins
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwell_sandbox.snapshot.chunks import ChunkSender, digest_of, inline_entry
from stepwell_sandbox.snapshot.class_registry import is_class_key
from stepwell_sandbox.snapshot.contract import Entry
from stepwell_sandbox.snapshot.entries import Pickled, dump
from stepwell_sandbox.snapshot.name_use import NameUse, reference_counts
from stepwell_sandbox.snapshot.object_graph import find_clusters
from stepwell_sandbox.snapshot.pickling import SnapshotContext
from stepwell_sandbox.snapshot.reducers import handles
from stepwell_sandbox.snapshot.traits import Cluster, Traits

VARIABLE, LIVE = "var:", "live:"
_STEPS_PER_ENTRY = 64
_MEMBER_BUDGET_BYTES = 16 << 20


@dataclass(eq=False)
class Group:
    """Names whose values share objects. They are checked and saved together."""

    names: list[str]
    traits: Traits | None = None
    """`None` if the group was loaded and no cell has used it since."""
    marks: dict[int, int] = field(default_factory=dict)


@dataclass(eq=False)
class SavedEntry:
    """The picklable names of a group, and their entry."""

    entry: Entry
    digest: str | None = None
    """The digest of the objects in memory. After a load, they may pickle to other bytes than the entry's."""
    members: dict[str, str] = field(default_factory=dict)
    """The digest of each value by itself, which tells which of them changed."""

    @property
    def names(self) -> list[str]:
        names: list[str] = self.entry["meta"]["names"]
        return names

    @property
    def key(self) -> str:
        return entry_key(self.names)

    def matches(self, digest: str) -> bool:
        return digest == self.digest or digest == digest_of(self.entry)

    def member_matches(self, name: str, digest: str | None) -> bool:
        return digest is not None and (
            self.members.get(name) == digest or (len(self.names) == 1 and self.matches(digest))
        )


def entry_key(names: Sequence[str]) -> str:
    return names[0] if is_class_key(names[0]) else VARIABLE + names[0]


def live_entries(name: str, steps: list[str]) -> dict[str, Entry]:
    """List the steps that made or used an unpicklable value, in pages, so that one more costs little."""
    return {
        f"{LIVE}{page}:{name}": inline_entry(names=[name], steps=steps[at : at + _STEPS_PER_ENTRY])
        for page, at in enumerate(range(0, len(steps), _STEPS_PER_ENTRY))
    }


class Baseline:
    def __init__(self, context: SnapshotContext) -> None:
        self.context = context
        self.scope = vars(context.module)
        self.ids: dict[str, int] = {}
        """The id of each variable's value. A reference would keep a deleted value alive until the cell ends."""
        self.held: dict[str, object] = {}
        """The values that undo could not, or need not, load again."""
        self.groups: dict[str, Group] = {}
        self.saved: dict[str, SavedEntry] = {}
        self.live: dict[str, list[str]] = {}
        """The steps that made or used each unpicklable value, whether or not the value is in memory."""
        self.undone: dict[str, list[str]] = {}
        """The failed steps that used each unpicklable value. The next commit adds them to `live`."""
        self.rebuilt: set[str] = set()
        """The names that a snapshot lists as unpicklable, though this version could save their rebuilt values."""
        self.broken: dict[str, str] = {}
        """The names whose entry did not load, with its key."""
        self.state: dict[str, Entry] = {}
        """The entries of modules, patches and DuckDB's default connection, which may need classes too."""
        self.exposed: set[Group] = set()
        self.sharing: set[Group] = set()
        """The groups that may use the same memory as another."""
        self._holds: Counter[int] = Counter()
        self.unowned = NameUse()
        """The names used by classes and functions that no variable holds, such as callbacks."""
        self._unowned_stale = False
        self.lost_definitions = False
        """Whether a group that held a class or a function has gone since unused ones were last dropped."""

    def built_in(self) -> dict[str, Any]:
        shared = self.scope.get("__builtins__", builtins)
        return shared if isinstance(shared, dict) else vars(shared)

    def is_bound(self, name: str) -> bool:
        return name in (self.context.registry.by_key if is_class_key(name) else self.scope)

    def value(self, name: str) -> Any:
        return self.context.registry.by_key[name] if is_class_key(name) else self.scope[name]

    def related_live(self, groups: Iterable[Group]) -> list[str]:
        """List the unpicklable values in `groups`, and those derived from the same cell, such as cursors."""
        origins = {self.live[name][0] for group in groups for name in group.names if name in self.live}
        return [n for n, steps in self.live.items() if steps[0] in origins and n in self.groups] if origins else []

    def history(self, name: str) -> list[str]:
        return [*self.live[name], *self.undone.get(name, ())]

    def saved_in(self, names: Iterable[str]) -> list[SavedEntry]:
        return list(dict.fromkeys(self.saved[name] for name in names if name in self.saved))

    def dump(self, names: Sequence[str], traits: Traits, sender: ChunkSender | None = None) -> Pickled:
        values = {name: self.value(name) for name in names}
        return dump(self.context, values, sender, traits)

    def digest(self, names: Sequence[str], traits: Traits) -> str | None:
        try:
            return self.dump(names, traits).writer.digest()
        except Exception:
            return None

    def member_digests(self, saved: SavedEntry, traits: Traits, needed: frozenset[str]) -> dict[str, str]:
        """Hash each variable by itself, or only the `needed` ones if that would cost too much."""
        names = saved.names
        if len(names) == 1 and not traits.views and not any(traits.shared.values()):
            return {names[0]: saved.digest} if saved.digest else {}
        count = len({id(self.value(name)) for name in names})
        cheap = count <= 4 or count * saved.entry["size"] <= _MEMBER_BUDGET_BYTES
        alone = traits.alone()
        by_value: dict[tuple[int, bool], str | None] = {}
        digests = {}
        for name in names if cheap else needed.intersection(names):
            value = id(self.value(name)), is_class_key(name)
            if value not in by_value:
                by_value[value] = self.digest([name], alone)
            if digest := by_value[value]:
                digests[name] = digest
        return digests

    def prepare(self, group: Group, readonly: frozenset[str], *, constants: bool = False) -> Traits:
        """Record a loaded group's traits and digest before a step can change the group."""
        if group.traits is None:
            self._fill_in(group)
        traits = group.traits or Traits(mutable=True)
        if traits.mutable or constants:
            for saved in self.saved_in(group.names):
                unknown = saved.digest is None or readonly.intersection(saved.names) - saved.members.keys()
                if unknown and self._still_bound(saved.names):
                    digest = self.digest(saved.names, traits)
                    saved.members = self.member_digests(SavedEntry(saved.entry, digest), traits, readonly)
                    saved.digest = digest
        return traits

    def _fill_in(self, group: Group) -> None:
        """Walk a loaded group, unless one of its names has been rebound already."""
        if self._still_bound(group.names):
            names = [name for name in group.names if self.is_bound(name)]
            (cluster,) = find_clusters(self.context, names, self.held, together=[names])
            self.add(cluster, group)

    def _still_bound(self, names: Iterable[str]) -> bool:
        return all(self.ids.get(name) == id(self.scope.get(name)) for name in variables(names))

    def regroup(self, names: Sequence[str]) -> None:
        """Group these names again, keeping each entry within one group."""
        together = [saved.names for saved in self.saved_in(names)]
        for cluster in find_clusters(self.context, names, self.held, together=together):
            self.add(cluster)

    def add(self, cluster: Cluster, group: Group | None = None) -> None:
        group = group or Group(cluster.names)
        traits = cluster.traits
        self._bind(group)
        for name in variables(group.names):
            if traits.exposed or not traits.mutable or name in self.live:
                self.held[name] = self.scope[name]
            else:
                self.held.pop(name, None)
        group.traits, group.marks = traits, handles.mark_positions(cluster.handles)
        if traits.exposed:
            self.exposed.add(group)
        if traits.memory or traits.borrows:
            self.sharing.add(group)
        if traits.holds:
            self._holds.update(traits.holds)
            self._unowned_stale = True

    def add_loaded(self, saved: SavedEntry) -> None:
        self._bind(Group(saved.names))

    def _bind(self, group: Group) -> None:
        for name in group.names:
            self.groups[name] = group
            if not is_class_key(name):
                self.ids[name] = id(self.scope[name])

    def dissolve(self, group: Group) -> None:
        self.exposed.discard(group)
        self.sharing.discard(group)
        for name in group.names:
            self.groups.pop(name, None)
        if group.traits and group.traits.holds:
            self._holds.subtract(group.traits.holds)
            for key in group.traits.holds:
                if not self._holds[key]:
                    del self._holds[key]
            self._unowned_stale = self.lost_definitions = True

    def forget(self, name: str) -> None:
        for table in (self.ids, self.held, self.saved):
            table.pop(name, None)

    def all_groups(self) -> Iterator[Group]:
        return iter(dict.fromkeys(self.groups.values()))

    def find_unowned(self, *, anew: bool) -> None:
        """Update `unowned`. Call it between steps, when the worker holds no reference to a cell's code."""
        if not (anew or self._unowned_stale):
            return
        unowned = self.context.codes.unowned(self._holds)
        ours = Counter(id(value) for value in self.held.values() if issubclass(type(value), type))
        known = self.context.registry.by_key
        counts = reference_counts(list(known.values()))
        for key, count in zip(known, counts, strict=True):
            if count > self._holds[id(known[key])] + ours[id(known[key])] + 1:
                unowned.names.add(key)
        self.unowned, self._unowned_stale = unowned, False


def variables(names: Iterable[str]) -> list[str]:
    return [name for name in names if not is_class_key(name)]
