"""From the text of a cell to code objects."""

import __future__

import ast
import linecache
import re
import sys
import textwrap
from types import CodeType

from stepwell_sandbox.cell.namespace import CELL_PREFIX
from stepwell_sandbox.cell.policy import Policy

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_LINE = re.compile(r"[^\n]*\n")
_NEEDLESS_MAGIC = re.compile(r"(\s*)%(matplotlib|config|load_ext|autoreload)\b")
_INSTALL = re.compile(r"\s*[!%]?(python3? -m )?(pip3?|conda|uv pip) +install\b")
_DEPTH = 4000
"""A tree that is handed to `compile` counts against the recursion limit, though the same text would not."""


def compile_cell(step: str, text: str, policy: Policy) -> tuple[list[CodeType], bool]:
    """The cell's code in the order to run it, and whether the last part gives a value to show."""
    filename = f"{CELL_PREFIX}{step}>"
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if text.lstrip("\n").startswith((" ", "\t")):
        text = textwrap.dedent(text)
    lines = _LINE.findall(text if text.endswith("\n") else text + "\n")
    linecache.cache[filename] = (len(text), None, lines, filename)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _DEPTH))
    try:
        tree = _parse(list(lines), filename)
        policy.check(tree)
        shows = _ends_with_value(tree, lines)
        parts = _compile(tree, filename, shows)
    except (RecursionError, MemoryError):
        raise SyntaxError("the code is nested too deeply; split it into several statements") from None
    finally:
        sys.setrecursionlimit(limit)
    if policy.readonly:
        for part in parts:
            policy.check_writes(part)
    return parts, shows


def _parse(lines: list[str], filename: str) -> ast.Module:
    while True:
        try:
            return ast.parse("".join(lines), filename)
        except SyntaxError as error:
            at = (error.lineno or 0) - 1
            line = lines[at] if 0 <= at < len(lines) else ""
            if magic := _NEEDLESS_MAGIC.match(line):
                lines[at] = f"{magic[1]}pass\n"
                continue
            if _INSTALL.match(line):
                error.msg = "cells cannot install packages; remove this line and import what is installed"
            elif line.lstrip().startswith(("!", "%")):
                error.msg = "cells are plain Python, without shell commands or magics; use os, pathlib or time"
            raise


def _ends_with_value(tree: ast.Module, lines: list[str]) -> bool:
    match tree.body:
        case [*_, ast.Expr(end_lineno=int(line), end_col_offset=int(column))]:
            return not lines[line - 1].encode()[column:].lstrip().startswith(b";")
    return False


def _compile(tree: ast.Module, filename: str, shows: bool) -> list[CodeType]:
    last = tree.body.pop() if shows else None
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    parts = [compile(tree, filename, "exec", flags, dont_inherit=True)]
    if isinstance(last, ast.Expr):
        flags |= parts[0].co_flags & _FUTURE_FLAGS
        parts.append(compile(ast.Expression(last.value), filename, "eval", flags, dont_inherit=True))
    return parts
