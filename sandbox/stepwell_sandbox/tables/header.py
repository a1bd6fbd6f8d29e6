"""Finding the column names among the first rows."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, zip_longest

from stepwell_sandbox.summary.value_types import counted
from stepwell_sandbox.tables import numbers
from stepwell_sandbox.tables.reading import Reading, TableError, row_text
from stepwell_sandbox.tables.text_cells import kind_of

HEAD_ROWS = 120
_BENEATH = 8


@dataclass
class Header:
    names: list[str]
    body: int
    """The first row of data."""


class _Row:
    def __init__(self, position: int, cells: list[str]) -> None:
        self.position = position
        self.cells = [cell.strip() for cell in cells]
        self.filled = sum(map(bool, self.cells))

    @cached_property
    def kinds(self) -> list[str]:
        return list(map(kind_of, self.cells[:200]))

    @property
    def has_values(self) -> bool:
        return "number" in self.kinds or "date" in self.kinds


def find_header(head: list[list[str]], reading: Reading) -> Header:
    chosen = reading.options.header
    rows = [row for position, cells in enumerate(head) if (row := _Row(position, cells)).filled]
    if not rows:
        raise TableError("it is empty; export it again")
    if chosen is None:
        return Header([], 0)
    if isinstance(chosen, int):
        if chosen >= len(head):
            raise TableError(f"header={chosen} is past its {counted(len(head), 'row')}")
        return Header(head[chosen], chosen + 1)
    _demote_lone_units(rows)
    at = _first_table_row(rows)
    above, row, below = rows[:at], rows[at], rows[at + 1 :]
    header = Header(head[row.position], row.position + 1)
    if _is_data(row, below, reading):
        header = Header([], row.position)
    elif above and above[-1].position == row.position - 1 and _needs_groups(above[-1], row):
        reading.tell(f"joined two rows of column names; header={row.position} takes only the second")
        header.names = _joined(above.pop(), row)
    elif below and _names_dates(below[0], below[1:]):
        above.append(row)
        header = Header(head[below[0].position], below[0].position + 1)
    elif below and _is_units(below[0], below[1:]):
        units = row_text(below[0].cells)
        reading.tell(f"left out the row of units under the header, {units}; header={row.position} keeps it")
        header.body = below[0].position + 1
    if above:
        titles = row_text(cell for title in above for cell in title.cells)
        reading.tell(f"left out {counted(len(above), 'row')} above the table, {titles}; header=0 starts at the top")
    return header


def _demote_lone_units(rows: list[_Row]) -> None:
    """A name such as 2024年 or 30d reads as a number with a unit. It is one only if the cells below share the unit."""
    for row, below in pairwise(rows[:_BENEATH]):
        for at, (cell, other) in enumerate(zip(row.cells[:200], below.cells, strict=False)):
            own, next_one = numbers.parse(cell), numbers.parse(other)
            if own and any(map(str.isalpha, own.unit)) and (next_one is None or next_one.unit != own.unit):
                row.kinds[at] = "text"


def _first_table_row(rows: list[_Row]) -> int:
    weights = Counter[int]()
    for row in rows:
        weights[row.filled] += row.filled
    usual = max(weights, key=lambda filled: (weights[filled], filled))
    first = next((at for at, row in enumerate(rows) if _is_wide(row, usual)), 0)
    if _lacks_only_corner(rows[first], usual):
        return first
    return next(
        (at for at in range(first + 1, min(len(rows), first + 30)) if _ends_preamble(rows, first, at, usual)),
        first,
    )


def _is_wide(row: _Row, usual: int) -> bool:
    comment = row.cells[0].startswith("#") and row.filled < usual
    return not comment and (2 * row.filled > usual or _lacks_only_corner(row, usual))


def _lacks_only_corner(row: _Row, usual: int) -> bool:
    """As pandas and R write a table with its index."""
    return not row.cells[0] and row.filled == usual - 1 and all(row.cells[1:usual])


def _ends_preamble(rows: list[_Row], first: int, at: int, usual: int) -> bool:
    """Whether a row is the true header, and the wide rows above it are details of the export."""
    row, before = rows[at], rows[first:at]
    if row.has_values or "text" not in row.kinds:
        return False
    # Under group names, a column may have its only name in the row above.
    both = zip_longest(before[-1].cells, row.cells)
    if row.filled < usual and (len(before) > 1 or sum(map(any, both)) < usual):
        return False
    after_gap = row.position > before[-1].position + 1
    narrower = all(other.filled < row.filled for other in before)
    values_follow = any(other.has_values for other in rows[at + 1 : at + 2])
    if narrower and after_gap:
        return True
    if narrower and values_follow:
        return before[0].filled <= 2 or not any(other.has_values for other in before)
    pairs = all(other.filled <= 2 for other in before) and len(before) <= 10
    details = before[0].has_values or before[0].cells[0].endswith(":") or not before[-1].has_values
    return (
        after_gap
        and values_follow
        and pairs
        and (details or _column_kinds(before[1:]) != _column_kinds(rows[at + 1 :]))
    )


def _column_kinds(rows: list[_Row]) -> list[str]:
    """What each column holds in all of the next few rows; "text" if they differ."""
    columns = zip_longest(*(row.kinds for row in rows[:_BENEATH]), fillvalue="")
    found = [set(column) - {""} for column in columns]
    return [kinds.pop() if len(kinds) == 1 else "text" if kinds else "" for kinds in found]


def _is_data(row: _Row, below: list[_Row], reading: Reading) -> bool:
    pairs = zip(row.kinds, _column_kinds(below), strict=False)
    valued = [(own, usual) for own, usual in pairs if usual in ("number", "date")]
    if not any(own for own, _ in valued) or any(own not in (usual, "") for own, usual in valued):
        return False
    figures = [cell for cell, kind in zip(row.cells, row.kinds, strict=False) if kind == "number"]
    if figures and all(re.fullmatch(r"(19|20)\d\d", figure) for figure in figures) and "date" not in row.kinds:
        if not any(re.fullmatch(r"(19|20)\d\d", cell) for cell in below[0].cells):
            return False
    elif not _is_scale(figures) and row.cells[0]:
        reading.tell(f"the first row is data, so columns are numbered; header={row.position} takes it as names")
        return True
    reading.tell(f"took {row_text(row.cells)} as column names; if that row is data, pass header=None")
    return False


def _is_scale(figures: list[str]) -> bool:
    """Whether numbers rise as the names of columns do: 0, 1, 2 or 400, 410, 420."""
    try:
        steps = {round(high - low, 6) for low, high in pairwise(map(float, figures))}
    except ValueError:
        return False
    return steps == {1} or (len(figures) > 2 and min(steps) > 0 and (len(steps) == 1 or len(figures) > 5))


def _needs_groups(upper: _Row, lower: _Row) -> bool:
    names = list(filter(None, lower.cells))
    unnamed = any(group and not name for group, name in zip_longest(upper.cells, lower.cells))
    return upper.filled > 1 and (len(set(names)) < len(names) or unnamed)


def _joined(upper: _Row, lower: _Row) -> list[str]:
    names, group = [], ""
    for above, name in zip_longest(upper.cells, lower.cells, fillvalue=""):
        group = above or (group if name else "")
        names.append(name if group == name else f"{group} {name}".strip())
    return names


def _names_dates(row: _Row, below: list[_Row]) -> bool:
    """Dates have no unit, so a full row of words with one above dates holds the names."""
    dated = [cell for cell, usual in zip(row.cells, _column_kinds(below), strict=False) if usual == "date"]
    named = any(not re.search(r"(?i)^[(\[]|yy|utc|^date$", cell) for cell in dated)
    return named and set(row.kinds) == {"text"} and "number" in _column_kinds(below) and len(below) > 1


def _is_units(row: _Row, below: list[_Row]) -> bool:
    cells = [
        (cell, own, usual) for cell, own, usual in zip(row.cells, row.kinds, _column_kinds(below), strict=False) if own
    ]
    if row.has_values or any(len(cell) > 20 for cell, _, _ in cells):
        return False
    over_numbers = sum(usual == "number" for _, _, usual in cells)
    words = [cell for cell, _, usual in cells if usual == "text" and cell[0] not in "(["]
    return over_numbers > 0 and not words and len(below) > 1


def clean_names(names: list[str], reading: Reading) -> list[str]:
    """Unique names with single spaces. Missing and repeated ones are named as pandas names them."""
    cleaned: dict[str, None] = {}
    repeats = Counter[str]()
    for position, written in enumerate(names):
        name = re.sub(r"\s*[\r\n\t\xa0]\s*", " ", unicodedata.normalize("NFC", written).strip("\ufeff\u200b")).strip()
        if name and name != written:
            reading.about(name, "tidied the spaces or accents in the names @")
        name = unique = name or f"Unnamed: {position}"
        while unique in cleaned:
            repeats[name] += 1
            unique = f"{name}.{repeats[name]}"
        if unique != name:
            reading.about(unique, "numbered repeated column names: @")
        cleaned[unique] = None
    return list(cleaned)
