"""Cells, results and tables as HTML. Templates escape every value, and strip its control characters."""

import base64
import functools
import re
from typing import Any

import jinja2
from markupsafe import Markup

from stepwell.display.plain_text import counted, dollars, plain, printed, value_table
from stepwell.messages import Image, Usage
from stepwell.schema.state import Table
from stepwell.util.text import clip
from stepwell_sandbox.summary import tabulate

_CHARS = 6000
_LINES = 30
_CODE_CHARS = 30_000
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?%?|nan|NaN|None|null|<NA>|-?inf|\.\.\.|")


def cell_html(cell: Any) -> str:
    return _fragment(_macros().outputs(cell) + _macros().changes(cell))


def result_html(result: Any) -> str:
    return _fragment(_macros().result(result))


def table_html(table: Table) -> str:
    """Render a table with no style sheet, so that it looks like any frame in a notebook."""
    return str(_macros().table(table))


def style(*more: str) -> Markup:
    return Markup("".join(environment().get_template(name).render() for name in ("parts.css", *more)))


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
    templates.filters.update(bounded=_bounded, highlighted=_highlighted, uri=_uri, counted=counted, cost=_cost)
    templates.globals.update(printed=printed, value_table=value_table, table_of=_table_of, numeric=_numeric_columns)
    return templates


def _macros() -> Any:
    return environment().get_template("parts.html").module


def _fragment(body: Markup) -> str:
    # The last two classes keep MathJax from reading dollar signs as formulas.
    return f'<style>{style()}</style><div class="stepwell sw-inline tex2jax_ignore mathjax_ignore">{body}</div>'


def _bounded(text: str, chars: int = _CHARS, lines: int = _LINES) -> str:
    rows = plain(text).strip("\n").split("\n")
    if len(rows) > lines + 5:
        rows[lines * 2 // 3 : -(lines // 3)] = [f"[... {len(rows) - lines:,} lines left out ...]"]
    return clip("\n".join(rows), chars)


def _highlighted(code: str) -> Markup:
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import PythonLexer

    text = _bounded(code, _CODE_CHARS, 600)
    return Markup(highlight(text, PythonLexer(), HtmlFormatter(nowrap=True)).rstrip("\n"))


def _uri(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"


def _cost(usage: Usage) -> str:
    return "" if usage.cost is None else dollars(usage.cost)


def _table_of(value: Any) -> Table | None:
    fields = tabulate(value)
    return Table.model_validate(fields) if fields else None


def _numeric_columns(table: Table) -> set[int]:
    columns = enumerate(zip(*table.rows, strict=False))
    return {at for at, cells in columns if at >= table.index_columns and all(map(_NUMBER.fullmatch, cells))}
