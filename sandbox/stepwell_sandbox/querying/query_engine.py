"""Running `sql()`: in the one database that the query names, or else in DuckDB."""

import re
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from stepwell_sandbox.querying import Params, ResultColumn, local_duckdb
from stepwell_sandbox.querying.described_database import DescribedDatabase, identifier
from stepwell_sandbox.querying.file_catalogue import Catalogue
from stepwell_sandbox.querying.folder_table import FolderTable
from stepwell_sandbox.querying.result_columns import from_duckdb, to_arrow, to_frame
from stepwell_sandbox.querying.schemas import ColumnSchema, quoted
from stepwell_sandbox.querying.statement import SqlToken, Statement
from stepwell_sandbox.summary.value_types import is_a, is_grid, type_name
from stepwell_sandbox.tables.database import Database
from stepwell_sandbox.tables.large import literal
from stepwell_sandbox.tables.reading import TableError, several
from stepwell_sandbox.wire.rules import holds_labels


def run_query(query: str, params: Params, variables: Mapping[str, Any]) -> Any:
    statement = Statement(query)
    statement.require_one_select()
    sources: dict[SqlToken, Any] = {}
    for table in statement.tables:
        name = table.names[0]
        if name in variables and (_has_tables(variables[name]) or _is_table(variables[name])):
            sources[table] = _checked(table, variables[name])
    first = next(iter(sources.values()), None)
    if _is_database(first) and all(source is first for source in sources.values()) and not statement.reads_files:
        database: Any = first
        own = {table: _own_name(database, table) for table in sources}
        return to_frame(database.fetch(*statement.rewritten(params, database.schema["mark"], own.get)))
    if not sources:
        _refuse_empty_catalog(statement, variables)
    with closing(local_duckdb.connect()) as connection:
        views = _Views(connection, statement)
        names = {table: views.add(table, source) for table, source in sources.items()}
        text, values = statement.rewritten(params, "?", names.get)
        try:
            relation = connection.sql(text, params=values or None)
            if relation is None:
                raise TableError("sql() runs one SELECT, and this gave no rows or columns")
            columns = from_duckdb(relation.types, relation.to_arrow_table())
        except duckdb.CatalogException as error:
            raise _unknown_table(error, variables) from None
        return to_frame(_with_floats(columns, connection, query))


def _refuse_empty_catalog(statement: Statement, variables: Mapping[str, Any]) -> None:
    """DuckDB would answer from its own system tables, which know of no variable."""
    for table in statement.tables:
        if re.match(r"(information_schema\.|pg_catalog\.|sqlite_(master|schema)$)", table.word):
            name = next((name for name, value in variables.items() if _is_database(value)), "database")
            raise TableError(f"name the database first, as in {name}.{table.text}, or call {name}.describe()")


def _is_database(value: Any) -> bool:
    return isinstance(value, DescribedDatabase) and not getattr(value, "view", "")


def _has_tables(value: Any) -> bool:
    if type(value) is dict:
        return any(map(is_grid, value.values()))
    return _is_database(value) or isinstance(value, Catalogue)


def _is_table(value: Any) -> bool:
    if isinstance(value, Database | FolderTable):
        return not _is_database(value)
    if type(value) is list:
        return bool(value) and all(isinstance(row, dict) for row in value)
    return (
        is_grid(value)
        or isinstance(value, duckdb.DuckDBPyRelation)
        or is_a(value, "polars", "LazyFrame")
        or is_a(value, "pyarrow.dataset", "Dataset")
    )


def _checked(table: SqlToken, source: Any) -> Any:
    name, *rest = table.names
    if _has_tables(source) and not rest:
        tables = list(map(str, source))
        reason = f" ({source.reason})" if isinstance(source, Catalogue) and source.reason else ""
        example = f"{name}.{identifier(tables[0]) if tables else 'name'}"
        raise TableError(f"{name} holds several tables{reason}: {several(tables)}; name one, as in {example}")
    if rest and not _has_tables(source):
        raise TableError(f"{name} is one table, so write {name} in place of {table.text}")
    return source


def _own_name(database: DescribedDatabase, table: SqlToken) -> str:
    """Always with its schema, so that no name from WITH can hide it. The database may know of newer tables."""
    if known := database.find_table(table.names[1:]):
        return known["sql"]
    written = table.written[1:]
    return ".".join(filter(None, [database.schema["default"], *written]) if len(written) == 1 else written)


