"""The figures of a run and of a comparison, as plain data."""

from datetime import datetime
from typing import Any

from stepwell import Usage
from stepwell.bench.run_records import Attempt, Frozen, Setup


class Score(Frozen):
    total: int
    correct: int
    accuracy: float
    interval: tuple[float, float]


class RunFigures(Frozen):
    run: str
    name: str
    suite: str
    model: str
    total: int
    """Tasks times repeats."""
    correct: int
    accuracy: float
    interval: tuple[float, float]
    wrong: int
    unanswered: int
    faults: int
    pending: int
    stopped: str | None
    """Why the call of `run` that returned this report stopped early."""
    levels: dict[str, Score]
    """Of the attempts that were made."""
    tokens: int
    cost: float | None
    steps: int
    seconds: float
    """Summed over the attempts."""
    usage: Usage
    repeats: int
    seed: int | None
    size: int | None
    scorer: str | None
    setup: Setup
    started: datetime
    versions: dict[str, str]
    attempts: tuple[Attempt, ...]


class Difference(Frozen):
    """The second run's accuracy minus the first's, on the tasks that both have finished."""

    tasks: int
    first: float
    second: float
    difference: float
    interval: tuple[float, float]
    p_value: float
    better: tuple[str, ...]
    worse: tuple[str, ...]


class ComparisonFigures(Difference):
    levels: dict[str, Difference]
    changes: dict[str, tuple[Any, Any]]
    """The options and versions in which the runs differ."""
    runs: tuple[RunFigures, RunFigures]


def options_of(report: RunFigures, *, defaults: bool = True) -> dict[str, Any]:
    """A run's options under flat names, such as `limits.steps`."""
    flat: dict[str, Any] = {}
    for name, value in report.setup.model_dump(mode="json", exclude_defaults=not defaults).items():
        flat |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    extra = {"repeats": report.repeats, "seed": report.seed, "size": report.size, "scorer": report.scorer}
    return flat | {name: value for name, value in extra.items() if value is not None}
