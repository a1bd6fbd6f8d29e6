"""Finds the groups that one step may have changed. All others are skipped, so it must err towards more."""

from collections.abc import Iterable, Set
from itertools import compress
from operator import ne
from types import CodeType

from stepwell_sandbox.snapshot.baseline import Baseline, Group
from stepwell_sandbox.snapshot.contract import MODULE_ATTRIBUTES
from stepwell_sandbox.snapshot.name_use import HARMLESS_BUILTINS, NameUse, unread_names
from stepwell_sandbox.snapshot.traits import Traits
from stepwell_sandbox.snapshot.unchanged import Unchanged, find_unchanged


class Touched:
    def __init__(self, baseline: Baseline, step: str, readonly: frozenset[str]) -> None:
        self._baseline = baseline
        self.step = step
        self.readonly = readonly
        self.names: set[str] = set()
        self.groups: dict[Group, Traits] = {}
        self.named: set[Group] = set()
        """The groups that the step's own code uses, directly or through functions."""
        self.imports: set[str] = set()
        self.outward = False
        """Whether the step can use more than plain data: a library's state, or a file."""
        self.thorough = False
        """Whether immutable values are checked too."""
        self.stores: set[tuple[str, ...]] = set()
        self.unchanged = Unchanged()
        self._everything = False
        self._files: set[str] = set()

    def run(self, code: CodeType) -> None:
        """Note what this code can use, before it runs."""
        baseline = self._baseline
        uses = baseline.context.codes.name_use(code)
        # To overwrite a live value is not to use it, so what takes its place does not come from it.
        replaced = uses.names & baseline.live.keys()
        if replaced:
            replaced &= unread_names(code)
            self._follow(NameUse(replaced), named=False)
        self._follow(NameUse(uses.names - replaced, uses.imports, uses.dynamic), named=True)
        if self.outward:
            self._follow(self._baseline.unowned, named=False)
            self.include(list(self._baseline.exposed))
        self.stores |= uses.stores
        self._files.add(code.co_filename)
        self.unchanged = Unchanged()
        if len(self._files) == 1 and not self._everything:
            indirect = baseline.unowned.names.union(*(traits.uses.names for traits in self.groups.values()))
            named = {group: self.groups[group] for group in self.named}
            self.unchanged = find_unchanged(baseline, code.co_filename, named, indirect)

    def may_use(self, libraries: Set[str]) -> bool:
        """Whether the step imports one of these top-level modules, or names a variable that refers to one."""
        imported = {name.partition(".")[0] for name in self.imports}
        referred = (self.groups[group].modules for group in self.named)
        return self.thorough or self._everything or not libraries.isdisjoint(imported.union(*referred))

    def include(self, groups: Iterable[Group]) -> None:
        names = {group.names[0] for group in groups if group not in self.groups}
        if names:
            self._follow(NameUse(names), named=False)

    def include_all(self) -> None:
        self.outward = self.thorough = True
        self.include(self._baseline.all_groups())

    def _follow(self, first: NameUse, *, named: bool) -> None:
        baseline = self._baseline
        built_in = baseline.built_in()
        queue = [first]
        while queue:
            uses = queue.pop()
            self.names |= uses.names
            self.imports |= uses.imports
            self.stores |= uses.stores
            if uses.imports or uses.dynamic or (built_in.keys() & uses.names) - HARMLESS_BUILTINS:
                self.outward = True
            if uses.dynamic and not self._everything:
                self._everything = True
                queue.append(NameUse(set(baseline.groups)))
            for name in uses.names:
                group = baseline.groups.get(name)
                if group is not None and group not in (self.named if named else self.groups):
                    traits = baseline.prepare(group, self.readonly, constants=self.thorough)
                    self.groups[group] = traits
                    if named:
                        self.named.add(group)
                    live = any(member in baseline.live for member in group.names)
                    self.outward |= traits.exposed or bool(traits.packages) or live
                    queue.append(traits.uses)
        self._include_sharers()

    def _include_sharers(self) -> None:
        """A write through one group shows in every other that uses the same memory."""
        ours = [traits for traits in self.groups.values() if traits.memory or traits.lends]
        if not ours or self._everything:
            return
        memory = set().union(*(traits.memory for traits in ours))
        lends = any(traits.lends and group in self.named for group, traits in self.groups.items())
        self.include(
            group
            for group in self._baseline.sharing
            if (traits := group.traits) and (not memory.isdisjoint(traits.memory) or (lends and traits.borrows))
        )

    def rebound(self) -> tuple[list[str], list[str]]:
        """List the variables that were bound to another object or are new, and those that are gone."""
        scope, ids = self._baseline.scope, self._baseline.ids
        if self.outward:
            bound = list(compress(scope, map(ne, map(ids.get, scope), map(id, scope.values()))))
            gone = sorted(ids.keys() - scope.keys())
        else:
            bound = [name for name in self.names if name in scope and ids.get(name) != id(scope[name])]
            gone = sorted(name for name in self.names if name in ids and name not in scope)
            if len(bound) > 1:
                bound = list(filter(set(bound).__contains__, scope))
        bound = [name for name in bound if isinstance(name, str) and ":" not in name and name not in MODULE_ATTRIBUTES]
        groups = self._baseline.groups
        self.include(groups[name] for name in bound + gone if name in groups)
        return bound, gone

    def suspects(self, rebound: Iterable[str]) -> list[Group]:
        """List the groups to check, which leaves out immutable values that are still bound."""
        moved = {*rebound, *self._baseline.live}
        return [
            group
            for group, traits in self.groups.items()
            if (traits.mutable and group not in self.unchanged.groups)
            or self.thorough
            or not moved.isdisjoint(group.names)
        ]
