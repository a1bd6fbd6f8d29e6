"""Writing a variable's value to a file, in the format that the file's suffix names."""

import json
import re
from pathlib import Path
from typing import Any

from stepwell import InputError
from stepwell.display.json_values import has_labels, jsonable
from stepwell.util.atomic import atomic_path

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
_FORMULA = re.compile(r"(?![-+]?[\d.,]*\Z)\s*[-+=@]|[\t\r]")
_EXCEL_DIGITS = 15


def suffix(value: Any) -> str:
    if _is_table(value):
        return ".csv"
    return ".txt" if isinstance(value, str) else ".bin" if isinstance(value, bytes) else ".json"


def write(value: Any, path: Path, *, guarded: bool = False) -> None:
    """With `guarded`, a CSV file is safe to open in a spreadsheet, at the price of not reading back exactly."""
    try:
        with atomic_path(path) as draft:
            _write(value, draft, guarded)
    except (ValueError, TypeError, NotImplementedError) as error:
        raise InputError(f"Cannot write {path}: {str(error).strip().partition(chr(10))[0]}") from error


def _write(value: Any, path: Path, guarded: bool) -> None:
    if isinstance(value, bytes):
        path.write_bytes(value)
    elif isinstance(value, str) and path.suffix.lower() != ".json":
        path.write_text(value, encoding="utf-8")
    elif path.suffix.lower() == ".json":
        path.write_text(json.dumps(jsonable(value), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    elif _is_table(value) and path.suffix.lower() in _TABLE_SUFFIXES:
        _write_table(value, path, guarded)
    else:
        formats = ", ".join(_TABLE_SUFFIXES) + " or " if _is_table(value) else ""
        raise ValueError(f"a {type(value).__name__} can be saved as {formats}.json")


def _is_table(value: Any) -> bool:
    return type(value).__name__ in ("DataFrame", "Series", "Table")


def _write_table(table: Any, path: Path, guarded: bool) -> None:
    table = table.to_pandas() if hasattr(type(table), "to_pandas") else table
    frame = table.to_frame() if table.ndim == 1 else table
    if path.suffix.lower() == ".parquet":
        frame.to_parquet(path)
    elif path.suffix.lower() == ".xlsx":
        _write_workbook(frame, path)
    else:
        frame = inert(frame) if guarded else frame
        frame.to_csv(path, sep="," if path.suffix.lower() == ".csv" else "\t", index=has_labels(frame))


def inert(frame: Any) -> Any:
    """A frame for a CSV file: text that a spreadsheet would run as a formula gets a leading apostrophe."""
    frame = (
        frame.rename(columns=_inert, index=_inert) if frame.index.dtype.kind == "O" else frame.rename(columns=_inert)
    )
    for at, (_, column) in enumerate(list(frame.items())):
        if column.dtype.kind in "OU":  # `map` would turn integers with gaps into floats.
            frame.isetitem(at, type(column)([_inert(value) for value in column], index=frame.index, dtype=object))
    return frame


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _write_workbook(frame: Any, path: Path) -> None:
    import pandas
    from openpyxl.utils.exceptions import IllegalCharacterError

    with path.open("wb") as file, pandas.ExcelWriter(file, engine="openpyxl") as writer:
        writer.book.create_sheet("Sheet1")  # A book with no sheet would hide any error behind one of its own.
        try:
            frame.to_excel(writer, index=has_labels(frame) or frame.columns.nlevels > 1)
        except IllegalCharacterError:
            raise ValueError("Excel cannot hold its control characters; use .csv or .parquet") from None
        for cell in (cell for row in writer.sheets["Sheet1"].iter_rows() for cell in row):
            if cell.data_type == "f":
                cell.data_type = "s"  # Text that begins with = stays text.
            elif isinstance(cell.value, int) and abs(cell.value) >= 10**_EXCEL_DIGITS:
                cell.value = str(cell.value)  # As a number, a long id would be rounded.
