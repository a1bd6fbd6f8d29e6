"""One task as one session."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from pydantic_core import to_jsonable_python

from stepwell import AsyncSession, ConfigError, ConfinementError, ModelError, Result, SessionBusy, Store
from stepwell.bench.cost_cap import CostCap, Metered
from stepwell.bench.run_records import Attempt, Setup
from stepwell.bench.suites.suite import Task
from stepwell.events import LoggedEvent, TurnResumed, TurnStarted
from stepwell.models import Model
from stepwell.models.providers import configured_keys

_MODELS_OWN = ("overflow", "refusal", "empty")
_LASTING = ("auth", "quota")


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
    """An answer is not scored yet, and stands as `wrong`."""
    paused: bool = False
    """The cost cap stopped it, so it has no outcome yet."""
    lasting: bool = False
    """Its fault would meet every other task as well."""


async def work_on(job: AttemptJob, model: Model, store: Store, budget: CostCap) -> AttemptEnding:
    session: AsyncSession = _session(job, Metered(model, budget, lambda: session.cancel()), store)
    fields: dict[str, Any] = {}
    paused = lasting = False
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
        fields |= {"outcome": "unanswered" if fault in _MODELS_OWN else "fault", "reason": explain(error, model)}
        lasting = fault in _LASTING
    if "session" in fields:
        fields["seconds"] = _working_seconds(await asyncio.to_thread(store.events, fields["session"]))
    return AttemptEnding(job.attempt(**fields), paused, lasting)


def explain(error: BaseException, model: Model | None = None) -> str:
    """One line, without keys: an error that is not stepwell's own may quote them."""
    text = f"{type(error).__name__}: {error}"
    for key in (*configured_keys(), *getattr(model, "secrets", ())):
        text = text.replace(key, "***")
    return " ".join(text.split())[:500]


def _session(job: AttemptJob, model: Model, store: Store) -> AsyncSession:
    options: Any = {name: value for name, value in job.setup if name != "model"}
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
    return await session.ask("\n\n".join([*inline, task.prompt]), output=task.output)


def _outcome(result: Result) -> dict[str, Any]:
    if result.status != "finished":
        return {"outcome": "unanswered", "reason": f"{result.status}: {result.reason}", "computed": result.computed}
    try:
        answer = to_jsonable_python(result.value, fallback=_listed)
    except ValueError:
        answer = result.text
    return {"outcome": "wrong", "answered": True, "answer": answer, "computed": result.computed}


def _listed(value: Any) -> Any:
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
