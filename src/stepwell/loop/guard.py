"""Limits on a turn, and detection of repeated steps. All decisions are pure functions of the turn's state."""

from dataclasses import dataclass, field

from stepwell.log import TurnState
from stepwell.messages import Usage
from stepwell.schema.settings import Limits

WARN_AT = 3
BLOCK_AT = 5
IDLE_STEPS = 12


@dataclass
class Budget:
    """The tokens and money of one turn, which its sub-queries and children draw on as they spend."""

    limits: Limits
    spent: Usage = field(default_factory=Usage)
    parent: "Budget | None" = None

    def spend(self, usage: Usage) -> None:
        self.spent += usage
        if self.parent:
            self.parent.spend(usage)

    def exhausted(self) -> str | None:
        tokens, cost = self.limits.tokens, self.limits.cost
        if tokens is not None and self.spent.tokens >= tokens:
            return f"the limit of {tokens:,} tokens was reached"
        if cost is not None and (self.spent.cost or 0) >= cost:
            return f"the cost limit of ${cost:g} was reached"
        return self.parent.exhausted() if self.parent else None


def stall(turn: TurnState, *, has_cells: bool) -> str | None:
    """Why further steps are of no use. A tool may be polled, so only a cell stalls by its repetitions alone."""
    if turn.idle_steps >= IDLE_STEPS:
        return f"{IDLE_STEPS} steps in a row gave nothing new"
    if _alternates(turn):
        return "the model went back and forth between two steps with the same results"
    if turn.loops >= WARN_AT or (has_cells and _times(turn) > BLOCK_AT):
        return "the model kept repeating itself"
    return None


def repetitions(turn: TurnState) -> int:
    """How often the latest step has repeated an earlier one: the same call, the same failure, or itself."""
    latest = turn.recent_steps[-1] if turn.recent_steps else []
    failures = [trace.digest for trace in turn.recent_calls if not trace.ok]
    same_failures = max((failures.count(trace.digest) for trace in latest if not trace.ok), default=0)
    return max(_times(turn) - 1, same_failures - 1, turn.loops)


def _times(turn: TurnState) -> int:
    return max((trace.times for trace in turn.recent_steps[-1]), default=0) if turn.recent_steps else 0


def _alternates(turn: TurnState) -> bool:
    if len(turn.recent_steps) < 4 or not all(turn.recent_steps):
        return False
    a, b, c, d = (sorted((trace.key, trace.digest) for trace in step) for step in turn.recent_steps)
    repeats = all(trace.times > 1 for step in list(turn.recent_steps)[2:] for trace in step)
    return repeats and a == c and b == d and a != b


def warning(turn: TurnState) -> str | None:
    times = _times(turn)
    if not WARN_AT <= times < BLOCK_AT:
        return None
    return f"Warning: you have repeated the same call {times} times with the same result. Try another way."


def blocked(turn: TurnState, key: str) -> str | None:
    """The digest of the result that this call keeps giving, if it has given it too often."""
    latest = turn.latest(key)
    return latest.digest if latest and latest.times >= BLOCK_AT - 1 else None
