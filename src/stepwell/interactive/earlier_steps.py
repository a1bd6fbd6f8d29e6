"""Finding the steps on a session's path that a user means."""

from stepwell import NotFound, Session, events
from stepwell.display.plain_text import one_line


def undo(session: Session) -> str:
    """Rewind to before the user's last cell, question, file or assignment, and say which it was."""
    for event in reversed(session.transcript().events):
        if (what := _undoable(event)) and event.parent:
            session.rewind(event.parent)
            return one_line(what)[:60]
    raise NotFound("There is nothing to undo.")


def editable(session: Session, target: str | None) -> tuple[str, str]:
    """Find the checkpoint and text of the step at a checkpoint, the cell that last set a variable, or the last cell."""
    transcript = session.transcript()
    path = transcript.events
    ends = {event.cell: event.id for event in path if isinstance(event, events.CellFinished)}
    cells = [(ends[id], cell) for id, cell in transcript.cells.items()]
    if target is None or target in transcript.variables:
        found = [(end, cell.code) for end, cell in cells if target is None or target in cell.changes][-1:]
    else:
        found = [
            (end, cell.code) for end, cell in cells if end.startswith(target) or cell.checkpoint.startswith(target)
        ]
        found += [(it.id, it.prompt) for it in path if isinstance(it, events.TurnStarted) and it.id.startswith(target)]
    if len(found) > 1:
        raise NotFound(f"Several checkpoints begin with {target}; give more of it.")
    if not found:
        raise NotFound(f"No cell on this path ended at or set {target}." if target else "There is no cell to edit yet.")
    return found[0]


def _undoable(event: events.LoggedEvent) -> str | None:
    match event:
        case events.CellStarted(author="user"):
            return event.code
        case events.TurnStarted():
            return f"? {event.prompt}"
        case events.InputAdded():
            return f"loading {event.name}"
        case events.Assigned(scope="variable" | "session") if event.values:
            return f"setting {', '.join(event.values)}"
    return None
