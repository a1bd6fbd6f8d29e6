"""What the store keeps of a run. It holds no expected answer."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from stepwell import Limits, ModelSettings, Store, Usage

Outcome = Literal["correct", "wrong", "unanswered", "fault"]
RUNS = "bench"


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Setup(Frozen):
    """How each session of a run is opened."""

    model: str
    mode: Literal["fenced", "native", "tools"] = "fenced"
    previews: Literal["values", "schema", "off"] = "values"
    limits: Limits = Limits()
    settings: ModelSettings = ModelSettings()
    instructions: str | None = None


class Run(Frozen):
    id: str
    name: str = ""
    suite: str
    path: str | None = None
    seed: int | None = None
    tasks: tuple[str, ...]
    repeats: int = 1
    setup: Setup
    started: datetime
    versions: dict[str, str]

    def save(self, store: Store) -> None:
        store.records.put(RUNS, self.id, self.model_dump(mode="json"))

    def attempts(self, store: Store) -> list["Attempt"]:
        return [Attempt.model_validate(record) for record in store.records.items(f"{RUNS}/{self.id}").values()]


class Attempt(Frozen):
    """One repeat of one task."""

    task: str
    repeat: int
    level: str = ""
    session: str | None = None
    outcome: Outcome
    reason: str = ""
    """Why there is no answer, or no verdict."""
    answered: bool = False
    answer: Any = None
    computed: bool = False
    usage: Usage = Usage()
    seconds: float = 0

    def save(self, store: Store, run: str) -> None:
        store.records.put(f"{RUNS}/{run}", f"{self.task}#{self.repeat}", self.model_dump())
