"""Files that are queried rather than loaded. No connection outlives a query, so these pickle as a path."""

import os
import re
import resource
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepwell_sandbox.summary.value_types import counted, listed
from stepwell_sandbox.tables.reading import TableError, several

_RESERVED = re.compile(
    "all|and|as|asc|between|both|by|case|cast|check|column|create|default|delete|desc|distinct|do|drop|else|end|for"
    "|from|group|having|in|index|insert|into|is|join|left|like|limit|not|null|offset|on|or|order|primary|references"
    "|right|select|set|table|then|to|transaction|union|unique|update|using|values|when|where|window|with"
)
_DUCKDB_COLUMNS = """
    SELECT if(table_schema = 'main', table_name, table_schema || '.' || table_name), column_name, data_type
    FROM information_schema.columns ORDER BY 1, ordinal_position"""


@dataclass(repr=False)
class Database:
    """A read-only file to query with SQL."""

    path: str
    dialect: str
    view: str = ""
    """For a file that is no database: the DuckDB query that reads it as the table `data`."""
    tables: dict[str, dict[str, str]] = field(default_factory=dict)
    """The columns of each table, with their types."""

    def sql(self, query: str, params: Sequence[Any] | dict[str, Any] = ()) -> Any:
        """The result of a query, as a DataFrame. `params` fill its `?` marks."""
        import pandas as pd

        with self._connect() as connection:
            cursor = connection.execute(query, params)
            if self.dialect == "DuckDB":
                return cursor.df()
            return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description or ()])

    def __getitem__(self, table: str) -> Any:
        """A whole table, as a DataFrame."""
        if table not in self.tables:
            raise KeyError(f"{table!r} is not among the tables, {several(list(self.tables))}; use .sql(query)")
        return self.sql(f"SELECT * FROM {self._table_name(table)}")

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __repr__(self) -> str:
        return f"Database({self.path!r}): {self.__stepwell_summary__()['shape']}"

    def __stepwell_summary__(self) -> dict[str, str]:
        room = max(2400 // max(len(self.tables), 1), 60)
        tables = (f"{self._table_name(name)}({_columns(found, room)})" for name, found in self.tables.items())
        return {
            "size": counted(len(self.tables), "table"),
            "shape": f"{self.usage()}; tables: {listed(tables, len(self.tables), 3400)}",
        }

    def usage(self) -> str:
        example = f"SELECT * FROM {self._table_name(next(iter(self.tables), 'name'))} LIMIT 5"
        return f"read-only {self.dialect}; .sql({example!r}) returns a DataFrame"

    def _table_name(self, name: str) -> str:
        return ".".join(map(_identifier, name.split(".", 1))) if self.dialect == "DuckDB" else _identifier(name)

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        if not os.path.exists(self.path):
            raise TableError(f"{self.path} is no longer in the working folder; load it again.")
        with closing(_sqlite(self.path) if self.dialect == "SQLite" else self._duckdb()) as connection:
            yield connection

    def _duckdb(self) -> Any:
        import duckdb

        config: dict[str, Any] = {"autoinstall_known_extensions": False}
        config["temp_directory"] = os.path.join(tempfile.gettempdir(), f"duckdb-{os.getpid()}")
        limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
        if limit != resource.RLIM_INFINITY:  # DuckDB sizes itself by the machine, and cannot see this limit.
            config |= {
                "memory_limit": f"{limit // 3}B",
                "threads": min(os.cpu_count() or 1, 1 + (limit >> 30)),
            }
        connection = duckdb.connect(":memory:" if self.view else self.path, not self.view, config)
        with suppress(duckdb.InvalidInputException):  # Jupyter without ipywidgets has no bar, and refuses this.
            connection.execute("SET enable_progress_bar = false")
        if self.view:
            connection.execute(f"CREATE VIEW data AS {self.view}")
        return connection


def open_database(path: str, dialect: str, view: str = "") -> Database:
    database = Database(path, dialect, view)
    with database._connect() as connection:
        rows = _sqlite_columns(connection) if dialect == "SQLite" else connection.execute(_DUCKDB_COLUMNS).fetchall()
        for table, column, kind in rows:
            database.tables.setdefault(table, {})[column] = kind
    return database


def _sqlite_columns(connection: sqlite3.Connection) -> Iterator[tuple[str, str, str]]:
    query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    for (table,) in connection.execute(query).fetchall():
        try:
            columns = connection.execute("SELECT name, type FROM pragma_table_info(?)", [table]).fetchall()
        except sqlite3.OperationalError:  # A broken view, or a table that needs an extension.
            columns = [("?", "unreadable")]
        yield from ((table, name, kind) for name, kind in columns)


def _sqlite(path: str) -> sqlite3.Connection:
    real = Path(path).resolve()
    with real.open("rb") as file:
        logs_ahead = file.read(20)[18:] == b"\2\2"
    log = Path(f"{real}-wal")
    pending = log.exists() and log.stat().st_size > 0
    # Even to read, a database in WAL mode makes files beside itself, unless it is declared immutable.
    mode = "immutable=1" if logs_ahead and not pending else "mode=ro"
    connection = sqlite3.connect(f"{real.as_uri()}?{mode}", uri=True, isolation_level=None)
    try:
        connection.execute("SELECT 1 FROM sqlite_master")
    except sqlite3.DatabaseError:
        connection.close()
        if pending:
            raise TableError(f"its latest rows are in {log.name}; close the program that has it open") from None
        raise
    return connection


def _identifier(name: str) -> str:
    bare = name.isascii() and name.isidentifier() and not _RESERVED.fullmatch(name.lower())
    return name if bare else '"' + name.replace('"', '""') + '"'


def _columns(columns: dict[str, str], room: int) -> str:
    return listed((f"{_identifier(name)} {kind}".strip() for name, kind in columns.items()), len(columns), room)
