"""Documents as text with their tables, and reading those that are HTML, Word, Markdown or plain text."""

import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any

from stepwell_sandbox.summary import grids, value_text
from stepwell_sandbox.summary.value_types import counted, listed
from stepwell_sandbox.tables.body import frame_of_text
from stepwell_sandbox.tables.merged_cells import is_label
from stepwell_sandbox.tables.reading import Reading, TableError

MAX_MARKUP_MB = 30
_MAX_TABLES = 1000
_MAX_TABLE_CELLS = 2_000_000
_HIDDEN = "script, style, template, noscript, svg, img, [hidden], [style*='display:none'], [style*='display: none']"

Rows = list[list[str]]


class Document(str):
    """The text of a document. `pages` is a list of each page's text, and `tables` a list of DataFrames."""

    tables: list[Any]
    _page_ends: list[int]

    @classmethod
    def of(cls, pages: Sequence[str], tables: list[Any]) -> "Document":
        document = cls("\n\n".join(pages))
        document.tables, document._page_ends = tables, []
        for page in pages:
            document._page_ends.append(len(page) + (document._page_ends[-1] + 2 if document._page_ends else 0))
        return document

    @property
    def pages(self) -> list[str]:
        starts = [0, *(end + 2 for end in self._page_ends)]
        return [self[start:end] for start, end in zip(starts, self._page_ends, strict=False)]

    def __stepwell_summary__(self) -> dict[str, Any]:
        parts = ["a str"]
        if len(self._page_ends) > 1:
            parts.append(f".pages is a list of {len(self._page_ends):,} texts")
        if self.tables:
            tables = (f"[{at}] {_describe(table)}" for at, table in enumerate(self.tables))
            parts.append(f".tables is a list of DataFrames: {listed(tables, len(self.tables), 1200)}")
        whole = value_text.whole(str(self), 1026)
        return {
            "size": counted(len(self), "character"),
            "shape": "; ".join(parts),
            "preview": whole or value_text.brief(str(self), 400),
        }


def _describe(table: Any) -> str:
    grid = grids.grid_of(table)
    if grid is None:
        return type(table).__name__
    page = f"page {table.attrs['page']}, " if "page" in table.attrs else ""
    return f"({page}{counted(grid.height, 'row')}; {grids.shape(grid, 250)})"


def frames_of(tables: Iterable[tuple[Rows, dict[str, Any]]], reading: Reading) -> list[Any]:
    """A frame for the cells of each table, with the given `attrs`. Lines about them are reported together."""
    frames: list[Any] = []
    for rows, attrs in tables:
        if sum(any(row) for row in rows) < 2 or max(map(len, rows)) < 2:  # A box or a list, drawn as a table.
            continue
        if len(frames) == _MAX_TABLES:
            reading.tell(f"only the first {_MAX_TABLES:,} tables are in .tables; the rest are in the text")
            break
        part = Reading(f"{reading.label}.tables[{len(frames)}]", reading.options, columns=reading.columns)
        frames.append(frame_of_text(rows, part))
        frames[-1].attrs.update(attrs)
        if part.notes:
            reading.parts.append(part)
    if len(reading.parts) > 10:
        reading.tell(f"only 10 of the {len(reading.parts):,} tables that needed inference have lines; check the dtypes")
        del reading.parts[10:]
    return frames


def read_markdown(text: str, reading: Reading) -> Document:
    """The text stays as it is written."""
    if not re.search(r"(?i)-[ :]*\||\|[ :]*-|<table", text):
        return Document.of([text], [])
    from markdown_it import MarkdownIt

    _check_size(len(text))
    return Document.of([text], _tables(_parse(MarkdownIt().enable("table").render(text)), reading))


def read_word(data: bytes, reading: Reading) -> Document:
    import mammoth

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_size(sum(member.file_size for member in archive.infolist() if member.filename.endswith(".xml")))
    no_images = mammoth.images.img_element(lambda image: {"src": ""})
    html = mammoth.convert_to_html(io.BytesIO(data), convert_image=no_images).value
    return read_html(html, reading)


def read_html(html: str, reading: Reading) -> Document:
    """The text is Markdown, which keeps headings, lists and links."""
    from markdownify import MarkdownConverter

    _check_size(len(html))
    page = _parse(html)
    converter = MarkdownConverter(
        heading_style="ATX", escape_asterisks=False, escape_underscores=False, table_infer_header=True
    )
    try:
        text = converter.convert_soup(page).strip()
    except RecursionError:
        text = page.get_text("\n", strip=True)
    if not text:
        raise TableError("it holds no text, only pictures or scripts; save it from a browser, or run OCR on it")
    return Document.of([re.sub(r"\n{3,}", "\n\n", text)], _tables(page, reading))


def _check_size(characters: int) -> None:
    if characters > MAX_MARKUP_MB << 20:
        raise TableError(f"it has more than {MAX_MARKUP_MB} MB of markup; split it, or read it with open()")


def _parse(html: str) -> Any:
    from bs4 import BeautifulSoup

    page = BeautifulSoup(re.sub(r"\A\s*<\?xml[^>]*>", "", html) + "<p></p>", "lxml")
    for element in page.select(_HIDDEN):
        element.extract()
    for element in page.find_all(["td", "th"]):  # Larger spans are absurd, and would only take memory.
        for name in ("rowspan", "colspan"):
            span = str(element.get(name, "1")).strip()
            element[name] = str(min(max(int(span), 1), 1000) if span.isdecimal() and len(span) < 9 else 1)
    return page


def _tables(page: Any, reading: Reading) -> list[Any]:
    """A table with another inside only lays out the page."""
    found = (table for table in page.find_all("table") if not table.find("table"))
    return frames_of(
        ((_rows(table), {"title": _text(table.caption)} if table.caption else {}) for table in found), reading
    )


def _text(element: Any) -> str:
    for mark in element.find_all("sup"):  # Else the mark of a footnote would become the last digit of a number.
        mark.replace_with("" if mark.find("a") else f"^{mark.get_text()}")
    for gap in element.find_all(["br", "p", "div", "li"]):
        gap.insert_before(" ")
    return " ".join(element.get_text().split())


def _rows(table: Any) -> Rows:
    """The cells of an HTML table, with a label repeated in each row that it spans."""
    lines = table.find_all("tr")
    rows: list[dict[int, str]] = [{} for _ in lines]
    cells = 0
    for top, line in enumerate(lines):
        left = 0
        for cell in line.find_all(["td", "th"]):
            while left in rows[top]:
                left += 1
            text, spanned = _text(cell), rows[top : top + int(cell["rowspan"])]
            if (cells := cells + len(spanned) * int(cell["colspan"])) > _MAX_TABLE_CELLS:
                raise TableError(f"it has a table of more than {_MAX_TABLE_CELLS:,} cells; export that as CSV")
            repeats = len(spanned) > 1 and is_label(text, [rows[top].get(at, "") for at in range(left)])
            for row in spanned:
                row.update(dict.fromkeys(range(left, left + int(cell["colspan"])), ""))
                row[left] = text if repeats or row is rows[top] else ""
    return [[row.get(at, "") for at in range(max(row, default=-1) + 1)] for row in rows]
