"""From the text of a cell to code objects."""

import __future__

import ast
import linecache
import sys
import textwrap
from types import CodeType
from typing import NamedTuple

from stepwell_sandbox.cell.namespace import CELL_PREFIX
from stepwell_sandbox.cell.policy import Policy
from stepwell_sandbox.wire.magic_syntax import parse_cell

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_DEPTH = 4000
"""A tree that is handed to `compile` counts against the recursion limit, though the same text would not."""


class CompiledCell(NamedTuple):
    tree: ast.Module
    parts: list[CodeType]
    """The code, in the order to run it."""
    shows: bool
    """Whether the last part gives a value to show."""


def compile_cell(step: str, text: str, policy: Policy) -> CompiledCell:
    filename = f"{CELL_PREFIX}{step}>"
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if text.lstrip("\n").startswith((" ", "\t")):
        text = textwrap.dedent(text)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _DEPTH))
    try:
        tree, lines = parse_cell(text, filename)
        linecache.cache[filename] = (len(text), None, lines, filename)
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
    return CompiledCell(tree, parts, shows)


def _ends_with_value(tree: ast.Module, lines: list[str]) -> bool:
    match tree.body:
        case [*_, ast.Expr(end_lineno=int(line), end_col_offset=int(column))]:
            return not lines[line - 1].encode()[column:].lstrip().startswith(b";")
    return False


def _compile(tree: ast.Module, filename: str, shows: bool) -> list[CodeType]:
    body, last = (tree.body[:-1], tree.body[-1]) if shows else (tree.body, None)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    parts = [compile(ast.Module(body, []), filename, "exec", flags, dont_inherit=True)]
    if isinstance(last, ast.Expr):
        flags |= parts[0].co_flags & _FUTURE_FLAGS
        parts.append(compile(ast.Expression(last.value), filename, "eval", flags, dont_inherit=True))
    return parts
