"""Reading Excel and OpenDocument workbooks."""

import io
import re
import warnings
import zipfile
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum

from stepwell_sandbox.summary.value_types import counted
from stepwell_sandbox.tables import sections
from stepwell_sandbox.tables.body import frame_of_rows
from stepwell_sandbox.tables.merged_cells import is_label
from stepwell_sandbox.tables.reading import Reading, TableError
from stepwell_sandbox.tables.text_cells import as_text

_UNCOMPUTED = re.compile(rb"(?:</f>|<f [^<>]*/>)\s*(?:<v\s*/>|<v></v>)?\s*</c>")
_EMPTY_TEXT = re.compile(rb't="str"[^<>]*>\s*<f[^<>]*(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v></v>)?\s*</c>')

Rows = list[list[Any]]


@dataclass
class _Sheet:
    rows: Rows
    """Rows keep their places, so that header= counts as the sheet does."""
    merged: list[tuple[int, int, int]]
    """The top row, bottom row and left column of each merged range."""


def read_workbook(data: bytes, reading: Reading) -> Any:
    try:
        names, sheets = _with_calamine(data, reading)
    except PasswordError:
        raise TableError("it is protected by a password; save a copy without one") from None
    except CalamineError as error:
        names, sheets = _with_openpyxl(data, reading, error)
    sheets = {name: sheet for name, sheet in sheets.items() if any(map(_has_cells, sheet.rows))}
    if not sheets:
        raise TableError("it is empty; export it again")
    _tell_of_lost_cells(data, reading)
    tables: dict[str, Rows] = {}
    for name, sheet in sheets.items():
        _fill_merged(sheet, reading)
        parts = _split(sheet.rows, reading)
        tables |= {f"{name}: {title}" if len(sheets) > 1 else title: rows for title, rows in parts.items()} or {
            name: sheet.rows
        }
    if not _names_sheet(names, reading):
        tables = reading.choose({name: [] for name in names} | tables)
    return sections.read_each(tables, "sheets" if tables.keys() == sheets.keys() else "tables", reading, frame_of_rows)


def _names_sheet(names: list[str], reading: Reading) -> bool:
    """Whether sheet= is absent or means a sheet, rather than the title of a table in one."""
    return not isinstance(reading.options.sheet, str) or reading.options.sheet in names


def _wanted(names: list[str], reading: Reading) -> list[str]:
    return list(reading.choose(dict.fromkeys(names))) if _names_sheet(names, reading) else names


def _with_calamine(data: bytes, reading: Reading) -> tuple[list[str], dict[str, _Sheet]]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    sheets = {}
    for name in _wanted(names, reading):
        sheet = book.get_sheet_by_name(name)
        merged = [(top, bottom, left) for (top, left), (bottom, _) in sheet.merged_cell_ranges or ()]
        sheets[name] = _Sheet([list(map(_value, row)) for row in sheet.to_python(skip_empty_area=False)], merged)
    return names, sheets


def _with_openpyxl(data: bytes, reading: Reading, refusal: Exception) -> tuple[list[str], dict[str, _Sheet]]:
    """The slower reader accepts some workbooks that calamine refuses, such as those with a #SPILL! error."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
    except MemoryError:
        raise
    except Exception:
        cure = "open it in a spreadsheet and save it as xlsx or CSV"
        raise TableError(f"it cannot be read as a workbook ({str(refusal)[:200]}); {cure}") from None
    names = [sheet.title for sheet in book.worksheets]
    sheets = {}
    for name in _wanted(names, reading):
        rows = [[_value(None if cell.data_type == "e" else cell.value) for cell in row] for row in book[name].rows]
        merged = [(area.min_row - 1, area.max_row - 1, area.min_col - 1) for area in book[name].merged_cells.ranges]
        sheets[name] = _Sheet(rows, merged)
    return names, sheets


def _value(cell: Any) -> Any:
    """A workbook stores every number as a float."""
    if type(cell) is float and cell.is_integer() and abs(cell) < 1e18:
        return int(cell)
    return "" if cell is None else cell


def _has_cells(row: list[Any]) -> bool:
    return any(str(cell).strip() for cell in row)


def _split(rows: Rows, reading: Reading) -> dict[str, Rows]:
    """The tables of a sheet by title; empty if there is one, or if the user has said where it starts."""
    if reading.options.header != "auto":
        return {}
    groups = (run for filled, run in groupby(enumerate(rows), lambda row: _has_cells(row[1])) if filled)
    runs = [
        [(at, list(map(as_text, cells))) for at, cells in islice(run, sections.PEEK_ROWS)]
        for run in islice(groups, sections.MAX_RUNS)
    ]
    found = sections.by_title(sections.find_sections(runs))
    return {title: rows[section.start : section.end] for title, section in found.items()}


def _fill_merged(sheet: _Sheet, reading: Reading) -> None:
    """Repeat a label in each row that it spans."""
    rows = sheet.rows
    for top, bottom, left in sorted(sheet.merged, key=lambda area: area[2]):
        if bottom == top or top >= len(rows) or left >= len(rows[top]) or (value := rows[top][left]) == "":
            continue
        if not is_label(as_text(value), list(map(as_text, rows[top][:left]))) and not _is_period(
            rows, top, bottom, left
        ):
            reading.tell("kept an amount in merged cells in the first of their rows only, so that it counts once")
            continue
        reading.tell("repeated the labels of merged cells in each row that they span")
        for row in rows[top : bottom + 1]:
            row[left] = value


def _is_period(rows: Rows, top: int, bottom: int, left: int) -> bool:
    """Whether a merged number is a quarter, month or week: it divides the rows of the year to its left."""
    year, neighbours = rows[top][left - 1], rows[max(top - 1, 0) : top] + rows[bottom + 1 : bottom + 2]
    return (
        rows[top][left] in range(1, 54)
        and year in range(1900, 2101)
        and any(row[left - 1] == year for row in neighbours)
    )


def _tell_of_lost_cells(data: bytes, reading: Reading) -> None:
    """Report error cells and uncomputed formulas, which arrive as empty cells."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    errors = uncomputed = 0
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                xml = archive.read(name)
                errors += xml.count(b' t="e"')
                if b"<f" in xml:
                    uncomputed += len(_UNCOMPUTED.findall(xml)) - len(_EMPTY_TEXT.findall(xml))
    if errors:
        reading.tell(f"read {counted(errors, 'cell')} with an error such as #DIV/0! as missing")
    if uncomputed:
        cure = "open and save the file in a spreadsheet to compute them"
        reading.tell(f"read {counted(uncomputed, 'formula')} with no saved result as missing; {cure}")
