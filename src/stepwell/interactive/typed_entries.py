"""What the user types: a question, a command or Python. The first character alone tells which."""

import ast
import codeop
import re
import warnings
from collections.abc import Iterable, Iterator

from stepwell.util.text import parse

QUESTION, COMMAND = "?", "/"
_GOES_ON = re.compile(r"\s|#|(else|elif|except|finally)\b")


def is_python(text: str) -> bool:
    return not text.lstrip().startswith((QUESTION, COMMAND))


def is_unfinished(code: str) -> bool:
    """Whether the code ends inside a bracket or a string, or before the body of a block. Nothing is run."""
    compiler = codeop.CommandCompiler()
    compiler.compiler.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings(action="ignore"):
            return compiler(code.lstrip(" "), "<cell>", "exec") is None
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        return False


def ends_in_block(code: str) -> bool:
    """Whether another indented line could follow, or another line of a cell magic such as `%%time`."""
    if code.lstrip().startswith("%%"):
        return True
    try:
        statements = parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    last = statements[-1] if statements else None
    return last is not None and last.lineno != last.end_lineno and bool({"body", "cases"} & set(last._fields))


def from_lines(lines: Iterable[str]) -> Iterator[str]:
    """Group piped lines into entries. A block may hold blank lines: it ends at a line that cannot belong to it."""
    cell = ""
    for line in lines:
        line = line.rstrip("\r\n")
        if cell and (not line if cell.startswith("%%") else line and not (_GOES_ON.match(line) or is_unfinished(cell))):
            yield cell.rstrip()
            cell = ""
        cell = f"{cell}\n{line}" if cell else line if line.strip() else ""
        if cell and not (is_python(cell) and (is_unfinished(cell) or ends_in_block(cell))):
            yield cell.rstrip()
            cell = ""
    if cell:
        yield cell.rstrip()
