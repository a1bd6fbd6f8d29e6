"""Files that are queried rather than loaded. No connection outlives a query, so these pickle as a path."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepwell_sandbox.querying import Params, ResultColumn, local_duckdb
from stepwell_sandbox.querying.described_database import DescribedDatabase, column_types, identifier, variable_of
from stepwell_sandbox.querying.result_columns import from_duckdb, from_rows
from stepwell_sandbox.querying.schemas import build_schema, quoted, read_schema
from stepwell_sandbox.summary.value_types import counted, listed
from stepwell_sandbox.tables.reading import TableError


@dataclass(repr=False)
class Database(DescribedDatabase):
    """A read-only file to query with SQL."""

    path: str
    dialect: str
    view: str = ""
    """For a file that is no database: the DuckDB query that reads it as the table `data`."""
    tables: dict[str, dict[str, str]] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "schema" not in state:  # The first release stored only the columns and their types.
            split = {name: name.split(".", 1) if self.dialect == "DuckDB" else [name] for name in self.tables}
            columns = [
                (*["main", *split[name]][-2:], False, "", None, column, kind, "")
                for name, types in self.tables.items()
                for column, kind in types.items()
            ]
            self.schema = build_schema(self.dialect, "?", "main", columns, [], quoted)

    def sql(self, query: str, params: Params = ()) -> Any:
        """The result of a query, as a DataFrame. `params` fill its `?` marks."""
        import pandas as pd

        with self._connect() as connection:
            cursor = connection.execute(query, params or ())
            if self.dialect == "DuckDB":
                return cursor.df()
            return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description or ()])

    def fetch(self, query: str, params: list[Any]) -> list[ResultColumn]:
        with self._connect() as connection:
            if self.dialect == "DuckDB":
                relation = connection.sql(query, params=params or None)
                return from_duckdb(relation.types, relation.to_arrow_table())
            cursor = connection.execute(query, params)
            return from_rows([column[0] for column in cursor.description or ()], cursor.fetchall())

    def __stepwell_summary__(self) -> dict[str, str]:
        if not self.view:
            return super().__stepwell_summary__()
        table = self.schema["tables"][0]
        columns = listed(
            (f"{identifier(c['name'])} {c['type']}" for c in table["columns"]), len(table["columns"]), 3000
        )
        example = f"SELECT * FROM {variable_of(self)} LIMIT 5"
        return {
            "size": counted(len(table["columns"]), "column"),
            "shape": f"a table that stays on disk; sql({example!r}) returns a DataFrame. Columns: {columns}",
        }

    def usage(self) -> str:
        example = f"SELECT * FROM {self._table_name(self.schema['tables'][0]) if self.tables else 'name'} LIMIT 5"
        return f"read-only {self.dialect}; .sql({example!r}) returns a DataFrame"

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        if not os.path.exists(self.path):
            raise TableError(f"{self.path} is no longer in the working folder; load it again.")
        if self.dialect == "SQLite":
            connection = _sqlite(self.path)
        else:
            connection = local_duckdb.connect(None if self.view else self.path)
        with closing(connection):
            if self.view:
                connection.execute(f"CREATE VIEW data AS {self.view}")
            yield connection


def open_database(path: str, dialect: str, view: str = "") -> Database:
    database = Database(path, dialect, view)
    with database._connect() as connection:
        database.schema = read_schema(dialect, lambda query: connection.execute(query).fetchall())
    database.tables = column_types(database.schema)
    return database


def _sqlite(path: str) -> sqlite3.Connection:
    real = Path(path).resolve()
    with real.open("rb") as file:
        logs_ahead = file.read(20)[18:] == b"\2\2"
    log = Path(f"{real}-wal")
    pending = log.exists() and log.stat().st_size > 0
    # Even to read, a database in WAL mode makes files beside itself, unless it is declared immutable.
    mode = "immutable=1" if logs_ahead and not pending else "mode=ro"
    connection = sqlite3.connect(f"{real.as_uri()}?{mode}", uri=True, isolation_level=None)
    connection.set_progress_handler(lambda: None, 100_000)  # Python sees an interrupt only while it runs code.
    try:
        connection.execute("SELECT 1 FROM sqlite_master")
    except sqlite3.DatabaseError:
        connection.close()
        if pending:
            advice = "close the program that has it open, or give it as a URL, sqlite:///path"
            raise TableError(f"its latest rows are in {log.name}; {advice}") from None
        raise
    return connection
