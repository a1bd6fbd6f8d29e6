"""Reading a PDF: pdfium gives the text of each page, and the slower pdfplumber finds the tables."""

import io
import logging
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import pdfplumber
import pypdfium2
from pdfplumber.utils.clustering import cluster_objects

from stepwell_sandbox.summary.value_types import counted, listed
from stepwell_sandbox.tables.documents import Document, Rows, frames_of
from stepwell_sandbox.tables.merged_cells import is_label
from stepwell_sandbox.tables.reading import Reading, TableError
from stepwell_sandbox.tables.text_cells import kind_of

MAX_PAGES = 5000
MAX_TABLE_PAGES = 150
_RULES = 4
"""A page with fewer drawn paths has no ruled table."""
_ROW_OF_FIGURES = re.compile(r"(?m)^.{0,150}\d\S{0,3}(?: \S{1,12}){0,2} *$")

logging.getLogger("pdfminer").setLevel(logging.ERROR)  # It warns of each oddity in a font or a colour.


def read_pdf(data: bytes, reading: Reading) -> Document:
    try:
        file = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower():
            raise TableError("it is protected by a password; save a copy without one") from None
        raise
    try:
        if len(file) > MAX_PAGES:
            raise TableError(f"it has {len(file):,} pages, and at most {MAX_PAGES:,} are read; split it")
        pages = [_page(file[at]) for at in range(len(file))]
    finally:
        file.close()
    texts = [text for text, _, _ in pages]
    scanned = [str(number) for number, (text, _, pictured) in enumerate(pages, 1) if pictured and len(text) < 20]
    if not any(texts) or len(scanned) == len(pages):
        raise TableError("it has no text, so it is probably a scan; add a text layer with OCR, such as ocrmypdf")
    if scanned:
        numbers = listed(scanned, len(scanned), 100)
        reading.tell(f"found pictures but no text on {counted(len(scanned), 'page')} ({numbers}); a scan needs OCR")
    likely = [
        at for at, (text, ruled, _) in enumerate(pages) if text and (ruled or len(_ROW_OF_FIGURES.findall(text)) > 1)
    ]
    if len(likely) > MAX_TABLE_PAGES:
        reading.tell(f"looked for tables only up to page {likely[MAX_TABLE_PAGES]:,}; the text has all pages")
    return Document.of(texts, frames_of(_tables(data, likely[:MAX_TABLE_PAGES], reading), reading))


def _page(page: Any) -> tuple[str, bool, bool]:
    """The text of a page, whether it has lines that could rule a table, and whether it has a picture."""
    kinds = [each.type for each in page.get_objects()]
    # pdfium marks a hyphen at the end of a line with a control character.
    text = re.sub("[\x02\ufffe]", "-", page.get_textpage().get_text_bounded()).replace("\r\n", "\n").strip()
    page.close()
    return text, kinds.count(pypdfium2.raw.FPDF_PAGEOBJ_PATH) >= _RULES, pypdfium2.raw.FPDF_PAGEOBJ_IMAGE in kinds


def _tables(data: bytes, pages: list[int], reading: Reading) -> list[tuple[Rows, dict[str, Any]]]:
    """The tables in reading order. One that goes on at the top of the next page is joined."""
    tables: list[tuple[Rows, dict[str, Any]]] = []
    ended_on = None
    with pdfplumber.open(io.BytesIO(data), pages=[at + 1 for at in pages]) as file:
        for page in file.pages if pages else ():
            marks = _settle_raised(page.chars)
            found = _page_tables(page.filter(lambda part: part.get("text") != "") if marks else page)
            if found and marks:
                reading.tell("in tables, left out raised marks after numbers, such as those of footnotes")
            if found and ended_on == page.page_number - 1 and _continues(tables[-1][0], *found[0], page):
                reading.tell("joined tables that go on over several pages")
                rows = found.pop(0)[1]
                tables[-1][0].extend(rows[rows[0] == tables[-1][0][0] :])
                ended_on = page.page_number
            for _, rows in found:
                tables.append((rows, {"page": page.page_number}))
                ended_on = page.page_number
            page.close()
    return tables


