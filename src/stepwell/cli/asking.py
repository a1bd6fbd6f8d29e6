"""`ask`, `proceed` and `run`."""

import importlib.util
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from stepwell import Cell, ConfigError, ModelError, Result, Session
from stepwell.cli import answers, session_flags
from stepwell.cli.event_printer import EventPrinter
from stepwell.cli.listing import print_json
from stepwell.display.plain_text import counted, spend
from stepwell.display.screen import Screen, stderr, stdout
from stepwell.interactive import saved_files
from stepwell.util.text import listed

NO_ANSWER = 3
_SIMPLE: dict[str, Any] = {"int": int, "float": float, "number": float, "str": str, "bool": bool}
_TYPES = _SIMPLE | {"list": list, "dict": dict} | {f"list[{name}]": list[kind] for name, kind in _SIMPLE.items()}  # type: ignore[valid-type]

_quiet_flag = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")


@click.command()
@click.argument("question", required=False)
@click.option("--output", "-o", metavar="TYPE", help="int, float, str, bool, list[str] ..., or a JSON Schema.")
@session_flags.attempts_flag
@session_flags.json_flag
@session_flags.save_flag
@_quiet_flag
@session_flags.resume_flag
@session_flags.session_flags
def ask(question: str | None, output: str | None, resume: str | None, **flags: Any) -> None:
    """Ask QUESTION, or what stdin holds. The answer goes to stdout, and the work to stderr."""
    question, resume = session_flags.split_resume(question, resume)
    question = _stdin(question) if question in (None, "-") else question
    if not question or not question.strip():
        hint = " To go on with an unfinished one, use `stepwell proceed`." if resume else ""
        raise click.UsageError(f"Give a question, in quotes.{hint}")
    expected, attempts = _output_type(output), session_flags.attempts_for(flags)
    _turn(lambda session: session.ask(question, output=expected, attempts=attempts), resume, flags)


@click.command()
@session_flags.session_argument
@click.option("--approve/--deny", default=None, help="Decide the calls that are waiting.")
@session_flags.json_flag
@session_flags.save_flag
@_quiet_flag
@session_flags.session_flags
def proceed(session: str, approve: bool | None, **flags: Any) -> None:
    """Go on with the paused, interrupted or failed question of SESSION, by default the latest."""
    _turn(lambda opened: opened.proceed(approve=approve), session, flags)


def _turn(work: Callable[[Session], Result], resume: str | None, flags: dict[str, Any]) -> None:
    printer = EventPrinter(stdout(), Screen(sys.stderr, quiet=flags["quiet"]))
    with session_flags.opened(flags, resume, printer, asks=True) as session:
        handle = session_flags.handle(session, flags)
        try:
            result = work(session)
        except KeyboardInterrupt:
            printer.err.end_line()
            raise KeyboardInterrupt(f"Interrupted. `stepwell proceed {handle}` goes on.") from None
        except ModelError as error:
            if flags["as_json"]:
                nothing = Result(status="aborted", reason=str(error), checkpoint=session.head, usage=session.usage)
                print_json(_report(session, nothing) | {"status": "failed"})
            raise
        if flags["as_json"]:
            print_json(_report(session, result))
        elif result.status == "finished":
            answers.show_answer(result, printer)
        answers.show_caveats(result, session.pending, stderr())
        if result.status in ("paused", "cancelled"):
            stderr().warn(f"`stepwell proceed {handle}{' --approve' * bool(session.pending)}` goes on.")
        _save_or_list_files(session, result.cells, flags, printer.err)
        printer.err.note(f"session {session.id[:8]} · {counted(result.usage.steps, 'step')} · {spend(result.usage)}")
    if result.status != "finished":
        sys.exit(NO_ANSWER)


def _report(session: Session, result: Result) -> dict[str, Any]:
    return {
        "session": session.id,
        "status": result.status,
        "value": result.value if result.status == "finished" else None,
        "text": result.text,
        "usage": result.usage,
        "reason": result.reason,
        "computed": result.computed,
        "unsupported": result.unsupported,
        "stale": result.stale,
        "warnings": list(map(str, result.warnings)),
        "agreement": result.agreement,
        "attempts": [{"status": it.status, "text": it.text, "checkpoint": it.checkpoint} for it in result.attempts],
        "checkpoint": result.checkpoint,
        "pending": [{"name": call.name, "arguments": call.arguments} for call in session.pending],
        "files": session.files(),
    }


@click.command()
@click.argument("script", required=False)
@click.option("--code", "-c", metavar="CODE", help="The cell, in place of SCRIPT.")
@session_flags.save_flag
@session_flags.resume_flag
@session_flags.session_flags
def run(script: str | None, code: str | None, resume: str | None, **flags: Any) -> None:
    """Run CODE, SCRIPT or stdin as one cell. It needs no model. If it fails, it is undone."""
    if code is None:
        script, resume = session_flags.split_resume(script, resume)
        code = _stdin(script) if script in (None, "-") else _source(str(script))
    elif script is not None:
        raise click.UsageError("Give either -c CODE or a script, not both.")
    if code is None:
        raise click.UsageError("Give the cell as -c CODE, as a script, or on stdin.")
    printer = EventPrinter(stdout(), stderr())
    with session_flags.opened(flags, resume, printer) as session:
        try:
            cell = session.run(code)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("Interrupted. The cell was undone.") from None
        if printer.pipe_closed:
            if cell.undone:
                printer.err.warn("stepwell: The output was closed, so the cell was stopped and undone.")
            raise BrokenPipeError
        if cell.error and cell.error.type == "Paused":
            raise ConfigError(f"{cell.error.message}; run this in a terminal, or allow it under [approval]")
        if cell.error and cell.error.type == "Cancelled":
            raise KeyboardInterrupt("Stopped. The cell was undone.")
        _save_or_list_files(session, [cell], flags, printer.err)
        printer.err.note(f"session {session.id[:8]}")
    if not cell.ok:
        sys.exit(1)


def _save_or_list_files(session: Session, cells: Sequence[Cell], flags: dict[str, Any], screen: Screen) -> None:
    if flags["save"]:
        saved_files.save_all(session, cells, flags["save"], screen)
    elif names := session.files():
        handle = session_flags.handle(session, flags)
        screen.note(f"Cells wrote {listed(names, 5)}; `stepwell files {handle} --save DIR` copies them.")


def _output_type(text: str | None) -> Any:
    """Parse --output: the name of a type, or a JSON Schema, inline or in a file."""
    if text is None or text in _TYPES:
        return text and _TYPES[text]
    inline = text.lstrip().startswith("{")
    try:
        schema = json.loads(text if inline else Path(text).read_bytes())
    except OSError:
        problem = f"{text!r} is neither a file nor one of int, float, str, bool, list, dict and list[...]."
    except ValueError as error:
        problem = f"the schema is not valid JSON: {error}."
    else:
        if isinstance(schema, dict):
            return schema
        problem = "a JSON Schema must be an object."
    raise click.BadParameter(problem, param_hint="--output")


def _stdin(argument: str | None) -> str | None:
    if argument is None and sys.stdin.isatty():
        return None
    return sys.stdin.buffer.read().decode("utf-8-sig", "replace") or None


def _source(path: str) -> str:
    try:
        return importlib.util.decode_source(Path(path).read_bytes())
    except (SyntaxError, UnicodeError):
        raise ConfigError(f"{path} is not Python source in UTF-8; to load a table, use --data") from None
