"""Running a suite."""

import asyncio
import hashlib
import json
import platform
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import stepwell
from stepwell import Store, open_store
from stepwell.bench.attempt import attempt
from stepwell.bench.records import RUNS, Attempt, Run, Setup
from stepwell.bench.suites.dabench import DABench
from stepwell.models import Model, resolve_model


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def run(
    suite: str,
    *,
    path: str | Path,
    model: str | Model | None = None,
    store: str | Path | Store | None = None,
    limit: int | None = None,
    seed: int | None = None,
    repeats: int = 1,
    concurrency: int = 4,
    name: str = "",
    retry_faults: bool = False,
    on_attempt: Callable[[Attempt], None] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Run a suite, or go on with the run that has these same arguments."""
    if suite != "dabench":
        raise stepwell.ConfigError(f"There is no suite {suite!r}; use dabench.")
    source, chosen = DABench(Path(path)), resolve_model(model)
    opened = store if isinstance(store, Store) else open_store(store)
    setup = Setup(model=chosen.name, **{key: value for key, value in options.items() if value is not None})
    chosen.check(setup.settings)
    ids = (source.ids if seed is None else sorted(source.ids, key=lambda id: _digest(seed, id)))[:limit]
    id = _digest(suite, name, ids, repeats, setup.model_dump(mode="json", exclude_defaults=True))[:12]
    known = opened.records.get(RUNS, id)
    plan = Run.model_validate(known) if known else Run(
        id=id, name=name, suite=suite, path=str(Path(path).resolve()), seed=seed, tasks=tuple(ids), repeats=repeats,
        setup=setup, started=datetime.now(UTC),
        versions={"stepwell": stepwell.__version__, "python": platform.python_version()},
    )  # fmt: skip
    plan.save(opened)
    done = {(a.task, a.repeat) for a in plan.attempts(opened) if not (retry_faults and a.outcome == "fault")}
    todo = iter([(task, repeat) for repeat in range(repeats) for task in ids if (task, repeat) not in done])
    begun = {
        (info.labels["task"], int(info.labels["repeat"])): info.id
        for info in opened.sessions(labels={"bench": id})
        if info.turns and not info.spawned_by
    }

    async def work() -> None:
        for task, repeat in todo:
            made = await attempt(source.task(task), repeat, id, setup, chosen, opened, begun.get((task, repeat)))
            if made.answered and await source.score(task, made.answer):
                made = made.model_copy(update={"outcome": "correct"})
            made.save(opened, id)
            if on_attempt:
                on_attempt(made)

    async def everything() -> None:
        try:
            await asyncio.gather(*(work() for _ in range(concurrency)))
        finally:
            await chosen.aclose()

    asyncio.run(everything())
    outcomes = [made.outcome for made in plan.attempts(opened)]
    total, correct = len(ids) * repeats, outcomes.count("correct")
    return {
        "run": id,
        "total": total,
        "correct": correct,
        "accuracy": correct / total,
        "faults": outcomes.count("fault"),
    }
