"""Making a frame of the rows under a header, without empty rows, repeated headers, totals and footnotes."""

import math
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stepwell_sandbox.summary.value_types import counted
from stepwell_sandbox.tables import numbers
from stepwell_sandbox.tables.columns import typed_frame
from stepwell_sandbox.tables.header import HEAD_ROWS, Header, clean_names, find_header
from stepwell_sandbox.tables.reading import Reading, row_text, shown
from stepwell_sandbox.tables.text_cells import Column, as_text, columns_of, kind_of

Mask = np.ndarray[Any, Any]

_TOTAL = r"(?i)^\s*((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal|somme|suma|итого|合计|合計|총계)\s*:?\s*$"
_FOOTNOTE = re.compile(r"(?i)(sources?|notes?|quelle|generated|exported|printed|copyright)\b|[*©†#]|\(\d+ rows?")
_MAX_FOOTNOTES = 20


def frame_of_rows(rows: Sequence[Sequence[Any]], reading: Reading) -> Any:
    """Make a frame of rows whose cells have types, as in a workbook or JSON."""
    header = find_header([list(map(as_text, row)) for row in rows[: head_rows(reading)]], reading)
    return frame_of(header, columns_of(rows[header.body :], len(header.names), typed=True), reading)


def head_rows(reading: Reading) -> int:
    chosen = reading.options.header
    return HEAD_ROWS + (chosen if isinstance(chosen, int) else 0)


def frame_of(header: Header, columns: list[Column], reading: Reading, *, comma_country: bool = False) -> Any:
    named = list(zip_longest(header.names, columns, fillvalue=""))
    used = [at for at, (name, column) in enumerate(named) if name.strip() or not _blank(columns[at]).all()]
    if not used:
        return typed_frame([], reading)
    columns = columns[used[0] : used[-1] + 1]
    written = [name for name, _ in named[used[0] : used[-1] + 1]]
    names = clean_names(written, reading) if header.names else [f"column_{n + 1}" for n in range(len(columns))]
    for column, name in zip(columns, names, strict=True):
        column.name = name
    keep = _data_rows(columns, written, reading)
    if not keep.all():
        columns[:] = [column.take(pa.array(keep)) for column in columns]
    if not keep.any():
        reading.tell("it has column names but no rows")
    return typed_frame(columns, reading, comma_country=comma_country)


def _mask(found: Any) -> Mask:
    return np.array(found, bool)


def _blank(column: Column) -> Mask:
    return _mask(pc.equal(column.text, "")) | _mask(pc.utf8_is_space(column.text))


def _row(columns: list[Column], at: int) -> list[str]:
    return [column.text[at].as_py().strip() for column in columns]


def _rows_equal_to(cells: list[str], columns: list[Column]) -> Mask:
    same = np.ones(len(columns[0].text), bool)
    for cell, column in zip(cells, columns, strict=True):
        if not same.any():
            break
        same &= _mask(pc.equal(pc.utf8_trim_whitespace(column.text), cell.strip()))
    return same


def _data_rows(columns: list[Column], written: list[str], reading: Reading) -> Mask:
    empty = _rows_equal_to([""] * len(columns), columns)
    keep = ~empty
    if inner := int(np.trim_zeros(keep).size - keep.sum()):
        reading.tell(f"left out {counted(inner, 'empty row')}")
    if len(columns) > 1 and any(written) and (repeats := _rows_equal_to(written, columns) & keep).any():
        reading.tell(f"left out {counted(int(repeats.sum()), 'row')} that repeated the header")
        keep &= ~repeats
    if (footer := reading.options.footer) is not None:
        keep[np.flatnonzero(keep)[::-1][:footer]] = False
        return keep
    _drop_footnotes(columns, keep, empty, reading)
    _drop_total(columns, keep, reading)
    return keep


def _drop_footnotes(columns: list[Column], keep: Mask, empty: Mask, reading: Reading) -> None:
    """A last row with one cell may be a record with gaps, so something more must mark it as a note."""
    rows = np.flatnonzero(keep)
    lone: list[int] = []
    for at in rows[:0:-1][:_MAX_FOOTNOTES] if len(columns) > 1 else ():
        cells = _row(columns, at)
        if any(cells[1:]) or kind_of(cells[0]) != "text":
            break
        lone.insert(0, at)
    if not lone:
        return
    first = columns[0].text
    among_values = all(kind_of(first[at].as_py()) in ("number", "date") for at in rows[: -len(lone)][-20:])
    for start, at in enumerate(lone):
        cell = first[at].as_py().strip()
        prose = " " in cell or ":" in cell
        if (prose and (among_values or empty[at - 1])) or _FOOTNOTE.match(cell):
            keep[lone[start:]] = False
            notes = row_text(first[at].as_py() for at in lone[start:])
            reading.tell(f"left out {counted(len(lone) - start, 'row')} under the table, {notes}; footer=0 keeps all")
            return


def _drop_total(columns: list[Column], keep: Mask, reading: Reading) -> None:
    """Only a last row that is called a total and does add up goes. Others stay, with a warning."""
    rows = np.flatnonzero(keep)
    if len(rows) < 3 or len(columns) < 2:
        return
    last = _row(columns, rows[-1])
    label = next((cell for cell in last if cell and kind_of(cell) == "text"), "")
    called_total = re.match(_TOTAL, label) or re.match(r"(?i)(grand )?total\b", label)
    if called_total and any(_adds_up(column, rows) for column in columns):
        keep[rows[-1]] = False
        reading.tell(f"left out the row of totals, {row_text(last)}; footer=0 keeps it")
    elif not label and not last[0] and len(rows) > 3 and any(_adds_up(column, rows) for column in columns):
        reading.tell(f"the last row, {row_text(last)}, may hold totals; footer=1 leaves it out")
    for column in columns[:2]:
        if not column.characters().translate(None, b"0123456789 .,:/-"):
            continue
        totals = np.flatnonzero(_mask(pc.match_substring_regex(column.text, _TOTAL)) & keep)
        if 0 < len(totals) < keep.sum():
            advice = "footer=1 leaves it out" if list(totals) == [rows[-1]] else "filter before adding up"
            word = shown(column.text[totals[0]].as_py())
            reading.tell(f"kept {counted(len(totals), 'row')} with {word} in {shown(column.name)}; {advice}")


def _adds_up(column: Column, rows: Mask) -> bool:
    total = numbers.parse(column.text[rows[-1]].as_py().strip())
    if total is None:
        return False
    counts = pc.value_counts(column.text.take(rows[:-1])).to_pylist()
    parts = [(number, each["counts"]) for each in counts if (number := numbers.parse(each["values"].strip()))]
    for mark, written in total.readings.items():
        added = math.fsum(float(number.readings.get(mark, "nan")) * times for number, times in parts)
        if added and math.isclose(added, float(written), rel_tol=1e-3):
            return True
    return False
