"""The root command: it loads the others when they are called, and turns failures into one line."""

import contextlib
import difflib
import io
import os
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NoReturn

import click

from stepwell import StepwellError, __version__
from stepwell.display.plain_text import error_text, plain

INTERRUPTED, PIPE_CLOSED = 130, 141

# Summaries stand here so that --help imports no command.
_SECTIONS = {
    "Work": {
        "repl": ("repl.repl_command", "Type Python and questions at a prompt (the default)."),
        "ask": ("asking", "Ask a question, and get an answer computed by code."),
        "run": ("asking", "Run a cell of your own."),
        "proceed": ("asking", "Go on with a paused or interrupted question."),
    },
    "Serve": {
        "serve": ("serve_command", "Open a notebook in the browser, with an HTTP API."),
        "mcp": ("mcp_command", "Serve a session to an MCP client."),
        "kernel": ("kernel_command", "Install the Jupyter kernel."),
    },
    "Inspect": {
        "sessions": ("inspection", "List sessions."),
        "show": ("inspection", "Show a session, its checkpoints, or what the model saw."),
        "files": ("inspection", "List or save the files and figures that cells made."),
        "export": ("inspection", "Write a session as a notebook, a script or a report."),
        "why": ("provenance_commands", "Show the inputs and cells behind an answer, a variable or a file."),
        "replay": ("provenance_commands", "Run a session again, to check it or on new data."),
        "sql": ("inspection", "Query the log."),
    },
    "Maintain the store": {
        "rm": ("maintenance", "Remove sessions."),
        "gc": ("maintenance", "Free disk space."),
        "pack": ("maintenance", "Write a session into one file."),
        "unpack": ("maintenance", "Add packed sessions to the store."),
    },
    "Profiles and skills": {
        "profile": ("profile_commands", "Profiles, with their instructions, lessons and tasks."),
        "memory": ("profile_commands", "What a profile remembers."),
        "skills": ("skill_commands", "Skills and rulebooks."),
    },
    "Set up and measure": {
        "doctor": ("doctor", "Check confinement, models and settings."),
        "trust": ("doctor", "Let stepwell.toml in this folder take full effect."),
        "bench": ("bench", "Run and compare benchmarks."),
    },
}
_MODULES = {name: module for section in _SECTIONS.values() for name, (module, _) in section.items()}


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f"stepwell.cli.{_MODULES[name]}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:8}", summary) for name, (_, summary) in section.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["--store"] and args[2:] and args[2] in _MODULES:
            args = [*args[2:], *args[:2]]
        if args[:1] == ["help"]:
            args = [*args[1:], "--help"]
        if not args or (args[0].startswith("-") and args[0] not in ("-h", "--help", "--version")):
            args = ["repl", *args]
        with _errors_as_one_line():
            return super().parse_args(ctx, args)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            close = difflib.get_close_matches(args[0], _MODULES, n=1)
            hint = f"Did you mean `stepwell {close[0]}`?" if close else 'To ask, write `stepwell ask "QUESTION"`.'
            raise click.UsageError(f"There is no command {args[0]!r}. {hint}", ctx)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        with _errors_as_one_line():
            super().invoke(ctx)
            sys.stdout.flush()


@contextlib.contextmanager
def _errors_as_one_line() -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        more = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        message = error.format_message()
        more = " Put a question or a glob in quotes." * ("unexpected extra" in message) + more
        _fail(message + "." * (not message.rstrip(")").endswith((".", "?"))) + more, error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except BrokenPipeError:
        # The reader has what it wanted, as `head` does. Python would complain again when it flushes at exit.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(PIPE_CLOSED)
    except (StepwellError, OSError) as error:
        _fail(error_text(error), 1)
    except (KeyboardInterrupt, click.Abort) as interrupt:
        _fail(str(interrupt) or "Interrupted.", INTERRUPTED)


def _fail(message: str, status: int) -> NoReturn:
    if ":/" in message:
        from stepwell.sources import without_password

        message = without_password(message)
    with contextlib.suppress(OSError):
        erase = "\r\x1b[K" if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else ""  # ^C, or "starting…"
        click.echo(f"{erase}stepwell: {' '.join(plain(message).split())}", err=True)
    sys.exit(status)


@click.group(cls=_Root, name="stepwell", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="stepwell %(version)s")
def main() -> None:
    """Ask questions about your data. A model answers by writing Python, which runs confined.

    \b
      stepwell ask "Which region sold most?" --data sales.csv
      stepwell --data sales.csv
    """
