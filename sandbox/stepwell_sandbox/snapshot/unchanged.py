"""Applies the rules of `cell_effects` to the large plain values that a cell names."""

import ast
import linecache
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepwell_sandbox.snapshot.baseline import Baseline, Group
from stepwell_sandbox.snapshot.cell_effects import effects, only_appended
from stepwell_sandbox.snapshot.long_collections import CollectionScan, long_collections
from stepwell_sandbox.snapshot.traits import Cluster, Traits
from stepwell_sandbox.snapshot.type_checks import ATOMS

WORTH_PROVING_BYTES = 32 << 10
_RECEIVER_TYPES = ATOMS | {list, dict, set, bytearray, tuple, frozenset}


@dataclass
class Unchanged:
    """What a cell has been shown not to change."""

    groups: set[Group] = field(default_factory=set)
    """Nothing in these changes, though the cell may make another variable refer into one."""
    _collections: list[tuple[Any, CollectionScan]] = field(default_factory=list)
    _scans: dict[int, CollectionScan] = field(default_factory=dict)

    def keep(self, collection: object, scan: CollectionScan) -> None:
        # The reference stops another object from taking the collection's id while the cell runs.
        self._collections.append((collection, scan))

    def withdraw_for(self, clusters: list[Cluster]) -> bool:
        """An object with a holder that the walk did not meet may be inside one of the groups, so none is spared."""
        is_needed = bool(self.groups) and any(cluster.traits.exposed for cluster in clusters)
        if is_needed:
            self.groups.clear()
        return is_needed

    def scans(self) -> dict[int, CollectionScan]:
        """After the cell, return by id the scans of the long collections that can at most have grown."""
        self._scans |= {id(collection): scan for collection, scan in self._collections}
        self._collections.clear()
        return self._scans


def find_unchanged(baseline: Baseline, filename: str, named: Mapping[Group, Traits], indirect: Set[str]) -> Unchanged:
    """Call this before the cell runs. `indirect` has the names used by functions that the cell may call."""
    result = Unchanged()
    plain = {group: traits for group, traits in named.items() if traits.plain and not traits.exposed}
    sizes = (saved.entry["size"] for group in plain if plain[group].mutable for saved in baseline.saved_in(group.names))
    if sum(sizes) < WORTH_PROVING_BYTES:
        return result
    try:
        tree = ast.parse("".join(linecache.getlines(filename)) or "unknown source")
    except (SyntaxError, ValueError, RecursionError):
        return result
    scope = baseline.scope
    found = effects(tree, scope, baseline.built_in()) if len(plain) == len(named) else None
    receivers = {name: scope[name] for name in found.appended | found.mutated if name in scope} if found else {}
    if found is None or not _RECEIVER_TYPES.issuperset(map(type, receivers.values())):
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | set(indirect)
        safe = (
            set() if "len" in scope or _has_modules(baseline.context.workspace) else only_appended(tree) - set(indirect)
        )
        for group, traits in plain.items():
            names = used.intersection(group.names)
            lists = {id(scope[name]): scope[name] for name in names & safe if type(scope[name]) is list}
            if len(lists) == 1 and names <= safe and all(id(scope[name]) in lists for name in names):
                for key in lists.keys() & traits.shared.keys():
                    result.keep(lists[key], traits.scans[key])
        return result
    changed = set(map(id, receivers.values()))
    reordered = {id(value) for name, value in receivers.items() if name in found.mutated or type(value) is not list}
    for group, traits in plain.items():
        if (found.bound | receivers.keys()).isdisjoint(group.names):
            result.groups.add(group)
        for collection in long_collections({name: scope[name] for name in group.names if name not in found.bound}):
            shared = traits.shared.get(id(collection))
            if shared is not None and id(collection) not in reordered and all(map(changed.isdisjoint, shared.values())):
                result.keep(collection, traits.scans[id(collection)])
    return result


def _has_modules(workspace: str) -> bool:
    """Whether cells have written a module, whose functions can reach any variable through `__main__`."""
    return any(any(Path(workspace).glob(pattern)) for pattern in ("*.py", "*/__init__.py"))
