"""The commands that begin with a slash."""

import difflib
import inspect
import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell import ConfigError, InputError, NotFound, events
from stepwell.cli import saved_files
from stepwell.cli.checkpoint_tree import show_tree
from stepwell.cli.inspection import show_steps
from stepwell.cli.repl import variable_files
from stepwell.cli.repl.repl import UNFINISHED, Repl
from stepwell.cli.screen import one_line

_KEYS = """\
Type Python, or begin with ? to ask the model, which shares your variables.
Enter runs; a block ends with a blank line · Alt-Enter adds a line
Tab completes · Shift-Tab switches between Python and questions
Ctrl-R searches · Ctrl-C stops a step · Ctrl-D leaves"""


@dataclass(frozen=True)
class Command:
    usage: str
    summary: str
    function: Callable[..., None]


COMMANDS: dict[str, Command] = {}
_ALIASES = {"exit": "quit", "q": "quit", "variables": "vars", "?": "help"}


def _command(usage: str, summary: str) -> Callable[[Callable[..., None]], None]:
    def add(function: Callable[..., None]) -> None:
        COMMANDS[usage.partition(" ")[0]] = Command(f"/{usage}", summary, function)

    return add


@_command("vars [NAME]", "List the variables, or describe one")
def _variables(book: Repl, name: str | None = None) -> None:
    found = book.session.variables()
    if name is not None:
        if name not in found:
            raise NotFound(f"There is no variable {name}; /vars lists them.")
        head = ", ".join(filter(None, (found[name].type, found[name].size)))
        book.out.line("\n".join(filter(None, (head, found[name].shape, found[name].preview))))
    elif found:
        rows = [(key, v.type, v.size, ", ".join(v.columns) or v.preview[:200] or v.shape) for key, v in found.items()]
        book.out.table(("name", "type", "size", "holds"), rows)
    else:
        book.out.line("There are no variables yet.")


@_command("load FILE [NAME] [OPTION=VALUE]", "Load a table into a variable")
def _load(book: Repl, path: str, *words: str) -> None:
    names = [word for word in words if "=" not in word]
    if len(names) > 1:
        raise ConfigError("A table gets one name. Put a path that has spaces in quotes.")
    options = {key: _literal(value) for key, equals, value in (word.partition("=") for word in words) if equals}
    if odd := [key for key in options if not key.isidentifier() or key in ("path", "name")]:
        raise ConfigError(f"{odd[0]!r} is not an option of load_table; try sheet, header, sep, decimal or dayfirst.")
    book.session.load(path, names[0] if names else None, **options)


def _literal(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


@_command("file PATH", "Let cells read a file or folder")
def _file(book: Repl, path: str) -> None:
    book.session.add_files(path)
    book.out.line(f"Cells can now read {_path(path).absolute().name}.")


@_command("files", "List the files and figures that cells made")
def _files(book: Repl) -> None:
    names = [*book.session.files(), *saved_files.figure_names(saved_files.figures_of(book.session))]
    book.out.line("\n".join(names) or "No cell has made a file or a figure.")


@_command("save NAME [PATH]", "Save a variable, a file or a figure")
def _save(book: Repl, name: str, path: str | None = None) -> None:
    session = book.session
    images = saved_files.figure_names(saved_files.figures_of(session))
    if name in session.files():
        target = session.save(name, _target(path, Path(name).name))
    elif image := images.get(name) or images.get(f"{name}.png"):
        image.save(target := _target(path, name if name in images else f"{name}.png"))
    elif name in session.variables():
        value = session.get(name)
        variable_files.write(value, target := _target(path, name + variable_files.suffix(value)))
    else:
        raise NotFound(f"{name} is no variable, file or figure; /vars and /files list them.")
    book.out.line(f"Saved {target}")


def _path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise InputError(f"{text} begins with a home folder that does not exist.") from None


def _target(path: str | None, name: str) -> Path:
    """Only a file that the person named is replaced."""
    place = _path(path or ".")
    target = saved_files.unused(place, name) if place.is_dir() or str(path).endswith("/") else place
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


@_command("undo", "Take back the last cell, question or file")
def _undo(book: Repl) -> None:
    path = book.session.transcript().events
    for event in reversed(path):
        if (what := _undoable(event)) and event.parent:
            left = book.session.head
            book.session.rewind(event.parent)
            book.out.line(f"Undid {one_line(what)[:60]}")
            book.out.note(f"/rewind {left[:8]} brings it back.")
            return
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


@_command("tree", "Show the checkpoints of all branches")
def _tree(book: Repl) -> None:
    show_tree(book.session.transcript(), book.out)


@_command("rewind CHECKPOINT", "Go back, or across; the branch that you leave is kept")
def _rewind(book: Repl, checkpoint: str) -> None:
    book.session.rewind(checkpoint)
    book.out.line(f"Now at {book.session.head[:8]}.")


@_command("fork [CHECKPOINT]", "Go on in a new session, and leave this one as it is")
def _fork(book: Repl, checkpoint: str | None = None) -> None:
    left = book.session.id[:8]
    book.switch_to(book.session.fork(checkpoint))
    book.out.line(f"Now in session {book.session.id[:8]}. `stepwell --resume {left}` opens the one that you left.")


@_command("history", "Show the steps so far")
def _history(book: Repl) -> None:
    show_steps(book.session.transcript(), book.out, full=False)


@_command("proceed [approve|deny]", "Go on with a question that was stopped")
def _proceed(book: Repl, decision: str | None = None) -> None:
    if decision not in (None, "approve", "deny"):
        raise ConfigError("Write /proceed, /proceed approve or /proceed deny.")
    if book.session.status not in UNFINISHED:
        raise NotFound("No question is waiting to go on; ask a new one with ?")
    book.turn(lambda: book.session.proceed(approve=None if decision is None else decision == "approve"))


@_command("model [PROVIDER:NAME]", "Show or switch the model")
def _model(book: Repl, name: str | None = None) -> None:
    if name:
        book.session.configure(model=name)
    book.out.line(
        f"The model is {book.model}." if book.model else "No model is set; `stepwell doctor` lists providers."
    )


@_command("export FILE", "Write a notebook (.ipynb), script (.py) or report (.html)")
def _export(book: Repl, path: str) -> None:
    from stepwell.export import write

    for written in write(book.session.transcript(), _path(path)):
        book.out.line(f"Wrote {written}")


@_command("status", "Show the model, tokens, cost and session")
def _status(book: Repl) -> None:
    book.out.line(book.status())


@_command("help", "Show this")
def _help(book: Repl) -> None:
    book.out.line(_KEYS + "\n\n")
    book.out.table(("", ""), [(command.usage, command.summary) for command in COMMANDS.values()], wrap=True)


@_command("quit", "Leave; everything is already saved")
def _quit(book: Repl) -> None:
    book.leaving = True


def perform(book: Repl, line: str) -> None:
    try:
        name, *words = shlex.split(line.removeprefix("/").replace("\0", "")) or ["help"]
    except ValueError as error:
        raise InputError(f"{error} in that command.") from None
    name = _ALIASES.get(name, name)
    if name not in COMMANDS:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        raise NotFound(f"There is no command /{name}. {f'Did you mean /{close[0]}?' if close else '/help lists them.'}")
    try:
        inspect.signature(COMMANDS[name].function).bind(book, *words)
    except TypeError:
        raise ConfigError(f"Write {COMMANDS[name].usage}") from None
    COMMANDS[name].function(book, *words)
