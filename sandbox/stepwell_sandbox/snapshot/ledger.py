"""What was true of the namespace at the last commit: its groups, and the entries that hold them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwell_sandbox.snapshot import handles
from stepwell_sandbox.snapshot.chunks import Shelf, digest_of, inline_entry
from stepwell_sandbox.snapshot.classes import is_class_key
from stepwell_sandbox.snapshot.contract import Entry
from stepwell_sandbox.snapshot.facts import Cluster, Facts
from stepwell_sandbox.snapshot.pickling import Context, Dump, dump
from stepwell_sandbox.snapshot.reach import Reach, references
from stepwell_sandbox.snapshot.survey import survey

VARIABLE, LIVE = "var:", "live:"
_STEPS_PER_ENTRY = 64
_MEMBER_BUDGET_BYTES = 16 << 20


@dataclass(eq=False)
class Group:
    """Names whose values share objects. They are looked at together."""

    names: list[str]
    facts: Facts | None = None
    """`None` for plain data that was loaded and has not been needed since."""
    marks: dict[int, int] = field(default_factory=dict)


@dataclass(eq=False)
class Saved:
    """The picklable names of a group, and their entry."""

    entry: Entry
    digest: str | None = None
    """Of the objects now in memory. After a load their pickle need not be the entry's, byte for byte."""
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
    """The steps that an unpicklable value came from, in pages, so that one more step costs little."""
    return {
        f"{LIVE}{page}:{name}": inline_entry(names=[name], steps=steps[at : at + _STEPS_PER_ENTRY])
        for page, at in enumerate(range(0, len(steps), _STEPS_PER_ENTRY))
    }


