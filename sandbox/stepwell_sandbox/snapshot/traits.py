"""What the graph walk finds out about variables that share objects."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from stepwell_sandbox.snapshot.long_collections import CollectionScan
from stepwell_sandbox.snapshot.name_use import NameUse

# Objects of these libraries can use an array's memory without the walk seeing it.
_BORROWERS = frozenset({"pyarrow", "polars", "torch"})


@dataclass
class Traits:
    uses: NameUse = field(default_factory=NameUse)
    """The names that the group's functions use, and the keys of its classes."""
    holds: Counter[int] = field(default_factory=Counter)
    """The group's references to classes and code from cells, by id."""
    memory: set[int] = field(default_factory=set)
    """Ids of memory that another group may share."""
    views: set[int] = field(default_factory=set)
    """Ids of arrays whose memory several of the group's arrays use."""
    packages: set[str] = field(default_factory=set)
    """The libraries whose objects the group holds, other than plain data."""
    modules: set[str] = field(default_factory=set)
    """The top-level modules whose functions, classes or submodules the group refers to."""
    scans: dict[int, CollectionScan] = field(default_factory=dict)
    """The group's long collections of plain data, by id."""
    shared: dict[int, dict[int, set[int]]] = field(default_factory=dict)
    """For each of those that is saved in segments, the ids of its containers that other values hold, by block."""
    mutable: bool = False
    plain: bool = False
    """Whether the group is only built-in containers and immutable values."""
    sets: bool = False
    exposed: bool = False
    namespaces: bool = False
    """Whether the group holds the dictionary of a module."""

    @property
    def borrows(self) -> bool:
        return not _BORROWERS.isdisjoint(self.packages)

    @property
    def lends(self) -> bool:
        return (self.exposed and bool(self.memory)) or "torch" in self.packages

    def alone(self) -> "Traits":
        """The traits with which to hash one variable, so that its aliases make no difference."""
        shared: dict[int, dict[int, set[int]]] = {key: {} for key in self.scans}
        return Traits(scans=self.scans, shared=shared, sets=self.sets, namespaces=self.namespaces)

    def update(self, other: "Traits") -> None:
        self.uses.update(other.uses)
        self.holds.update(other.holds)
        self.memory |= other.memory
        self.views |= other.views
        self.packages |= other.packages
        self.modules |= other.modules
        self.scans |= other.scans
        self.shared |= other.shared
        self.mutable |= other.mutable
        self.plain &= other.plain
        self.sets |= other.sets
        self.exposed |= other.exposed
        self.namespaces |= other.namespaces


@dataclass
class Cluster:
    """Variables and classes that share objects."""

    names: list[str]
    traits: Traits = field(default_factory=Traits)
    handles: list[Any] = field(default_factory=list)
    nodes: list[Any] = field(default_factory=list)
    explained: int = 0
    """How many references to its nodes are accounted for."""
