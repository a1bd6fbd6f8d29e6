"""Logging a small change of a large value without the whole list of its chunks.

The lists of a large entry go into a chunk of their own, the *base*. A row names the base and holds the edits since.
Those are always against the base, so reading a row needs no other row.
"""

import json
from collections.abc import Callable
from typing import Any

from stepwell.events import Assigned, CellFinished, LoggedEvent
from stepwell.schema.state import Chunks
from stepwell_sandbox.wire import long_lists
from stepwell_sandbox.wire.long_lists import Edits, Lists

LONG_LIST = 300
"""The lists of fewer chunks fit in a row, where they depend on no other file."""
_MOST_EDIT_BYTES = 8 << 10

EditedLists = dict[str, tuple[str, Edits]]
"""For each large entry of an event's delta, the key of its base and the edits."""


class ListBases:
    """The latest base for each key of a manifest. Drop it if a row that it was used for is not committed."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._bases: dict[str, tuple[str, Lists]] = {}

    def take_out(self, event: LoggedEvent) -> tuple[LoggedEvent, EditedLists]:
        """The event without the lists of its large entries, and what stands for those."""
        if not (isinstance(event, CellFinished | Assigned) and event.commit):
            return event, {}
        edited, short = {}, {}
        for key, entry in event.commit.delta.items():
            if entry and len(entry.chunks) >= LONG_LIST:
                lists = long_lists.lists_of(entry.chunks, entry.meta)
                edited[key] = self._against_base(key, lists)
                short[key] = entry.model_copy(update=long_lists.without_lists(entry.meta, lists))
            else:
                self._bases.pop(key, None)
        if not edited:
            return event, {}
        commit = event.commit.model_copy(update={"delta": event.commit.delta | short})
        return event.model_copy(update={"commit": commit}), edited

    def _against_base(self, key: str, lists: Lists) -> tuple[str, Edits]:
        if key in self._bases:
            base, old = self._bases[key]
            if len(_as_json(edits := long_lists.edits_between(old, lists))) <= _MOST_EDIT_BYTES:
                return base, edits
        self._bases[key] = self._chunks.put(_as_json(lists)), lists
        return self._bases[key][0], {name: [] for name in lists}


def put_back(fields: dict[str, Any], edited: EditedLists, read_base: Callable[[str], Lists]) -> None:
    """Make the JSON form of an event whole again."""
    for key, (base, edits) in edited.items():
        entry = fields["commit"]["delta"][key]
        entry |= long_lists.with_lists(entry["meta"], read_base(base), edits)


def _as_json(value: Lists | Edits) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
