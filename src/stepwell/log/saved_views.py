"""Copies of the view at earlier points of its path, so that a rewind folds only the events since one of them."""

import copy
from collections import deque
from typing import TypeVar

from stepwell.log import View
from stepwell.log.tree import Tree

T = TypeVar("T")
EVENTS_BETWEEN_COPIES = 32


class SavedViews:
    """The copies lie further apart the older they are, so a rewind costs about as much as it takes back."""

    def __init__(self) -> None:
        self._copies: list[View] = []

    def offer(self, view: View) -> None:
        """Copy `view` if that is due. Copies share the records of cells, so none of those may still change."""
        copies, now = self._copies_of(view), len(view.path)
        if (copies and now - len(copies[-1].path) < EVENTS_BETWEEN_COPIES) or not view.is_settled:
            return
        copies.append(_copy(view))
        for at in range(len(copies) - 2, 0, -1):
            earlier, later = len(copies[at - 1].path), len(copies[at + 1].path)
            if later - earlier <= now - later:
                del copies[at]

    def view_at(self, checkpoint: str | None, tree: Tree, current: View) -> View:
        """The view that takes the place of `current`, which is the one that was offered."""
        places = {saved.head: at for at, saved in enumerate(self._copies_of(current))}
        since = []
        while checkpoint is not None and checkpoint not in places:
            since.append(tree.event(checkpoint))
            checkpoint = since[-1].parent
        del self._copies[places.get(checkpoint, -1) + 1 :]
        view = _copy(self._copies[-1]) if self._copies else View()
        if self._copies:
            current.take_graph().take_back_to(view.graph)
        for event in reversed(since):
            view.apply(event)
        return view

    def _copies_of(self, view: View) -> list[View]:
        """Those from before a resumed view became whole are of no more use."""
        self._copies = [saved for saved in self._copies if saved.lacks_past == view.lacks_past]
        return self._copies


def _copy(view: View) -> View:
    graph, new = _with_own_containers(view.graph), _with_own_containers(view)
    new.use_graph(graph)
    new.history, new.namespace = _with_own_containers(view.history), _with_own_containers(view.namespace)
    new.history.runs = {call: list(runs) for call, runs in view.history.runs.items()}
    new.history.spare_replies = {key: list(replies) for key, replies in view.history.spare_replies.items()}
    new.conversation = _with_own_containers(view.conversation)
    new.conversation.news = _with_own_containers(view.conversation.news)
    if view.turn:
        new.turn = new.turns[view.turn.started.id] = turn = _with_own_containers(view.turn)
        turn.recent_steps = deque(map(list, turn.recent_steps), turn.recent_steps.maxlen)
    return new


def _with_own_containers(part: T) -> T:
    new = copy.copy(part)
    vars(new).update({name: it.copy() for name, it in vars(part).items() if isinstance(it, list | dict | set | deque)})
    return new
