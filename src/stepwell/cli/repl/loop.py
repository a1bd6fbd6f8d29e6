"""`stepwell repl`."""

import contextlib
import io
import sys
import textwrap
import traceback
from collections.abc import Iterator
from typing import Any

import click

from stepwell import StepwellError, __version__, events
from stepwell.cli import session_flags
from stepwell.cli.app import reason
from stepwell.cli.event_printer import Progress
from stepwell.cli.repl import commands, entries
from stepwell.cli.repl.repl import UNFINISHED, Repl
from stepwell.cli.screen import stderr, stdout
from stepwell.display.plain_text import counted

_OWN_LINES = 2000
_HABITS = {"exit": "/quit", "quit": "/quit", "exit()": "/quit", "quit()": "/quit", "help": "/help"}


@click.command()
@session_flags.resume_flag
@session_flags.session_flags
def repl(resume: str | None, **flags: Any) -> None:
    """A notebook in the terminal, in which you and the model share variables. It also works with no model."""
    out = stdout()
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    # One screen, where both streams are one terminal, keeps track of where its line ends.
    err = out if interactive and sys.stderr.isatty() else stderr()
    progress = Progress(out, err, own_lines=_OWN_LINES if interactive else None)
    if interactive:
        out.line(f"stepwell {__version__}", "bold")
        out.note("Type Python, or begin with ? to ask the model. /help lists commands.")
        out.show_waiting("starting…")
    with session_flags.opened(flags, resume, progress) as session:
        book = Repl(session, progress, _default_model())
        try:
            if interactive and resume:
                _recall(book)
            _serve(book, _typed(book) if interactive else _piped(), interactive)
        finally:
            book.session.close()
    if resume or book.session is not session or _was_used(book):
        err.note(f"`stepwell --resume {session_flags.handle(book.session, flags)}` opens this session again.")
    else:  # It would only stand in front of the session that `--resume` is meant to find.
        session.store.remove(session.id)


def _default_model() -> str | None:
    from stepwell.models import resolve_model

    with contextlib.suppress(StepwellError):
        return resolve_model().name
    return None


def _recall(book: Repl) -> None:
    session = book.session
    names = list(session.variables())
    held = f"{counted(len(names), 'variable')}: {', '.join(names[:10])}{', …' * (len(names) > 10)}"
    book.out.line(f"Resumed {session.title or session.id[:8]}, with {held if names else 'no variables'}.")
    if session.status in UNFINISHED:
        book.out.warn(f"Its last question has no answer ({session.status}); /proceed goes on with it.")


def _typed(book: Repl) -> Iterator[str]:
    from stepwell.cli.repl.editor import Editor

    editor = Editor(book)
    with contextlib.suppress(EOFError):
        while True:
            book.out.line()
            yield editor.read()


def _piped() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    return entries.from_lines(sys.stdin)


def _serve(book: Repl, typed: Iterator[str], interactive: bool) -> None:
    for entry in typed:
        try:
            _perform(book, entry)
        except KeyboardInterrupt:
            if not interactive:
                raise
            book.err.control("\r\x1b[K")
            if entries.is_python(entry):
                book.err.warn("Stopped. The cell was undone.")
            else:
                book.err.warn(
                    "Stopped." + " /proceed goes on with the question." * (book.session.status == "cancelled")
                )
        except BrokenPipeError:
            raise
        except (StepwellError, OSError) as error:
            book.err.say(reason(error), "red")
        except Exception:
            if not interactive:
                raise
            book.err.line(f"{traceback.format_exc()}That is a fault in stepwell. Your session is saved.", "red")
        if book.progress.pipe_closed:
            raise BrokenPipeError
        if book.leaving:
            return


def _perform(book: Repl, entry: str) -> None:
    text = entry.strip()
    if text in _HABITS and text not in book.session.variables():
        text = _HABITS[text]
    if text.startswith(entries.QUESTION):
        book.ask(text[1:].strip())
    elif text.startswith(entries.COMMAND):
        commands.perform(book, text)
    elif text:
        book.run(textwrap.dedent(entry).strip())


def _was_used(book: Repl) -> bool:
    logged = book.session.store.events(book.session.id)
    return any(isinstance(event, events.CellStarted | events.TurnStarted | events.InputAdded) for event in logged)
