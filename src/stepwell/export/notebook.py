"""A program as a Jupyter notebook, with the outputs that the session recorded."""

import html
import itertools
import re
from collections.abc import Iterator
from typing import Any

import nbformat
from markdown_it import MarkdownIt

from stepwell.agent.results import Cell
from stepwell.display.bundles import safe_bundle
from stepwell.display.html import table_html
from stepwell.display.markup import clean_html, markdown_html
from stepwell.display.plain_text import plain
from stepwell.export.program import Code, Program, Text
from stepwell.export.timeline import Timeline
from stepwell.util.text import printable

_V4: Any = nbformat.v4
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_SETS = " Sets of text come in the session's order only if the kernel starts with `PYTHONHASHSEED=0`."


def notebook(timeline: Timeline, program: Program) -> str:
    introduction = (
        f"{_one_block(f'<h1>{html.escape(plain(timeline.title), quote=False)}</h1>')}\n\n"
        f"Exported from the stepwell session {''.join(filter(str.isalnum, timeline.transcript.id))}. "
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


def _one_block(markup: str) -> str:
    """Make HTML one block that Markdown leaves alone. MathJax finds no formula across the tags around `$`."""
    signs = re.sub(r"<[^>]*>|([$\\])", lambda it: f"<span>&#{ord(it[1])};</span>" if it[1] else it[0], markup.strip())
    return signs.replace("`", "&#96;").replace("\n", "&#10;")


def _prose(text: str) -> str:
    """Markdown stays as it was written, unless Jupyter would find a tag, a link, a formula or other emphasis in it."""
    rendered = markdown_html(text)
    if re.search(r"[<\[\\$&@]|://|www\.", text) or rendered != clean_html(MarkdownIt("js-default").render(text)):
        return _one_block(f"<div>{rendered}</div>")
    return plain(text)


def _markdown(text: Text) -> str:
    parts = [text.label and (f"## {text.label}" if text.heading else f"**{text.label}**")]
    if text.body:
        parts.append(_prose(text.body))
    if listing := plain(text.listing):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", listing))])
        parts.append(f"{fence}text\n{listing}\n{fence}")
    return "\n\n".join(filter(None, parts))


def _code(code: Code, count: int) -> Any:
    outputs = list(_outputs(code.cell, count)) if code.cell else []
    return _V4.new_code_cell(printable(code.source), execution_count=count, outputs=outputs)


def _outputs(cell: Cell, count: int) -> Iterator[Any]:
    for part in cell.parts:
        if isinstance(part, str):
            yield _V4.new_output("stream", name="stdout", text=plain(part))
            continue
        data = safe_bundle(part.data, chart_json=True) | (
            {"text/html": str(table_html(part.table))} if part.table else {}
        )
        yield (
            _V4.new_output("execute_result", data, execution_count=count)
            if part.result
            else _V4.new_output("display_data", data)
        )
    if stderr := cell.stderr + "".join(f"{warning}\n" for warning in cell.warnings):
        yield _V4.new_output("stream", name="stderr", text=plain(stderr))
    if error := cell.error:
        lines = plain(error.traceback).splitlines()
        yield _V4.new_output("error", ename=plain(error.type), evalue=plain(error.message), traceback=lines)
