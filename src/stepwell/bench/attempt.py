"""Running one attempt at a task, as one session."""

import asyncio
import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from pydantic_core import to_jsonable_python

from stepwell import AsyncSession, ConfigError, ConfinementError, ModelError, Result, SessionBusy, Store
from stepwell.bench.cost_cap import CappedModel, CostCap
from stepwell.bench.run_records import Attempt, Setup
from stepwell.bench.suites.suite import Task
from stepwell.events import LoggedEvent, TurnResumed, TurnStarted
from stepwell.models import Model

_FAULTS_OF_MODEL = ("overflow", "refusal", "empty")
_FAULTS_THAT_STOP_RUN = ("auth", "quota")


@dataclass(frozen=True)
class AttemptJob:
    run: str
    task: Task
    repeat: int
    setup: Setup
    earlier: str | None
    """A session that has begun on this job."""

    def attempt(self, **fields: Any) -> Attempt:
        known = {"task": self.task.id, "repeat": self.repeat, "level": self.task.level, "session": self.earlier}
        return Attempt(**known | fields)


@dataclass(frozen=True)
class AttemptEnding:
    attempt: Attempt
    """Its outcome is `wrong` until its answer has been scored."""
    paused: bool = False
    """The cost cap stopped it, so it has no outcome yet."""
    stops_run: bool = False
    """Every other task would fail in the same way."""


async def work_on(job: AttemptJob, model: Model, store: Store, cost_cap: CostCap) -> AttemptEnding:
    session: AsyncSession = _session(job, CappedModel(model, cost_cap, lambda: session.cancel()), store)
    fields: dict[str, Any] = {}
    paused = stops_run = False
    try:
        async with session:
            try:
                result = await _answer(job, session)
            finally:
                fields |= {"session": session.id, "usage": session.usage}
        fields |= _outcome(result)
        paused = result.status == "cancelled"
    except (ConfigError, ConfinementError, SessionBusy):
        raise
    except Exception as error:
        fault = error.fault if isinstance(error, ModelError) else None
        fields |= {"outcome": "unanswered" if fault in _FAULTS_OF_MODEL else "fault", "reason": explain(error, model)}
        stops_run = fault in _FAULTS_THAT_STOP_RUN
    if "session" in fields:
        fields["seconds"] = _working_seconds(await asyncio.to_thread(store.events, fields["session"]))
    return AttemptEnding(job.attempt(**fields), paused, stops_run)


def explain(error: BaseException, model: Model | None = None) -> str:
    """Describe an error in one line, with keys starred out: an error from another library may quote them."""
    text = f"{type(error).__name__}: {error}"
    keys = [value.strip() for name, value in os.environ.items() if name.endswith(("_KEY", "_TOKEN"))]
    for key in (*(key for key in keys if len(key) >= 8), *getattr(model, "secrets", ())):
        text = text.replace(key, "***")
    return " ".join(text.split())[:500]


def _session(job: AttemptJob, model: Model, store: Store) -> AsyncSession:
    options: Any = {name: value for name, value in job.setup if name not in ("model", "attempts")}
    if job.earlier:
        # The store keeps no copy of a folder, and this may be another machine.
        return AsyncSession.resume(
            job.earlier, model=model, store=store, sandbox=job.setup.sandbox, files=job.task.files
        )
    if job.setup.mode != "tools":
        options |= {"data": job.task.data, "files": job.task.files, "variables": job.task.variables}
    labels = {"bench": job.run, "task": job.task.id, "repeat": str(job.repeat)}
    return AsyncSession(model, store=store, labels=labels, **options)


async def _answer(job: AttemptJob, session: AsyncSession) -> Result:
    task = job.task
    if job.earlier:
        return await session.proceed(output=task.output)
    inline = [f"{name}:\n{value}" for name, value in task.variables.items()] if job.setup.mode == "tools" else []
    return await session.ask("\n\n".join([*inline, task.prompt]), output=task.output, attempts=job.setup.attempts)


def _outcome(result: Result) -> dict[str, Any]:
    if result.status != "finished":
        return {"outcome": "unanswered", "reason": f"{result.status}: {result.reason}", "computed": result.computed}
    try:
        answer = to_jsonable_python(result.value, fallback=_json_value)
    except ValueError:
        answer = result.text
    return {"outcome": "wrong", "answered": True, "answer": answer, "computed": result.computed}


def _json_value(value: Any) -> Any:
    if type(value).__name__ == "DataFrame" and hasattr(value, "iloc"):
        return value.to_dict("records")
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _working_seconds(events: Iterable[LoggedEvent]) -> float:
    """The time of the turn, without the gaps in which the run was stopped."""
    seconds, since, asked = 0.0, 0.0, False
    for before, event in pairwise(events):
        asked = asked or isinstance(before, TurnStarted)
        if isinstance(event, TurnResumed):
            since = 0
        elif asked:
            since += max((event.time - before.time).total_seconds(), 0)
            # An event that closes a request or cell with an error may have been written by the next process.
            if not _has_error(event):
                seconds, since = seconds + since, 0
    return seconds + since


def _has_error(event: LoggedEvent) -> bool:
    return bool(getattr(getattr(event, "output", event), "error", None)) or getattr(event, "outcome", "") == "unknown"
