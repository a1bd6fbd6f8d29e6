"""The entry of a large value lists thousands of chunks. These are sent and logged as edits of an earlier entry's."""

import zlib
from collections.abc import Mapping, Sequence
from itertools import compress, count
from operator import ne
from typing import Any

MANY_CHUNKS = 64
_IN_META = ("sums", "parts")

Lists = dict[str, list[Any]]
"""An entry's `chunks`, and the lists in its `meta` that describe them."""
Splice = tuple[int, int, list[Any]]
"""The start and the end of a stretch of the old list, and what takes its place."""
Edits = dict[str, list[Splice]]


def lists_of(chunks: Sequence[str], meta: Mapping[str, Any]) -> Lists:
    return {"chunks": list(chunks)} | {name: meta[name] for name in _IN_META if isinstance(meta.get(name), list)}


def without_lists(meta: Mapping[str, Any], lists: Lists) -> dict[str, Any]:
    """The fields `chunks` and `meta` of an entry whose lists travel apart from it."""
    return {"chunks": (), "meta": {name: it for name, it in meta.items() if name not in lists.keys() & _IN_META}}


def with_lists(meta: Mapping[str, Any], old: Lists, edits: Edits) -> dict[str, Any]:
    """The same fields, whole again."""
    new = {name: _spliced(old.get(name, []), splices) for name, splices in edits.items()}
    return {"chunks": new.pop("chunks", []), "meta": {**meta, **new}}


def edits_between(old: Lists, new: Lists) -> Edits:
    return {name: _splices(old.get(name, []), items) for name, items in new.items()}


def checksum(lists: Lists) -> int:
    """Lets the receiver of edits make sure that it has the lists which they were made for."""
    return zlib.crc32("".join(lists["chunks"]).encode())


def _splices(old: list[Any], new: list[Any]) -> list[Splice]:
    differing = compress(count(), map(ne, old, new))
    if len(old) == len(new):
        return [(at, at + 1, [new[at]]) for at in differing]
    shorter = min(len(old), len(new))
    start = next(differing, shorter)
    same_end = min(next(compress(count(), map(ne, reversed(old), reversed(new))), shorter), shorter - start)
    return [(start, len(old) - same_end, new[start : len(new) - same_end])]


def _spliced(old: list[Any], splices: list[Splice]) -> list[Any]:
    """No item of `old` is used twice, whatever the splices say."""
    new, at = [], 0
    for start, stop, items in splices:
        new += old[at : max(at, start)] + items
        at = max(at, start, stop)
    return new + old[at:]
