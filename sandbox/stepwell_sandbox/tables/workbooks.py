"""Reading Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from typing import Any

from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum

from stepwell_sandbox.summary.value_types import counted
from stepwell_sandbox.tables.body import frame_of_rows
from stepwell_sandbox.tables.reading import Reading, TableError, several

_UNCOMPUTED = re.compile(rb"(?:</f>|<f [^<>]*/>)\s*(?:<v\s*/>|<v></v>)?\s*</c>")
_EMPTY_TEXT = re.compile(rb't="str"[^<>]*>\s*<f[^<>]*(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v></v>)?\s*</c>')


def read_workbook(data: bytes, reading: Reading) -> Any:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise TableError("it is protected by a password; save a copy without one") from None
    listed = {sheet.name: sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet}
    sheets = {name: book.get_sheet_by_name(name) for name in reading.choose(listed)}
    sheets = {name: sheet for name, sheet in sheets.items() if _has_cells(sheet)}
    if not sheets:
        raise TableError("it is empty; export it again")
    _tell_of_lost_cells(data, reading)
    if len(sheets) == 1:
        return _frame(sheets.popitem()[1], reading)
    reading.tell(f"it has the sheets {several(list(sheets))}, so this is a dict of DataFrames; sheet= takes one")
    return {name: _frame(sheet, reading.part(name)) for name, sheet in sheets.items()}


def _has_cells(sheet: Any) -> bool:
    return bool(sheet.height) and any(str(cell).strip() for row in sheet.iter_rows() for cell in row)


def _frame(sheet: Any, reading: Reading) -> Any:
    # A workbook has only floats. Rows keep their places, so that header= counts as the sheet does.
    rows = [
        [int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 1e18 else cell for cell in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        label = rows[top][left] if top < len(rows) and left < len(rows[top]) else ""
        if bottom > top and label and not isinstance(label, int | float):  # A repeated number would add up twice.
            reading.tell("repeated the text of merged cells in each row that they span")
            for row in rows[top : bottom + 1]:
                row[left] = label
    return frame_of_rows(rows, reading)


def _tell_of_lost_cells(data: bytes, reading: Reading) -> None:
    """Report error cells and uncomputed formulas, which calamine gives as empty cells."""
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
