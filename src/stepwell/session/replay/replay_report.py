"""What `replay` and `edit` return."""

from dataclasses import dataclass, field
from typing import Any, Literal

from stepwell.agent.results import Cell


@dataclass(frozen=True)
class Divergence:
    kind: Literal["output", "variables", "error", "input"]
    detail: str
    session: str
    checkpoint: str
    code: str = ""
    """The cell, for all kinds but `input`."""

    def __str__(self) -> str:
        return f"{self.checkpoint[:8]} {self.kind}: {self.detail}"


@dataclass(frozen=True)
class ReplayedTurn:
    question: str
    before: Any
    after: Any
    """`None` for a stale turn, which has no answer that holds."""
    state: Literal["same", "changed", "stale"]
    reason: str = ""
    """Why it is stale, or why the model answered it anew."""


@dataclass
class ReplayReport:
    session: str
    """The session that was replayed or edited or, with new data, the new one."""
    cells: int = 0
    """How many cells it ran or carried over."""
    divergences: list[Divergence] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    """With new data or after an edit, what was submitted this time, except in stale turns."""
    ran: list[Cell] = field(default_factory=list, repr=False)
    """The cells that really ran."""
    turns: list[ReplayedTurn] = field(default_factory=list)
    left: str | None = None
    """The head that an edit left. `rewind` goes back to it."""

    @property
    def ok(self) -> bool:
        return not self.divergences and all(turn.state != "stale" for turn in self.turns)
