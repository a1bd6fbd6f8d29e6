"""Reading delimited text. Arrow reads regular files, and Python's more tolerant reader reads the rest."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.csv

from stepwell_sandbox.summary.value_types import counted
from stepwell_sandbox.tables import sections
from stepwell_sandbox.tables.body import frame_of, head_rows
from stepwell_sandbox.tables.header import Header, find_header
from stepwell_sandbox.tables.reading import Reading, TableError, row_text
from stepwell_sandbox.tables.text_cells import Column, columns_of, kind_of

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)
_NAMES = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas", " ": "spaces"}
_ONE_COLUMN = "\x1f"
"""A separator that no file holds."""


@dataclass
class Layout:
    sep: str
    header: Header
    start: int
    """Where in the text the rows of data start."""


def read_tables(text: str, reading: Reading, *, usual: str) -> Any:
    """A frame, or a dict of frames by title if the text holds several tables."""
    sep, start = _choose_separator(text, reading, usual)
    split = reading.options.header == "auto" or reading.options.sheet is not None
    found = sections.by_title(sections.find_sections(_runs(text, sep, start))) if split else {}
    if not found:
        if reading.options.sheet is not None:
            raise TableError("it is CSV with one table and has no sheets; leave sheet= out")
        return _frame(text, _layout(text, sep, start, reading), reading)

    def read(section: sections.Section, reading: Reading) -> Any:
        part = text[: section.end]
        return _frame(part, _layout(part, sep, max(section.start, start), reading), reading)

    return sections.read_each(reading.choose(found), "tables", reading, read)


def read_delimited(text: str, reading: Reading, *, usual: str = ",") -> Any:
    """Read a text as one table."""
    return _frame(text, find_layout(text, reading, usual=usual), reading)


def find_layout(text: str, reading: Reading, *, usual: str) -> Layout:
    return _layout(text, *_choose_separator(text, reading, usual), reading)


def is_prose(text: str) -> bool:
    """Whether most lines of a text are sentences, and no separator divides them into regular columns."""
    with _long_fields():
        sep = _separator(text, ",")
        rows = [cells for cells, _ in islice(_Records(text[:200_000], sep, 0), 80) if any(map(str.strip, cells))]
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (1, 0)
    lines = [line for line in text[:20_000].splitlines() if line.strip()] or [""]
    if len(lines) == 1:
        return width == 1 or f"{sep} " in lines[0]
    if width > 1 and count > 1 and count >= 0.7 * len(rows):
        valued = sum(any(kind_of(cell) in ("number", "date") for cell in cells) for cells in rows)
        if sep in "\t|" or f"{sep} " not in lines[0] + lines[-1] or 2 * valued >= count:
            return False
    return 2 * sum(len(line.split()) > 4 or line.rstrip().endswith((".", "!", "?", "。")) for line in lines) >= len(
        lines
    )


def _frame(text: str, layout: Layout, reading: Reading) -> Any:
    columns = _regular(text, layout) or _irregular(text, layout, reading)
    return frame_of(layout.header, columns, reading, sep=layout.sep)


def _choose_separator(text: str, reading: Reading, usual: str) -> tuple[str, int]:
    """The separator, and where the text goes on after a line that declares one."""
    declared = _SEPARATOR_LINE.match(text)
    with _long_fields():
        sep = reading.options.sep or (declared[1] if declared else _separator(text, usual))
    if sep not in (usual, _ONE_COLUMN) and not reading.options.sep:
        reading.tell(f"fields are separated by {_NAMES.get(sep, repr(sep))}")
    return sep, declared.end() if declared else 0


def _runs(text: str, sep: str, start: int) -> list[sections.Run]:
    """The first rows after each empty row that is not inside a quoted field."""
    end = "\n" if "\n" in text else "\r"
    gaps = re.compile(rf'{end}(?:[ \t{re.escape(sep)}]*+(?:""{re.escape(sep)}?)*+\r?{end})+').finditer(text, start)
    starts, quotes, counted_to = [start], 0, start
    for gap in islice(gaps, sections.MAX_RUNS):
        quotes, counted_to = quotes + text.count('"', counted_to, gap.start()), gap.start()
        starts += [gap.end()] * (quotes % 2 == 0)
    runs: list[sections.Run] = []
    for at in starts if len(starts) > 1 else ():
        run = []
        with _long_fields():
            for cells, after in islice(_Records(text, sep, at), sections.PEEK_ROWS):
                if not any(map(str.strip, cells)):
                    break
                run.append((at, cells))
                at = after
        runs += [run] * bool(run)
    return runs


def _layout(text: str, sep: str, start: int, reading: Reading) -> Layout:
    with _long_fields():
        head = list(islice(_Records(text, sep, start), head_rows(reading)))
    header = find_header([cells for cells, _ in head], reading)
    below = [cells for cells, _ in head[header.body :] if cells]
    one_more = header.names and below and all(len(cells) == len(header.names) + 1 for cells in below)
    if one_more and all(cells[-1].strip() for cells in below) and len({cells[0] for cells in below}) == len(below):
        reading.tell("each row has one more field than the header, so the first is taken as its label")
        header.names = ["", *header.names]
    return Layout(sep, header, head[header.body - 1][1] if header.body else start)


@contextmanager
def _long_fields() -> Iterator[None]:
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


class _Records:
    """The cells of each record, and where it ends. A stray quote cannot swallow the lines after it."""

    def __init__(self, text: str, sep: str, start: int) -> None:
        self.text, self.sep, self.at = text, sep, start
        self.strays: list[int] = []

    def _lines(self) -> Iterator[str]:
        for line in _LINE.finditer(self.text, self.at):
            self.at = line.end()
            yield line[0].strip(" \r\n") + "\n" if self.sep == " " else line[0]

    def __iter__(self) -> Iterator[tuple[list[str], int]]:
        while (start := self.at) < len(self.text):
            try:
                for cells in csv.reader(self._lines(), delimiter=self.sep, skipinitialspace=True, strict=True):
                    yield cells, (start := self.at)
            except csv.Error:
                self.at = start
                yield self._single(next(self._lines()).rstrip("\r\n"), start), self.at

    def _single(self, line: str, start: int) -> list[str]:
        escape = "\\" if '\\"' in line else None
        cells = next(csv.reader([line + "\n"], delimiter=self.sep, skipinitialspace=True, escapechar=escape))
        if not cells[-1].endswith("\n"):
            return cells
        self.strays.append(start)
        return line.split(self.sep)


def _separator(text: str, usual: str) -> str:
    """The separator that splits most rows, and above all the first, into the same number of fields."""
    head, scores = text[:200_000], {}
    for sep in _NAMES:
        rows = [cells for cells, _ in islice(_Records(head, sep, 0), 80) if cells] if sep in head else []
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        if not widths:
            continue
        width, count = max(widths.items(), key=lambda item: item[::-1])
        if _splits_a_table(sep, rows, count):
            scores[sep] = (sep != " ", count / len(rows) + 0.3 * (len(rows[0]) == width), width, sep == usual)
    return max(scores, key=scores.__getitem__, default=_ONE_COLUMN)


def _splits_a_table(sep: str, rows: list[list[str]], count: int) -> bool:
    if sep == " ":
        return count == len(rows) > 1 and "number" in map(kind_of, rows[-1]) and kind_of(" ".join(rows[-1])) == "text"
    if len(rows[0]) > 1:
        return True
    # Under a lone name, commas may be those of the numbers in a single column.
    split = [cells for cells in rows if len(cells) > 1]
    return count > 1 and not all(kind_of(sep.join(cells)) in ("number", "date") for cells in split)


def _regular(text: str, layout: Layout) -> list[Column] | None:
    """The columns as Arrow reads them, or `None` if a row has another width or a quote is unbalanced."""
    width, sep = len(layout.header.names), layout.sep
    if not width or sep == " " or not sep.isascii() or f'{sep} "' in text[:200_000]:
        return None
    names = list(map(str, range(width)))
    data = pa.py_buffer(text.encode()).slice(len(text[: layout.start].encode()))
    try:
        table = pyarrow.csv.read_csv(
            data,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
            pyarrow.csv.ParseOptions(delimiter=sep, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [Column("", column) for column in table.columns]
    if '"' in text and any(map(_has_line_break, columns)) and not _quotes_are_balanced(text, layout):
        return None
    return columns


def _has_line_break(column: Column) -> bool:
    characters = column.characters()
    return b"\n" in characters or b"\r" in characters


def _quotes_are_balanced(text: str, layout: Layout) -> bool:
    lines = (line[0] for line in _LINE.finditer(text, layout.start))
    try:
        with _long_fields():
            return all(cells is not None for cells in csv.reader(lines, delimiter=layout.sep, strict=True))
    except csv.Error:
        return False


def _irregular(text: str, layout: Layout, reading: Reading) -> list[Column]:
    records, width = _Records(text, layout.sep, layout.start), len(layout.header.names)
    rows: list[list[str]] = []
    short: list[tuple[int, list[str]]] = []
    long: list[tuple[int, list[str]]] = []
    start = layout.start
    with _long_fields():
        for cells, end in records:
            rows.append(cells)
            if width and any(map(str.strip, cells[width:])):
                long.append((start, cells))
            elif len(cells) < width and any(map(str.strip, cells)):
                short.append((start, cells))
            start = end
    for found, what in (
        (long, "more fields than the header; the rest are in unnamed columns, and values may be shifted"),
        (short, "fewer fields than the header; the rest are missing values"),
    ):
        if found:
            first = f"line {_line_number(text, found[0][0])}, {row_text(found[0][1])}"
            reading.tell(f"{counted(len(found), 'row')} (first: {first}) had {what}")
    if records.strays:
        line = _line_number(text, records.strays[0])
        reading.tell(f"line {line} opens a quote that never closes; it was read as an ordinary character")
    return columns_of(rows, width, typed=False)


def _line_number(text: str, at: int) -> int:
    return text.count("\n", 0, at) + text.count("\r", 0, at) - text.count("\r\n", 0, at) + 1
