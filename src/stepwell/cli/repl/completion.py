"""Completing variables, columns, commands and their arguments, from summaries alone: no cell runs."""

import builtins
import keyword
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from stepwell.cli.repl.commands import COMMANDS
from stepwell.cli.repl.entries import COMMAND, is_python
from stepwell.cli.repl.repl import Repl
from stepwell.cli.screen import one_line

_IN_CELLS = ("display", "load_table", "history", "llm_query", "llm_query_batch", "spawn")
_TOKENS = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?P<quote>['"])(?P<open>.*)$""")
_ATTRIBUTE = re.compile(r"(?P<owner>\w+|[\])])\.(?P<start>\w*)$")
_WORD = re.compile(r"\w*$")


class NotebookCompleter(Completer):
    def __init__(self, book: Repl) -> None:
        self._book = book

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        text = document.text_before_cursor.lstrip()
        if text.startswith(COMMAND):
            return self._in_command(text, complete_event)
        variables = self._book.session.variables()
        if is_python(text):
            return _in_python(document.current_line_before_cursor, variables)
        return _matching(_word(text), _columns(variables, variables) | _names(variables))

    def _in_command(self, text: str, event: CompleteEvent) -> Iterable[Completion]:
        name, *words = text[1:].split(" ")
        session = self._book.session
        if not words:
            return _matching(name, {name: command.summary for name, command in COMMANDS.items()})
        if name in ("rewind", "fork"):
            points = reversed(session.transcript().checkpoints())
            return _matching(words[-1], {point.id[:8]: point.label for point in points})
        if name in ("vars", "save") and len(words) == 1:
            files = dict.fromkeys(session.files() if name == "save" else (), "file")
            return _matching(words[-1], _names(session.variables()) | files)
        if name in ("load", "file", "save", "export"):
            return PathCompleter(expanduser=True).get_completions(Document(words[-1]), event)
        return ()


def _in_python(line: str, variables: Mapping[str, Any]) -> Iterable[Completion]:
    named = [name for name in re.findall(r"\w+", line) if name in variables and variables[name].columns]
    columns = _columns(variables, named[::-1] or variables)
    if string := next((token for token in _TOKENS.finditer(line) if token["quote"]), None):
        quote = string["quote"]
        escaped = {name.replace("\\", "\\\\").replace(quote, "\\" + quote): owner for name, owner in columns.items()}
        return _matching(string["open"], escaped)
    if attribute := _ATTRIBUTE.search(line):
        owner = variables.get(attribute["owner"])
        if owner:
            columns = _columns(variables, [attribute["owner"]])
        elif not named:
            return ()
        kind = owner.type if owner else "Series" if attribute["owner"] in columns else "DataFrame"
        fields = {name: meta for name, meta in columns.items() if name.isidentifier() and kind == "DataFrame"}
        return _matching(attribute["start"], fields | dict.fromkeys(_attributes(kind), ""))
    others = dict.fromkeys((*_IN_CELLS, *keyword.kwlist, *_public(builtins)), "")
    return _matching(_word(line), _names(variables) | {name: "" for name in others if name not in variables})


def _attributes(kind: str) -> list[str]:
    if kind in ("DataFrame", "Series"):
        import pandas

        return _public(getattr(pandas, kind))
    return _public(getattr(builtins, kind)) if isinstance(getattr(builtins, kind, None), type) else []


def _public(owner: object) -> list[str]:
    return [name for name in dir(owner) if not name.startswith("_")]


def _word(text: str) -> str:
    return next(_WORD.finditer(text[-200:]))[0]


def _names(variables: Mapping[str, Any]) -> dict[str, str]:
    return {name: variable.type for name, variable in variables.items()}


def _columns(variables: Mapping[str, Any], owners: Iterable[str]) -> dict[str, str]:
    return {column: f"column of {owner}" for owner in owners for column in variables[owner].columns}


def _matching(start: str, choices: Mapping[str, str]) -> Iterator[Completion]:
    for choice, meta in choices.items():
        if choice.lower().startswith(start.lower()) and choice.isprintable():
            yield Completion(choice, -len(start), display_meta=one_line(meta))
