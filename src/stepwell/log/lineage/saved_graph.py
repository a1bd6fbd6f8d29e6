"""The part of a graph that later cells can still affect, in a form that can be stored.

A change reaches only what was computed from a current value, and matters only where that went into another current
value. A graph of just those versions tells later cells what the whole one would, though it cannot answer `why`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from stepwell.events import Assigned, CellFinished, CellStarted
from stepwell.log.history import CellRecord
from stepwell.log.lineage.graph import Graph
from stepwell.log.lineage.versions import StepNode, Version
from stepwell.log.namespace_state import Namespace
from stepwell.schema.record import Record
from stepwell.schema.state import Write


class SavedStep(Record):
    id: str
    code: str | None
    """For a cell that wrote a current value."""
    reads: dict[str, int]


class SavedVersion(Record):
    key: str
    step: int
    write: Write
    mark: str | None
    dependents: list[int]
    causes: dict[str, str | None]
    flaw: str


class SavedGraph(Record):
    """Numbers are places in `steps` and `versions`."""

    steps: list[SavedStep]
    versions: list[SavedVersion]
    current: dict[str, list[int]]
    """Each current version, followed by the earlier ones that have its mark."""


def save_graph(graph: Graph) -> SavedGraph:
    places = {version: at for at, version in enumerate(_versions_that_matter(graph))}
    nodes = sorted({version.node for version in places}, key=lambda node: node.position)
    steps = {node: at for at, node in enumerate(nodes)}
    writers = {version.node for version in graph.current.values()}

    def numbers(versions: Iterable[Version]) -> list[int]:
        return [places[version] for version in versions if version in places]

    return SavedGraph(
        steps=[
            SavedStep(
                id=node.id,
                code=node.cell.started.code if node.cell and node in writers else None,
                reads={key: places[version] for key, version in node.reads.items() if version in places},
            )
            for node in nodes
        ],
        versions=[
            SavedVersion(
                key=one.key,
                step=steps[one.node],
                write=one.write,
                mark=one.mark,
                dependents=numbers(one.dependents),
                causes=one.causes,
                flaw=one.flaw,
            )
            for one in places
        ],
        current={key: numbers(version.with_earlier()) for key, version in graph.current.items()},
    )


def load_graph(saved: SavedGraph, namespace: Namespace) -> Graph:
    nodes = [StepNode(position, _stand_in(step)) for position, step in enumerate(saved.steps)]
    versions = [
        Version(one.key, nodes[one.step], one.write, one.mark, causes=one.causes, flaw=one.flaw)
        for one in saved.versions
    ]
    for node, step in zip(nodes, saved.steps, strict=True):
        node.reads = {key: versions[at] for key, at in step.reads.items()}
    for version, one in zip(versions, saved.versions, strict=True):
        version.dependents = [versions[at] for at in one.dependents]
    for later, earlier in (pair for chain in saved.current.values() for pair in pairwise(chain)):
        versions[later].earlier = versions[earlier]
    return Graph.of(nodes, {key: versions[chain[0]] for key, chain in saved.current.items()}, namespace)


def _stand_in(step: SavedStep) -> CellRecord | Assigned:
    """A step with all that the graph asks of an earlier one: its id and its code."""
    if step.code is None:
        return Assigned(id=step.id)
    return CellRecord(CellStarted(id=step.id, code=step.code), 0, CellFinished(cell=step.id))


def _versions_that_matter(graph: Graph) -> list[Version]:
    current = graph.current.values()
    reached = _closure((one for version in current for one in version.with_earlier()), lambda one: one.dependents)
    passes_to: defaultdict[Version, list[Version]] = defaultdict(list)
    for version in reached:
        for dependent in version.dependents:
            passes_to[dependent].append(version)

    def behind(version: Version) -> Iterator[Version]:
        return (one for one in (*passes_to[version], *version.sources()) if one in reached)

    return list(_closure(current, behind))


def _closure(start: Iterable[Version], following: Callable[[Version], Iterable[Version]]) -> dict[Version, None]:
    found = dict.fromkeys(start)
    waiting = list(found)
    while waiting:
        for version in following(waiting.pop()):
            if version not in found:
                found[version] = None
                waiting.append(version)
    return found
