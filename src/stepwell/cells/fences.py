"""Finding cells in a reply."""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from stepwell.prompt.cell_syntax import normal_form, parsed

LANGUAGES = frozenset(("python", "py", "repl", "python3", "ipython"))
_LINE_END = re.compile(r"\r\n|\r|\n")
_OPENING = re.compile(r"(?P<indent>[ \t]*)(?P<fence>`{3,}|~{3,})[ \t]*(?P<tag>[\w+-]*)[^`]*")
_AFTER_PROSE = re.compile(r"(?P<indent>)[^`]*(?:`[^`]+`[^`]+)*(?P<fence>```)(?P<tag>\w+)[ \t]*")
_SUBMIT = re.compile(r"(?m)^[ \t`]*submit\(")
_ACTS = re.compile(r"(?m)^[ \t`]*(submit|print|display)\(")
_PYTHON_TOKEN = re.compile(r'''\\.|"""|\'\'\'|["'#]''')


@dataclass(frozen=True)
class Block:
    code: str
    closed: bool
    """An unclosed block may have been cut anywhere, so it never runs."""
    tag: str = field(default="", compare=False)
    before: str = field(default="", compare=False)
    """The text between it and the block before it; for a cell, the cell before it."""


def find_cells(text: str) -> list[Block]:
    """The cells of a reply. One that only echoes an earlier cell of the reply is left out."""
    cells: dict[tuple[str, bool], Block] = {}
    between: list[str] = []
    for block in blocks(text):
        between.append(block.before)
        if block.tag not in LANGUAGES:
            between.append(f"```\n{block.code}\n```")
        elif (block.code or not block.closed) and (key := (normal_form(block.code), block.closed)) not in cells:
            cells[key], between = replace(block, before="\n".join(between)), []
    return list(cells.values())


def has_closed_a_cell(text: str) -> bool:
    """Whether a growing reply has just closed a cell. A small model that goes on makes up the cell's output."""
    return "```" in text[-40:] and any(block.closed for block in find_cells(text.rpartition("\n")[0]))


def unfenced(text: str) -> str:
    """The content of the last fenced block, or else the text: where a model puts the JSON that it was asked for."""
    codes = [block.code for block in blocks(text)]
    return codes[-1] if codes else text.strip()


def bare_cell(text: str) -> str | None:
    """The code of a reply that is nothing but Python which submits or prints. Small models forget the fence."""
    code = text.strip().strip("`").strip()
    tree = parsed(code) if _ACTS.search(code) else None
    first = tree.body[0] if tree and tree.body else None
    is_tag = isinstance(first, ast.Expr) and isinstance(first.value, ast.Name)  # Such as that of ```text
    return code if first and not is_tag else None


def mentions_submit(text: str) -> bool:
    """Whether a line starts with a call of `submit`, so that the reply is not meant as prose."""
    return _SUBMIT.search(text) is not None


def blocks(text: str) -> Iterator[Block]:
    """All fenced blocks, whatever their tag."""
    lines, at, prose_from = _LINE_END.split(text), 0, 0
    strings_can_close = True
    while at < len(lines):
        opening = _OPENING.fullmatch(lines[at]) or ("```" in lines[at] and _AFTER_PROSE.fullmatch(lines[at]))
        at += 1
        if not opening:
            continue
        tag, fence = opening["tag"].lower(), opening["fence"]
        is_python = tag in LANGUAGES
        end = _closing(lines, at, fence, is_python and strings_can_close)
        if end is None and is_python and strings_can_close and _ends_with_fence(lines, at, fence):
            # A string that never ends is a syntax error, and the model should hear it as one.
            strings_can_close, end = False, _closing(lines, at, fence, False)
        if end is not None and (rest := _text_after(fence, lines[end])):
            lines[end : end + 1] = fence, rest
        body = lines[at:] if end is None else [*lines[at:end], lines[end].rstrip().rstrip(fence[0])]
        before = "\n".join([*lines[prose_from : at - 1], lines[at - 1][: opening.start("fence")]])
        yield Block(_dedented(body, opening["indent"]), end is not None, tag, before)
        at = prose_from = len(lines) if end is None else end + 1


def _closing(lines: list[str], start: int, fence: str, is_python: bool) -> int | None:
    """The line that closes a block. A fence inside a Python string does not."""
    quote = ""
    for at in range(start, len(lines)):
        bare = lines[at].strip()
        if not quote and bare.startswith(fence) and not bare.strip(fence[0]):
            return at
        if is_python:
            if not quote and _text_after(fence, bare):
                return at
            quote, commented = _open_string(lines[at], quote)
            if not quote and not commented and fence[0] == "`" and bare.endswith(fence):
                return at
    return None


def _text_after(fence: str, line: str) -> str:
    """What follows a closing fence on its line, where two parts of a reply were joined with nothing between them."""
    rest = line.strip().removeprefix(fence) if line.lstrip().startswith(fence) else ""
    return "" if not rest.strip(fence[0]) or rest.strip().lower() in LANGUAGES else rest


def _open_string(line: str, quote: str) -> tuple[str, bool]:
    """The quote of the string that is open after this line, and whether the line ends in a comment."""
    at = 0
    while token := _PYTHON_TOKEN.search(line, at):
        at = token.end()
        if not quote and token[0] == "#":
            return "", True
        if not quote and token[0][0] != "\\":
            quote = token[0]
        elif quote and token[0].startswith(quote):
            at, quote = token.start() + len(quote), ""
    return (quote if len(quote) == 3 or line.endswith("\\") else ""), False


def _ends_with_fence(lines: list[str], start: int, fence: str) -> bool:
    """Whether the fences from here on pair up as if no string held one."""
    fences = [line.strip() for line in lines[start:] if line.lstrip().startswith(fence)]
    return len(fences) % 2 == 1 and not any(line.strip(fence[0]) for line in fences[::2])


def _dedented(lines: list[str], indent: str) -> str:
    code = "\n".join(line.removeprefix(indent) for line in lines).strip("\n").rstrip()
    return textwrap.dedent(code) if code[:1].isspace() else code
