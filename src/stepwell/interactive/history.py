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
