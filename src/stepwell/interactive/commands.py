"""The commands of the REPL, which the Jupyter kernel offers as magics."""

import dataclasses
import difflib
import inspect
import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from stepwell import ConfigError, InputError, NotFound
from stepwell.display.checkpoint_tree import show_tree
from stepwell.display.plain_text import counted
from stepwell.display.provenance_text import show_lineage, show_replay
from stepwell.export import write
from stepwell.interactive import earlier_steps, saved_files
from stepwell.interactive.saved_files import user_path
from stepwell.interactive.shell import UNFINISHED, Shell
from stepwell.util.text import clip


@dataclass(frozen=True)
class Command:
    usage: str
    summary: str
    function: Callable[..., None]
    takes_code: bool = False
    """Whether all that follows its first argument is one text, with its quotes and lines."""


COMMANDS: dict[str, Command] = {}
_MOST_CELLS = 10
_ALIASES = {"exit": "quit", "q": "quit", "variables": "vars", "?": "help"}


def _command(usage: str, summary: str, *, takes_code: bool = False) -> Callable[[Callable[..., None]], None]:
    def add(function: Callable[..., None]) -> None:
        COMMANDS[usage.partition(" ")[0]] = Command(usage, summary, function, takes_code)

    return add


@_command("vars [NAME]", "List the variables, or describe one")
def _variables(shell: Shell, name: str | None = None) -> None:
    found, stale = shell.session.variables(), shell.session.stale()
    if name is not None:
        if name not in found:
            raise NotFound(f"There is no variable {name}; {shell.prefix}vars lists them.")
        head = ", ".join(filter(None, (found[name].type, found[name].size)))
        shell.out.say("\n".join(filter(None, (head, found[name].shape, found[name].profile))))
        if found[name].preview:
            shell.out.line(found[name].preview)
        if name in stale:
            shell.out.warn(f"It is stale: {stale[name]}.")
    elif found:
        rows = [
            (key + " (stale)" * (key in stale), v.type, v.size, ", ".join(v.columns) or v.preview[:200] or v.shape)
            for key, v in found.items()
        ]
        shell.out.table(("name", "type", "size", "holds"), rows)
    else:
        shell.out.line("There are no variables yet.")


@_command("load SOURCE [NAME] [OPTION=VALUE]", "Load a file, folder, glob or database URL into a variable")
def _load(shell: Shell, path: str, *words: str) -> None:
    names = [word for word in words if "=" not in word]
    if len(names) > 1:
        raise ConfigError("A table gets one name. Put a path that has spaces in quotes.")
    options = {key: _literal(value) for key, equals, value in (word.partition("=") for word in words) if equals}
    if odd := [key for key in options if not key.isidentifier() or key in ("path", "name")]:
        raise ConfigError(f"{odd[0]!r} is not an option of load_table; try sheet, header, sep, decimal or dayfirst.")
    shell.session.load(path, names[0] if names else None, **options)


