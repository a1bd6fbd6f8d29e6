"""The files of a folder or a glob: listing them, and telling their columns without loading them."""

import glob
import gzip
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow.parquet

from stepwell_sandbox.tables import files
from stepwell_sandbox.tables.decoding import decode
from stepwell_sandbox.tables.delimited import find_layout
from stepwell_sandbox.tables.reading import Options, Reading, TableError

MOST_FILES = 100_000
_HEAD_BYTES = 16_384
_FORMATS = {
    "CSV": r"\.(csv|tsv|tab)(\.gz)?$",
    "Parquet": r"\.(parquet|parq|pq)$|(^|/)part-[^./]*$",
    "JSON": r"\.(json|jsonl|ndjson)(\.gz)?$",
    "other": r"\.(xls[xmb]?|ods|feather|arrow|(csv|tsv|jsonl?)\.(bz2|xz|zip))$",
}
# Hidden files, the lock files of Office, and the markers and unfinished output of Spark.
_NOT_DATA = re.compile(
    r"(^|/)(\.|~\$|Thumbs\.db$|desktop\.ini$|__MACOSX(/|$)|__pycache__(/|$)|_temporary(/|$)|_[^./]*$)"
)


@dataclass(frozen=True)
class Folder:
    root: str
    names: tuple[str, ...]
    """The paths of its files below `root`, in order."""
    options: Options

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    @property
    def label(self) -> str:
        name = os.path.basename(self.root)
        return name if name.isprintable() else ascii(name)


def listed_folder(path: str, options: Options) -> Folder:
    """`path` is a folder or a glob."""
    if os.path.isdir(path):
        root, found = path.rstrip("/") or "/", _walk(path)
    else:
        root = os.path.dirname(re.split(r"[*?\[]", path)[0]) or "."
        matches = filter(os.path.isfile, glob.iglob(path, recursive=True))
        found = (match.removeprefix(f"{root}/") for match in matches)
    names = []
    for name in found:
        names.append(name)
        if len(names) > MOST_FILES:
            raise TableError(f"{path}: it has more than {MOST_FILES:,} files; name a part of it.")
    return Folder(root, tuple(sorted(name for name in names if not _NOT_DATA.search(name))), options)


def _walk(root: str, prefix: str = "") -> Iterator[str]:
    try:
        entries = list(os.scandir(os.path.join(root, prefix)))
    except OSError as error:
        raise TableError(f"{error.filename}: it cannot be read ({error.strerror}).") from None
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            yield from [prefix + entry.name] if entry.is_file() or entry.is_symlink() else ()
        elif not _NOT_DATA.search(f"{entry.name}/"):
            yield from _walk(root, f"{prefix}{entry.name}/")


def format_of(name: str) -> str:
    """The kind of table that a file's name promises; empty for any other file."""
    return next((kind for kind, pattern in _FORMATS.items() if re.search(pattern, name.lower())), "")


def partitions_of(name: str) -> dict[str, str | None]:
    """The keys and values in a path such as `year=2024/month=1/part-0.parquet`."""
    pairs = (map(unquote, part.split("=", 1)) for part in name.split("/")[:-1] if part.find("=") > 0)
    return {key: None if value in ("__HIVE_DEFAULT_PARTITION__", "NULL") else value for key, value in pairs}


def head_of(path: str, size: int = _HEAD_BYTES) -> bytes:
    with gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb") as file:
        return file.read(size)


def usual_separator(name: str) -> str:
    return "\t" if re.search(r"\.(tsv|tab)\b", name.lower()) else ","


class ColumnReader:
    """Tells the columns of many files. Those that start alike share the work."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._by_first_line: dict[bytes, dict[str, Any]] = {}
        self._parquet: tuple[Any, dict[str, Any]] | None = None
        self.rows = 0
        """Of the Parquet files so far, as are `bytes_unpacked`."""
        self.bytes_unpacked = 0
        self.layouts: set[tuple[str, int, bool]] = set()
        """Of the CSV files so far: the separator, the lines above the data, and whether it is UTF-16."""

    def columns(self, path: str) -> dict[str, Any]:
        """Each column's Arrow type in a Parquet file, and `None` in any other. Empty if it is not one table."""
        try:
            if (kind := format_of(path)) == "Parquet":
                return self._of_parquet(path)
            if kind == "CSV":
                return self._of_delimited(path)
        except PermissionError:
            raise TableError(f"{path}: it may not be read; it may be a link that leads out of the folder.") from None
        except (OSError, EOFError, ValueError) as error:
            cause = str(error).partition("\n")[0][:200].rstrip(".")
            raise TableError(f"{path}: it cannot be read ({cause}); it may be damaged or cut short.") from None
        value, _ = read_once(path, self._options)
        return dict.fromkeys(value.columns if isinstance(value, pd.DataFrame) else getattr(value, "columns", ()))

    def _of_parquet(self, path: str) -> dict[str, Any]:
        with pyarrow.OSFile(path) as file:
            found = pyarrow.parquet.ParquetFile(file)
        metadata = found.metadata
        if not (self._parquet and metadata.schema.equals(self._parquet[0])):
            fields = (field for field in found.schema_arrow if not field.name.startswith("__index_level_"))
            self._parquet = metadata.schema, {field.name: field.type for field in fields}
        packed = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        self.rows += metadata.num_rows
        self.bytes_unpacked += max(packed, 8 * metadata.num_rows * metadata.num_columns)
        return self._parquet[1]

    def _of_delimited(self, path: str) -> dict[str, Any]:
        head = head_of(path)
        if b"\n" not in head and len(head) == _HEAD_BYTES:
            head = head_of(path, 1 << 22)
        line = head.partition(b"\n")[0]
        if line in self._by_first_line:
            return self._by_first_line[line]
        reading = Reading("", self._options)
        text = decode(whole_lines(head), reading)
        layout = find_layout(text, reading, usual=usual_separator(path))
        self.layouts.add((layout.sep, text[: layout.start].rstrip("\n").count("\n"), b"\0" in head))
        width = text.partition("\n")[0].count(layout.sep) + 1
        names = [name.strip() for name in layout.header.names] or [f"column_{n + 1}" for n in range(width)]
        if 0 < layout.start <= len(line) + 1:
            self._by_first_line[line] = dict.fromkeys(names)
        return dict.fromkeys(names)


def whole_lines(head: bytes) -> bytes:
    end = head.rfind(b"\n") + 1 if len(head) >= _HEAD_BYTES else 0
    return head[: end + (end % 2 if head.startswith(b"\xff\xfe") else 0)] if end else head


def read_once(path: str, options: Options) -> tuple[Any, list[str]]:
    """A file's value and lines, which are kept while it is small and unchanged. The caller must not change them."""
    try:
        status = os.stat(path)
    except OSError:
        return files.read(path, options)
    if status.st_size > 1 << 20:
        return files.read(path, options)
    return _read_small(os.path.abspath(path), path, options, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=32)
def _read_small(absolute: str, path: str, options: Options, version: tuple[int, ...]) -> tuple[Any, list[str]]:
    return files.read(path, options)
