"""What stands before the cursor in code that is still being typed."""

import ast
import re
import warnings
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)|(?P<open>[(\[{])|(?P<close>[)\]}])"""
    r"""|(?P<quote>'''|\"\"\"|'|")(?P<text>(?:\\.|(?!(?P=quote))[^\\])*+)(?P<end>(?P=quote))?""",
    re.DOTALL,
)
_EXPRESSION_CHARS = 400
_PRIMARY = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.Constant, ast.List, ast.ListComp, ast.Dict)


class Surroundings(NamedTuple):
    brackets: list[int]
    """The positions of the brackets that are open, innermost first."""
    string_start: int | None
    """Where the text of the string begins that the cursor is in."""
    in_comment: bool


def surroundings(before: str) -> Surroundings:
    brackets: list[int] = []
    for token in _TOKEN.finditer(before):
        if token["open"]:
            brackets.insert(0, token.start())
        elif token["close"]:
            del brackets[:1]
        elif token["quote"] and not token["end"]:
            return Surroundings(brackets, token.start("text"), False)
        elif token["comment"] and token.end() == len(before):
            return Surroundings(brackets, None, True)
    return Surroundings(brackets, None, False)


def last_expression(before: str) -> ast.expr:
    """The longest name, attribute, subscript or call that `before` ends with. Raises `LookupError`."""
    before = before.rstrip()[-_EXPRESSION_CHARS:]
    for start in re.finditer(r"""(?<![\w.)\]])[\w"'(\[{]""", before):
        try:
            with warnings.catch_warnings(action="ignore"):
                node = ast.parse(f"(\n{before[start.start() :]}\n)", mode="eval").body
        except (SyntaxError, ValueError):
            continue
        # In brackets, a line that starts with one would continue the line before it.
        if isinstance(node, _PRIMARY) and not re.search(r"[\w)\]]\s*\n\s*[(\[]|#", before[start.start() :]):
            return node
    raise LookupError("no expression ends here")
