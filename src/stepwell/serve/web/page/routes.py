"""The routes that give the page what the API does not: HTML, and numbers that JavaScript would round."""

import time
from typing import Annotated, Any, Literal
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from stepwell import ToolCall, Transcript
from stepwell.display import charts, html
from stepwell.display.plain_text import spelled, visible
from stepwell.serve.web.api import data, history_routes
from stepwell.serve.web.api.event_stream import STORE_POLL_SECONDS
from stepwell.serve.web.api.request_bodies import Pool, RowRange, Served
from stepwell.serve.web.api.response_bodies import AnswerChange, Provenance, RerunReport
from stepwell.serve.web.api.waiting import failure_of, pending_call
from stepwell.serve.web.page.outline import Outline
from stepwell.serve.web.page.rendering import Json, render_entry, render_progress, render_variable
from stepwell.serve.web.pool import SessionPool
from stepwell.serve.web.served_session import Job, ServedSession, WorkStopped

router = APIRouter()
_WAIT_SECONDS = 20
_outlines: "WeakKeyDictionary[ServedSession, Outline]" = WeakKeyDictionary()


class Seen(BaseModel):
    """What a tab already has."""

    tick: str = ""
    version: str = ""
    outcome: str = ""
    revisions: dict[str, str] = {}
    count: int = Field(20, ge=1)
    """How many of the last entries it shows."""


@router.get("/charts/{renderer}")
def chart_frame(renderer: Literal["plotly", "vega"]) -> Response:
    policy = f"{charts.chart_policy(renderer)}; sandbox allow-scripts; frame-ancestors 'self'"
    headers = {"Content-Security-Policy": policy, "Cache-Control": "max-age=3600"}
    return HTMLResponse(charts.chart_page(renderer), headers=headers)


