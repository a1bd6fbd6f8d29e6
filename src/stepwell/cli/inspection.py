"""`sessions`, `show`, `files`, `export` and `sql`."""

import csv
import io
import json
import re
import sys
from pathlib import Path
from typing import Any

import click

from stepwell import NotFound, Transcript, events
from stepwell.cli import session_flags
from stepwell.cli.event_printer import EventPrinter
from stepwell.cli.listing import print_json
from stepwell.display.caveats import caveats
from stepwell.display.checkpoint_tree import show_tree
from stepwell.display.json_values import record
from stepwell.display.plain_text import counted, spend
from stepwell.display.screen import Screen, stderr, stdout
from stepwell.export import write
from stepwell.interactive import saved_files
from stepwell.interactive.saved_files import file_safe_id
from stepwell.models import Request

_SUFFIXES = {"notebook": ".ipynb", "script": ".py", "html": ".html"}


@click.command()
@click.option("--limit", "-n", type=click.IntRange(0), default=20, help="How many; 0 for no limit.  [default: 20]")
@click.option("--all", "everything", is_flag=True, help="Include children and benchmark tasks.")
@session_flags.listing_flags
def sessions(limit: int, everything: bool, as_json: bool, store: str | None) -> None:
    """List sessions, the latest first."""
    found = session_flags.store_at(store).sessions(limit=limit + 1 if limit else None, all=everything)
    shown = found[: limit or None]
    if as_json:
        print_json(shown)
    elif shown:
        rows = [
            (s.id[:8], f"{s.updated.astimezone():%Y-%m-%d %H:%M}", s.status, s.cells, spend(s.usage), s.title)
            for s in shown
        ]
        stdout().table(("session", "last active", "status", "cells", "spent", "title"), rows)
    else:
        stderr().line("There are no sessions yet. Start one with `stepwell` or `stepwell ask`.")
    if len(found) > len(shown):
        stderr().note("There are more; --limit 0 lists them all.")


@click.command()
@session_flags.session_argument
@click.option("--tree", is_flag=True, help="Show the checkpoints of all branches.")
@click.option("--prompt", is_flag=True, help="Show exactly what the model saw in its latest request.")
@click.option("--step", type=click.IntRange(1), metavar="N", help="The same for its request number N.")
@click.option("--full", is_flag=True, help="Do not shorten long output.")
@session_flags.at_flag
@session_flags.listing_flags
def show(
    session: str, tree: bool, prompt: bool, step: int | None, full: bool, at: str | None, as_json: bool, store: str
) -> None:
    """Show SESSION, by default the latest: its steps, and then its checkpoints."""
    if tree and (prompt or step):
        raise click.UsageError("Choose either --tree or --prompt.")
    transcript, screen = _transcript(session, store, at), stdout()
    if prompt or step:
        request = _request(transcript, step)
        print_json(request) if as_json else _show_request(request, screen)
    elif as_json:
        print_json(transcript.checkpoints() if tree else [event.model_dump(mode="json") for event in transcript.events])
    elif tree:
        show_tree(transcript, screen)
    else:
        facts = (transcript.id, transcript.options.model, spend(transcript.usage))
        screen.line(" · ".join(filter(None, facts)), "bold")
        show_steps(transcript, screen, full=full)
        screen.line("\nCheckpoints", "bold")
        show_tree(transcript, screen)


def _transcript(session: str, store: str | None, at: str | None) -> Transcript:
    return Transcript(session_flags.prefix_of(session), store=session_flags.store_at(store), checkpoint=at)


def show_steps(transcript: Transcript, screen: Screen, *, full: bool) -> None:
    printer = EventPrinter(screen, screen, live=False)
    printer.own_lines = printer.model_lines = None if full else printer.model_lines
    for event in transcript.events:
        match event:
            case events.TurnStarted():
                screen.line(f"\n? {event.prompt}", "bold cyan")
            case events.TurnEnded(status="finished") if event.answer:
                screen.line(f"= {event.text}", "bold")
            case events.TurnEnded() if event.status != "finished":
                screen.warn(f"No answer ({event.status}): {event.reason}")
            case events.Noticed():
                screen.warn(event.text)
            case events.CellStarted() if event.author != "model":
                screen.line()
        printer(event)
        if isinstance(event, events.TurnStarted):
            turn = event.id
        elif isinstance(event, events.TurnEnded) and event.status == "finished" and (result := transcript.result(turn)):
            for sentence in caveats(result):
                screen.warn(sentence)
        if printer.pipe_closed:
            raise BrokenPipeError


