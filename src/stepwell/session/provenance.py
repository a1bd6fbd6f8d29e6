"""`why`: the cells, inputs and calls behind an answer, a variable or a file."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial

from stepwell.agent.evidence import judge
from stepwell.agent.results import Cell, cell_of
from stepwell.errors import NotFound
from stepwell.events import CallFinished, InputAdded
from stepwell.log import View
from stepwell.log.lineage.cell_access import GENERATORS
from stepwell.log.lineage.copying import Copying, may_come_from
from stepwell.log.lineage.shown import ShownText, shown_until
from stepwell.log.lineage.statements import parsed
from stepwell.log.lineage.unnamed import outside_paths
from stepwell.log.lineage.versions import StepNode
from stepwell.log.tree import Tree
from stepwell.messages import ToolCall
from stepwell.schema.state import FILE_PREFIX
from stepwell.store import Store
from stepwell.util.text import listed


@dataclass(frozen=True, kw_only=True)
class Lineage:
    """Where a value came from."""

    cells: tuple[Cell, ...]
    """In order. Those of a child session stand before the cell that spawned it."""
    hashes: dict[str, str | None] = field(repr=False)
    """The BLAKE3 hash of each input, as the session read it; `None` where none was taken."""
    calls: tuple[ToolCall, ...]
    _script: Callable[[], str] = field(repr=False, compare=False)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the files and sources."""
        return tuple(self.hashes)

    @cached_property
    def script(self) -> str:
        """A program of just the cells that give the value."""
        return self._script()


def why(view: View, store: Store, name: str | None) -> Lineage:
    search = _LineageSearch(view)
    if name is None:
        search.add_answer()
    else:
        search.add([_writer(view, name)])
    computing = set(search.nodes)
    search.add_copied()
    cells, calls, hashes = search.gather(store)
    # A variable can be computed again without the cells that only showed the model what to type.
    ids = {node.id for node in (computing if name else search.nodes) if node.cell and node.cell.finished.commit}
    script = partial(_script, view, store, ids, tuple(hashes), [name] if name else [])
    return Lineage(cells=tuple(cells), hashes=hashes, calls=tuple(calls), _script=script)


def steps_behind(view: View, cell_ids: Iterable[str]) -> set[str]:
    """The ids of these cells, and of all the steps that they need in order to run."""
    search = _LineageSearch(view)
    search.add(view.graph.nodes[id] for id in cell_ids)
    return {node.id for node in search.nodes}


def _writer(view: View, name: str) -> StepNode:
    current = view.graph.current
    version = current.get(name) if name in view.namespace.variables else None
    version = version or (current.get(FILE_PREFIX + os.path.normpath(name)) if isinstance(name, str) else None)
    if version is None:
        names = listed([*view.namespace.variables, *view.namespace.files()]) or "none"
        raise NotFound(f"there is no variable or file {name!r}; the session has {names}")
    return version.node


def _script(view: View, store: Store, ids: set[str], inputs: tuple[str, ...], variables: list[str]) -> str:
    from stepwell.export.cut import script_of

    return script_of(view, store, ids, inputs, variables)


class _LineageSearch:
    """Collects steps with all that they read. A cell counts as a whole, since it can only run as one."""

    def __init__(self, view: View) -> None:
        self.nodes: set[StepNode] = set()
        self._view = view
        self._calls: list[CallFinished] = []

    def add(self, nodes: Iterable[StepNode]) -> None:
        waiting = list(nodes)
        while waiting:
            for node in waiting:
                if node not in self.nodes:
                    self.nodes.add(node)
                    waiting += [version.node for version in node.reads.values()]
            waiting = [node for node in self._settings() if node not in self.nodes]

    def _settings(self) -> Iterable[StepNode]:
        """The earlier cells that set an option of a library which these cells use, such as decimal's precision."""
        last = max(node.position for node in self.nodes)
        settings = [one for one in self._view.graph.settings if one.node.position < last and one.key not in GENERATORS]
        code = "\n".join(node.cell.started.code for node in self.nodes if node.cell) if settings else ""
        for version in settings:
            own = version.node.cell.started.code if version.node.cell else ""
            library = re.split(r"[:.]", version.key)[1]
            shapes_values = library not in ("warnings", "imports") and not re.search("display|printoptions", own)
            if shapes_values and re.search(rf"\b{re.escape(library)}\b", code) and (library != "os" or "env" in own):
                yield version.node

    def add_answer(self) -> None:
        turns = reversed(self._view.turns.values())
        turn = next((turn for turn in turns if turn.ended and turn.ended.status == "finished"), None)
        if turn is None or (ended := turn.ended) is None:
            raise NotFound("no question has been answered yet; name a variable or a file")
        verdict = judge(self._view, turn.cells, ended)
        self.add(version.node for version in verdict.versions)
        for shown in verdict.copied_from:
            self._add_shown(shown)
        if not ended.answer and not verdict.copied_from:
            self.add(self._view.graph.nodes[cell.started.id] for cell in turn.cells if cell.finished.commit)

    def add_copied(self) -> None:
        """Add the steps whose output held a value that the model then typed."""
        copying, done = Copying(self._view), set[StepNode]()
        while waiting := [node for node in self.nodes if node.by_model and node not in done]:
            done.update(waiting)
            for cell in filter(None, (node.cell for node in waiting)):
                literals = copying.in_code(cell)
                for shown in shown_until(self._view, cell.started.id) if literals else ():
                    left = [one for one in literals if not (shown.is_result and may_come_from(shown.text, one))]
                    if left != literals:
                        self._add_shown(shown)
                    if not (literals := left):
                        break

    def _add_shown(self, shown: ShownText) -> None:
        self.add([shown.node] if shown.node else [])
        self._calls += [shown.call] if shown.call and shown.call not in self._calls else []

    def gather(self, store: Store) -> tuple[list[Cell], list[ToolCall], dict[str, str | None]]:
        cells: list[Cell] = []
        calls = [event.call for event in self._calls]
        hashes: dict[str, str | None] = {}
        for node in sorted(self.nodes, key=lambda node: node.position):
            if isinstance(node.step, InputAdded):
                hashes[node.step.name] = node.step.digest
            if node.cell is None:
                continue
            for call in (call for call in node.cell.calls if call.outcome != "skipped"):
                calls.append(call.call)
                for child in filter(None, (_of_child(store, child) for child in call.children)):
                    cells, calls = [*cells, *child.cells], [*calls, *child.calls]
            if not any(key.startswith(FILE_PREFIX) for key in (*node.reads, *node.writes)):
                hashes |= dict.fromkeys(filter(None, outside_paths(parsed(node.cell.started.code).statements)))
            cells.append(cell_of(node.cell, self._view))
        return cells, calls, hashes


def _of_child(store: Store, session: str) -> Lineage | None:
    """`None` for a child that gave no answer, or that is not in this store."""
    try:
        tree = Tree(session, store.lineage(session))
        return why(View(tree.path(tree.head)), store, None)
    except NotFound:
        return None
