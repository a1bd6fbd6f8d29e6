"""Which calls of a cell that runs again are answered from the log, and which are made."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from stepwell.agent.run_scope import RunScope
from stepwell.cells.calls import CellCapabilities
from stepwell.cells.recording import RecordedCalls
from stepwell.events import CallFinished, LoggedEvent
from stepwell.log import CellRecord

_MODEL_CALLS = frozenset(("llm_query", "llm_query_batch", "spawn"))
_QUERY = "sql.query"


@dataclass
class CallPolicy:
    new_tools: bool
    """Whether a call of a tool or a source that the log does not hold is made."""
    new_models: bool
    live: bool = False
    """Whether tools and sources are called even where the log holds the result."""
    new_databases: Collection[str] = ()
    reused: set[str] = field(default_factory=set)
    _anywhere: dict[str, CallFinished] = field(default_factory=dict)

    def learn(self, events: Iterable[LoggedEvent]) -> None:
        """A call that any cell on any branch has made is not made again."""
        for event in events:
            if isinstance(event, CallFinished) and event.cell and event.outcome in ("ok", "error", "unknown"):
                is_better = event.outcome == "ok" or event.key not in self._anywhere
                self._anywhere |= {event.key: event} if is_better and not self.repeats(event) else {}

    def repeats(self, call: CallFinished) -> bool:
        if call.call.name == _QUERY and call.call.arguments.get("database") in self.new_databases:
            return True
        return self.live and call.call.name not in _MODEL_CALLS and call.outcome != "skipped"

    def repeats_any(self, cell: CellRecord) -> bool:
        return any(map(self.repeats, cell.calls))

    def capabilities(self, scope: RunScope, old: CellRecord) -> CellCapabilities:
        own = RecordedCalls(call for call in old.calls if not self.repeats(call) and call.outcome != "skipped")
        full = scope.capabilities(may_note=old.started.author == "model")
        callees = {name: callee for name, callee in full.callees.items() if self._allows(name)}
        return replace(full, callees=callees, answered=lambda key: own.take(key) or self._anywhere.get(key))

    def _allows(self, name: str) -> bool:
        return (
            self.new_models if name in _MODEL_CALLS else self.new_tools or (name == _QUERY and bool(self.new_databases))
        )

    def note_reused(self, calls: Iterable[CallFinished]) -> None:
        self.reused.update(call.call.name for call in calls if call.outcome == "ok" and not self.repeats(call))
