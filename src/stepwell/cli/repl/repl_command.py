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
from stepwell.cli.event_printer import EventPrinter
from stepwell.cli.repl.terminal_shell import REPL_COMMANDS, TerminalShell
from stepwell.display.plain_text import counted, error_text
from stepwell.display.screen import stderr, stdout
from stepwell.interactive import commands, typed_entries
from stepwell.interactive.shell import UNFINISHED
from stepwell.models import resolve_model
from stepwell.sources import is_url, without_password
from stepwell.util.text import listed

_OWN_LINES = 2000
_BARE_COMMANDS = {"exit": "/quit", "quit": "/quit", "exit()": "/quit", "quit()": "/quit", "help": "/help"}


@click.command()
@session_flags.attempts_flag
@session_flags.resume_flag
@session_flags.session_flags
def repl(resume: str | None, **flags: Any) -> None:
    """Type Python and questions at a prompt. You and the model share variables. It works with no model too."""
    out = stdout()
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    # One screen, where both streams are one terminal, keeps track of where its line ends.
    err = out if interactive and sys.stderr.isatty() else stderr()
    printer = EventPrinter(out, err, own_lines=_OWN_LINES if interactive else None)
    printer.save_command = "/save"
    if interactive:
        out.line(f"stepwell {__version__}", "bold")
        out.note("Type Python, or begin with ? to ask the model. /help lists commands.")
        out.show_waiting("starting…")
    with session_flags.opened(flags, resume, printer) as session:
        shell = TerminalShell(session, printer, _default_model())
        shell.attempts = session_flags.attempts_for(flags)
        try:
            if interactive and resume:
                _show_resumed(shell)
            _serve(shell, _typed(shell) if interactive else _piped(shell), interactive)
        finally:
            shell.session.close()
    if resume or shell.session is not session or _was_used(shell):
        err.note(f"`stepwell --resume {session_flags.handle(shell.session, flags)}` opens this session again.")
    else:  # An unused session would become the latest, which `--resume` opens.
        session.store.remove(session.id)


def _default_model() -> str | None:
    with contextlib.suppress(StepwellError):
        return resolve_model().name
    return None


def _show_resumed(shell: TerminalShell) -> None:
    session = shell.session
    names = list(session.variables())
    held = f"{counted(len(names), 'variable')}: {listed(names)}"
    shell.out.line(f"Resumed {session.title or session.id[:8]}, with {held if names else 'no variables'}.")
    if session.status in UNFINISHED:
        shell.out.warn(f"Its last question has no answer ({session.status}); /proceed goes on with it.")


def _typed(shell: TerminalShell) -> Iterator[str]:
    from stepwell.cli.repl.editor import Editor

    editor = Editor(shell)
    shell.read_edit = editor.edit
    with contextlib.suppress(EOFError):
        while True:
            shell.out.line()
            yield editor.read()


def _piped(shell: TerminalShell) -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    typed = typed_entries.from_lines(sys.stdin)
    shell.read_edit = lambda text: next(typed, None)
    return typed


def _serve(shell: TerminalShell, typed: Iterator[str], interactive: bool) -> None:
    for entry in typed:
        try:
            _perform(shell, entry)
            shell.show_newly_stale()
        except KeyboardInterrupt:
            if not interactive:
                raise
            shell.err.control("\r\x1b[K")
            if typed_entries.is_python(entry):
                shell.err.warn("Stopped. The cell was undone.")
            else:
                can_go_on = shell.session.status == "cancelled"
                shell.err.warn("Stopped." + " /proceed goes on with the question." * can_go_on)
        except BrokenPipeError:
            raise
        except (StepwellError, OSError) as error:
            shell.err.say(without_password(error_text(error)), "red")
        except Exception:
            if not interactive:
                raise
            shell.err.line(f"{traceback.format_exc()}That is a fault in stepwell. Your session is saved.", "red")
        if shell.printer.pipe_closed:
            raise BrokenPipeError
        if shell.leaving:
            return


def _perform(shell: TerminalShell, entry: str) -> None:
    text = entry.strip()
    if text in _BARE_COMMANDS and text not in shell.session.variables():
        text = _BARE_COMMANDS[text]
    if text.startswith(typed_entries.QUESTION):
        shell.ask(text[1:].strip())
    elif text.startswith(typed_entries.COMMAND):
        commands.perform(shell, text, REPL_COMMANDS)
    elif is_url(text):  # As a cell, it would be logged with its password.
        raise StepwellError("To connect to a database, write /load and then its URL.")
    elif text:
        shell.run(textwrap.dedent(entry).strip())


def _was_used(shell: TerminalShell) -> bool:
    logged = shell.session.store.events(shell.session.id)
    return any(isinstance(event, events.CellStarted | events.TurnStarted | events.InputAdded) for event in logged)
