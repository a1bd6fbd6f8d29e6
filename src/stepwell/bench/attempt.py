"""One task as one session."""

import asyncio
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from pydantic_core import to_jsonable_python

from stepwell import AsyncSession, ModelError, SessionBusy, StepwellError, Store
from stepwell.bench.records import Attempt, Setup
from stepwell.bench.suites.base import Task
from stepwell.events import LoggedEvent, TurnResumed, TurnStarted
from stepwell.models import Model

_MODELS_OWN = ("overflow", "refusal", "empty")


async def attempt(
    task: Task, repeat: int, run: str, setup: Setup, model: Model, store: Store, earlier: str | None
) -> Attempt:
    """Ask, or go on with the session `earlier`. An answer comes back unscored, as `wrong`."""
    found: dict[str, Any] = {"task": task.id, "repeat": repeat, "level": task.level, "session": earlier}
    if earlier:
        session = AsyncSession.resume(earlier, model=model, store=store)
    else:
        labels = {"bench": run, "task": task.id, "repeat": str(repeat)}
        options: Any = {name: value for name, value in setup if name != "model"}
        session = AsyncSession(model, store=store, labels=labels, data=task.data, variables=task.variables, **options)
    try:
        async with session:
            found["session"] = session.id
            try:
                result = await (
                    session.proceed(output=task.output) if earlier else session.ask(task.prompt, output=task.output)
                )
            finally:
                found["usage"] = session.usage
    except SessionBusy:
        raise
    except StepwellError as error:
        own = isinstance(error, ModelError) and error.fault in _MODELS_OWN
        found |= {"outcome": "unanswered" if own else "fault", "reason": f"{type(error).__name__}: {error}"}
    else:
        found["computed"] = result.computed
        if result.status == "finished":
            found |= {"outcome": "wrong", "answered": True, "answer": to_jsonable_python(result.value, fallback=str)}
        else:
            found |= {"outcome": "unanswered", "reason": f"{result.status}: {result.reason}"}
    if found["session"]:
        found["seconds"] = _working_seconds(await asyncio.to_thread(store.events, found["session"]))
    return Attempt(**found)


def _working_seconds(events: Iterable[LoggedEvent]) -> float:
    """The time of the turn, without the gaps in which the run was stopped."""
    seconds, asked = 0.0, False
    for before, event in pairwise(events):
        asked = asked or isinstance(before, TurnStarted)
        if asked and not isinstance(event, TurnResumed) and not getattr(event, "error", None):
            seconds += max((event.time - before.time).total_seconds(), 0)
    return seconds
