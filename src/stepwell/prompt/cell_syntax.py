"""Parse and compare the code of cells on the host, which never runs it."""

import ast

from stepwell.util.text import parse


def parsed(code: str) -> ast.Module | None:
    """The code's tree, or `None` if it is not plain Python."""
    try:
        return parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def normal_form(code: str | ast.AST) -> str:
    """A text that is equal for code which differs only in comments and layout."""
    tree = parsed(code) if isinstance(code, str) else code
    try:
        return ast.dump(tree) if tree else str(code).strip()
    except (RecursionError, ValueError):
        return str(code)