class Ledger:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.scope = vars(context.module)
        self.ids: dict[str, int] = {}
        """Of each variable's value. A reference would keep a deleted value alive until the cell ends."""
        self.held: dict[str, object] = {}
        """The values that undo could not, or need not, load again."""
        self.groups: dict[str, Group] = {}
        self.saved: dict[str, Saved] = {}
        self.live: dict[str, list[str]] = {}
        """The steps behind each unpicklable value, whether or not it is alive."""
        self.undone: dict[str, list[str]] = {}
        """The failed steps that have used each of those since. They join its steps at the next commit."""
        self.broken: dict[str, str] = {}
        """The names whose entry did not load, with its key."""
        self.exposed: set[Group] = set()
        self.sharing: set[Group] = set()
        """The groups that may use the same memory as another."""
        self._holds: Counter[int] = Counter()
        self.strays = Reach()
        """What is reached by the classes and functions that something other than a variable holds."""
        self._strays_stale = False
        self.lost_definitions = False
        """Whether a group that held a class or a function has gone since unused ones were last dropped."""

    def is_bound(self, name: str) -> bool:
        return name in (self.context.registry.by_key if is_class_key(name) else self.scope)

    def value(self, name: str) -> Any:
        return self.context.registry.by_key[name] if is_class_key(name) else self.scope[name]

    def live_kin(self, groups: Iterable[Group]) -> list[str]:
        """The live values in `groups`, and those of the same origin: no survey sees a cursor act on its connection."""
        origins = {self.live[name][0] for group in groups for name in group.names if name in self.live}
        return [n for n, steps in self.live.items() if steps[0] in origins and n in self.groups] if origins else []

    def history(self, name: str) -> list[str]:
        return [*self.live[name], *self.undone.get(name, ())]

    def saved_in(self, names: Iterable[str]) -> list[Saved]:
        return list(dict.fromkeys(self.saved[name] for name in names if name in self.saved))

    def dump(self, names: Sequence[str], facts: Facts, shelf: Shelf | None = None) -> Dump:
        values = {name: self.value(name) for name in names}
        return dump(self.context, values, shelf, views=facts.views, namespaces=facts.namespaces)

    def digest(self, names: Sequence[str], facts: Facts) -> str | None:
        try:
            return self.dump(names, facts).packer.digest()
        except Exception:
            return None

    def member_digests(self, saved: Saved, facts: Facts, needed: frozenset[str]) -> dict[str, str]:
        """Empty, but for the `needed` names, if pickling each by itself would cost too much."""
        names = saved.names
        if len(names) == 1 and not facts.views:
            return {names[0]: saved.digest} if saved.digest else {}
        count = len({id(self.value(name)) for name in names})
        cheap = count <= 4 or count * saved.entry["size"] <= _MEMBER_BUDGET_BYTES
        alone = Facts(namespaces=facts.namespaces)
        by_value: dict[tuple[int, bool], str | None] = {}
        digests = {}
        for name in names if cheap else needed.intersection(names):
            value = id(self.value(name)), is_class_key(name)
            if value not in by_value:
                by_value[value] = self.digest([name], alone)
            if digest := by_value[value]:
                digests[name] = digest
        return digests

    def prepare(self, group: Group, readonly: frozenset[str], *, constants: bool = False) -> Facts:
        """Before a step can change a group that was loaded, take note of how it is."""
        if group.facts is None:
            self._fill_in(group)
        facts = group.facts or Facts(mutable=True)
        if facts.mutable or constants:
            for saved in self.saved_in(group.names):
                unknown = saved.digest is None or readonly.intersection(saved.names) - saved.members.keys()
                if unknown and self._still_bound(saved.names):
                    digest = self.digest(saved.names, facts)
                    saved.members = self.member_digests(Saved(saved.entry, digest), facts, readonly)
                    saved.digest = digest
        return facts

    def _fill_in(self, group: Group) -> None:
        """Survey a group that was loaded, unless it is too late to see it as it was."""
        if self._still_bound(group.names):
            names = [name for name in group.names if self.is_bound(name)]
            (cluster,) = survey(self.context, names, self.held, together=[names])
            self.add(cluster, group)

    def _still_bound(self, names: Iterable[str]) -> bool:
        return all(self.ids.get(name) == id(self.scope.get(name)) for name in variables(names))

    def regroup(self, names: Sequence[str]) -> None:
        """Survey these names afresh, keeping each entry within one group."""
        together = [saved.names for saved in self.saved_in(names)]
        for cluster in survey(self.context, names, self.held, together=together):
            self.add(cluster)

    def add(self, cluster: Cluster, group: Group | None = None) -> None:
        group = group or Group(cluster.names)
        facts = cluster.facts
        self._bind(group)
        for name in variables(group.names):
            if facts.exposed or not facts.mutable or name in self.live:
                self.held[name] = self.scope[name]
            else:
                self.held.pop(name, None)
        group.facts, group.marks = facts, handles.settle(cluster.handles)
        if facts.exposed:
            self.exposed.add(group)
        if facts.memory or facts.borrows:
            self.sharing.add(group)
        if facts.holds:
            self._holds.update(facts.holds)
            self._strays_stale = True

    def add_loaded(self, saved: Saved) -> None:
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
        if group.facts and group.facts.holds:
            self._holds.subtract(group.facts.holds)
            for key in group.facts.holds:
                if not self._holds[key]:
                    del self._holds[key]
            self._strays_stale = self.lost_definitions = True

    def forget(self, name: str) -> None:
        for table in (self.ids, self.held, self.saved):
            table.pop(name, None)

    def all_groups(self) -> Iterator[Group]:
        return iter(dict.fromkeys(self.groups.values()))

    def find_strays(self, *, anew: bool) -> None:
        """Call this between steps, when nothing of ours refers to a cell's classes or code."""
        if not (anew or self._strays_stale):
            return
        strays = self.context.codes.strays(self._holds)
        ours = Counter(id(value) for value in self.held.values() if issubclass(type(value), type))
        known = self.context.registry.by_key
        counts = references(list(known.values()))
        for key, count in zip(known, counts, strict=True):
            if count > self._holds[id(known[key])] + ours[id(known[key])] + 1:
                strays.names.add(key)
        self.strays, self._strays_stale = strays, False


def variables(names: Iterable[str]) -> list[str]:
    return [name for name in names if not is_class_key(name)]
