"""`replay`, `rm`, `gc`, `pack` and `unpack`."""

import math
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import click
from rich.filesize import decimal

from stepwell.cli import figures, session_flags
from stepwell.cli.listing import print_json
from stepwell.display.json_values import jsonable
from stepwell.display.plain_text import counted
from stepwell.display.screen import stderr, stdout
from stepwell.interactive.saved_files import file_safe_id


@click.command()
@session_flags.session_argument
@click.option("--data", "-d", multiple=True, metavar="[NAME=]FILE", help="Use this in place of the input NAME.")
@session_flags.listing_flags
@session_flags.unconfined_flag
def replay(session: str, data: tuple[str, ...], as_json: bool, store: str | None, unconfined: bool) -> None:
    """Run SESSION again with no model and no tool, and report what differs.

    With --data, run its cells on the new files, into a new session.
    """
    replacements = _replacements(data)
    with session_flags.reopened(session, store, unconfined) as opened:
        report = opened.replay(data=replacements)
    if as_json:
        print_json(jsonable(report) | {"ok": report.ok})
    else:
        out, err = stdout(), stderr()
        for notice in report.notices:
            err.warn(notice)
        for divergence in report.divergences:
            out.line(str(divergence), "red")
            if divergence.code:
                out.code(divergence.code)
        for answer in report.answers:
            out.line(answer.to_string() if hasattr(answer, "to_string") else str(answer), "bold")
        cells = counted(report.cells, "cell")
        if data:
            err.line(f"Ran {cells} on the new data, into session {report.session[:8]}.")
        else:
            out.line(f"Replayed {cells}: {counted(len(report.divergences), 'difference')}.")
    if not report.ok:
        sys.exit(1)


def _replacements(data: tuple[str, ...]) -> Any:
    pairs = [session_flags.named_file(text) for text in data]
    if any(name for name, _ in pairs):
        return {name or Path(path).name: path for name, path in pairs}
    return list(data) or None


@click.command()
@click.argument("sessions", nargs=-1, required=True, metavar="SESSION...")
@session_flags.store_flag
def rm(sessions: tuple[str, ...], store: str | None) -> None:
    """Remove sessions for good, with their children. Their forks stay whole."""
    opened = session_flags.store_at(store)
    ids = [opened.find_session(session_flags.prefix_of(session)) for session in sessions]
    freed = opened.remove(*ids)
    for session in ids:
        figures.remove_saved(session)
    stdout().line(f"Removed {counted(freed.sessions, 'session')} and freed {decimal(freed.bytes)}.")


@click.command()
@click.option(
    "--older-than",
    type=click.FloatRange(0, 100_000),
    metavar="DAYS",
    help="Also drop older snapshots, but not their events, nor those at the head of a session.",
)
@session_flags.store_flag
def gc(older_than: float | None, store: str | None) -> None:
    """Free what no session needs. It is safe while sessions run."""
    if older_than is not None and math.isnan(older_than):
        raise click.BadParameter("give a number of days.", param_hint="--older-than")
    age = None if older_than is None else timedelta(days=older_than)
    freed = session_flags.store_at(store).gc(snapshots_older_than=age)
    stdout().line(f"Freed {decimal(freed.bytes)}.")


@click.command()
@click.argument("arguments", nargs=-1, metavar="[SESSION] [FILE]")
@click.option("--output", "-o", metavar="FILE", help="The same as FILE.")
@session_flags.store_flag
def pack(arguments: tuple[str, ...], output: str | None, store: str | None) -> None:
    """Write SESSION, by default the latest, into one file. The file holds its data."""
    session, path = session_flags.session_and_file(arguments, output)
    opened = session_flags.store_at(store)
    session = opened.find_session(session_flags.prefix_of(session))
    written = opened.pack(session, path or f"{file_safe_id(session)}.stepwell")
    stdout().line(f"Wrote {written} ({decimal(written.stat().st_size)})")


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="FILE...")
@session_flags.store_flag
def unpack(sources: tuple[str, ...], store: str | None) -> None:
    """Add the sessions of packed files, or of other stores, and print their ids."""
    opened, screen = session_flags.store_at(store), stdout()
    for source in sources:
        for session in opened.merge(source):
            screen.line(session)
