"""Turns IPython's magics and `obj?` into calls of `__magics__`, keeping every line at its number.

A line is rewritten only where Python finds a syntax error, so plain Python is parsed once and never changed.
"""

import ast
import re

MAGICS = "__magics__"
_IGNORED = frozenset({"matplotlib", "config", "load_ext", "reload_ext", "autoreload", "aimport", "precision", "xmode"})
_LINE_MAGICS = ("time", "timeit", "who", "whos", "who_ls", "reset", "run", "pwd", "ls", "env", "pinfo", "pinfo2")
_MIME_TYPES = {"html": "text/html", "markdown": "text/markdown", "latex": "text/latex", "svg": "image/svg+xml"}
_CELL_MAGICS = ("time", "timeit", "capture", "writefile", *_MIME_TYPES)
NAMES = (*(f"%{name}" for name in _LINE_MAGICS), *(f"%%{name}" for name in _CELL_MAGICS))

_MOST_MAGICS = 200
"""Each one has the cell parsed again."""
_MAGIC_CHARS = 5000
_LINE = re.compile(r"[^\n]*\n")
_CELL_MAGIC = re.compile(r"\s*%%(\w+)(.*)")
_LINE_MAGIC = re.compile(r"(\s*)([\w.,\[\]() ]+= *)?%(\w+)(.*)")
_HELP = re.compile(r"(\s*)(\?{0,2})([^\W\d][^?#]*?)(\?{0,2})\s*(#.*)?$")
_INSTALL = re.compile(r"(\s*)[!%]?(?:\S*python\S* -m |\{sys.executable\} -m |uv )?(?:pip3?|conda) +install\b(.*)")


def parse_cell(text: str, filename: str = "<cell>") -> tuple[ast.Module, list[str]]:
    """The tree of a cell, and its lines as plain Python. Raises `SyntaxError`."""
    lines = _LINE.findall(text if text.endswith("\n") else text + "\n")
    at = next((at for at, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")), 0)
    if magic := _CELL_MAGIC.match(lines[at]):
        lines = _cell_magic(magic[1], magic[2].strip(), lines, at, filename)
    for _ in range(_MOST_MAGICS + 1):
        try:
            return ast.parse("".join(lines), filename), lines
        except SyntaxError as error:
            at = (error.lineno or 0) - 1
            if not 0 <= at < len(lines):
                raise
            while lines[at].lstrip().startswith(("%", "!")) and lines[at].endswith("\\\n") and at + 1 < len(lines):
                lines[at : at + 2] = [lines[at][:-2] + lines[at + 1], "\n"]
            if len(lines[at]) > _MAGIC_CHARS or (python := _python_line(lines[at].rstrip(), error)) is None:
                raise
            lines[at] = python + "\n"
    raise SyntaxError(f"a cell can have {_MOST_MAGICS} magics; split it into several")


def _python_line(line: str, error: SyntaxError) -> str | None:
    if install := _INSTALL.match(line):
        return f"{install[1]}{MAGICS}.pip({install[2]!r})"
    if magic := _LINE_MAGIC.match(line):
        indent, target, name, rest = magic[1], magic[2] or "", magic[3], magic[4].strip()
        if name in _IGNORED:
            return f"{indent}pass"
        if name == "pylab":
            return f"{indent}from pylab import *; import numpy as np, matplotlib.pyplot as plt"
        if name == "run":
            return f"{indent}exec({MAGICS}.script({rest!r}))"
        if name == "time":
            return indent + _timed(target, rest, error)
        if name in ("pinfo", "pinfo2"):
            return f"{indent}{MAGICS}.help({rest}, source={name == 'pinfo2'})"
        if name in ("who", "whos", "who_ls", "reset"):
            return f"{indent}{target}{MAGICS}.{name}({rest!r}, globals())"
        if name in ("timeit", "pwd", "ls", "env"):
            return f"{indent}{target}{MAGICS}.{name}({rest!r})"
    if line.lstrip().startswith(("!", "%")) or magic:
        error.msg = _unknown(line.split()[0] if not magic else f"%{magic[3]}")
    elif (asked := _HELP.match(line)) and (marks := asked[2] or asked[4]) and "*" not in line:
        return f"{asked[1]}{MAGICS}.help({asked[3]}, source={marks == '??'})"
    return None


def _unknown(magic: str) -> str:
    if magic.startswith("!"):
        return "cells are plain Python, without shell commands; use os, pathlib or shutil"
    return f"cells have no magic {magic}; write plain Python, or use one of {', '.join(NAMES)}"


def _timed(target: str, statement: str, error: SyntaxError) -> str:
    try:
        body = ast.parse(statement).body
    except SyntaxError:
        raise error from None
    parts = [ast.unparse(node) for node in body]
    value = parts.pop() if body and isinstance(body[-1], ast.Expr) else None
    # A loop cannot share its line with other statements.
    parts = [f"exec({part!r})" if "\n" in part else part for part in parts]
    stop = f"{target}{MAGICS}.stop_clock({f'({value})' if value else ''}){';' * statement.endswith(';')}"
    return "; ".join([f"{MAGICS}.start_clock()", *parts, stop])


def _cell_magic(name: str, rest: str, lines: list[str], at: int, filename: str) -> list[str]:
    before, body = lines[:at], "".join(lines[at + 1 :])
    if name == "time":
        return _wrapped([*before, f"{MAGICS}.start_clock()\n"], body, f"{MAGICS}.stop_clock(", filename)
    if name == "capture":
        target = next((f"{word} = " for word in rest.split() if word.isidentifier()), f"{MAGICS}.unused = ")
        return _wrapped([*before, f"{MAGICS}.start_capture()\n"], body, f"{target}{MAGICS}.stop_capture(", filename)
    if name in ("timeit", "writefile"):
        return [*before, f"{MAGICS}.{name}({rest!r}, {body!r})\n"]
    if name.lower() in _MIME_TYPES:
        return [*before, f"display({ {_MIME_TYPES[name.lower()]: body}!r}, raw=True)\n"]
    raise SyntaxError(_unknown(f"%%{name}"), (filename, at + 1, 1, lines[at]))


def _wrapped(start: list[str], body: str, stop_call: str, filename: str) -> list[str]:
    """`start`, then `body`, then a call that takes the value of the last expression if there is one."""
    tree, lines = parse_cell("".join([*start, body]), filename)
    if isinstance(last := tree.body[-1], ast.Expr) and last.lineno > len(start):
        wrapped = [line.encode(errors="surrogatepass") for line in lines]
        ends = ((last.end_lineno, last.end_col_offset, "))"), (last.lineno, last.col_offset, f"{stop_call}("))
        for number, column, text in ends:
            line = wrapped[(number or 0) - 1]
            wrapped[(number or 0) - 1] = line[:column] + text.encode() + line[column:]
        return [line.decode(errors="surrogatepass") for line in wrapped]
    return [*lines, f"{stop_call})\n"]
