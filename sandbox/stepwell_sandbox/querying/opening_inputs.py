"""What `load_table` makes of a path: a file's table, a folder's table, a catalogue, or what the host stored."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stepwell_sandbox.querying import DATABASE_SIGNATURE
from stepwell_sandbox.querying.described_database import RemoteDatabase
from stepwell_sandbox.querying.file_catalogue import Catalogue
from stepwell_sandbox.querying.folder_files import Folder, format_of, listed_folder, partitions_of
from stepwell_sandbox.querying.folder_table import open_table, tell
from stepwell_sandbox.querying.joining_files import ColumnsDisagree
from stepwell_sandbox.summary.value_types import counted
from stepwell_sandbox.tables import files
from stepwell_sandbox.tables.reading import Options, TableError, several
from stepwell_sandbox.wire.values import unpack

_WIRE_HEADER = re.compile(rb"(?s)SWV1.{6}\0\0")
_FILES_BESIDE_A_TABLE = 3
"""So many other files, such as a README, do not make a catalogue of a table's folder."""


def open_input(path: str | os.PathLike[str], options: Options) -> Any:
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    if (stored := _from_the_host(name)) is not None:
        if options != Options():
            raise TableError(f"{name}: a frame or a database takes no options of load_table; leave them out.")
        return stored
    if re.match(r"[a-zA-Z][\w+]+://", name):
        raise TableError("cells have no network; have the user give the session a database's URL with data= or --data.")
    is_glob = bool(re.search(r"[*?\[]", name)) and not os.path.exists(name)
    if not (is_glob or os.path.isdir(name)):
        return files.load(path, options)
    folder = listed_folder(name, options)
    if not folder.names:
        raise TableError(f"{name}: {'no file matches it' if is_glob else 'the folder holds no files'}.")
    value, lines = _open_folder(folder, is_glob=is_glob)
    tell(lines)
    return value


def _from_the_host(path: str) -> Any:
    """The frame or the database that the host wrote to this file; `None` for any other file."""
    with suppress(OSError), open(path, "rb") as file:
        head = file.read(len(DATABASE_SIGNATURE))
        if head == DATABASE_SIGNATURE:
            return RemoteDatabase(os.path.basename(path), json.load(file))
        if _WIRE_HEADER.match(head):
            return unpack(head + file.read())
    return None


def _open_folder(folder: Folder, *, is_glob: bool) -> tuple[Any, list[str]]:
    tables = tuple(name for name in folder.names if format_of(name))
    others = [name for name in folder.names if not format_of(name)]
    partitioned = bool(tables) and all(partitions_of(f"{name.partition('/')[0]}/") for name in tables)
    reason = ""
    if partitioned or (len(others) < len(tables) and len(others) <= _FILES_BESIDE_A_TABLE):
        try:
            value, lines = open_table(replace(folder, names=tables))
        except ColumnsDisagree as error:
            one_format = len({format_of(name) for name in folder.names}) == 1
            if partitioned or folder.options.union or (is_glob and one_format):
                ways = "make them agree" if folder.options.union else "union=True keeps all columns, with gaps"
                raise TableError(f"{folder.label}: the files' columns disagree: {error}; {ways}.") from None
            reason = str(error)
        else:
            return value, lines + ([f"{folder.label}: left out {several(others)}."] if others else [])
    catalogue = Catalogue(folder, reason)
    because = f", and not one table, since {reason}; union=True makes one with gaps" if reason else ""
    return catalogue, [f"{folder.label}: a catalogue of {counted(len(folder.names), 'file')}{because}."]
