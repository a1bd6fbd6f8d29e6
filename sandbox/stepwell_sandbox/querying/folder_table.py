"""Files with the same columns, as one table."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from stepwell_sandbox.querying import Params, folder_files
from stepwell_sandbox.querying.described_database import identifier, variable_of
from stepwell_sandbox.querying.folder_files import ColumnReader, Folder, format_of, partitions_of
from stepwell_sandbox.querying.joining_files import ColumnsDisagree, read_together, require_same
from stepwell_sandbox.querying.result_columns import to_frame
from stepwell_sandbox.querying.schemas import quoted
from stepwell_sandbox.summary.value_types import counted, listed, sample
from stepwell_sandbox.tables import large
from stepwell_sandbox.tables.reading import Reading, TableError, several, shown

_LOADED_AT_ONCE = 400
"""More files than this are read when they are first used."""
_PEAK = {"Parquet": 6, "CSV": 8, "JSON": 16, "other": 16}
"""The most memory that loading takes, as a multiple of the bytes of data."""
_GZIP_RATIO = 8


@dataclass(repr=False)
class FolderTable:
    """A table that stays in its files until a query needs it. Files that are added later are not part of it."""

    folder: Folder
    columns: list[str]
    scan: str = ""
    """The DuckDB query that reads it; empty if it is read as single files are."""
    rows: int | None = None
    types: tuple[str, ...] = ()

    def sql(self, query: str, params: Params = None) -> Any:
        """The result of a query that calls this table `data`, as a DataFrame."""
        from stepwell_sandbox.querying.query_engine import run_query

        return run_query(query, params, {"data": self})

    def df(self) -> Any:
        """All of it, as a DataFrame."""
        if self.scan:
            return self.sql("FROM data")
        versions = tuple((status.st_size, status.st_mtime_ns) for status in map(_status, _paths(self.folder)))
        frame, lines = _read_latest(self.folder, os.getcwd(), versions)
        tell(lines)
        return frame.copy()

    def head(self, rows: int = 5) -> Any:
        return self.sql(f"FROM data LIMIT {int(rows)}")

    def __len__(self) -> int:
        return int(self.sql("SELECT count(*) FROM data").iloc[0, 0])

    def __getitem__(self, column: str) -> Any:
        """One column, as a Series."""
        if not isinstance(column, str) or column not in self.columns:
            raise KeyError(f"{variable_of(self)} is not a DataFrame; its columns are {several(self.columns)}")
        return self.sql(f"SELECT {quoted(column)} FROM data")[column]

    def __getattr__(self, name: str) -> Any:
        advice = "query it with sql(), or load all of it with .df()"
        raise AttributeError(f"a FolderTable is not a DataFrame and has no {name!r}; {advice}")

    def __repr__(self) -> str:
        return f"FolderTable: {'; '.join(self.__stepwell_summary__().values())}"

    def __stepwell_summary__(self) -> dict[str, str]:
        names = map(identifier, self.columns)
        columns = map(" ".join, zip(names, self.types, strict=True)) if self.types else names
        example = f"SELECT * FROM {variable_of(self)} LIMIT 5"
        rows = "" if self.rows is None else f"{counted(self.rows, 'row')} in "
        return {
            "size": rows + counted(len(self.folder.names), "file"),
            "shape": f"not a DataFrame; sql({example!r}) returns one. "
            f"Columns: {listed(columns, len(self.columns), 3000)}",
        }


def open_table(folder: Folder) -> tuple[Any, list[str]]:
    """A DataFrame or a `FolderTable`, and the lines to tell. Raises `ColumnsDisagree`."""
    if os.path.isdir(folder.path("_delta_log")):
        raise TableError(f"{folder.label}: the files of a Delta table include deleted rows; export it as Parquet.")
    sizes = {name: _status(folder.path(name)).st_size for name in folder.names}
    lines = []
    if empty := [name for name, size in sizes.items() if not size]:
        folder = replace(folder, names=tuple(name for name in folder.names if sizes[name]))
        lines.append(f"{folder.label}: left out {counted(len(empty), 'empty file')}, {several(empty)}.")
    if not folder.names:
        raise TableError(f"{folder.label}: all its files are empty; export them again.")
    reader, kinds = ColumnReader(folder.options), {format_of(name) for name in folder.names}
    columns, same_types = agreed_columns(folder, reader)
    kind, lazy = kinds.pop() if len(kinds) == 1 else "other", folder.options.lazy
    size = sum(size * (_GZIP_RATIO if name.endswith(".gz") else 1) for name, size in sizes.items())
    too_large = max(size, reader.bytes_unpacked) * _PEAK[kind] > large.free_memory()
    added = [*_partition_types(folder, columns), _file_column(folder, columns)]
    told = f"{folder.label}: {counted(len(folder.names), 'file')} as one table, with {several(added)} from their paths"
    if lazy is False or not (lazy or too_large or len(folder.names) > _LOADED_AT_ONCE):
        frame, notes = _read(folder)
        return frame, [f"{told}.", *lines, *notes]
    table = FolderTable(folder, [*columns, *added], rows=reader.rows if kind == "Parquet" else None)
    if kind == "Parquet" or too_large:
        reading = Reading(folder.label, folder.options)
        table.scan = _scan(folder, kind, columns, reading, by_name=not same_types or len(reader.layouts) > 1)
        described = table.sql("DESCRIBE data")
        table.columns, table.types = list(described["column_name"]), tuple(described["column_type"])
        lines += reading.lines()
    return table, [f"{told}; it stays on disk, and sql() queries it.", *lines]


def agreed_columns(folder: Folder, reader: ColumnReader) -> tuple[list[str], bool]:
    """All columns, and whether each file has them in the same order and types. Slow formats are only sampled."""
    quick = all(format_of(name) in ("CSV", "Parquet") for name in folder.names)
    first, all_columns, uniform = None, dict[str, tuple[str, Any]](), True
    damage = None
    for name in folder.names if quick else sample(list(folder.names), 4):
        try:
            columns = reader.columns(folder.path(name))
        except TableError as error:
            damage = damage or error  # It spoils a table, but not a catalogue, which the other files may show this is.
            continue
        if not columns:
            raise ColumnsDisagree(f"{shown(name)} is not a single table")
        first = first or (name, columns)
        if not folder.options.union:
            require_same(first[0], partitions_of(first[0]), name, partitions_of(name), "partition")
        if columns is first[1] and all_columns:
            continue
        if not folder.options.union:
            require_same(*first, name, columns, "column")
        uniform &= list(columns.items()) == list(first[1].items())
        for column, kind in columns.items():
            where, known = all_columns.setdefault(column, (name, kind))
            if len({_family(known), _family(kind)} - {""}) > 1:
                raise ColumnsDisagree(f"{shown(column)} is {known} in {shown(where)}, but {kind} in {shown(name)}")
            if not _family(known):
                all_columns[column] = name, kind
    if damage:
        raise damage if len(set(map(format_of, folder.names))) == 1 else ColumnsDisagree(str(damage).rstrip("."))
    return list(all_columns), uniform


def _family(kind: Any) -> str:
    """Types of one family can share a column without loss."""
    if kind is None or pa.types.is_null(kind):
        return ""
    if pa.types.is_dictionary(kind):
        return _family(kind.value_type)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return "number"
    zoned = " with a zone" if getattr(kind, "tz", None) else ""
    return re.sub(r"^large_|_view$|[\d<\[(].*", "", str(kind)) + zoned


def tell(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)


def _status(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise TableError(f"{path}: it cannot be read ({error.strerror}); load the folder again.") from None


def _paths(folder: Folder) -> list[str]:
    return [folder.path(name) for name in folder.names]


def _file_column(folder: Folder, columns: Iterable[str]) -> str:
    taken, name = {str(column).lower() for column in (*columns, *partitions_of(folder.names[0]))}, "filename"
    while name in taken:
        name = f"source_{name}"
    return name


def _partition_types(folder: Folder, columns: Iterable[str]) -> dict[str, str]:
    """`month=01` is a number, but `zip=01234` is text."""
    values: dict[str, set[str | None]] = {}
    for directory in dict.fromkeys(os.path.dirname(name) for name in folder.names):
        for key, value in partitions_of(f"{directory}/").items():
            values.setdefault(key, set()).add(value)
    patterns = {
        "BIGINT": r"\d\d?|-?[1-9]\d{0,17}",
        "DATE": r"\d{4}-(0[1-9]|1[0-2])-([0-2]\d|3[01])",
        "VARCHAR": "(?s).*",
    }
    return {
        key: next(
            kind for kind, pattern in patterns.items() if all(v is None or re.fullmatch(pattern, v) for v in seen)
        )
        for key, seen in values.items()
        if key not in columns
    }


# Reading all of it into memory


@lru_cache(maxsize=2)
def _read_latest(folder: Folder, *version: object) -> tuple[Any, list[str]]:
    try:
        return _read(folder)
    except ColumnsDisagree as error:
        raise TableError(f"{folder.label}: {error}; load it with union=True to keep all columns.") from None


def _read(folder: Folder) -> tuple[Any, list[str]]:
    reading = Reading(folder.label, folder.options)
    if all(format_of(name) == "Parquet" for name in folder.names):
        parts = [pyarrow.parquet.ParquetFile(path).read() for path in _paths(folder)]
        table = _concatenated(parts, folder)
        names = [name for name in table.column_names if not name.startswith("__index_level_")]
        frame, lines = to_frame([(name, "", table[name]) for name in names]), list[str]()
    else:
        frame, parts, lines = read_together(folder, reading)
    repeats = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    file_column = _file_column(folder, frame.columns)
    for key, kind in _partition_types(folder, frame.columns).items():
        text = pa.array([partitions_of(name).get(key) for name in folder.names], pa.string())
        typed = text.cast({"BIGINT": pa.int64(), "DATE": pa.date32(), "VARCHAR": pa.string()}[kind])
        frame[key] = to_frame([(key, "", typed.take(repeats))])[key]
    frame[file_column] = pa.array(folder.names).take(repeats).to_pandas()
    return frame, lines + reading.lines()


def _concatenated(parts: list[Any], folder: Folder) -> Any:
    def without_categories(part: Any) -> Any:
        types = (field.type.value_type if pa.types.is_dictionary(field.type) else field.type for field in part.schema)
        return part.cast(pa.schema(zip(part.column_names, types, strict=True)))

    if all(part.schema == parts[0].schema for part in parts):
        return pa.concat_tables(parts)
    try:
        return pa.concat_tables(map(without_categories, parts), promote_options="permissive")
    except pa.ArrowException as error:
        raise TableError(f"{folder.label}: no one type holds the values of all its files ({error}).") from None


# Reading through DuckDB


def _scan(folder: Folder, kind: str, columns: list[str], reading: Reading, *, by_name: bool) -> str:
    partitions, file_column, paths = _partition_types(folder, columns), _file_column(folder, columns), _paths(folder)
    options: dict[str, Any] = {"filename": file_column, "hive_partitioning": bool(partitions)}
    options |= {"hive_types": partitions} if partitions else {}
    if kind == "Parquet":
        rows = large.scan("read_parquet", paths, union_by_name=by_name, **options)
    elif kind == "JSON":
        rows = large.scan("read_json", paths, union_by_name=True, dateformat="iso", timestampformat="iso", **options)
    elif kind == "CSV" and not by_name:
        head, usual = folder_files.head_of(paths[0], 1 << 20), folder_files.usual_separator(paths[0])
        rows = large.scan_delimited(paths, head, "auto", reading, usual=usual, **options)
    else:
        advice = "give its files one layout and order of columns" if kind == "CSV" else "save it as Parquet"
        raise TableError(f"{folder.label}: it is too large to load, and DuckDB cannot query it; {advice}.")
    own = ", ".join(map(quoted, [*columns, *partitions])) if kind == "Parquet" else f"* EXCLUDE {quoted(file_column)}"
    return f"SELECT {own}, substr({quoted(file_column)}, {len(folder.root) + 2}) AS {quoted(file_column)} FROM ({rows})"
