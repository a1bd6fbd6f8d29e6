"""Telling apart several tables in one text file or sheet, where empty rows lie between them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeVar

from stepwell_sandbox.tables.reading import Reading, several
from stepwell_sandbox.tables.text_cells import kind_of

T = TypeVar("T")
PEEK_ROWS = 12
MAX_RUNS = 1000
Run = Sequence[tuple[int, Sequence[str]]]
"""The first rows of a run without empty rows: where each starts in the file, and its cells."""


@dataclass
class Section:
    title: str
    start: int
    end: int | None = None


@dataclass
class _Candidate:
    """A run that starts with column names, perhaps under a title."""

    title: str
    title_start: int
    start: int
    names: list[str]
    value_rows: int
    """How many rows have numbers or dates in a column that holds nothing else."""


def find_sections(runs: Sequence[Run]) -> list[Section]:
    """The tables of a file, in order; empty if it holds only one."""
    tables: list[_Candidate] = []
    titles: Run = []
    for run in runs:
        lone = next((at for at, (_, cells) in enumerate(run) if len(_filled(cells)) > 1), len(run))
        titles = run[:lone] or titles
        if lone == len(run):
            continue
        found = _candidate(titles, run[lone:])
        if found and (not tables or _is_another(found, tables[-1])):
            tables.append(found)
        titles = []
    if len(tables) > 1 and _is_preamble(tables[0], tables[1]):
        del tables[0]
    if len(tables) < 2:
        return []
    sections = [Section(table.title or f"table_{number}", table.start) for number, table in enumerate(tables, 1)]
    for section, following in zip(sections, tables[1:], strict=False):
        section.end = following.title_start
    if tables[0].title_start != runs[0][0][0]:  # The reader of the first table reports what stands above it.
        sections[0].start = 0
    return sections


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _candidate(titles: Run, rows: Run) -> _Candidate | None:
    (start, header), *body = rows
    names = _filled(header)
    has_words = kind_of(names[0]) == "text" or (bool(titles) and _can_be_name(names[0]))
    if not body or not has_words or not all(map(_can_be_name, names[1:])) or names[0].endswith(":"):
        return None
    columns = list(zip_longest(*([kind_of(cell) for cell in cells[:50]] for _, cells in body), fillvalue=""))
    over_values = [
        kind_of(name) for name, kinds in zip(header, columns, strict=False) if any(kinds) and "text" not in kinds
    ]
    if over_values and not any(over_values) and not titles:
        return None  # It is a record whose numbers are missing.
    value_rows = max((sum(map(bool, kinds)) for kinds in columns if "text" not in kinds), default=0)
    title = _filled(titles[0][1])[0].rstrip(":") if titles else ""
    title_start = titles[0][0] if titles else start
    return _Candidate(title, title_start, title_start if len(titles) > 1 else start, names, value_rows)


def _can_be_name(cell: str) -> bool:
    return kind_of(cell) in ("text", "") or bool(re.fullmatch(r"(19|20)\d\d|\d+[^\W\d]+", cell))


def _is_another(table: _Candidate, previous: _Candidate) -> bool:
    """Column names that come again under the same title, or none, only head another page of one table."""
    if table.names == previous.names:
        return bool(table.title and previous.title) and table.title != previous.title
    if table.title and previous.title:
        return True
    lettered = all(kind_of(name) != "number" for name in table.names)
    return table.value_rows > 0 and (bool(table.title) or lettered or len(table.names) != len(previous.names))


def _is_preamble(first: _Candidate, second: _Candidate) -> bool:
    """Whether the first run holds the details of an export, such as an account and a period, and is no table."""
    return not (first.title and second.title) and first.value_rows < (2 if len(first.names) == 2 else 1)


def by_title(sections: list[Section]) -> dict[str, Section]:
    named: dict[str, Section] = {}
    for number, section in enumerate(sections, 1):
        named[f"{section.title} ({number})" if section.title in named else section.title] = section
    return named


def read_each(tables: dict[str, T], noun: str, reading: Reading, read: Callable[[T, Reading], Any]) -> Any:
    """A frame if there is one table, or else a dict of frames by name."""
    if len(tables) == 1:
        return read(next(iter(tables.values())), reading)
    reading.tell(f"it has the {noun} {several(list(tables))}, so this is a dict of DataFrames; sheet= takes one")
    return {name: read(table, reading.part(name)) for name, table in tables.items()}
