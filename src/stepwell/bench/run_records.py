"""What the store keeps of a run. It holds no expected answer."""

import os
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from stepwell import Limits, ModelSettings, NotFound, Sandbox, Store, Usage
from stepwell.events import ModeName

Outcome = Literal["correct", "wrong", "unanswered", "fault"]
StrPath = str | os.PathLike[str]
Previews = Literal["values", "schema", "off"]
Prompt = Literal["auto", "lean", "full"]
RUNS = "bench"


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Setup(Frozen):
    """How each session of a run is opened."""

    model: str
    mode: ModeName = "fenced"
    previews: Previews = "values"
    limits: Limits = Limits()
    settings: ModelSettings = ModelSettings()
    sandbox: Sandbox = Sandbox()
    instructions: str | None = None
    prompt: Prompt = "auto"
    attempts: PositiveInt = 1
    """Those of each `ask`, which vote on its one answer."""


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


class Run(Frozen):
    id: str
    name: str = ""
    suite: str
    path: str | None = None
    seed: int | None = None
    size: int | None = None
    scorer: str | None = None
    tasks: tuple[str, ...]
    inputs: dict[str, str] = {}
    """A fingerprint of each task."""
    repeats: int = 1
    setup: Setup
    started: datetime
    versions: dict[str, str]
    """Where a run went on under other versions, all are listed."""

    def save(self, store: Store) -> None:
        store.records.put(RUNS, self.id, self.model_dump(mode="json"))

    def keep(self, store: Store, attempt: Attempt) -> None:
        store.records.put(f"{RUNS}/{self.id}", f"{attempt.task}#{attempt.repeat}", attempt.model_dump())

    def attempts(self, store: Store) -> list[Attempt]:
        """The finished attempts, in the order of the tasks."""
        places = {task: place for place, task in enumerate(self.tasks)}
        found = map(Attempt.model_validate, store.records.items(f"{RUNS}/{self.id}").values())
        return sorted(found, key=lambda attempt: (places[attempt.task], attempt.repeat))


def all_runs(store: Store) -> list[Run]:
    """Every run in the store, the latest first."""
    return sorted(map(Run.model_validate, store.records.items(RUNS).values()), key=lambda run: run.started)[::-1]


def find_run(store: Store, wanted: str | None) -> Run:
    """Find a run by its name, id or prefix, or else the latest."""
    runs = all_runs(store)
    if not runs:
        raise NotFound(f"The store {store.path} has no benchmark run; start one with `stepwell bench run`.")
    if not wanted:
        return runs[0]
    found = [run for run in runs if run.name == wanted] or [run for run in runs if run.id.startswith(wanted)]
    if len(found) != 1:
        raise NotFound(f"{len(found) or 'No'} runs match {wanted!r}; `stepwell bench list` shows their ids.")
    return found[0]
