"""Writing a variable's value to a file, in the format that the file's suffix names."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from stepwell import InputError
from stepwell.display.json_values import has_labels, jsonable

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")


def suffix(value: Any) -> str:
    if _is_table(value):
        return ".csv"
    return ".txt" if isinstance(value, str) else ".bin" if isinstance(value, bytes) else ".json"


def write(value: Any, path: Path) -> None:
    """The file is whole, or as it was."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".stepwell-") as folder:
        partial = Path(folder, "partial" + path.suffix.lower())
        try:
            _write(value, partial)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise InputError(f"Cannot write {path}: {str(error).strip().partition(chr(10))[0]}") from error
        os.replace(partial, path)


def _write(value: Any, path: Path) -> None:
    if isinstance(value, bytes):
        path.write_bytes(value)
    elif isinstance(value, str):
        path.write_text(value, encoding="utf-8")
    elif path.suffix == ".json":
        path.write_text(json.dumps(jsonable(value), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    elif _is_table(value) and path.suffix in _TABLE_SUFFIXES:
        _write_table(value, path)
    else:
        formats = ", ".join(_TABLE_SUFFIXES) + " or " if _is_table(value) else ""
        raise ValueError(f"a {type(value).__name__} can be saved as {formats}.json")


def _is_table(value: Any) -> bool:
    return type(value).__name__ in ("DataFrame", "Series", "Table")


def _write_table(table: Any, path: Path) -> None:
    table = table.to_pandas() if hasattr(type(table), "to_pandas") else table
    frame = table.to_frame() if table.ndim == 1 else table
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".xlsx":
        _write_workbook(frame, path)
    else:
        frame.to_csv(path, sep="," if path.suffix == ".csv" else "\t", index=has_labels(frame))


def _write_workbook(frame: Any, path: Path) -> None:
    import pandas
    from openpyxl.utils.exceptions import IllegalCharacterError

    with pandas.ExcelWriter(path, engine="openpyxl") as book:
        book.book.create_sheet("Sheet1")  # A book with no sheet would hide any error behind one of its own.
        try:
            frame.to_excel(book, index=has_labels(frame) or frame.columns.nlevels > 1)
        except IllegalCharacterError:
            raise ValueError("Excel cannot hold its control characters; use .csv or .parquet") from None
        for cell in (cell for row in book.sheets["Sheet1"].iter_rows() for cell in row if cell.data_type == "f"):
            cell.data_type = "s"  # Text that begins with = stays text.
