"""A folder of different files, each of which is read when it is used."""

import copy
import difflib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from stepwell_sandbox.querying.described_database import DescribedDatabase, identifier, variable_of
from stepwell_sandbox.querying.folder_files import ColumnReader, Folder, format_of, partitions_of, read_once
from stepwell_sandbox.querying.folder_table import FolderTable, agreed_columns, open_table, tell
from stepwell_sandbox.summary.value_types import counted, listed
from stepwell_sandbox.tables.database import Database
from stepwell_sandbox.tables.reading import TableError, several

_INDEX_ROOM = 2600
_FILES_WITH_COLUMNS = 40
_SCANNED_BYTES = 64 << 20
_NOT_ALPHANUMERIC = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())
_SUFFIX = re.compile(r"\.\w+(\.(gz|bz2|xz|zip))?$")
_Match = tuple[str, str, str]


class Catalogue(Mapping[str, Any]):
    """Its keys are the paths of the files. A subfolder whose files are one table is one entry."""

    def __init__(self, folder: Folder, reason: str = "") -> None:
        self.folder = folder
        self.reason = reason
        """Why the folder is not one table."""
        groups: dict[str, list[str]] = {}
        for name in folder.names:
            groups.setdefault(_subfolder(name), []).append(name)
        self._entries: dict[str, Folder | None] = {}
        for prefix, names in groups.items():
            inner = Folder(folder.path(prefix), tuple(name[len(prefix) + 1 :] for name in names), folder.options)
            self._entries |= {prefix: inner} if prefix and _is_one_table(inner) else dict.fromkeys(names)
        self._index = [self._line(key, at < _FILES_WITH_COLUMNS) for at, key in enumerate(itertools.islice(self, 400))]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and len(self._meanings(key)) == 1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Catalogue) and self.folder == other.folder

    def __getitem__(self, key: str) -> Any:
        """A new copy of a file's table or text. The name's ending and folder may be left out."""
        found = self._meanings(str(key))
        if len(found) != 1:
            close = found or difflib.get_close_matches(str(key), list(self), 3)
            raise KeyError(
                f"{key!r} is not one of the files; " + (f"try {several(close)}" if close else "use .search()")
            )
        value, lines = self._read(found[0])
        tell(lines)
        return copy.deepcopy(value)

    def search(self, text: object, limit: int = 50) -> Any:
        """Where `text` occurs, in any case: in the files' names, then in their columns' names and values."""
        wanted = str(text).lower()
        in_names = ((key, "name", "", key) for key in self if wanted in key.lower())
        rows = list(itertools.islice(itertools.chain(in_names, self._search_contents(wanted)), limit + 1))
        if len(rows) > limit:
            print(f"There are more than {limit} matches; pass a longer text, or a higher limit=.")
        return pd.DataFrame(rows[:limit], columns=["file", "found_in", "column", "example"])

    def __repr__(self) -> str:
        return f"Catalogue: {'; '.join(self.__stepwell_summary__().values())}"

    def __stepwell_summary__(self) -> dict[str, str]:
        name, first = variable_of(self), next((key for key in self if format_of(key)), next(iter(self)))
        example = f"SELECT * FROM {name}.{identifier(_SUFFIX.sub('', first))}"
        usage = (
            f"{name}[{first!r}] loads one file, sql({example!r}) queries it, "
            f"and {name}.search('word') looks in all names, columns and values"
        )
        lines, room = list[str](), _INDEX_ROOM
        for line in self._index:
            if (room := room - len(line) - 3) < 0:
                endings = Counter(key.rpartition(".")[2] if "." in key else "other" for key in self).most_common(5)
                kinds = ", ".join(f"{count:,} {ending}" for ending, count in endings)
                lines.append(f"... {len(self) - len(lines):,} more; in all {kinds}")
                break
            lines.append(line)
        return {"size": counted(len(self.folder.names), "file"), "shape": f"{usage}. Files:\n  " + "\n  ".join(lines)}

    def _meanings(self, key: str) -> list[str]:
        if key in self._entries or key in self.folder.names:
            return [key]
        stems = {entry: _SUFFIX.sub("", entry).lower() for entry in self}
        exact = [entry for entry, stem in stems.items() if key.lower() in (stem, entry.lower())]
        return exact or [
            e for e, stem in stems.items() if key.lower() in (stem.split("/")[-1], e.lower().split("/")[-1])
        ]

    def _read(self, key: str) -> tuple[Any, list[str]]:
        if subfolder := self._entries.get(key):
            return open_table(subfolder)
        return read_once(self.folder.path(key), self.folder.options)

    def _line(self, key: str, with_columns: bool) -> str:
        """Only formats whose columns stand at the start or end of the file are looked into."""
        subfolder = self._entries[key]
        path = f"{key}/{subfolder.names[0]}" if subfolder else key
        line = repr(key) + (f", {counted(len(subfolder.names), 'file')}" if subfolder else "")
        if with_columns and format_of(path) in ("CSV", "Parquet"):
            with suppress(TableError):
                columns = [*ColumnReader(self.folder.options).columns(self.folder.path(path)), *partitions_of(path)]
                room = max(_INDEX_ROOM // len(self), 80)
                return f"{line}: {listed(map(identifier, columns), len(columns), room)}"
        return line

    def _search_contents(self, wanted: str) -> Iterator[tuple[str, str, str, str]]:
        unread = []
        for key in self:
            if not self._entries[key] and _cannot_hold(self.folder.path(key), wanted):
                continue
            try:
                yield from ((key, *match) for match in _matches(self._read(key)[0], wanted))
            except TableError:
                unread.append(key)
        if unread:
            print(f"{counted(len(unread), 'file')} could not be searched: {several(unread)}; loading one says why.")


def _subfolder(name: str) -> str:
    """The folder that holds a file's partitions or, if it has none, the file."""
    return "/".join(itertools.takewhile(lambda part: "=" not in part, name.split("/")[:-1]))


def _is_one_table(folder: Folder) -> bool:
    """Workbooks and JSON would have to be loaded to tell, so they count only if they are partitioned."""
    kinds, partitioned = set(map(format_of, folder.names)), partitions_of(folder.names[0])
    if "" in kinds or not (partitioned or (len(folder.names) > 1 and kinds <= {"CSV", "Parquet"})):
        return False
    if os.path.isdir(folder.path("_delta_log")):
        return True  # Loading it then says why it is refused.
    try:
        agreed_columns(folder, ColumnReader(folder.options))
    except TableError:
        return False
    return True


def _cannot_hold(path: str, wanted: str) -> bool:
    """A look at a text file's bytes is far quicker than loading it. Letters and digits are alike in every encoding."""
    with suppress(OSError):
        if path.lower().endswith((".csv", ".tsv", ".json", ".jsonl")) and os.path.getsize(path) < _SCANNED_BYTES:
            content = Path(path).read_bytes().lower().translate(None, _NOT_ALPHANUMERIC)
            return any(run.encode() not in content for run in re.findall(r"[a-z]+|[0-9]+", wanted))
    return False


def _matches(value: Any, wanted: str, prefix: str = "") -> Iterator[_Match]:
    """What was found, in which column, and the first value that holds the text."""
    if isinstance(value, str):
        if (at := value.lower().find(wanted)) >= 0:
            yield "text", "", " ".join(value[max(at - 40, 0) : at + len(wanted) + 40].split())
    elif isinstance(value, dict):
        for name, table in value.items():
            yield from _matches(table, wanted, f"{name}.")
    elif isinstance(value, pd.DataFrame):
        for name, column in value.items():
            texts = column.dropna().astype(str)
            hits = texts[texts.str.lower().str.contains(wanted, regex=False)] if len(texts) else texts
            yield from _found(f"{prefix}{name}", wanted, hits.iloc[0] if len(hits) else None)
    elif isinstance(value, FolderTable) or (isinstance(value, Database) and value.view):
        first = "SELECT min(COLUMNS(*)::VARCHAR) FILTER (contains(lower(COLUMNS(*)::VARCHAR), ?)) FROM data"
        names = value.sql("FROM data LIMIT 0").columns
        for name, hit in zip(names, value.sql(first, [wanted]).iloc[0], strict=True):
            yield from _found(name, wanted, hit if isinstance(hit, str) else None)
    elif isinstance(value, DescribedDatabase):
        for row in value.search(wanted).itertuples():
            yield "schema", f"{row.table}.{row.column}", ", ".join(row.values)


def _found(column: str, wanted: str, value: str | None) -> Iterator[_Match]:
    if wanted in column.lower():
        yield "column", column, column
    if value is not None:
        yield "value", column, value[:100]
