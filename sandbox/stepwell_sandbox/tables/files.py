"""Recognising the format of a file, by its first bytes and then its name, and calling that format's reader."""

import bz2
import difflib
import gzip
import io
import lzma
import os
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stepwell_sandbox.tables import documents, large
from stepwell_sandbox.tables.database import open_database
from stepwell_sandbox.tables.decoding import decode
from stepwell_sandbox.tables.delimited import is_prose, read_tables
from stepwell_sandbox.tables.reading import Options, Reading, TableError, several, shown
from stepwell_sandbox.tables.sections import read_each

_HEAD_BYTES = 1 << 20
_MAX_DOCUMENT_MB = 500
_COMPRESSIONS: dict[str, tuple[bytes, Callable[..., Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh\d1AY", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
}
_SIGNATURES = {
    "SQLite": rb"SQLite format 3\0",
    "DuckDB": rb"(?s).{8}DUCK..\0\0",
    "Parquet": rb"PAR1[\x00-\x1f]",
    "Arrow": rb"ARROW1\0",
    "a workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "PDF": rb"\s*%PDF-",
    "RTF": rb"\{\\rtf",
}
_MARKUP_START = re.compile(
    rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml.*?>\s*)?(<!--.*?-->\s*)*+<(!doctype html|html|head|meta|table)[\s>]"
)
_XML_START = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype)")
_SUFFIXES = {
    "Markdown": "md|markdown|mdx|qmd|rmd",
    "HTML": "html?|xhtml",
    "JSON": "json|jsonl|ndjson|geojson",
    "text": "txt|text|rst|log",
}
_DOCUMENTS = ("PDF", "Word", "HTML", "Markdown")
_UNREADABLE = {
    "XML": "export the table as CSV or xlsx, or parse it with pd.read_xml",
    "RTF": "save it as docx or PDF",
    "an old Word file": "save it as docx or PDF",
    "a presentation": "save it as PDF",
    "an OpenDocument text": "save it as docx or PDF",
}
_TABLE_NAME = re.compile(r"(?i)\.(csv|tsv|xls[xm]?)(\.\w{2,4})?$")
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*"[^"]*"\s*:|\[\s*[\[{])')
_PEAK_MEMORY = {"CSV": 6, "text": 6, "JSON": 14, "Parquet": 3, "Arrow": 3}
"""The most memory that loading takes, as a multiple of the bytes of data."""


@dataclass
class _OpenedFile:
    path: str
    name: str
    open: Callable[[], Any]
    compression: str = ""

    def read(self, size: int = -1) -> bytes:
        with self.open() as file:
            return bytes(file.read(size))

    def exceeds(self, size: int) -> bool:
        if not self.compression:
            return os.path.getsize(self.path) > size
        if os.path.getsize(self.path) * 10_000 < size:
            return False
        with self.open() as file:
            file.seek(size)
            return bool(file.read(1))

    @property
    def usual_separator(self) -> str:
        return "\t" if re.search(r"\.(tsv|tab)\b", self.name.lower()) else ","


def load(path: str | os.PathLike[str], options: Options) -> Any:
    """Read one file, and print what was inferred."""
    value, lines = read(path, options)
    for line in lines:
        print(line)
    return value


def read(path: str | os.PathLike[str], options: Options) -> tuple[Any, list[str]]:
    """The content of one file, and the lines that say what was inferred."""
    if not isinstance(path, str | os.PathLike):
        raise TableError(f"load_table takes the name of a file, not a {type(path).__name__}.")
    name = os.fspath(path)
    label = Path(name).name or name
    reading = Reading(label if label.isprintable() else ascii(label), options)
    try:
        table = _load(_source(name), reading)
        _check_text_option(reading)
    except TableError as error:
        raise TableError(f"{reading.label}: {error}.") from None
    except ModuleNotFoundError as error:
        cure = "it comes with stepwell, so install that again"
        raise TableError(f"{reading.label}: its reader needs the package {error.name}; {cure}.") from None
    except MemoryError:
        raise TableError(f"{reading.label}: it does not fit in memory; raise the limit memory_mb.") from None
    except Exception as error:
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise TableError(f"{reading.label}: it cannot be read ({cause}); it may be damaged or cut short.") from None
    return table, reading.lines()


