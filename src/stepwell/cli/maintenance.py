"""`rm`, `gc`, `pack` and `unpack`."""

import math
from datetime import timedelta

import click
from rich.filesize import decimal

from stepwell.cli import session_flags, terminal_images
from stepwell.display.plain_text import counted
from stepwell.display.screen import stdout
from stepwell.interactive.saved_files import file_safe_id


@click.command()
@click.argument("sessions", nargs=-1, required=True, metavar="SESSION...")
@session_flags.store_flag
def rm(sessions: tuple[str, ...], store: str | None) -> None:
    """Remove sessions for good, with their children. Their forks stay whole."""
    opened = session_flags.store_at(store)
    ids = [opened.find_session(session_flags.prefix_of(session)) for session in sessions]
    freed = opened.remove(*ids)
    for session in ids:
        terminal_images.remove_saved(session)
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
