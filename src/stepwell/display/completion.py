"""Completing variables and columns from their summaries, without the worker."""

import builtins
import keyword
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_IN_CELLS = ("display", "load_table", "history", "llm_query", "llm_query_batch", "spawn", "sql")
_TOKENS = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?P<quote>['"])(?P<open>.*)$""")
_ATTRIBUTE = re.compile(r"(?P<owner>\w+|[\])])\.(?P<start>\w*)$")
_WORD = re.compile(r"\w*$")


class Match(NamedTuple):
    """`text` replaces the code from the offset `start` to the cursor."""

    text: str
    start: int
    detail: str = ""


def complete(code: str, cursor: int, variables: Mapping[str, Any], *, prose: bool = False) -> list[Match]:
    """Complete Python at `cursor`, or with `prose` the names of variables and columns in a question."""
    line = code[:cursor].rpartition("\n")[2]
    names = _columns(variables, variables) | _names(variables)
    return matching(*((_word(line), names) if prose else _in_python(line, variables)), cursor)


def _in_python(line: str, variables: Mapping[str, Any]) -> tuple[str, dict[str, str]]:
    named = [name for name in re.findall(r"\w+", line) if name in variables and variables[name].columns]
    columns = _columns(variables, named[::-1] or variables)
    if string := next((token for token in _TOKENS.finditer(line) if token["quote"]), None):
        quote = string["quote"]
        escaped = {name.replace("\\", "\\\\").replace(quote, "\\" + quote): owner for name, owner in columns.items()}
        return string["open"], escaped
    if attribute := _ATTRIBUTE.search(line):
        owner = variables.get(attribute["owner"])
        if owner:
            columns = _columns(variables, [attribute["owner"]])
        elif not named:
            return "", {}
        kind = owner.type if owner else "Series" if attribute["owner"] in columns else "DataFrame"
        fields = {name: meta for name, meta in columns.items() if name.isidentifier() and kind == "DataFrame"}
        return attribute["start"], fields | dict.fromkeys(_attributes(kind), "")
    others = dict.fromkeys((*_IN_CELLS, *keyword.kwlist, *_public(builtins)), "")
    return _word(line), _names(variables) | {name: "" for name in others if name not in variables}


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


def matching(typed: str, choices: Mapping[str, str], cursor: int) -> list[Match]:
    """Keep the choices that begin with `typed`, in any case. `choices` maps each to its detail."""
    found = (choice for choice in choices if choice.lower().startswith(typed.lower()) and choice.isprintable())
    return [Match(choice, cursor - len(typed), choices[choice]) for choice in found]
