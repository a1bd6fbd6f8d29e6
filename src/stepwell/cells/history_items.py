"""The items of `history`, as cells get them."""

from typing import Any

from stepwell.cells.transfer import load
from stepwell.events import CallFinished, ModelFinished, TurnStarted
from stepwell.log import CellRecord
from stepwell.log.history import Item
from stepwell.prompt.render import paragraphs
from stepwell.schema.state import Chunks


def as_dict(item: Item, chunks: Chunks | None = None) -> dict[str, Any]:
    """Every item has `kind` and `text`. Without `chunks`, the values that tools gave to a cell are left out."""
    match item:
        case TurnStarted():
            return {"kind": "question", "text": item.prompt}
        case ModelFinished():
            return {"kind": "reply", "text": item.message.text if item.message else ""}
        case CellRecord():
            return _cell(item, chunks)
        case CallFinished():
            return _call(item, chunks)
        case _:
            return {
                "kind": {"user": "question", "assistant": "reply"}.get(item.role, "call"),
                "text": item.text,
            }


def _cell(cell: CellRecord, chunks: Chunks | None) -> dict[str, Any]:
    output, error = cell.finished.output, cell.finished.output.error
    failure = (error.traceback or f"{error.type}: {error.message}") if error else None
    return {
        "kind": "cell",
        "text": paragraphs(output.stdout, output.value, output.stderr, failure),
        "author": cell.started.author,
        "code": cell.started.code,
        "ok": error is None,
        "undone": cell.finished.commit is None,
        "stdout": output.stdout,
        "stderr": output.stderr,
        "value": output.value,
        "error": failure,
        "calls": [_call(call, chunks) for call in cell.calls],
    }


def _call(event: CallFinished, chunks: Chunks | None) -> dict[str, Any]:
    text = event.whole or event.text
    return {
        "kind": "call",
        "text": text,
        "tool": event.call.name,
        "arguments": event.call.arguments,
        "ok": event.outcome == "ok",
        "result": load(event.value, chunks) if event.value and chunks else text,
    }
