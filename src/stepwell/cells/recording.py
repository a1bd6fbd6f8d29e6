"""Answering a cell's calls from the log, by tool, arguments and occurrence."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from stepwell.cells import history_items
from stepwell.cells.transfer import decode, encode
from stepwell.events import CallFinished
from stepwell.log import CellRecord
from stepwell.log.history import Item
from stepwell.schema.state import Chunks
from stepwell.util.text import digest
from stepwell.worker.operations import Answer, Host, Raise, Return, Stop


class RecordedCalls:
    def __init__(self, calls: Iterable[CallFinished] = ()) -> None:
        self._calls: defaultdict[str, deque[CallFinished]] = defaultdict(deque)
        for call in calls:
            self._calls[call.key].append(call)

    def take(self, key: str) -> CallFinished | None:
        return self._calls[key].popleft() if self._calls.get(key) else None

    def unused(self) -> list[CallFinished]:
        return [call for calls in self._calls.values() for call in calls]


def answer_of(event: CallFinished, chunks: Chunks) -> Answer:
    if event.value:
        return Return(event.value.read(chunks))
    return Raise(event.error_type or "ToolError", event.text)


def unrecorded(name: str) -> Raise:
    return Raise("RuntimeError", f"the log holds no call of {name} with these arguments, and a replay makes none")


def read_history(items: Sequence[Item], seen: int, packed: bytes, chunks: Chunks) -> Answer:
    """`history` is a function of the path, so its reads need no record."""
    args, _ = decode(packed)
    if not args:
        return Return(encode(seen, "history"))
    if not (isinstance(args[0], int) and -seen <= args[0] < seen):
        return Raise("IndexError", f"history has {seen} items")
    return Return(encode(history_items.as_dict(items[args[0] % seen], chunks), "history"))


def recorded_host(cell: CellRecord, items: Sequence[Item], chunks: Chunks) -> Host:
    """A host that has no effect, for running `cell` again."""
    recording = RecordedCalls(cell.calls)

    async def host(name: str, packed: bytes) -> Answer:
        if name == "history":
            return read_history(items, cell.seen, packed, chunks)
        if recorded := recording.take(digest(name, packed)):
            return answer_of(recorded, chunks)
        if name in ("submit", "continue_as"):
            return Stop(commit=True)
        return Return(encode(None, name)) if name == "note" else unrecorded(name)

    return host
