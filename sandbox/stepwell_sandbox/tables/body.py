"""Making a frame of the rows under a header, without empty rows, repeated headers, totals and footnotes."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow.compute as pc

from stepwell_sandbox.summary.value_types import counted
from stepwell_sandbox.tables.arrow_text import Mask, mask
from stepwell_sandbox.tables.columns import typed_frame
from stepwell_sandbox.tables.header import HEAD_ROWS, Header, clean_names, find_header
from stepwell_sandbox.tables.reading import Reading, row_text
from stepwell_sandbox.tables.text_cells import Column, as_text, columns_of, kind_of
from stepwell_sandbox.tables.totals import drop_totals

_FOOTNOTE = re.compile(r"(?i)(sources?|notes?|quelle|generated|exported|printed|copyright)\b|[*©†#]|\(\d+ rows?")
_MAX_FOOTNOTES = 20


def frame_of_rows(rows: Sequence[Sequence[Any]], reading: Reading) -> Any:
    """Make a frame of rows whose cells have types, as in a workbook or JSON."""
    header = find_header([list(map(as_text, row)) for row in rows[: head_rows(reading)]], reading)
    return frame_of(header, columns_of(rows[header.body :], len(header.names), typed=True), reading)


def frame_of_text(rows: list[list[str]], reading: Reading) -> Any:
    """Make a frame of the rows of a table in a document."""
    header = find_header(rows[: head_rows(reading)], reading)
    return frame_of(header, columns_of(rows[header.body :], len(header.names), typed=False), reading, sep=",")


def head_rows(reading: Reading) -> int:
    chosen = reading.options.header
    return HEAD_ROWS + (chosen if isinstance(chosen, int) else 0)


def frame_of(header: Header, columns: list[Column], reading: Reading, *, sep: str = "") -> Any:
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
        columns[:] = [column.take(keep) for column in columns]
    if not keep.any():
        reading.tell("it has column names but no rows")
    return typed_frame(columns, reading, sep=sep)


def _blank(column: Column) -> Mask:
    return mask(pc.equal(column.text, "")) | mask(pc.utf8_is_space(column.text))


def _row(columns: list[Column], at: int) -> list[str]:
    return [column.text[at].as_py().strip() for column in columns]


def _rows_equal_to(cells: list[str], columns: list[Column]) -> Mask:
    same = np.ones(len(columns[0].text), bool)
    for cell, column in zip(cells, columns, strict=True):
        if not same.any():
            break
        same &= mask(pc.equal(pc.utf8_trim_whitespace(column.text), cell.strip()))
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
    drop_totals(columns, keep, reading)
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
