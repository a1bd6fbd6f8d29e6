"""Table files as people save them, read as DataFrames. Importing this package loads no library."""

from collections.abc import Iterable
from os import PathLike
from typing import Any, Literal

from stepwell_sandbox.querying import host, sql
from stepwell_sandbox.tables.reading import Options, TableError

__all__ = ["TableError", "host", "load_table", "sql"]


def load_table(
    path: str | PathLike[str],
    *,
    sheet: str | int | None = None,
    header: int | Literal["auto"] | None = "auto",
    footer: int | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dayfirst: bool | None = None,
    text: bool | str | Iterable[str] = (),
    missing: str | Iterable[str] | None = None,
    lazy: bool | None = None,
    union: bool = False,
) -> Any:
    """Read a table file, a document, a database file, a folder or a glob, and print what was inferred.

    A CSV, Excel, Parquet or JSON file gives a DataFrame, or a dict of them if it holds several tables. So do
    the files of a folder or glob, if they have the same columns; a mixed folder gives a catalogue. A PDF,
    Word, HTML or Markdown file gives its text, with `.pages` and `.tables`. A SQLite or DuckDB file, and a
    table too large for memory, stay on disk, and `sql()` queries them.

    sheet: one sheet or table, by name or position.
    header: the row that holds the column names, counted from 0; None if there is none.
    footer: how many rows at the end are not data; 0 keeps totals and footnotes.
    sep, encoding: of a text file.
    decimal: "." or ",", which settles numbers such as 1.234.
    dayfirst: whether 01/02/2024 is 1 February.
    text: columns to keep exactly as written; True for all.
    missing: the words that mean a missing value, in place of the usual ones.
    lazy: True queries the file through DuckDB; False loads it whatever its size.
    union: whether files with different columns make one table all the same, with gaps.
    """
    from stepwell_sandbox.querying.opening_inputs import open_input

    options = Options(
        sheet=sheet,
        header=header,
        footer=footer,
        sep=sep,
        encoding=encoding,
        decimal=decimal,
        dayfirst=dayfirst,
        text=text if isinstance(text, bool) else _words(text),
        missing=None if missing is None else _words(missing),
        lazy=lazy,
        union=union,
    )
    return open_input(path, options)


def _words(words: str | Iterable[str]) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else tuple(map(str, words))
