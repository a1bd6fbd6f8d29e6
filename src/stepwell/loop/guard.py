"""Limits on a turn, and detection of repeated steps. All decisions are pure functions of the turn's state."""

from dataclasses import dataclass, field

from stepwell.log import TurnState
from stepwell.loop.halt import Halt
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


def verdict(turn: TurnState, budget: Budget) -> Halt | None:
    """Why the turn may take no further step."""
    if reason := budget.exhausted():
        return Halt("limit", reason)
    if turn.idle_steps >= IDLE_STEPS:
        return Halt("stalled", f"{IDLE_STEPS} steps in a row gave nothing new")
    if _alternates(turn):
        return Halt("stalled", "the model went back and forth between two steps with the same results")
    return None


def _alternates(turn: TurnState) -> bool:
    if len(turn.recent_steps) < 4 or not all(turn.recent_steps):
        return False
    a, b, c, d = (sorted((trace.key, trace.digest) for trace in step) for step in turn.recent_steps)
    repeats = all(trace.times > 1 for step in list(turn.recent_steps)[2:] for trace in step)
    return repeats and a == c and b == d and a != b


def warning(turn: TurnState) -> str | None:
    times = max((trace.times for trace in turn.recent_steps[-1]), default=0)
    if not WARN_AT <= times < BLOCK_AT:
        return None
    return f"Warning: you have repeated the same call {times} times with the same result. Try another way."


def blocked(turn: TurnState, key: str) -> str | None:
    """The digest of the result that this call keeps giving, if it has given it too often."""
    latest = turn.latest(key)
    return latest.digest if latest and latest.times >= BLOCK_AT - 1 else None