def _check_text_option(reading: Reading) -> None:
    wanted = reading.options.text
    if isinstance(wanted, tuple) and reading.columns and (unknown := sorted(set(wanted) - reading.columns)):
        raise TableError(f"text= names {several(unknown)}, but the columns are {several(sorted(reading.columns))}")


def _source(path: str) -> _OpenedFile:
    try:
        with open(path, "rb") as file:
            start = file.read(16)
    except FileNotFoundError:
        raise TableError(f"there is no such file; {_alternatives(path)}") from None
    except IsADirectoryError:
        raise TableError("it is a folder; name one of the files in it") from None
    except PermissionError:
        raise TableError("it may not be read from here; give it to the session with files= or --file") from None
    for compression, (signature, opener) in _COMPRESSIONS.items():
        if re.match(signature, start):
            return _OpenedFile(path, path, lambda opener=opener: opener(path), compression)  # type: ignore[misc]
    if start.startswith(b"PK\x03\x04") and (member := _only_member(path)):
        return _OpenedFile(path, member, lambda: zipfile.ZipFile(path).open(member), "zip")
    return _OpenedFile(path, path, lambda: open(path, "rb"))


def _alternatives(path: str) -> str:
    names = sorted(name for name in os.listdir() if not name.startswith("."))
    if close := difflib.get_close_matches(Path(path).name, names, 3):
        return f"did you mean {several(close)}"
    return f"the working folder holds {several(names) or 'nothing'}"


