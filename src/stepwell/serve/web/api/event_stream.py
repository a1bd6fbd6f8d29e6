"""A session's events as server-sent events, which a client can pick up where it left off."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query
from fastapi.sse import EventSourceResponse, ServerSentEvent

from stepwell import StepwellError, Transcript, events
from stepwell.display.json_values import jsonable
from stepwell.serve.web.api.request_bodies import Pool, Served
from stepwell.serve.web.api.waiting import failure_of, pending_call
from stepwell.serve.web.pool import SessionPool
from stepwell.serve.web.served_session import ServedSession

router = APIRouter(tags=["Events"])
STORE_POLL_SECONDS = 3
"""How often to look for events that another process has written."""
_STORED_BYTES: Any = {"commit": {"delta"}, "content": True, "values": True, "answer": True, "value": True}


@router.get("/sessions/{session}/events", response_class=EventSourceResponse)
async def stream_events(
    pool: Pool,
    served: Served,
    after: Annotated[int, Query(ge=-1, lt=2**31, description="Leave out the events up to this `seq`.")] = -1,
    follow: Annotated[bool, Query(description="With false, end as soon as no work is left.")] = True,
    last_event_id: Annotated[int | None, Header(ge=-1, lt=2**31, description="Takes the place of `after`.")] = None,
) -> AsyncIterator[ServerSentEvent]:
    """Each logged event once and in order, with its `seq` as the id and its `kind` as the name.

    Between them come events with no id, which are not sent again: `text_delta`, `reasoning_delta`, `call_delta`,
    `output_delta`, `retrying`, `cell_running` and `status`.
    """
    stream = _EventStream(pool, served, after if last_event_id is None else last_event_id)
    async for message in stream.messages(follow):
        yield message


class _EventStream:
    """Logged events are read back from the store, so that an id never names an event that a crash could lose."""

    def __init__(self, pool: SessionPool, served: ServedSession, after: int) -> None:
        self._pool = pool
        self._served = served
        self._after = after
        self._status: dict[str, Any] | None = None

    async def messages(self, follow: bool) -> AsyncIterator[ServerSentEvent]:
        with self._served.listening() as live:
            event: events.Event | None = None
            while not self._pool.closing and self._pool.held(self._served.id):
                is_over = not follow and live.empty() and not self._served.jobs
                if isinstance(event, events.Logged):
                    for message in await self._stored(up_to=event.seq):
                        yield message
                elif event is not None:
                    yield _message(event.kind, event.model_dump(mode="json"))
                if isinstance(event, events.CellStarted):  # It is stored only when the cell ends or has an effect.
                    yield _message("cell_running", {"cell": event.id, "code": event.code, "author": event.author})
                if live.empty():
                    status = self._changed_status()
                    for message in await self._stored(up_to=None) if event is None or is_over else ():
                        yield message
                    if status:
                        yield status
                if is_over:
                    return
                try:
                    event = await asyncio.wait_for(live.get(), STORE_POLL_SECONDS)
                except TimeoutError:
                    event = None

    async def _stored(self, up_to: int | None) -> list[ServerSentEvent]:
        if up_to is not None and up_to <= self._after:
            return []
        found = await asyncio.to_thread(self._pool.store.events, self._served.id, after=self._after)
        found = [event for event in found if up_to is None or event.seq <= up_to]
        self._after = found[-1].seq if found else self._after
        return await self._served.read(lambda it: [_logged(event, it) for event in found]) if found else []

    def _changed_status(self) -> ServerSentEvent | None:
        served, before = self._served, self._status
        call, error = pending_call(served), failure_of(served.last_job)
        working = any(job.kind != "other" for job in served.jobs)
        self._status = {
            "working": working,
            "approval": call and call.model_dump(),
            "error": str(error) if error and not working else None,
        }
        return _message("status", self._status) if self._status != before else None


def _logged(event: events.LoggedEvent, transcript: Transcript) -> ServerSentEvent:
    data = event.model_dump(mode="json", exclude=_STORED_BYTES)
    if isinstance(event, events.TurnEnded) and event.status == "finished":
        try:
            data["value"] = jsonable(transcript.value(event.answer)) if event.answer else event.text
        except StepwellError as error:
            data["value_error"] = str(error)
    return _message(event.kind, data, str(event.seq))


def _message(kind: str, data: dict[str, Any], id: str | None = None) -> ServerSentEvent:
    return ServerSentEvent(raw_data=json.dumps({"kind": kind} | data), event=kind, id=id)
