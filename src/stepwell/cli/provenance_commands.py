"""`why` and `replay`."""

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Any

import click

from stepwell import Cell, NotFound, Store, Transcript
from stepwell.cli import session_flags
from stepwell.cli.event_printer import EventPrinter
from stepwell.cli.listing import print_json
from stepwell.display.plain_text import counted
from stepwell.display.provenance_text import show_lineage, show_replay
from stepwell.display.screen import stderr, stdout


@click.command()
@click.argument("arguments", nargs=-1, metavar="[SESSION] [NAME]")
@click.option("--script", is_flag=True, help="Print a program of just those cells.")
@session_flags.at_flag
@session_flags.listing_flags
def why(arguments: tuple[str, ...], script: bool, at: str | None, as_json: bool, store: str | None) -> None:
    """Show the inputs, cells and calls behind the variable or file NAME, or behind the latest answer."""
    transcript, name = _subject(arguments, session_flags.store_at(store), at)
    lineage, stale = transcript.why(name), transcript.stale().get(name or "")
    if as_json:
        calls = [{"name": call.name, "arguments": call.arguments} for call in lineage.calls]
        found = {"cells": list(map(_cell, lineage.cells)), "inputs": lineage.inputs, "hashes": lineage.hashes}
        print_json(
            {"session": transcript.id, "name": name, "stale": stale, **found, "calls": calls, "script": lineage.script}
        )
    elif script:
        stdout().write(lineage.script)
    else:
        show_lineage(transcript, name, stdout())


def _subject(words: tuple[str, ...], store: Store, at: str | None) -> tuple[Transcript, str | None]:
    """One word names a variable or file of the latest session if it can, since `df` could also begin an id."""
    if len(words) > 2:
        raise click.UsageError("Give at most one session and one name.")
    if len(words) == 2:
        return Transcript(session_flags.prefix_of(words[0]), store=store, checkpoint=at), words[1]
    if words and words[0] not in Transcript(store=store).variables and len(words[0]) >= 4:
        with contextlib.suppress(NotFound):
            return Transcript(session_flags.prefix_of(words[0]), store=store, checkpoint=at), None
    return Transcript(store=store, checkpoint=at), words[0] if words else None


def _cell(cell: Cell) -> dict[str, str]:
    return {"checkpoint": cell.checkpoint, "author": cell.author, "code": cell.code}


@click.command()
@session_flags.session_argument
@click.option("--data", "-d", "new_data", multiple=True, metavar="[NAME=]SOURCE", help="Use this for the input NAME.")
@click.option("--ask", is_flag=True, help="Let the model answer the questions again that went stale.")
@click.option("--live", is_flag=True, help="Call tools and databases again, with the usual approval.")
@session_flags.model_flag
@session_flags.listing_flags
@session_flags.unconfined_flag
def replay(session: str, new_data: tuple[str, ...], ask: bool, live: bool, as_json: bool, **flags: Any) -> None:
    """Run SESSION again with no model and no tool, and report what differs.

    With --data, --ask or --live, make a new session, and print each question with its old and new answer.
    The exit status is 1 if a cell differs or fails, or an answer is stale.
    """
    out, err, anew = stdout(), stderr(), bool(new_data or ask or live)
    if ask or live:
        opening = session_flags.opened(flags | {"data": ()}, session, EventPrinter(err, err))
    else:
        opening = session_flags.reopened(session, flags["store"], flags["unconfined"])
    with opening as opened:
        err.show_waiting("replaying…")
        report = opened.replay(data=_replacements(new_data), live=live, ask=ask)
        err.erase_waiting()
    if as_json:
        fields = {
            field.name: getattr(report, field.name) for field in dataclasses.fields(report) if field.name != "left"
        }
        print_json(fields | {"ran": list(map(_cell, report.ran)), "ok": report.ok})
    else:
        for notice in report.notices:
            err.warn(notice)
        show_replay(report, out, turns=anew)
        if anew:
            err.line(f"Ran {len(report.ran):,} of {counted(report.cells, 'cell')}, into session {report.session[:8]}.")
        else:
            out.line(f"Replayed {counted(report.cells, 'cell')}: {counted(len(report.divergences), 'difference')}.")
        if anew and not ask and (stale := sum(turn.state == "stale" for turn in report.turns)):
            err.warn(f"{counted(stale, 'answer')} went stale. Add --ask to let the model work on just those again.")
    if not report.ok:
        sys.exit(1)


def _replacements(data: tuple[str, ...]) -> Any:
    pairs = [session_flags.named_file(text) for text in data]
    if any(name for name, _ in pairs):
        return {name or Path(path).name: path for name, path in pairs}
    return list(data) or None