def _only_member(path: str) -> str | None:
    """The name of the one file in a zip archive, or `None` if the archive is a workbook."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"/$|__MACOSX|\.DS_Store", name)]
    if "[Content_Types].xml" in names or "mimetype" in names:
        return None
    if len(names) != 1:
        raise TableError(f"it is an archive of {several(names)}; extract the one that you want with zipfile")
    return names[0]


def _format(source: _OpenedFile, head: bytes) -> str:
    if not head:
        raise TableError("it is empty; export it again")
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head):
            return _office_format(source, head) if kind == "a workbook" else kind
    name = source.name.lower()
    named = next((kind for kind, ends in _SUFFIXES.items() if re.search(rf"\.({ends})(\.(gz|bz2|xz))?$", name)), "CSV")
    if named in ("Markdown", "HTML"):
        return named
    starts = {"HTML": _MARKUP_START, "XML": _XML_START, "JSON": _JSON_START}
    return next((kind for kind, start in starts.items() if start.match(head)), named)


def _office_format(source: _OpenedFile, head: bytes) -> str:
    """Office programs share two containers: zip, and the older compound file."""
    if not head.startswith(b"PK"):
        return "an old Word file" if source.name.lower().endswith(".doc") else "a workbook"
    with io.BytesIO(source.read()) if source.compression else source.open() as file, zipfile.ZipFile(file) as archive:
        folders = {name.partition("/")[0] for name in archive.namelist()}
    if b"opendocument.text" in head[:100]:
        return "an OpenDocument text"
    return "Word" if "word" in folders else "a presentation" if "ppt" in folders else "a workbook"


def _load(source: _OpenedFile, reading: Reading) -> Any:
    head = source.read(_HEAD_BYTES)
    kind, lazy = _format(source, head), reading.options.lazy
    if kind in _UNREADABLE:
        raise TableError(f"it is {kind}, which load_table does not read; {_UNREADABLE[kind]}")
    if kind in ("text", "Markdown") and (lazy or reading.options.sep or _too_large(source, "CSV")):
        kind = "CSV"
    if kind in _DOCUMENTS:
        return _document(source, kind, reading)
    if kind in ("SQLite", "DuckDB"):
        return _database(source, kind, reading)
    if kind == "a workbook":
        from stepwell_sandbox.tables.workbooks import read_workbook

        return read_workbook(source.read(), reading)
    if reading.options.sheet is not None and (lazy or kind in ("Parquet", "Arrow")):
        raise TableError(f"it is {kind} and has no sheets; leave sheet= out")
    if lazy is False or not (lazy or _too_large(source, kind)):
        try:
            return _frame(source, kind, reading)
        except MemoryError:
            if lazy is False:
                raise
            reading.notes.clear()
    database = open_database(source.path, "DuckDB", _scan(source, "CSV" if kind == "text" else kind, head, reading))
    reading.tell(f"{'not loaded' if lazy else 'too large for the memory limit, so not loaded'}: {database.usage()}")
    return database


def _document(source: _OpenedFile, kind: str, reading: Reading) -> Any:
    """A document; or its tables, if sheet= asks for one or if the file is a web page saved as a spreadsheet."""
    if source.exceeds(_MAX_DOCUMENT_MB << 20):
        raise TableError(f"it is larger than the {_MAX_DOCUMENT_MB} MB that a document may have; split it")
    if kind == "PDF":
        from stepwell_sandbox.tables.pdf import read_pdf

        document = read_pdf(source.read(), reading)
    elif kind == "Word":
        document = documents.read_word(source.read(), reading)
    else:
        read_text = documents.read_html if kind == "HTML" else documents.read_markdown
        document = read_text(decode(source.read(), reading), reading)
    misnamed = kind == "HTML" and _TABLE_NAME.search(source.name)
    if reading.options.sheet is None and not misnamed:
        return document
    if not document.tables:
        raise TableError(f"it is {kind} with no table in it, and starts {shown(document[:60])}; export it again")
    tables = {f"table_{number}": table for number, table in enumerate(document.tables, 1)}
    return read_each(reading.choose(tables), "tables", reading, lambda table, _: table)


def _database(source: _OpenedFile, engine: str, reading: Reading) -> Any:
    if source.compression:
        raise TableError("it is a compressed database; unpack it first")
    database = open_database(source.path, engine)
    if reading.options.sheet is not None:
        return database[next(iter(reading.choose(database.tables)))]
    reading.tell(f"a database with the tables {several(list(database.tables))}: {database.usage()}")
    return database


def _too_large(source: _OpenedFile, kind: str) -> bool:
    room = large.free_memory() // _PEAK_MEMORY[kind]
    if kind != "Parquet" or source.compression:
        return source.exceeds(room)
    import pyarrow.parquet

    found = pyarrow.parquet.read_metadata(source.path)
    packed = sum(found.row_group(group).total_byte_size for group in range(found.num_row_groups))
    return bool(max(packed, 8 * found.num_rows * found.num_columns) > room)


def _frame(source: _OpenedFile, kind: str, reading: Reading) -> Any:
    if kind in ("Parquet", "Arrow"):
        with io.BytesIO(source.read()) if source.compression else source.open() as file:
            return pd.read_parquet(file) if kind == "Parquet" else pd.read_feather(file)
    text = decode(source.read(), reading)
    if kind == "text" and reading.options == Options(encoding=reading.options.encoding) and is_prose(text):
        return documents.Document.of([text], [])
    if kind != "JSON":
        return read_tables(text, reading, usual=source.usual_separator)
    from stepwell_sandbox.tables.json_tables import read_json

    return read_json(text, reading)


def _scan(source: _OpenedFile, kind: str, head: bytes, reading: Reading) -> str:
    if kind == "Arrow" or source.compression not in (("",) if kind == "Parquet" else ("", "gzip")):
        raise TableError("it is too large to load, and DuckDB cannot query it; save it as plain CSV or Parquet")
    if kind == "CSV":
        return large.scan_delimited(source.path, head, source.compression, reading, usual=source.usual_separator)
    if kind == "Parquet":
        return large.scan("read_parquet", source.path)
    iso = {"dateformat": "iso", "timestampformat": "iso"}
    return large.scan("read_json", source.path, compression=source.compression or "uncompressed", **iso)