@router.post("/page/sessions/{session}/state")
async def next_state(pool: Pool, served: Served, seen: Seen) -> Json:
    """Wait until the session differs from what the tab has seen. Every tab shows only this, so all tabs agree."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while (_tick(served), _version(served)) == (seen.tick, seen.version) and time.monotonic() < deadline:
        await served.changed(STORE_POLL_SECONDS)
        await served.read(lambda _: None)  # Another process may have written.
    if pool.closing:
        raise HTTPException(503, "The server is stopping.")
    progress, last = served.progress, served.last_job
    jobs = [_job(job) for job in served.jobs if job.kind != "other" and (job.running or not job.stopped)]
    state = {"tick": _tick(served), "jobs": jobs}

    def rendered(transcript: Transcript) -> Json:
        outline, call = _outline(served, transcript), pending_call(served, transcript)
        return {
            "progress": render_progress(progress, outline, transcript),
            "approval": call and {"id": call.id, "name": call.name, "text": _call_text(call.name, call.arguments)},
            "elsewhere": _runs_elsewhere(pool, served, outline),
            **({"log": _log(served, transcript, outline, seen)} if _version(served) != seen.version else {}),
            **({"outcome": _outcome(last)} if last and last.id != seen.outcome else {}),
        }

    return state | await served.read(rendered)


@router.get("/page/sessions/{session}/why")
async def trace(served: Served, found: Annotated[Provenance, Depends(history_routes.explain)]) -> Json:
    outline = await served.read(lambda transcript: _outline(served, transcript))
    cells = []
    for cell in found.cells:
        entry = outline.entry_of.get(cell.checkpoint)
        place = entry and {"id": entry.first.id, "kind": entry.first.kind, "number": entry.number, "index": entry.index}
        cells.append({"code_html": html.code_html(cell.code), "checkpoint": cell.checkpoint, "entry": place})
    calls = [_call_text(call.name, call.arguments)[:500] for call in found.calls]
    return {"cells": cells, "inputs": found.inputs, "calls": calls, "script": found.script}


@router.post("/page/sessions/{session}/rows/{name}")
async def grid_rows(served: Served, name: str, body: RowRange) -> Json:
    """Rows are lists here, since JavaScript reorders the keys of an object that look like numbers."""
    found = await data.get_rows(served, name, body)
    rows = _exact([list(row.values()) for row in found.rows])
    return {"columns": list(found.columns.items()), "rows": rows, "matching": found.matching, "total": found.total}


@router.get("/page/sessions/{session}/columns/{name}")
async def grid_columns(served: Served, name: str) -> Any:
    return _exact([column.model_dump() for column in await data.summarize_columns(served, name)])


@router.get("/page/sessions/{session}/compare")
async def comparison(found: Annotated[history_routes.BranchComparison, Depends(history_routes.compare)]) -> Json:
    return {"turns": list(map(_answer_change, found.turns)), "variables": _exact(found.model_dump()["variables"])}


def _tick(served: ServedSession) -> str:
    return f"{served.instance}-{served.tick}"


def _version(served: ServedSession) -> str:
    return f"{served.instance}-{served.revision}"


def _outline(served: ServedSession, transcript: Transcript) -> Outline:
    _outlines[served] = _outlines.get(served, Outline()).following(transcript.events)
    return _outlines[served]


def _runs_elsewhere(pool: SessionPool, served: ServedSession, outline: Outline) -> bool:
    turn = outline.last_turn
    is_unfinished = turn and not turn.ending and not served.session and not served.jobs
    return bool(is_unfinished) and pool.store.info(served.id).status == "running"


def _log(served: ServedSession, transcript: Transcript, outline: Outline, seen: Seen) -> Json:
    entries, variables, stale = [], transcript.variables, transcript.stale()
    for entry in outline.entries[-seen.count :]:
        outdated = transcript.outdated(entry.first.id) if entry.ending and entry.ending.status == "finished" else {}
        place = {"id": entry.first.id, "revision": entry.last.id, "number": entry.number, "outdated": outdated}
        is_known = seen.revisions.get(entry.first.id) == entry.last.id
        entries.append(place if is_known else place | render_entry(entry, transcript))
    return {
        "version": _version(served),
        "id": transcript.id,
        "title": transcript.title,
        "origin": outline.origin,
        "head": transcript.head,
        "model": transcript.options.model,
        "has_cells": transcript.options.has_cells,
        "usage": transcript.usage,
        "entries": entries,
        "total": len(outline.entries),
        "last_turn": outline.last_turn and outline.last_turn.first.id,
        "inputs": data.inputs_of(transcript),
        "variables": {name: render_variable(it) | {"stale": stale.get(name)} for name, it in variables.items()},
        "files": list(transcript.files.items()),
    }


def _job(job: Job) -> Json:
    return {"id": job.id, "kind": job.kind, "text": job.text, "running": job.running, "origin": job.origin}


def _outcome(job: Job) -> Json:
    """What the log does not show of finished work: why it failed, or the report of an edit or a replay."""
    error, outcome = failure_of(job), _job(job)
    if error:
        return outcome | ({} if isinstance(error, WorkStopped) else {"error": str(error) or type(error).__name__})
    if job.kind not in ("edit", "replay") or job.task.cancelled():
        return outcome
    report = RerunReport.of(job.task.result())
    ran = [{"checkpoint": cell.checkpoint, "code_html": html.code_html(cell.code)} for cell in report.ran]
    shown = {"ran": ran, "turns": list(map(_answer_change, report.turns))}
    return outcome | {"report": report.model_dump(exclude=set(shown)) | shown}


def _answer_change(change: AnswerChange) -> Json:
    sides = {"before_html": change.before, "after_html": change.after}
    shown = {side: "" if value is None else html.value_html(value) for side, value in sides.items()}
    return {"question": change.question, "state": change.state, "reason": change.reason, **shown}


def _call_text(name: str, arguments: dict[str, Any]) -> str:
    is_cell = name == "python" and list(arguments) == ["code"]
    return visible(str(arguments["code"]) if is_cell else spelled(ToolCall(id="", name=name, arguments=arguments)))


def _exact(value: Any) -> Any:
    """The value with each integer that a double cannot hold as text."""
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_exact, value))
    return str(value) if isinstance(value, int) and abs(value) >= 2**53 else value
