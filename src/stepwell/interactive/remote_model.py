"""What a front end needs when the model runs elsewhere, as in an MCP client or an agent framework."""

import asyncio

import anyio

from stepwell import Cell, Image, Session
from stepwell.util.text import clip

MOST_IMAGES = 10

CELL_GUIDE = """\
Run Python in a persistent, sandboxed interpreter that has pandas, numpy, matplotlib and DuckDB. Variables, imports \
and functions last between calls, so load data once and build on it. You get back what the code prints, the value of \
its last expression, the variables that it changed, and its matplotlib figures as images. Long output is cut: print \
summaries, not whole tables. If the code raises, all that it did is undone, so fix it and send all of it again. There \
is no network, shell or pip. Files that the code writes stay in the session's working folder."""


async def run_cancellably(session: Session, code: str) -> Cell:
    """Run a cell without blocking the event loop. If the caller is cancelled, the cell is stopped and undone."""
    before = session.head
    running = asyncio.ensure_future(asyncio.to_thread(session.run, code))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        with anyio.CancelScope(shield=True):
            while not running.done():
                session.cancel()  # Again and again, since the thread may not have begun.
                await asyncio.wait([running], timeout=0.05)
            # The cell may have committed just before, and the caller will never hear of it.
            if not running.exception() and not running.result().undone:
                await asyncio.to_thread(session.rewind, before)
        raise


def images_for_model(session: Session, cell: Cell) -> tuple[Image, ...]:
    """The cell's first figures, unless the session's `previews` keep values from the model."""
    return cell.images[:MOST_IMAGES] if session.options.previews == "values" else ()


def describe_variables(session: Session, most_chars: int, name: str | None = None) -> str:
    """One line for each variable, or all that is known of one. It shows no more than `previews` allows."""
    previews, stale, lines = session.options.previews, session.stale(), []
    for key, variable in session.variables().items():
        if key == name or (name is None and variable.type != "module"):
            head = ", ".join(filter(None, (variable.type, variable.size)))
            parts = [f"{key}: {head}", variable.shape if previews != "off" else ""]
            is_short = variable.whole and len(variable.preview) <= 80 and "\n" not in variable.preview
            if previews == "values" and (name or is_short):
                parts.append(variable.preview)
            if key in stale:
                parts.append(f"out of date: {stale[key]}")
            lines.append(("\n" if name else "; ").join(filter(None, parts)))
    room = max(most_chars // max(len(lines), 1), 120)
    return clip("\n".join(clip(line, room) for line in lines), most_chars)
