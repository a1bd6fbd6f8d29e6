"""Waiting for queued work, and telling what it waits for."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from fastapi import Response

from stepwell import Transcript, events
from stepwell.display.json_values import jsonable
from stepwell.serve.web.api.response_bodies import Accepted, AsciiJSON, Call
from stepwell.serve.web.served_session import Job, ServedSession

T = TypeVar("T")
ACCEPTED: dict[int | str, dict[str, Any]] = {202: {"model": Accepted, "description": "Under way, or awaits approval"}}


async def outcome(served: ServedSession, job: Job, wait: bool, shown: Callable[[Any], T]) -> T | Response:
    """What the job gives. The answer is 202 if the client does not wait, or if someone must approve a call first."""
    while wait and not job.task.done() and not served.approval:
        await served.changed()
    if wait and job.task.done():
        return await asyncio.to_thread(shown, job.task.result())
    return AsciiJSON(Accepted(approval=pending_call(served)).model_dump(mode="json"), 202)


def pending_call(served: ServedSession, transcript: Transcript | None = None) -> Call | None:
    """The call that awaits approval: in running work, or else in the paused turn of `transcript`."""
    if approval := served.approval:
        return Call(id=approval.id, name=approval.call.name, arguments=jsonable(approval.call.arguments))
    if transcript is None or any(job.kind in ("ask", "proceed") for job in served.jobs):
        return None
    paused = False
    for event in reversed(transcript.events):
        if isinstance(event, events.TurnEnded) and event.status == "paused":
            paused = True
        elif isinstance(event, events.TurnEnded | events.TurnResumed | events.TurnStarted):
            break
        elif paused and isinstance(event, events.CallDecided) and event.decision == "pause":
            return Call(id=event.id, name=event.call.name, arguments=event.call.arguments)
    return None


def failure_of(job: Job | None) -> BaseException | None:
    return job.task.exception() if job and job.task.done() and not job.task.cancelled() else None