def _settle_raised(characters: list[dict[str, Any]]) -> bool:
    """Keep a raised digit from becoming the last digit of a number, and say whether any was removed.

    After a number it is taken for a footnote's mark and removed. After 10 or a letter, it gets a ^ before it.
    """
    removed, before, base = False, "", None
    for character in characters:
        raised = (
            base is not None
            and character["size"] < 0.85 * base["size"]
            and base["top"] < character["bottom"] < base["bottom"] - 0.15 * base["size"]
            and 0 <= character["x0"] - base["x0"] < 4 * base["size"]
        )
        if not raised:
            adjacent = base is not None and abs(character["x0"] - base["x1"]) < 0.2 * base["size"]
            before, base = (before[-3:] if adjacent else "") + character["text"], character
        elif re.search(r"[\d%]$", before) and not re.search(r"(?<![\d.,])10$", before):
            character["text"], removed = "", True
        elif not before.endswith("^"):
            character["text"], before = "^" + character["text"], "^"
    return removed


def _continues(earlier: Rows, top: float, rows: Rows, page: Any) -> bool:
    """Whether a table has the columns of the one before, and no title of its own above it."""
    if len(rows[0]) != len(earlier[-1]):
        return False
    if rows[0] == earlier[0]:
        return all(word["bottom"] < 0.06 * page.height for word in page.extract_words() if word["bottom"] <= top)
    kinds = list(map(kind_of, rows[0]))
    return kinds == list(map(kind_of, earlier[-1])) and ("number" in kinds or "date" in kinds)


def _page_tables(page: Any) -> list[tuple[float, Rows]]:
    """The tables of a page, each with the position of its top."""
    found, rest = [], page
    for table in page.find_tables():
        cells = table.extract()
        # Rules around groups of rows leave several figures in a cell. The words' positions tell those apart.
        stacked = any(
            re.fullmatch(r"[^\n]{0,3}\d[\d.,]*\S?\n.{0,3}\d[\d.,]*\S?(\n.*)*", cell or "")
            for row in cells
            for cell in row
        )
        if len(cells) > 1 and len(cells[0]) > 1 and not stacked and sum(map(any, cells)) > 1:
            found.append((table.bbox[1], _ruled_rows(cells, table)))
            rest = rest.outside_bbox(table.bbox, strict=False)
    return sorted([*found, *_aligned_tables(rest)], key=lambda table: table[0])


def _ruled_rows(cells: list[list[str | None]], table: Any) -> Rows:
    """pdfplumber gives `None` for a place that a merged cell covers."""
    rows = [[" ".join((cell or "").split()) for cell in row] for row in cells]
    lines = table.rows
    tops = [line.bbox[1] for line in lines]
    for top, row in enumerate(lines):
        for left, box in enumerate(row.cells):
            below = [at for at in range(top + 1, min(top + 100, len(rows))) if box and tops[at] < box[3] - 1]
            for at in below if below and is_label(rows[top][left], rows[top][:left]) else ():
                rows[at][left] = rows[top][left]
    return rows


def _aligned_tables(page: Any) -> Iterator[tuple[float, Rows]]:
    """Tables without rules: three or more lines in a row that wide gaps divide, with a column of figures."""
    words = page.extract_words()
    lines = [_phrases(line) for line in cluster_objects(words, "bottom", 3)]
    for divided, group in groupby(lines, lambda line: len(line) > 1):
        run = list(group)
        if not divided or len(run) < 3:
            continue
        edges = _column_starts(run)
        rows = [[""] * len(edges) for _ in run]
        for row, line in zip(rows, run, strict=True):
            for phrase in line:
                at = sum(edge <= phrase["x0"] for edge in edges) - 1
                row[at] = f"{row[at]} {phrase['text']}".strip()
        figures = (sum(kind_of(cell) == "number" for cell in column) for column in list(zip(*rows, strict=True))[1:])
        if 3 * max(figures, default=0) >= 2 * len(rows):
            yield run[0][0]["top"], rows


def _phrases(words: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join the words of a line that are no more than a space or two apart."""
    phrases: list[dict[str, Any]] = []
    for word in sorted(words, key=lambda word: word["x0"]):
        if phrases and word["x0"] - phrases[-1]["x1"] < 0.7 * word["height"]:
            phrases[-1] |= {"text": f"{phrases[-1]['text']} {word['text']}", "x1": word["x1"]}
        else:
            phrases.append(dict(word))
    return phrases


def _column_starts(lines: list[list[dict[str, Any]]]) -> list[float]:
    """Columns are divided where no line has text."""
    starts, reached = [], float("-inf")
    for left, right in sorted((phrase["x0"], phrase["x1"]) for line in lines for phrase in line):
        if left > reached:
            starts.append(left)
        reached = max(reached, right)
    return starts
