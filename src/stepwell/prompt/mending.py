"""`# keep lines 1-N`: a model mends a failed cell without writing again the statements that ran.

The failed cell stays undone. The kept lines and the new ones run as one cell, and are logged as one.
"""

import ast
import re

from stepwell.errors import ToolError
from stepwell.log import CellRecord
from stepwell.prompt.cell_syntax import normal_form, parsed

_KEEP = re.compile(r"(?i)\s*#[ \t]*keep(?:[ \t]+lines?[ \t]+(?:1[ \t]*[-–][ \t]*)?(\d{1,7}))?[ \t.]*(?:\n|$)")
_WORTH_KEEPING = 60
"""Characters. Less is as quick to write again."""
_FREE_TO_REPEAT = ("submit", "llm_query", "llm_query_batch")


def offer(failed: CellRecord) -> str:
    """What to tell the model of its undone cell; empty if there is too little to keep."""
    lines = _lines(failed)
    count = _cut(_statements_that_ran(failed), len(lines))
    if len("".join(lines[:count])) < _WORTH_KEEPING:
        return ""
    failing = next(line.strip() for line in lines[count:] if line.strip() and not line.lstrip().startswith("#"))
    return (
        f"To mend it, start your next cell with the line `# keep lines 1-{count}`, which runs those lines again "
        f"(keep fewer to change an earlier one). Then write only the rest, from a fix of `{failing[:80]}` on."
    )


def mended(code: str, failed: CellRecord | None) -> str:
    """The cell to run for `code`, with the lines that it asks to keep of the cell before it."""
    asked = _KEEP.match(code)
    if not asked or failed is None or failed.finished.commit:
        return code
    ran, rest = _statements_that_ran(failed), code[asked.end() :]
    if not ran:
        raise ToolError("No line of the last cell can be kept, so nothing ran. Write the whole cell.")
    # A model may ask to keep statements and write them again too, and they must not run twice.
    tree = parsed(rest)
    written = {normal_form(statement) for statement in tree.body} if tree else set()
    again = (s for s in ran if normal_form(s) in written and not isinstance(s, ast.Import | ast.ImportFrom))
    last_line = min([int(asked[1] or len(failed.started.code)), *(_first_line(statement) - 1 for statement in again)])
    kept = _cut(ran, last_line)
    if all(normal_form(statement) in written for statement in ran if (statement.end_lineno or 0) <= kept):
        return rest
    return "\n".join([*_lines(failed)[:kept], rest])


def _lines(cell: CellRecord) -> list[str]:
    return re.split(r"\r\n|\r|\n", cell.started.code)


def _statements_that_ran(cell: CellRecord) -> list[ast.stmt]:
    """The statements before the one that failed. None count if running them again would repeat a tool's effect."""
    error, tree = cell.finished.output.error, parsed(cell.started.code)
    if not error or not tree or any(c.call.name not in _FREE_TO_REPEAT and c.outcome != "skipped" for c in cell.calls):
        return []
    found = re.findall(r'File "<cell \w+>", line (\d+), in <module>', error.traceback)
    failing = next((s for s in tree.body if found and (s.end_lineno or 0) >= int(found[-1])), None)
    return [s for s in tree.body if failing and (s.end_lineno or 0) < _first_line(failing)]


def _cut(statements: list[ast.stmt], last_line: int) -> int:
    """The last line, up to `last_line`, on which one of the statements ends and none goes on."""
    spans = [(_first_line(statement), statement.end_lineno or 0) for statement in statements]
    ends = (end for _, end in reversed(spans) if end <= last_line)
    return next((end for end in ends if not any(first <= end < last for first, last in spans)), 0)


def _first_line(statement: ast.stmt) -> int:
    return min([statement.lineno, *(decorator.lineno for decorator in getattr(statement, "decorator_list", ()))])
