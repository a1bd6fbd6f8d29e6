"""Closing the requests, calls and cells that a path leaves unfinished."""

from stepwell.cells.calls import deliver_value
from stepwell.events import CallFinished, CellFinished, ModelFinished
from stepwell.hooks import ToolResult
from stepwell.log.journal import Journal
from stepwell.schema.state import CellError, Output
from stepwell.util.text import digest


async def close_open_effects(journal: Journal) -> None:
    """Settle what was under way when the host died or the store failed. No tool runs a second time."""
    history = journal.view.recent.history
    for request in list(history.open_requests.values()):
        error = "the session was interrupted before the reply was complete"
        await journal.commit(
            ModelFinished(request=request.id, model=request.model, purpose=request.purpose, error=error)
        )
    for started in list(history.open_calls.values()):
        text = (
            f"The session was interrupted while {started.call.name} ran, so its outcome is unknown. "
            "It was not run again; check whether it had its effect."
        )
        event = CallFinished(
            call=started.call, key=started.key, cell=started.cell, outcome="unknown", digest=digest(text)
        )
        await journal.commit(deliver_value(journal, event, ToolResult(text, "unknown")))
    if cell := history.open_cell:
        output = Output(error=CellError(type="Interrupted", message="the session stopped while this cell ran"))
        await journal.commit(CellFinished(cell=cell.started.id, output=output, suspended=bool(cell.started.call)))
