"""What a survey finds out about variables that share objects."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from stepwell_sandbox.snapshot.reach import Reach

# Their objects can use an array's memory without the walk seeing it.
_BORROWERS = frozenset({"pyarrow", "polars", "torch"})


@dataclass
class Facts:
    reach: Reach = field(default_factory=Reach)
    """What its functions can reach. The names include the keys of its classes."""
    holds: Counter[int] = field(default_factory=Counter)
    """Its references to classes and code from cells, by id."""
    memory: set[int] = field(default_factory=set)
    """Ids of memory that another group may share."""
    views: set[int] = field(default_factory=set)
    """Ids of arrays whose memory several of its arrays use."""
    packages: set[str] = field(default_factory=set)
    """The libraries whose objects it holds, other than plain data."""
    mutable: bool = False
    exposed: bool = False
    namespaces: bool = False
    """Whether it holds the dictionary of a module."""

    @property
    def borrows(self) -> bool:
        return not _BORROWERS.isdisjoint(self.packages)

    @property
    def lends(self) -> bool:
        return (self.exposed and bool(self.memory)) or "torch" in self.packages

    def update(self, other: "Facts") -> None:
        self.reach.update(other.reach)
        self.holds.update(other.holds)
        self.memory |= other.memory
        self.views |= other.views
        self.packages |= other.packages
        self.mutable |= other.mutable
        self.exposed |= other.exposed
        self.namespaces |= other.namespaces


@dataclass
class Cluster:
    """Variables and classes that share objects."""

    names: list[str]
    facts: Facts = field(default_factory=Facts)
    handles: list[Any] = field(default_factory=list)
    nodes: list[Any] = field(default_factory=list)
    explained: int = 0
    """How many references to its nodes are accounted for."""
