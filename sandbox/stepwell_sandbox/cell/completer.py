"""Completes names, attributes, keys and columns, imports, keyword arguments, magics and file names."""

import contextlib
import inspect
import keyword
import os
import pkgutil
import re
import sys
from itertools import islice
from types import ModuleType
from typing import Any

from stepwell_sandbox.cell.cursor import last_expression, surroundings
from stepwell_sandbox.cell.lookup import InstanceOf, ValueFinder, attribute_names, is_frame
from stepwell_sandbox.wire import magic_syntax
from stepwell_sandbox.wire.protocol import CompleteReply

_MOST_MATCHES = 1000
_MOST_KEYS = 100_000
_MAGIC = re.compile(r"\s*(?:\w+ *= *)?(%%?\w*)$")
_MODULE = re.compile(r"\s*(?:from +|import +(?:[\w. ]+, *)*)(?:([\w.]+)\.)?\w*$")
_IMPORTED_NAME = re.compile(r"\s*from +([\w.]+) +import +\(?(?:[\w ]+, *)*\w*$")
Candidates = dict[str, str]
"""The kind of each text that could be inserted."""


def complete(before: str, finder: ValueFinder) -> CompleteReply:
    """The matches for the end of `before`, which is the code up to the cursor."""
    start, candidates = len(before), Candidates()
    with contextlib.suppress(Exception):  # Libraries raise all sorts of errors for a name that they do not have.
        start, candidates = _candidates(before, finder)
    typed = before[start:]
    hidden = () if typed.startswith("_") else ("_",)
    matches = [
        text
        for text, kind in candidates.items()
        if text.startswith(typed) and (kind == "key" or not text.startswith(hidden))
    ]
    matches = matches[:_MOST_MATCHES]
    return CompleteReply(start, matches, [candidates[text] for text in matches])


def _candidates(before: str, finder: ValueFinder) -> tuple[int, Candidates]:
    brackets, string_start, in_comment = surroundings(before)
    if in_comment:
        return len(before), {}
    if string_start is not None:
        keys = _keys(before, brackets, finder, before[string_start - 1])
        return string_start, keys or _files(before[string_start:])
    line = re.split(r"[\n;]", before)[-1]
    start = len(before) - len(re.split(r"\W", line)[-1])
    if not brackets and (magic := _MAGIC.match(line)):
        return len(before) - len(magic[1]), dict.fromkeys(magic_syntax.NAMES, "magic")
    if module := _MODULE.match(line):
        return start, _modules(module[1], finder)
    if module := _IMPORTED_NAME.match(line):
        return start, dict(sorted((_attributes(finder.imported(module[1])) | _modules(module[1], finder)).items()))
    if before[:start].endswith("."):
        return start, _attributes(finder.value_of(last_expression(before[: start - 1])))
    names = {name: _kind(value) for name, value in finder.scope.items() if isinstance(name, str)}
    names = dict.fromkeys(keyword.kwlist, "keyword") | dict.fromkeys(finder.typed_imports, "module") | names
    return start, _parameters(before[:start], brackets, finder) | dict(sorted(names.items()))


def _attributes(owner: Any) -> Candidates:
    holder = owner.kind if type(owner) is InstanceOf else owner
    names = sorted(name for name in attribute_names(owner) if isinstance(name, str) and name.isidentifier())
    return {name: _kind(inspect.getattr_static(holder, name, None)) for name in names}


def _kind(value: Any) -> str:
    kinds = {ModuleType: "module", type: "class", property: "property", classmethod: "function"}
    default = "function" if callable(value) else "instance"
    return next((name for kind, name in kinds.items() if issubclass(type(value), kind)), default)


def _modules(package: str | None, finder: ValueFinder) -> Candidates:
    if package:
        found = pkgutil.iter_modules(getattr(finder.imported(package), "__path__", []))
        return dict.fromkeys(sorted(module.name for module in found), "module")
    names = {*sys.builtin_module_names, *(module.name for module in pkgutil.iter_modules())}
    return dict.fromkeys(sorted(filter(str.isidentifier, names)), "module")


def _parameters(before: str, brackets: list[int], finder: ValueFinder) -> Candidates:
    """The keyword arguments that the open call has not been given yet."""
    if not brackets or before[brackets[0]] != "(" or not before.rstrip().endswith(("(", ",")):
        return {}
    with contextlib.suppress(Exception):
        function = finder.value_of(last_expression(before[: brackets[0]]))
        parameters = inspect.signature(function).parameters.values()
        given = set(re.findall(r"(\w+) *=", before[brackets[0] :]))
        by_name = (it.name for it in parameters if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY))
        return {f"{name}=": "param" for name in by_name if name not in given}
    return {}


def _keys(before: str, brackets: list[int], finder: ValueFinder, quote: str) -> Candidates:
    """The keys of the dict that is being subscripted, or the columns of the frame whose subscript or call is open."""
    for at in brackets[:2]:
        with contextlib.suppress(Exception):
            node = last_expression(before[:at])
            owner = finder.value_of(node)
            if issubclass(type(owner), dict) and before[at] == "[":
                return _quoted(islice(dict.keys(owner), _MOST_KEYS), quote)
            while not is_frame(owner):  # As in `df.loc[` and `df.groupby("a")[`.
                node = getattr(node, "func", None) or node.value  # type: ignore[attr-defined]
                owner = finder.value_of(node)
            return {} if ".to_" in before[max(0, at - 20) : at] else _quoted(owner.columns, quote)
    return {}


def _quoted(keys: Any, quote: str) -> Candidates:
    texts = (key for key in keys if type(key) is str and key.isprintable())
    return {key.replace("\\", "\\\\").replace(quote, f"\\{quote}"): "key" for key in texts}


def _files(typed: str) -> Candidates:
    folder = typed[: typed.rfind("/") + 1]
    with os.scandir(folder or ".") as entries:
        return dict.fromkeys(sorted(folder + entry.name + "/" * entry.is_dir() for entry in entries), "path")
