"""A program as a Jupyter notebook, with the outputs that the session recorded."""

import base64
import html
import itertools
import re
from collections.abc import Iterator
from typing import Any

import nbformat

from stepwell.agent.results import Cell
from stepwell.display.html import table_html
from stepwell.display.plain_text import plain, printed, value_table
from stepwell.export.program import Code, Program, Text
from stepwell.export.timeline import Timeline
from stepwell.schema.state import Table
from stepwell.util.text import printable

_V4: Any = nbformat.v4
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_SETS = " Sets of text come in the session's order only if the kernel starts with `PYTHONHASHSEED=0`."


def notebook(timeline: Timeline, program: Program) -> str:
    introduction = (
        f"<h1>{_inert(timeline.title)}</h1>\n\nExported from the stepwell session {_inert(timeline.transcript.id)}. "
        "The outputs are those of the session. **This code runs unconfined, with all your rights.** "
        f"Read it before you run it.{_SETS * program.uses_sets}"
    )
    cells = [_V4.new_markdown_cell(introduction)]
    counts = itertools.count(1)
    for part in [Code(program.setup), *program.parts] if program.setup else program.parts:
        cells.append(_code(part, next(counts)) if isinstance(part, Code) else _V4.new_markdown_cell(_markdown(part)))
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"  # Random ids would make two exports of one path differ.
    metadata = {"kernelspec": _KERNEL, "language_info": {"name": "python"}}
    return f"{_V4.writes(_V4.new_notebook(cells=cells, metadata=metadata))}\n"


def _inert(text: str) -> str:
    """Escape text for an HTML block. `$` and backslashes get a tag, across which MathJax finds no formula."""
    escaped = html.escape("\n".join(plain(text).splitlines()), quote=False).replace("`", "&#96;")
    return re.sub(r"[$\\]", lambda sign: f"<span>&#{ord(sign[0])};</span>", escaped).replace("\n", "<br>\n")


def _markdown(text: Text) -> str:
    parts = [text.label and (f"## {text.label}" if text.heading else f"**{text.label}**")]
    if text.body:
        parts.append(f"<p>{_inert(text.body)}</p>")
    if listing := plain(text.listing):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", listing))])
        parts.append(f"{fence}text\n{listing}\n{fence}")
    return "\n\n".join(filter(None, parts))


def _code(code: Code, count: int) -> Any:
    outputs = list(_outputs(code.cell, count)) if code.cell else []
    return _V4.new_code_cell(printable(code.source), execution_count=count, outputs=outputs)


def _outputs(cell: Cell, count: int) -> Iterator[Any]:
    for text, table in printed(cell.stdout, cell.tables):
        if table:
            yield _V4.new_output("display_data", _bundle(text, table))
        else:
            yield _V4.new_output("stream", name="stdout", text=plain(text))
    if cell.stderr:
        yield _V4.new_output("stream", name="stderr", text=plain(cell.stderr))
    if cell.value is not None:
        yield _V4.new_output("execute_result", _bundle(cell.value, value_table(cell.tables)), execution_count=count)
    for image in cell.images:
        yield _V4.new_output("display_data", {image.media_type: base64.b64encode(image.data).decode()})
    if error := cell.error:
        lines = plain(error.traceback).splitlines()
        yield _V4.new_output("error", ename=plain(error.type), evalue=plain(error.message), traceback=lines)


def _bundle(text: str, table: Table | None) -> dict[str, str]:
    return {"text/plain": plain(text)} | ({"text/html": table_html(table)} if table else {})
