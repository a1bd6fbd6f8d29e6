"""The versions of values, and which of them are stale.

A version is stale when a value that it was computed from has since been replaced or changed. The change is pushed to
its dependents when it happens, so asking costs nothing.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from stepwell.events import Assigned, InputAdded
from stepwell.log.history import CellRecord
from stepwell.schema.state import Write

_MOST_CAUSES = 8


@dataclass(eq=False)
class StepNode:
    """A step of the path: a cell, an assignment by the host, or an input."""

    position: int
    step: CellRecord | Assigned | InputAdded
    reads: dict[str, "Version"] = field(default_factory=dict)
    writes: dict[str, "Version"] = field(default_factory=dict)
    used_stale: dict[str, str] = field(default_factory=dict)
    """The stale variables that it used, with the reasons."""
    made_stale: dict[str, str] = field(default_factory=dict)
    outdated: dict[str, list["Version"]] = field(default_factory=dict)
    """For each key that it changed, the earlier versions that got it as a cause."""

    @property
    def cell(self) -> CellRecord | None:
        return self.step if isinstance(self.step, CellRecord) else None

    @property
    def id(self) -> str:
        return self.step.started.id if isinstance(self.step, CellRecord) else self.step.id

    @property
    def by_model(self) -> bool:
        cell = self.cell
        return bool(cell and cell.started.author == "model" and not cell.started.edited)


@dataclass(eq=False)
class Version:
    key: str
    node: StepNode = field(repr=False)
    write: Write
    mark: str | None
    """Equal for two versions of a key if going from one to the other makes nothing stale."""
    earlier: "Version | None" = field(default=None, repr=False)
    """The version before it, if that has the same mark."""
    dependents: list["Version"] = field(default_factory=list, repr=False)
    causes: dict[str, str | None] = field(default_factory=dict)
    """The keys that have changed since it was computed from them, with the marks that they had."""
    flaw: str = ""
    """Why it is stale whatever changes: it rests on a value that was typed for other data."""

    def sources(self) -> Iterator["Version"]:
        """The versions from before its cell that went into it."""
        return (self.node.reads[key] for key in self.write.sources if key in self.node.reads)

    def with_earlier(self) -> Iterator["Version"]:
        version: Version | None = self
        while version:
            yield version
            version = version.earlier

    def ancestry(self) -> list["Version"]:
        """Itself and all that went into it."""
        found = [self]
        seen = {self}
        for version in found:
            new = [source for source in version.sources() if source not in seen]
            seen.update(new)
            found += new
        return found

    def inherit(self, source: "Version") -> None:
        source.dependents.append(self)
        self.flaw = self.flaw or source.flaw
        if len(self.causes) < _MOST_CAUSES:
            self.causes |= {key: mark for key, mark in source.causes.items() if key != self.key}


def outdate(old: Version) -> set[Version]:
    """Mark all that was computed from `old`, and return it. A later version of the same key passes nothing on."""
    waiting = [dependent for version in old.with_earlier() for dependent in version.dependents]
    marked = set()
    for version in waiting:
        if version.key != old.key and old.key not in version.causes and len(version.causes) < _MOST_CAUSES:
            version.causes[old.key] = old.mark
            marked.add(version)
            waiting += version.dependents
    return marked


def spare(marked: set[Version], new: Version, sources: Iterable[Version]) -> None:
    """What the change was made with, such as the mean that fills a column's gaps, is not stale because of it."""
    waiting = list(sources)
    for version in waiting:
        if version in marked:
            marked.remove(version)
            del version.causes[new.key]
            new.dependents.append(version)
            waiting += version.sources()
