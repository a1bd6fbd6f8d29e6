"""The groups that one step may have changed. All others are skipped, so this must err towards more."""

import builtins
from collections.abc import Iterable
from itertools import compress
from operator import ne
from types import CodeType

from stepwell_sandbox.snapshot.contract import MODULE_ATTRIBUTES
from stepwell_sandbox.snapshot.facts import Facts
from stepwell_sandbox.snapshot.ledger import Group, Ledger
from stepwell_sandbox.snapshot.reach import HARMLESS_BUILTINS, Reach, unread_names


class Touched:
    def __init__(self, ledger: Ledger, step: str, readonly: frozenset[str]) -> None:
        self._ledger = ledger
        self.step = step
        self.readonly = readonly
        self.names: set[str] = set()
        self.groups: dict[Group, Facts] = {}
        self.named: set[Group] = set()
        """Those of the groups that the step's own code leads to."""
        self.imports: set[str] = set()
        self.outward = False
        """Whether it can get past plain data, to a library's state or a file."""
        self.thorough = False
        """Whether to take nothing on trust: not even that a constant is constant."""
        self._everything = False

    def run(self, code: CodeType) -> None:
        """This code is about to run."""
        ledger = self._ledger
        reach = ledger.context.codes.reach(code)
        # To overwrite a live value is not to use it, so what takes its place does not come from it.
        replaced = reach.names & ledger.live.keys()
        if replaced:
            replaced &= unread_names(code)
            self._follow(Reach(replaced), named=False)
        self._follow(Reach(reach.names - replaced, reach.imports, reach.dynamic), named=True)
        if self.outward:
            self._follow(self._ledger.strays, named=False)
            self.include(list(self._ledger.exposed))

    def include(self, groups: Iterable[Group]) -> None:
        names = {group.names[0] for group in groups if group not in self.groups}
        if names:
            self._follow(Reach(names), named=False)

    def include_all(self) -> None:
        self.outward = self.thorough = True
        self.include(self._ledger.all_groups())

    def _follow(self, first: Reach, *, named: bool) -> None:
        ledger = self._ledger
        shared = ledger.scope.get("__builtins__", builtins)
        built_in = shared if isinstance(shared, dict) else vars(shared)
        queue = [first]
        while queue:
            reach = queue.pop()
            self.names |= reach.names
            self.imports |= reach.imports
            if reach.imports or reach.dynamic or (built_in.keys() & reach.names) - HARMLESS_BUILTINS:
                self.outward = True
            if reach.dynamic and not self._everything:
                self._everything = True
                queue.append(Reach(set(ledger.groups)))
            for name in reach.names:
                group = ledger.groups.get(name)
                if group is not None and group not in (self.named if named else self.groups):
                    facts = ledger.prepare(group, self.readonly, constants=self.thorough)
                    self.groups[group] = facts
                    if named:
                        self.named.add(group)
                    self.outward |= (
                        facts.exposed or bool(facts.packages) or any(member in ledger.live for member in group.names)
                    )
                    queue.append(facts.reach)
        self._include_sharers()

    def _include_sharers(self) -> None:
        """A write through one group shows in every other that uses the same memory."""
        ours = [facts for facts in self.groups.values() if facts.memory or facts.lends]
        if not ours or self._everything:
            return
        memory = set().union(*(facts.memory for facts in ours))
        lends = any(facts.lends and group in self.named for group, facts in self.groups.items())
        self.include(
            group
            for group in self._ledger.sharing
            if (facts := group.facts) and (not memory.isdisjoint(facts.memory) or (lends and facts.borrows))
        )

    def rebound(self) -> tuple[list[str], list[str]]:
        """The variables that were bound to another object or are new, and those that are gone."""
        scope, ids = self._ledger.scope, self._ledger.ids
        if self.outward:
            bound = list(compress(scope, map(ne, map(ids.get, scope), map(id, scope.values()))))
            gone = sorted(ids.keys() - scope.keys())
        else:
            bound = [name for name in self.names if name in scope and ids.get(name) != id(scope[name])]
            gone = sorted(name for name in self.names if name in ids and name not in scope)
            if len(bound) > 1:
                bound = list(filter(set(bound).__contains__, scope))
        bound = [name for name in bound if isinstance(name, str) and ":" not in name and name not in MODULE_ATTRIBUTES]
        groups = self._ledger.groups
        self.include(groups[name] for name in bound + gone if name in groups)
        return bound, gone

    def suspects(self, rebound: Iterable[str]) -> list[Group]:
        """The groups that must be looked at. A constant that is still bound need not be."""
        moved = set(rebound)
        return [
            group
            for group, facts in self.groups.items()
            if facts.mutable or self.thorough or any(name in moved or name in self._ledger.live for name in group.names)
        ]
