"""Resuming a long session from a saved copy of its present, with the earlier events left unread until they are needed.

The copy is only a cache. One that is missing, damaged or not of this log is passed over, and all events are read.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from stepwell import __version__
from stepwell.events import LoggedEvent, Options
from stepwell.log import Namespace, View
from stepwell.log.lineage.saved_graph import SavedGraph, load_graph, save_graph
from stepwell.log.tree import Totals, Tree
from stepwell.schema.record import Record

if TYPE_CHECKING:
    from stepwell.store import Store

RULES = f"{__version__}/2"
"""Copies that were made by other rules are passed over. Raise the number when a fold changes."""
EVENTS_BETWEEN_PRESENTS = 128
_EVENT_BYTES = 8000
"""Reading this much more of an event costs about as much as reading another."""
_PARTS_OF_A_VIEW = frozenset(vars(View()))


class Present(Record):
    """All that running a cell needs to know of the events so far."""

    rules: str
    totals: Totals
    head: str
    seed: int
    options: Options
    namespace: Namespace
    history_items: int
    graph: SavedGraph

    @classmethod
    def of(cls, tree: Tree, view: View) -> Self:
        """For a view that `is_settled`."""
        return cls(
            rules=RULES,
            totals=tree.totals,
            head=view.head or "",
            seed=view.seed,
            options=view.options,
            namespace=view.namespace,
            history_items=view.history.length,
            graph=save_graph(view.graph),
        )

    def view(self, since: Sequence[LoggedEvent]) -> View:
        view = View()
        view.lacks_past, view.head, view.seed, view.options = True, self.head, self.seed, self.options
        view.namespace, view.history.unread = self.namespace, self.history_items
        view.use_graph(load_graph(self.graph, self.namespace))
        for event in since:
            view.apply(event)
        return view


class PresentKeeper:
    """Keeps a copy of the present whenever a resume would otherwise have much to read."""

    def __init__(self, keep: Callable[[bytes], None]) -> None:
        self.logged_bytes = 0
        """The size of the events since the last copy."""
        self._keep = keep
        self._path_length = self._size = 0

    def offer(self, tree: Tree, view: View) -> None:
        """A large present is kept less often, so that keeping it stays a small share of the work."""
        if len(view.path) < self._path_length:  # A rewind has left the last copy behind.
            self._path_length = 0
        due = len(view.path) - self._path_length + self.logged_bytes // _EVENT_BYTES
        if due >= max(EVENTS_BETWEEN_PRESENTS, 4 * self._size // _EVENT_BYTES) and view.is_settled:
            data = Present.of(tree, view).model_dump_json().encode()
            self._keep(data)
            self.logged_bytes, self._path_length, self._size = 0, len(view.path), len(data)


class ResumedView(View):
    """A view that has only its `recent` part. It folds the whole path when it is first asked for anything else."""

    def __init__(self, recent: View, tree: Tree) -> None:
        self._recent: View | None = recent
        self._tree = tree
        self._folding = threading.RLock()
        self.lacks_past = False
        self.head, self.seed, self.options, self.namespace = recent.head, recent.seed, recent.options, recent.namespace

    @property
    def recent(self) -> View:
        return self._recent or self

    def apply(self, event: LoggedEvent) -> None:
        with self._folding:
            if recent := self._recent:
                recent.apply(event)
                self.head, self.options = recent.head, recent.options
            else:
                super().apply(event)

    def __getattr__(self, name: str) -> Any:
        if name not in _PARTS_OF_A_VIEW:
            raise AttributeError(name)
        with self._folding:
            if recent := self._recent:
                whole = View(self._tree.path(self.head))
                # Work that is under way holds these two.
                whole.namespace, whole.history.open_cell = self.namespace, recent.history.open_cell
                vars(self).update(vars(whole), _recent=None)
        return vars(self)[name]


def read_session(store: "Store", session: str, saved: bytes) -> tuple[Tree, View]:
    """The tree of a session and the view at its head. `saved` is what its writer last kept of its present."""
    lineage = partial(store.lineage, session)
    if (present := _parsed(saved)) and present.rules == RULES:
        totals = present.totals
        known = store.events(session, after=totals.length - 2)
        if known and known[0].id == totals.last:
            tree = Tree.resumed(session, totals, known, lineage)
            if (since := tree.path_since(present.head)) is not None:
                return tree, ResumedView(present.view(since), tree)
    tree = Tree(session, lineage())
    return tree, View(tree.path(tree.head))


def _parsed(saved: bytes) -> Present | None:
    try:
        return Present.model_validate_json(saved) if saved else None
    except ValueError:
        return None