def _literal(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


@_command("file PATH", "Let cells read a file or folder")
def _file(shell: Shell, path: str) -> None:
    shell.session.add_files(path)
    shell.out.line(f"Cells can now read {user_path(path).absolute().name}.")


@_command("files", "List the files and figures that cells made")
def _files(shell: Shell) -> None:
    names = [*shell.session.files(), *saved_files.figures_of(shell.session.transcript().cells.values())]
    shell.out.line("\n".join(names) or "No cell has made a file or a figure.")


@_command("save NAME [PATH]", "Save a variable, a file or a figure")
def _save(shell: Shell, name: str, path: str | None = None) -> None:
    shell.out.line(f"Saved {saved_files.save_named(shell.session, name, path)}")


@_command("undo", "Take back the last cell, question, edit or file")
def _undo(shell: Shell) -> None:
    left = shell.session.head
    if before_edit := shell.edits.get(left):
        shell.session.rewind(before_edit)
    shell.out.line(f"Undid {'the edit' if before_edit else earlier_steps.undo(shell.session)}")
    shell.out.note(f"{shell.prefix}rewind {left[:8]} brings it back.")


@_command("why [NAME]", "Show the inputs and cells behind a variable, a file or the latest answer")
def _why(shell: Shell, name: str | None = None) -> None:
    show_lineage(shell.session.transcript(), name, shell.out)


@_command("edit [CHECKPOINT|NAME] [CODE]", "Change an earlier cell, and run again what that affects", takes_code=True)
def _edit(shell: Shell, target: str | None = None, code: str | None = None) -> None:
    checkpoint, old = earlier_steps.editable(shell.session, target)
    if (code := code or shell.edited_text(old)) is None or code.strip() == old.strip():
        shell.out.line("Nothing was changed.")
        return
    with shell.quietly():
        report = shell.session.edit(checkpoint, code)
    shell.edits = {**shell.edits, shell.session.head: report.left}
    shell.out.line(
        f"Edited {checkpoint[:8]}, and ran {len(report.ran):,} of the {counted(report.cells, 'cell')} from there on."
    )
    for cell in report.ran[:_MOST_CELLS]:
        shell.out.code(cell.code)
        if shown := "\n".join(filter(None, (cell.stdout.rstrip(), cell.value))):
            shell.out.line(clip(shown, 1000))
    show_replay(dataclasses.replace(report, turns=[it for it in report.turns if it.state != "same"]), shell.out)
    for notice in report.notices:
        shell.out.warn(notice)
    shell.out.note(f"{shell.prefix}rewind {(report.left or '')[:8]} goes back to how it was.")


@_command("tree", "Show the checkpoints of all branches")
def _tree(shell: Shell) -> None:
    show_tree(shell.session.transcript(), shell.out)


@_command("rewind CHECKPOINT", "Go back, or across; the branch that you leave is kept")
def _rewind(shell: Shell, checkpoint: str) -> None:
    shell.session.rewind(checkpoint)
    shell.out.line(f"Now at {shell.session.head[:8]}.")


@_command("fork [CHECKPOINT]", "Go on in a new session, and leave this one as it is")
def _fork(shell: Shell, checkpoint: str | None = None) -> None:
    left = shell.session.id[:8]
    shell.switch_to(shell.session.fork(checkpoint))
    shell.out.line(f"Now in session {shell.session.id[:8]}. `stepwell --resume {left}` opens the one that you left.")


@_command("proceed [approve|deny]", "Go on with a question that was stopped")
def _proceed(shell: Shell, decision: str | None = None) -> None:
    if decision not in (None, "approve", "deny"):
        raise ConfigError(f"Write {shell.prefix}proceed alone, or with approve or deny.")
    if shell.session.status not in UNFINISHED:
        raise NotFound("No question is waiting to go on.")
    shell.show_result(shell.session.proceed(approve=None if decision is None else decision == "approve"))


@_command("model [PROVIDER:NAME]", "Show or switch the model")
def _model(shell: Shell, name: str | None = None) -> None:
    if name:
        shell.session.configure(model=name)
    shell.out.line(f"The model is {shell.model}." if shell.model else "No model is set; see `stepwell doctor`.")


@_command("export FILE [TITLE]", "Write a notebook (.ipynb), script (.py) or report (.html)")
def _export(shell: Shell, path: str, title: str | None = None) -> None:
    for written in write(shell.session.transcript(), user_path(path), title=title):
        shell.out.line(f"Wrote {written}")


@_command("status", "Show the model, tokens, cost and session")
def _status(shell: Shell) -> None:
    shell.out.line(shell.status())


def perform(shell: Shell, line: str, commands: Mapping[str, Command] = COMMANDS) -> None:
    """Carry out a command such as `/save total out.json`. The prefix may be left out."""
    name, *rest = line.removeprefix(shell.prefix).replace("\0", "").split(maxsplit=1) or ["help"]
    name, text = _ALIASES.get(name, name), "".join(rest)
    if name not in commands:
        close = difflib.get_close_matches(name, commands, n=1)
        hint = f"Did you mean {shell.prefix}{close[0]}?" if close else f"{shell.prefix}help lists them."
        raise NotFound(f"There is no command {shell.prefix}{name}. {hint}")
    try:
        words = text.split(maxsplit=1) if commands[name].takes_code else shlex.split(text)
    except ValueError as error:
        raise InputError(f"{error} in that command.") from None
    try:
        inspect.signature(commands[name].function).bind(shell, *words)
    except TypeError:
        raise ConfigError(f"Write {shell.prefix}{commands[name].usage}") from None
    commands[name].function(shell, *words)
