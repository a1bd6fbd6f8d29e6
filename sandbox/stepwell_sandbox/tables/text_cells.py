"""A table's cells as text, before their types are known."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from stepwell_sandbox.tables import dates, numbers

MISSING = (
    *("NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
"""The words that pandas reads as a missing value."""

_NO_VALUE = {
    *(word.lower() for word in MISSING),
    *("n.a.", "n.a", "n.d.", "nd", "k.a.", "nil", "nat"),
    *("missing", "unknown", "not available", "(blank)", "(null)", "\\n"),
}
"""Lower-case words that mean a missing value only among numbers, dates or booleans."""
_PLACEHOLDER = re.compile(r"[-−–—‒―－ー.…:·•?*/_ ]{1,5}|: [a-z]{1,2}|#\S+[!?]|#N[./]?[A-Z]")
"""Mere punctuation, perhaps with a flag, or a spreadsheet's error in any language."""


@dataclass
class Column:
    name: str
    text: Any
    """An Arrow array of strings, with no nulls."""
    stored: Any = None
    """Which cells the file holds as numbers, and so are free of any country's spelling; `None` for text files."""

    def characters(self) -> bytes:
        """The cells run together, for searches that need not know where a cell ends."""
        chunks = getattr(self.text, "chunks", [self.text])
        return b"".join(filter(None, (chunk.buffers()[2] for chunk in chunks)))

    def take(self, keep: Any) -> "Column":
        keep = pa.array(keep)
        return Column(self.name, self.text.filter(keep), None if self.stored is None else self.stored.filter(keep))


def as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return "" if cell is None else cell.isoformat() if isinstance(cell, date | time) else str(cell)


def column_of(name: str, cells: Sequence[Any], *, typed: bool) -> Column:
    if not typed:
        return Column(name, pa.array(cells, pa.large_string()))
    stored = pa.array([type(cell) in (int, float) for cell in cells], pa.bool_())
    return Column(name, pa.array(list(map(as_text, cells)), pa.large_string()), stored)


def columns_of(rows: Sequence[Sequence[Any]], width: int, *, typed: bool) -> list[Column]:
    strips: list[Sequence[Any]] = list(zip_longest(*rows, fillvalue=""))
    strips += [[""] * len(rows)] * (width - len(strips))
    return [column_of("", strip, typed=typed) for strip in strips]


def means_no_value(cell: str) -> bool:
    """Whether a cell stands for a missing value, if the rest of its column holds numbers, dates or booleans."""
    return cell.lower() in _NO_VALUE or bool(_PLACEHOLDER.fullmatch(cell))


def kind_of(cell: str) -> str:
    """One of "number", "date", "text" and, for a missing value, ""."""
    return "text" if len(cell := cell.strip()) > 100 else _kind_of(cell)


@functools.lru_cache(4096)
def _kind_of(cell: str) -> str:
    if not cell or means_no_value(cell):
        return ""
    if cell.isdigit() or ((number := numbers.parse(cell)) and not number.like_code):
        return "number"
    return "date" if dates.parse(cell) else "text"