def _request(transcript: Transcript, step: int | None) -> Request:
    found, count = None, 0
    for count, request in enumerate(transcript.requests(), 1):
        found = request
        if count == step:
            return found
    if found is None or step:
        raise NotFound(f"This path of session {transcript.id[:8]} has {counted(count, 'request')} to a model.")
    return found


def _show_request(request: Request, screen: Screen) -> None:
    screen.line("[system]", "bold cyan")
    screen.line(request.system)
    for tool in request.tools:
        screen.line(f"[tool {tool.name}]", "bold cyan")
        screen.line(f"{tool.description}\n{json.dumps(tool.parameters)}")
    for message in request.messages:
        screen.line(f"[{' '.join(filter(None, (message.role, message.name)))}]", "bold cyan")
        screen.line(message.text)
        for call in message.calls:
            screen.line(f"[call {call.name}] {call.malformed or json.dumps(call.arguments)}", "cyan")
        if message.images:
            screen.line(f"[{counted(len(message.images), 'image')}]", "cyan")


@click.command()
@session_flags.session_argument
@session_flags.save_flag
@session_flags.store_flag
@session_flags.unconfined_flag
def files(session: str, save: Path | None, store: str | None, unconfined: bool) -> None:
    """List the files and figures that the cells of SESSION made. --save never replaces a file."""
    with session_flags.reopened(session, store, unconfined) as opened:
        cells = opened.transcript().cells.values()
        if save:
            saved_files.save_all(opened, cells, save, stdout())
        elif names := [*opened.files(), *saved_files.figures_of(cells)]:
            stdout().line("\n".join(names))
        else:
            stderr().line("No cell has made a file or a figure.")


def _turn_numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    spans = [re.fullmatch(r" *([0-9]{1,5})(?:-([0-9]{1,5}))? *", part) for part in text.split(",")]
    if not all(span and int(span[1]) <= int(span[2] or span[1]) for span in spans):
        raise click.BadParameter("write the numbers of questions, as in 2 or 1,3-5.")
    return [number for span in filter(None, spans) for number in range(int(span[1]), int(span[2] or span[1]) + 1)]


@click.command()
@click.argument("arguments", nargs=-1, metavar="[SESSION] [FILE]")
@click.option("--output", "-o", metavar="FILE", help="The same as FILE.")
@click.option("--format", "kind", type=click.Choice(list(_SUFFIXES)), help="Where FILE's suffix does not tell.")
@click.option("--title", metavar="TEXT", help="By default, the session's title.")
@click.option("--turns", metavar="1,3-5", callback=_turn_numbers, help="Keep only these questions, and what they need.")
@click.option("--why", metavar="NAME", help="Keep only the cells behind a variable, a file, or the latest `answer`.")
@click.option("--code/--no-code", default=True, help="Whether a report holds the working, folded away.")
@session_flags.at_flag
@session_flags.store_flag
def export(
    arguments: tuple[str, ...],
    output: str | None,
    kind: str | None,
    why: str | None,
    at: str | None,
    store: str | None,
    **options: Any,
) -> None:
    """Write SESSION, by default the latest, as a notebook (.ipynb), a script (.py) or a report (.html)."""
    session, path = session_flags.session_and_file(arguments, output)
    transcript = _transcript(session, store, at)
    path = path or f"stepwell-{file_safe_id(transcript.id)}{_SUFFIXES[kind or 'html']}"
    subject = True if why == "answer" and why not in transcript.variables else why or False
    for written in write(transcript, path, kind, why=subject, **options):
        stdout().line(f"Wrote {written}")


@click.command()
@click.argument("query")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@session_flags.listing_flags
def sql(query: str, as_csv: bool, as_json: bool, store: str | None) -> None:
    """Run a SELECT over the views sessions, cells, calls, usage and events. `-` reads it from stdin."""
    if as_csv and as_json:
        raise click.UsageError("Choose either --csv or --json.")
    result, screen = session_flags.store_at(store).sql(sys.stdin.read() if query == "-" else query), stdout()
    if as_json:
        print_json([record(zip(result.columns, row, strict=True)) for row in result.rows])
    elif as_csv:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([result.columns, *result.rows])
        screen.write(text.getvalue())
    elif not screen.is_terminal:
        screen.table(result.columns, result.rows)
    elif left_out := screen.frame(result.columns, result.rows):
        screen.note(f"{counted(left_out, 'column')} did not fit; --csv and --json print all.")
