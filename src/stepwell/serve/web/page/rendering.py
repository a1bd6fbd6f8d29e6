"""Entries and running work as JSON for the page. Only a field whose name ends in `html` is set as markup."""

from collections.abc import Iterator
from typing import Any

from stepwell import Cell, Result, Transcript, events
from stepwell.display import html
from stepwell.display.bundles import bundle_html
from stepwell.display.caveats import caveats
from stepwell.display.markup import markdown_html
from stepwell.display.plain_text import plain, spelled, spend
from stepwell.display.replies import prose
from stepwell.serve.web.page.outline import Outline, OutlineEntry
from stepwell.serve.web.page.table_sample import table_sample
from stepwell.serve.web.work_progress import Progress

CHART_URL = "/charts/{}"
_OUTPUT_LINES = 1000
_CALL_CHARS = 2000
_VALUE_CHARS = 600
Json = dict[str, Any]


def render_entry(entry: OutlineEntry, transcript: Transcript) -> Json:
    match event := entry.first:
        case events.TurnStarted():
            return {"kind": "turn", "prompt": event.prompt, **_turn(entry, transcript)}
        case events.CellStarted():
            cell = transcript.cell(event.id)
            unfinished = {"code": event.code, "code_html": html.code_html(event.code), "unfinished": True}
            return {"kind": "cell", **(render_cell(cell) if cell else unfinished)}
        case events.InputAdded():
            loader = transcript.cell(entry.rest[0].id) if entry.rest else None
            variable = loader.changes.get(event.variable or "") if loader else None
            loaded = {"cell": loader and render_cell(loader), "sample": variable and table_sample(variable)}
            return {"kind": "input", **event.model_dump(include={"name", "size", "origin"}), **loaded}
        case events.Assigned():
            return {"kind": "notice", "text": f"A program set {', '.join(event.values)}."}
    return {"kind": "notice", "text": plain(getattr(event, "text", ""))}


def render_cell(cell: Cell) -> Json:
    return {
        "checkpoint": cell.checkpoint,
        "author": cell.author,
        "code": cell.code,
        "code_html": html.code_html(cell.code),
        "output_html": html.outputs_html(cell, CHART_URL, lines=_OUTPUT_LINES).strip(),
        "error": cell.error and plain(cell.error.message),
        "undone": cell.undone,
        "changes": {name: variable and render_variable(variable) for name, variable in cell.changes.items()},
        "seconds": cell.seconds,
    }


def render_variable(variable: Any) -> Json:
    is_short = variable.whole and len(variable.preview) <= _VALUE_CHARS
    facts = {"type": variable.type, "size": variable.size.replace(" x ", " × "), "shape": variable.shape[:_VALUE_CHARS]}
    return facts | {"value": plain(variable.preview) if is_short else None}


def render_progress(progress: Progress, outline: Outline, transcript: Transcript) -> Json:
    """The outline may be newer than the progress, and then has what the progress calls unfinished."""
    cell = progress.cell if progress.cell and not transcript.cell(progress.cell.id) else None
    turn = outline.last_turn
    replied = turn and any(getattr(event, "request", "") == progress.request for event in turn.rest)
    outputs = [
        {"text": plain(output)} if isinstance(output, str) else {"html": bundle_html(output, CHART_URL)}
        for output in progress.outputs
    ]
    return {
        "reply_html": "" if replied else markdown_html(progress.reply),
        "reasoning": plain(progress.reasoning[-400:]),
        "retry": progress.retry,
        "cell": cell and {"author": cell.author, "code_html": html.code_html(cell.code), "outputs": outputs},
    }


def _turn(entry: OutlineEntry, transcript: Transcript) -> Json:
    ended = entry.ending
    result = transcript.result(entry.first.id) if ended and ended.status != "failed" else None
    return {
        "steps": list(_steps(entry, transcript, ended)),
        "ending": ended and {"status": ended.status, "reason": plain(ended.reason), "checkpoint": ended.id},
        "answer": result and _answer(result) | {"is_stale": bool(result.stale or (ended and ended.stale))},
    }


def _answer(result: Result) -> Json:
    finished = result.status == "finished"
    return {
        "html": html.answer_html(result) if finished else markdown_html(result.text),
        "pictures_html": "".join(bundle_html(part.data, CHART_URL) for part in html.exhibits(result.cells)),
        "caveats": caveats(result) if finished else [],
        "spend": spend(result.usage) if result.usage.tokens else "",
    }


def _steps(entry: OutlineEntry, transcript: Transcript, ended: events.TurnEnded | None) -> Iterator[Json]:
    cell_calls = {event.call for event in entry.rest if isinstance(event, events.CellStarted)}
    for event in entry.rest:
        match event:
            case events.ModelFinished(purpose="step", error=None):
                if (words := prose(event)) and not (ended and words == ended.text.strip()):
                    yield {"kind": "prose", "id": event.id, "html": markdown_html(words)}
            case events.CellFinished(suspended=False) if cell := transcript.cell(event.cell):
                yield {"kind": "cell", "id": event.id, **render_cell(cell)}
            case events.CallFinished() if event.call.id not in cell_calls:
                call = {"text": plain(spelled(event.call, _CALL_CHARS)), "result": plain(event.text[:_CALL_CHARS])}
                yield {"kind": "call", "id": event.id, "outcome": event.outcome, **call}
            case events.Noticed():
                yield {"kind": "notice", "id": event.id, "text": plain(event.text)}
