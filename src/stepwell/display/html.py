"""Cells, answers and tables as HTML. Templates escape every value, and strip its control characters."""

import base64
import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from stepwell.display.answer_values import short_text, submitted_table, value_table
from stepwell.display.bundles import bundle_html, is_picture
from stepwell.display.caveats import caveats
from stepwell.display.markup import markdown_html
from stepwell.display.plain_text import counted, plain, spend
from stepwell.messages import Image
from stepwell.schema.state import Display, Table
from stepwell.util.text import clip

if TYPE_CHECKING:
    from stepwell import Cell, Result

_CHARS = 6000
_LINES = 30
_CODE_CHARS = 30_000
_NUMBER = re.compile(r"[-+(]?[$€£¥]?[-+]?[\d.,]+(e[-+]?\d+)?[%)]?|nan|NaN|None|null|<NA>|-?inf|\.\.\.|")


def cell_html(cell: "Cell", chart_url: str | None = None) -> str:
    """All that a cell showed and changed, with its style sheet. `charts.chart_frame` explains `chart_url`."""
    return fragment(_macros().outputs(cell, chart_url, (), 500) + _macros().changes(cell))


def result_html(result: "Result", chart_url: str | None = None) -> str:
    """An answer with its charts, and its cells folded below, with its style sheet."""
    return fragment(_macros().result(result, chart_url))


def outputs_html(cell: "Cell", chart_url: str | None = None, *, lines: int = _LINES) -> Markup:
    """What a cell printed and displayed, with its error, warnings and notices. Each text keeps `lines` lines."""
    return Markup(_macros().outputs(cell, chart_url, (), lines))


def output_html(part: str | Display, chart_url: str | None = None, *, lines: int = _LINES) -> Markup:
    """One item of `cell.parts`."""
    return Markup(_macros().output(part, chart_url, lines))


def answer_html(result: "Result") -> Markup:
    """The value of a finished turn. Each figure in it that nothing supports is in a `mark` element."""
    table = submitted_table(result)
    html = table_html(table) if table else value_html(result.value, result.text)
    figures = sorted(result.unsupported, key=len, reverse=True)
    if not figures:
        return html
    any_figure = "|".join(re.escape(Markup.escape(figure)) for figure in figures)
    pattern = rf"(?<![\d.,])({any_figure})(?![.,]?\d)|<[^>]*>|&#?\w+;"
    return Markup(re.sub(pattern, lambda found: f"<mark>{found[1]}</mark>" if found[1] else found[0], html))


def answer_card_html(result: "Result") -> Markup:
    """An answer, or why there is none, in a box with the reasons to doubt it."""
    return Markup(_macros().answer(result))


def value_html(value: Any, text: str | None = None) -> Markup:
    """A value as Markdown, a table, a list or a figure. Any other value is shown as `text`, or else as its repr."""
    return Markup(_macros().value(value, repr(value) if text is None else text))


def table_html(table: Table) -> Markup:
    """Render a table with no style sheet, so that it looks like any frame in a notebook."""
    return Markup(_macros().table(table))


def code_html(code: str) -> Markup:
    """Highlight Python, with the classes of Pygments."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import PythonLexer

    text = _bounded(code, _CODE_CHARS, 600)
    spans = Markup(highlight(text, PythonLexer(), HtmlFormatter(nowrap=True)).rstrip("\n"))
    return Markup('<pre class="sw-code">{}</pre>').format(spans)


def style(*more: str) -> Markup:
    """The style sheet for everything inside an element of the class `stepwell`."""
    return Markup("".join(environment().get_template(name).render() for name in ("parts.css", *more)))


def is_exhibit(part: str | Display) -> bool:
    """Whether an output was made to be looked at: a chart, a styled table or formatted text."""
    if isinstance(part, str) or part.table:
        return False
    return is_picture(part.data) or bool(part.data.keys() & {"text/html", "text/markdown"})


def exhibits(cells: Iterable["Cell"]) -> list[Display]:
    """The outputs that go beside an answer, each once. Those of failed cells stay with the working."""
    found: list[Display] = []
    for part in (part for cell in cells if cell.ok for part in cell.parts):
        if isinstance(part, Display) and is_exhibit(part) and all(part.data != known.data for known in found):
            found.append(part)
    return found


@functools.cache
def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stepwell.display"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    templates.filters.update(
        bounded=_bounded,
        highlighted=code_html,
        markdown=markdown_html,
        uri=_uri,
        counted=counted,
        spend=spend,
        short=short_text,
    )
    templates.globals.update(
        answer_html=answer_html,
        bundle_html=bundle_html,
        caveats=caveats,
        exhibits=exhibits,
        is_exhibit=is_exhibit,
        value_table=value_table,
        numeric=_numeric_columns,
    )
    return templates


def _macros() -> Any:
    return environment().get_template("parts.html").module


def fragment(body: Markup) -> str:
    """Give a piece of HTML its style sheet, for a page that is not ours, such as a notebook."""
    # The last two classes keep MathJax from reading dollar signs as formulas.
    return f'<style>{style()}</style><div class="stepwell sw-inline tex2jax_ignore mathjax_ignore">{body}</div>'


def _bounded(text: str, chars: int = _CHARS, lines: int = _LINES) -> str:
    rows = plain(text).strip("\n").split("\n")
    if len(rows) > lines + 5:
        rows[lines * 2 // 3 : -(lines // 3)] = [f"[... {len(rows) - lines:,} lines left out ...]"]
    return clip("\n".join(rows), chars)


def _uri(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"


def _numeric_columns(table: Table) -> set[int]:
    columns = enumerate(zip(*table.rows, strict=False))
    return {at for at, cells in columns if at >= table.index_columns and all(map(_NUMBER.fullmatch, cells))}
