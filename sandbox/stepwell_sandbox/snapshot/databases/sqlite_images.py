"""Copies the tables of a serialized SQLite database into a connection, inside that connection's transaction."""

import re
import sqlite3
from _sqlite3 import Connection, Cursor
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from stepwell_sandbox.snapshot.databases import identifier

_CREATE = re.compile(r"CREATE (UNIQUE INDEX|INDEX|TABLE|VIEW|TRIGGER) ")
_JOURNAL_FORMAT = slice(18, 20)


def query(connection: Any, sql: str, *parameters: object) -> list[Any]:
    """Run a statement, whatever row and text factories a cell has set."""
    factory, connection.text_factory = connection.text_factory, str
    try:
        return Cursor(connection).execute(sql, parameters).fetchall()
    finally:
        connection.text_factory = factory


@contextmanager
def opened(image: bytearray) -> Iterator[Any]:
    image[_JOURNAL_FORMAT] = b"\1\1"  # A database in memory cannot have a write-ahead log.
    with closing(Connection(":memory:")) as connection:
        connection.deserialize(image)
        yield connection


def copy_tables(source: Any, target: Any, schema: str) -> None:
    """Make `schema` of `target` hold what `source` holds."""
    prefix = identifier(schema) + "."
    listing = "SELECT type, name, sql FROM {}sqlite_master WHERE sql IS NOT NULL AND name NOT GLOB 'sqlite_*'"
    query(target, "PRAGMA defer_foreign_keys = ON")
    # Triggers go first and come last, so that none fires.
    for kind, name, _ in sorted(query(target, listing.format(prefix)), key=lambda row: row[0] == "table"):
        query(target, f"DROP {kind} IF EXISTS {prefix}{identifier(name)}")
    objects = query(source, listing.format(""))

    def create(*kinds: str) -> None:
        for sql in (sql for wanted in kinds for kind, _, sql in objects if kind == wanted):
            query(target, _CREATE.sub(lambda found: found[0] + prefix, sql, count=1))

    create("table", "index", "view")
    for name in (name for kind, name, _ in objects if kind == "table"):
        _copy_rows(source, target, prefix, name)
    create("trigger")
    if query(source, "SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'"):
        query(target, f"DELETE FROM {prefix}sqlite_sequence")
        _copy_rows(source, target, prefix, "sqlite_sequence")
    query(target, "PRAGMA defer_foreign_keys = OFF")


def _copy_rows(source: Any, target: Any, prefix: str, table: str) -> None:
    stored = query(source, "SELECT name FROM pragma_table_xinfo(?) WHERE hidden = 0", table)
    columns = ["_rowid_", *(identifier(name) for (name,) in stored)]
    try:
        rows = source.execute(f"SELECT {', '.join(columns)} FROM {identifier(table)}")
    except sqlite3.OperationalError:  # The table was made WITHOUT ROWID.
        del columns[0]
        rows = source.execute(f"SELECT {', '.join(columns)} FROM {identifier(table)}")
    marks = ", ".join("?" * len(columns))
    Cursor(target).executemany(f"INSERT INTO {prefix}{identifier(table)} ({', '.join(columns)}) VALUES ({marks})", rows)
