"""Small edits to the text of a cell. Each keeps the comments and layout around it."""

import ast
import dis
import inspect
import re
import textwrap
import warnings
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from stepwell.display.plain_text import plain
from stepwell.util.text import parse
from stepwell_sandbox.wire.magic_syntax import MAGICS, parse_cell

Edit = tuple[Any, str]
"""A node, and the text that takes its place."""

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def as_python(code: str) -> str:
    """The cell as the worker reads it, line for line. A magic becomes a call, or a comment if it did nothing."""
    code = code.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    code = textwrap.dedent(code) if code.lstrip("\n").startswith((" ", "\t")) else code
    with warnings.catch_warnings(action="ignore"):
        lines = [line.removesuffix("\n") for line in parse_cell(code)[1]]
    for at, (line, written) in enumerate(zip(lines, code.split("\n"), strict=False)):
        if line != written and (line.strip() == "pass" or line.lstrip().startswith(f"{MAGICS}.pip(")):
            indent = line[: len(line) - len(line.lstrip())]
            lines[at] = f"{indent}{'pass  ' * bool(indent)}# {written.strip()}"
    return "\n".join(lines)


def comment(text: str, prefix: str = "# ") -> str:
    return "\n".join(f"{prefix}{line}".rstrip() for line in plain(text).splitlines())


def block(opening: str, code: str) -> str:
    """`code` indented under `opening`. The inside of a string stays as it is."""
    tree = parse(code)
    strings = (node for node in ast.walk(tree) if isinstance(node, ast.Constant | ast.JoinedStr))
    inside = {line for node in strings for line in range(node.lineno, node.end_lineno or 0)}
    lines = [line if at in inside or not line else f"    {line}" for at, line in enumerate(code.split("\n"))]
    return "\n".join([opening, *lines, *([] if tree.body else ["    pass"])])


def replaced(code: str, edits: Iterable[Edit]) -> str:
    data = code.encode()
    starts = [0, *(match.end() for match in re.finditer(b"\n", data))]
    for node, text in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
        start, end = starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset
        data = data[:start] + text.encode() + data[end:]
    return data.decode()


def _text(code: str, node: Any) -> str:
    return ast.get_source_segment(code, node) or ""


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from _top_level(child)


def names_in(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def imports_of(tree: ast.Module) -> set[str]:
    found = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    found += [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in found}


def without_future(code: str, postponed: bool) -> str:
    """Remove future imports, which held for one cell only, and quote that cell's annotations instead."""
    edits: list[Edit] = []
    for node in ast.walk(parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            edits.append((node, "pass"))
        elif postponed and (hint := getattr(node, "annotation", None) or getattr(node, "returns", None)):
            edits.append((hint, repr(ast.unparse(hint))))
    return replaced(code, edits).removeprefix("pass\n") if edits else code


def postpones_annotations(tree: ast.Module) -> bool:
    futures = (node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__")
    return any(alias.name == "annotations" for node in futures for alias in node.names)


def without_top_level_global(code: str) -> str:
    """Remove top-level `global` statements: in a script, they are errors after an earlier cell's assignment."""
    return replaced(code, [(node, "pass") for node in _top_level(parse(code)) if isinstance(node, ast.Global)])


def letting_through(code: str, enders: Collection[str], ending: str) -> str:
    """Keep a bare `except:` from catching the end of the cell."""
    lines, before = code.split("\n"), []
    for node in ast.walk(parse(code)):
        if isinstance(node, ast.Try) and any(names_in(statement) & {*enders} for statement in node.body):
            before += [it for it in node.handlers if not it.type or "BaseException" in names_in(it.type)][:1]
    for handler in sorted(before, key=lambda handler: -handler.lineno):
        indent = lines[handler.lineno - 1][: handler.col_offset]
        lines.insert(handler.lineno - 1, f"{indent}except {ending}:\n{indent}    raise")
    return "\n".join(lines)


def carriers(tree: ast.Module, names: Collection[str]) -> set[str]:
    """The functions, classes and variables of a cell through which one of `names` may be reached later."""
    found = set()
    for node in _top_level(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and names_in(node) & {*names}:
            found.add(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value and names_in(node.value) & {*names}:
            found |= {it.id for it in ast.walk(node) if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}
    return found


def ends_only_at_last_line(tree: ast.Module, enders: Collection[str]) -> bool:
    mentions = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id in enders]
    match tree.body:
        case [*_, ast.Expr(value=ast.Call(func=ast.Name(id="submit" | "continue_as") as last))]:
            return mentions == [last]
    return False


def split_at(code: str, line: int) -> tuple[str, str, str]:
    """The code before the top-level statement at `line`, that statement, and the code after it."""
    spans: list[tuple[int, int]] = []
    for node in parse(code).body:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        shares_line = spans and spans[-1][1] >= first
        spans.append((spans.pop()[0] if shares_line else first, node.end_lineno or first))
    lines = code.split("\n")
    first, last = next((span for span in spans if span[0] <= line <= span[1]), (1, len(lines)))
    return "\n".join(lines[: first - 1]), "\n".join(lines[first - 1 : last]), "\n".join(lines[last:])


def wrapping_last_value(code: str, template: str) -> str:
    """Put the last expression in the place of the `{}` in `template`."""
    match parse(code).body:
        case [*_, ast.Expr() as last]:
            text = _text(code, last)
            return replaced(code, [(last, template.format(f"({text})" if isinstance(last.value, ast.Tuple) else text))])
    return code


def without_asyncio_run(code: str, runner: str) -> str:
    """Replace `asyncio.run`, which fails in Jupyter because an event loop is already running there."""
    calls = (node.func for node in ast.walk(parse(code)) if isinstance(node, ast.Call))
    runs = (it for it in calls if isinstance(it, ast.Attribute) and ast.unparse(it) == "asyncio.run")
    return replaced(code, [(function, runner) for function in runs])


def without_top_level_await(code: str, function: str, runner: str) -> str:
    """For a script: the cell as the body of a coroutine, whose assignments stay global."""
    with warnings.catch_warnings(action="ignore"):
        compiled = compile(code, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    if not compiled.co_flags & inspect.CO_COROUTINE:
        return code
    writes = ("STORE_NAME", "DELETE_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
    stored = {it.argval for it in dis.get_instructions(compiled) if it.opname in writes and it.argval.isidentifier()}
    stars, edits = [], list[Edit]()
    for node in _top_level(parse(code)):
        if isinstance(node, ast.AnnAssign):  # A global cannot be annotated in a function.
            edits.append((node, f"{_text(code, node.target)} = ({_text(code, node.value)})" if node.value else "pass"))
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            stars.append(_text(code, node))
            edits.append((node, "pass"))
    body = (f"global {', '.join(sorted(stored))}\n" if stored else "") + replaced(code, edits)
    return "\n".join([*stars, block(f"async def {function}():", body), "", f"{runner}({function}())"])


def has_set(tree: ast.Module) -> bool:
    return any(isinstance(node, ast.Set | ast.SetComp) for node in ast.walk(tree))