class _Views:
    """Makes each table of a query known to DuckDB."""

    def __init__(self, connection: Any, statement: Statement) -> None:
        self._connection = connection
        self._statement = statement
        self._made: dict[str, list[str]] = {}
        self._count = 0

    def add(self, table: SqlToken, source: Any) -> str:
        """The name of the table in DuckDB. Its last part stays, since the query may use that before a column."""
        *outer, last = table.names
        schema = quoted(f"{'.'.join(outer)}_" if outer else "main")
        name = f"{schema}.{quoted(last)}"
        if name.lower() not in self._made:
            self._made[name.lower()] = table.names
            select = self._inner(table, source) if outer else self._select(source)
            self._connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}; CREATE VIEW {name} AS {select}")
        elif self._made[name.lower()][0] != table.names[0]:
            raise TableError(f"SQL cannot tell {table.names[0]} from {self._made[name.lower()][0]}; rename one")
        return name if outer else table.text

    def _inner(self, table: SqlToken, source: Any) -> str:
        key = ".".join(table.names[1:])
        if isinstance(source, dict):
            found = [name for name in source if str(name) == key] or [
                n for n in source if str(n).lower() == key.lower()
            ]
            if len(found) != 1:
                raise TableError(f"{table.names[0]} has no table {key!r}; it has {several(list(map(str, source)))}")
            return self._select(source[found[0]])
        if isinstance(source, Catalogue):
            return self._from_catalogue(table, source)
        if isinstance(source, Database) and source.dialect == "DuckDB":
            attached = quoted(f"file {source.path}")
            self._connection.execute(f"ATTACH IF NOT EXISTS {literal(source.path)} AS {attached} (READ_ONLY)")
            return f"FROM {attached}.{_own_name(source, table)}"
        return self._select(self._fetched(table, source))

    def _from_catalogue(self, table: SqlToken, catalogue: Catalogue) -> str:
        """A file may hold tables in its turn, as in `files.budget.Sheet1`."""
        value = catalogue[key] if (key := ".".join(table.names[1:])) in catalogue else catalogue[table.names[1]]
        if not _has_tables(value):
            return self._select(value)
        inner = SqlToken("name", ".".join(table.written[-1 if key in catalogue else 1 :]))
        return self._inner(inner, _checked(inner, value))

    def _fetched(self, table: SqlToken, database: DescribedDatabase) -> Any:
        """All rows of a database's table, in the columns that the query uses."""
        known, listing = database.find_table(table.names[1:]), "*"
        if known:
            uses = [other for other in self._statement.tables if other.names[-1].lower() == table.names[-1].lower()]
            plain = {column["name"]: column["sql"] for column in known["columns"]}
            cast = {column["name"]: _comparable(column) for column in known["columns"]}
            columns = cast if database.schema["dialect"] == "PostgreSQL" else plain
            needed = {name for use in uses for name in self._statement.columns_needed(use, list(columns))} or {*columns}
            if len(needed) < len(columns) or columns != plain:
                listing = ", ".join(sql for name, sql in columns.items() if name in needed)
        return to_frame(database.fetch(f"SELECT {listing} FROM {_own_name(database, table)}", []))

    def _select(self, value: Any) -> str:
        if isinstance(value, FolderTable):
            return value.scan or self._select(value.df())
        if isinstance(value, Database):
            return value.view
        if not _is_table(value):
            raise TableError(f"a {type_name(value)} is not a table, so SQL cannot read it")
        self._count += 1
        self._connection.register(f"rows {self._count}", _arrow(value))
        return f'FROM "rows {self._count}"'


def _comparable(column: ColumnSchema) -> str:
    """What to select so that DuckDB compares as PostgreSQL does: `char` without padding, `money` as numbers."""
    kind = str(column["type"]).lower()
    cast = "numeric" if kind == "money" else "text" if re.fullmatch(r"bpchar|character\(\d+\)", kind) else ""
    return f"CAST({column['sql']} AS {cast}) AS {column['sql']}" if cast else str(column["sql"])


def _arrow(value: Any) -> Any:
    if isinstance(value, duckdb.DuckDBPyRelation):
        return value.to_arrow_table()
    if is_a(value, "polars", "Series"):
        return value.to_frame()
    if not isinstance(value, list | pd.Series | pd.DataFrame):
        return value
    frame = pd.DataFrame(value, dtype=object if isinstance(value, list) else None)  # Floats would round long ids.
    if not set(frame.index.names) <= set(frame.columns) and holds_labels(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    names = ["_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns]
    columns = [to_arrow(name, frame.iloc[:, at]) for at, name in enumerate(names)]
    return pa.table([array for _, array in columns], schema=pa.schema([field for field, _ in columns]))


def _with_floats(columns: list[ResultColumn], connection: Any, query: str) -> list[ResultColumn]:
    """DuckDB takes 1.5 for a decimal. A result stays one only if the data or the query has asked for decimals."""
    decimals = [pa.types.is_decimal(values.type) and values.type.scale > 0 for _, _, values in columns]
    inputs = "SELECT 1 FROM duckdb_columns() WHERE NOT internal AND data_type LIKE 'DECIMAL%'"
    if not any(decimals) or re.search(r"(?i)\b(decimal|numeric)\b", query) or connection.sql(inputs).fetchall():
        return columns
    return [
        (name, kind, values.cast(pa.string()).cast(pa.float64()) if decimal else values)
        for (name, kind, values), decimal in zip(columns, decimals, strict=True)
    ]


def _unknown_table(error: Exception, variables: Mapping[str, Any]) -> Exception:
    """DuckDB would suggest one of its own system tables."""
    missing = re.search(r'Table with name "?(.+?)"? does not exist', str(error))
    if not missing:
        return error
    name = missing[1].partition(".")[0]
    if name in variables and _is_table(variables[name]):
        return TableError(f"sql() is read-only, and can read {name} only where FROM or JOIN names it")
    if name in variables:
        return TableError(f"{name} is a {type_name(variables[name])}, which SQL cannot read as a table")
    for holder, value in variables.items():
        if _is_database(value) and value.find_table([name]):
            return TableError(f"there is no variable {name}; for that table of {holder}, write {holder}.{name}")
    usable = [key for key, value in variables.items() if _is_table(value) or _has_tables(value)]
    return TableError(f"there is no variable {name}; those that hold tables are {several(usable) or 'none so far'}")
