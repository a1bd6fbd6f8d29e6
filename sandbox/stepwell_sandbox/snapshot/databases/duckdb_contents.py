"""Reads and writes what a DuckDB connection holds in memory: its schema as SQL, and its rows as Arrow.

DuckDB's own file format never gives the same bytes twice, so it could not show whether anything has changed.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import duckdb

from stepwell_sandbox.snapshot.databases import identifier
from stepwell_sandbox.snapshot.pickling import EntryLoader, ValuePickler

Contents = dict[str, Any]
_new_cursor: Any = duckdb.DuckDBPyConnection.cursor
_connect: Any = duckdb.connect
_SPARE = "stepwell_spare"
_BATCH_ROWS = 32_768
_MOST_UNFETCHED_ROWS = 100_000
_DATABASES = "SELECT database_name, path, readonly FROM duckdb_databases() WHERE NOT internal ORDER BY 1"
_SETTINGS = "SELECT name, value FROM duckdb_settings() WHERE name NOT IN ('temp_directory', 'search_path', 'schema')"
_TABLES = """
    SELECT t.schema_name, t.table_name, t.sql, list([c.column_name, c.data_type] ORDER BY c.column_index)
    FROM duckdb_tables() t JOIN duckdb_columns() c USING (table_oid) WHERE t.database_name = {} GROUP BY ALL"""
_TEMPORARY = """
    SELECT 'SEQUENCE', sequence_name, sql, 0 FROM duckdb_sequences() WHERE temporary
    UNION ALL SELECT 'TABLE', table_name, sql, 1 FROM duckdb_tables() WHERE temporary
    UNION ALL SELECT 'VIEW', view_name, sql, 2 FROM duckdb_views() WHERE temporary AND NOT internal ORDER BY 4, 2"""


def _rows(connection: Any, query: str) -> list[Any]:
    return list(connection.sql(query).fetchall())


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@cache
def _default_settings() -> dict[str, str]:
    with _connect() as connection:
        return dict(_rows(connection, _SETTINGS))


def _changed_settings(connection: Any) -> dict[str, str]:
    defaults = _default_settings()
    return {name: value for name, value in _rows(connection, _SETTINGS) if defaults.get(name, value) != value}


def save(pickler: ValuePickler, connection: Any, *, databases: bool) -> Contents:
    """Describe a connection. The `databases` are left out for a cursor, whose parent saves them."""
    with result_set_aside(connection, pickler.context.notices) as unfetched:
        [(first, path)], [(second,)] = (
            _rows(connection, f"SELECT txid_current(){more}") for more in (", current_setting('search_path')", "")
        )
        if first == second:
            raise TypeError("it is in a transaction; commit it")
        contents: Contents = {"settings": _changed_settings(connection), "path": path, "unfetched": unfetched}
        variables = _rows(connection, "SELECT name, type FROM duckdb_variables() ORDER BY 1")
        contents["variables"] = [
            (name, kind, _rows(connection, f"SELECT getvariable({_literal(name)})")[0][0]) for name, kind in variables
        ]
        contents |= {"files": {}, "catalogs": {}, "registered": {}}
        with _new_cursor(connection) as cursor, _lossless_arrow(cursor, contents["settings"]):
            for name, file, readonly in _rows(cursor, _DATABASES) if databases else ():
                if file is None:
                    contents["catalogs"][name] = _save_catalog(pickler, cursor, name, _schema(cursor, name))
                elif pickler.context.follows(os.path.realpath(file)):
                    contents["files"][name] = pickler.context.portable(os.path.abspath(file)), readonly
                else:
                    raise TypeError(f"the database {name} is a temporary file")
            _save_temporary(pickler, connection, contents)
    return contents


@contextmanager
def result_set_aside(connection: Any, notices: list[str]) -> Iterator[Any]:
    """A connection runs no query while it has rows to fetch, or loses them. So fetch them, and put them back."""
    columns = [(column[0], str(column[1])) for column in connection.description or ()]
    rows: list[Any] = []
    if columns and _may_have_rows(connection):
        with suppress(duckdb.Error):
            while len(rows) <= _MOST_UNFETCHED_ROWS and (more := connection.fetchmany(_BATCH_ROWS)):
                rows += more
    if len(rows) > _MOST_UNFETCHED_ROWS:
        rows = []
        with suppress(duckdb.Error):
            connection.execute("SELECT error('')").fetchall()  # A later fetch then fails, and does not come up short.
        notices.append(
            f"A DuckDB result with more than {_MOST_UNFETCHED_ROWS:,} rows left to fetch was dropped. "
            "Fetch it in the cell that runs the query, or keep it as a table."
        )
    unfetched = (columns, rows) if rows else None
    try:
        yield None if [name for name, _ in columns] in (["Count"], ["Success"]) else unfetched
    finally:
        _put_back(connection, unfetched)


def _may_have_rows(connection: Any) -> bool:
    """From version 2, DuckDB refuses a query that would spoil a result. Before, there is no way to ask."""
    with suppress(duckdb.Error):
        return duckdb.__version__.startswith("1.") or not _rows(connection, "SELECT 1")
    return True


def _put_back(connection: Any, unfetched: Any) -> None:
    if unfetched:
        columns, rows = unfetched
        selected = ", ".join(f"unnest(?::{kind}[]) AS {identifier(name)}" for name, kind in columns)
        connection.execute(f"SELECT {selected}", [list(values) for values in zip(*rows, strict=True)])


@contextmanager
def _lossless_arrow(connection: Any, settings: dict[str, str]) -> Iterator[None]:
    connection.execute("SET arrow_lossless_conversion = true")
    try:
        yield
    finally:
        if "arrow_lossless_conversion" not in settings:
            connection.execute("RESET arrow_lossless_conversion")


def _schema(cursor: Any, catalog: str) -> list[str]:
    """List the statements that make a database's objects, in an order that works. Only EXPORT writes them all."""
    cursor.execute(f"ATTACH ':memory:' AS {_SPARE}")
    try:
        with tempfile.TemporaryDirectory() as folder:
            cursor.execute(f"COPY FROM DATABASE {identifier(catalog)} TO {_SPARE} (SCHEMA)")
            cursor.execute(f"EXPORT DATABASE {_SPARE} TO {_literal(folder)}")
            script = Path(folder, "schema.sql").read_text()
    finally:
        cursor.execute(f"DETACH {_SPARE}")
    statements = [statement.query.strip() for statement in cursor.extract_statements(script)]
    comments = f"""
        SELECT 'TABLE', [schema_name, table_name], comment FROM duckdb_tables()
        WHERE database_name = {_literal(catalog)}
        UNION ALL SELECT 'COLUMN', [schema_name, table_name, column_name], comment FROM duckdb_columns()
        WHERE database_name = {_literal(catalog)} ORDER BY ALL"""
    for kind, names, comment in _rows(cursor, f"FROM ({comments}) t(kind, names, text) WHERE text <> ''"):
        statements.append(f"COMMENT ON {kind} {'.'.join(map(identifier, names))} IS {_literal(comment)}")
    return statements


def _save_catalog(pickler: ValuePickler, connection: Any, catalog: str, statements: list[str]) -> dict[str, Any]:
    tables = {}
    script = "\n".join(statements)
    # A table that others refer to is created, and so filled, before them.
    for schema, table, sql, columns in sorted(
        _rows(connection, _TABLES.format(_literal(catalog))), key=lambda row: (script.find(row[2][:-1]), row[:2])
    ):
        stored = [name for name, kind in columns if not _is_generated(name, kind, sql)]
        name = ".".join(map(identifier, (catalog, schema, table)))
        tables[name] = _save_rows(pickler, connection, f"SELECT {', '.join(map(identifier, stored))} FROM {name}")
    return {"statements": statements, "tables": tables}


def _is_generated(column: str, kind: str, sql: str) -> bool:
    spellings = (f"{start}{name} {kind} GENERATED" for start in "( " for name in (column, identifier(column)))
    return any(spelling in sql for spelling in spellings)


def _save_temporary(pickler: ValuePickler, connection: Any, contents: Contents) -> None:
    statements = []
    for kind, name, sql, _ in _rows(connection, _TEMPORARY):
        if kind == "VIEW" and (not sql or "__duckdb_source" in sql or "_scan(0x" in sql):
            contents["registered"][name] = _save_rows(pickler, connection, f"FROM temp.main.{identifier(name)}", 1)
        else:
            statements.append(sql.replace(f"CREATE {kind} ", f"CREATE TEMP {kind} ", 1))
    if statements:
        contents["catalogs"]["temp"] = _save_catalog(pickler, connection, "temp", statements)


def _save_rows(pickler: ValuePickler, connection: Any, query: str, least: int = 0) -> list[int]:
    """Write a query's rows in batches, and return their parts. With `least`, even no rows make a batch."""
    import pyarrow

    def write(batches: list[Any]) -> int:
        sink = pyarrow.BufferOutputStream()
        with pyarrow.ipc.new_stream(sink, batches[0].schema if batches else reader.schema) as stream:
            for batch in batches:
                stream.write_batch(batch)
        return pickler.writer.add_bytes(memoryview(sink.getvalue()).cast("B"))

    relation = connection.sql(query)
    reader = (relation.fetch_arrow_reader if duckdb.__version__ < "1.5" else relation.to_arrow_reader)(_BATCH_ROWS)
    return [write([batch]) for batch in reader] or [write([]) for _ in range(least)]


def comparable(loader: EntryLoader, contents: Contents) -> Contents:
    """Replace the numbers of parts by their checksums."""

    def checksums(tables: dict[str, list[int]]) -> dict[str, Any]:
        return {name: [loader.parts.checksums(part) for part in parts] for name, parts in tables.items()}

    catalogs = {name: (c["statements"], checksums(c["tables"])) for name, c in contents["catalogs"].items()}
    catalogs = {name: catalog for name, catalog in catalogs.items() if name != "memory" or any(catalog)}
    return {**contents, "catalogs": catalogs, "registered": checksums(contents["registered"])}


def clear(connection: Any, *, databases: bool) -> None:
    """Take a connection back to how it was when it was opened."""
    with suppress(duckdb.Error):
        connection.execute("ROLLBACK")
    for kind, name, _, _ in reversed(connection.execute(_TEMPORARY).fetchall()):
        connection.execute(f"DROP {kind} temp.main.{identifier(name)}")
    for (name,) in connection.execute("SELECT name FROM duckdb_variables()").fetchall():
        connection.execute(f"RESET VARIABLE {identifier(name)}")
    connection.execute("RESET search_path")
    if not databases:
        return
    for name in _changed_settings(connection):
        with suppress(duckdb.Error):  # Some can be set only when a database is opened.
            connection.execute(f"RESET {identifier(name)}")
    [(home,)] = connection.execute("SELECT current_database()").fetchall()
    found = connection.execute(_DATABASES).fetchall()
    connection.execute(f"ATTACH ':memory:' AS {_SPARE}; USE {_SPARE}")
    for name, file, _ in found:
        if file is None or name != home:
            connection.execute(f"DETACH {identifier(name)}")
    connection.execute(
        f"ATTACH IF NOT EXISTS ':memory:' AS {identifier(home)}; USE {identifier(home)}; DETACH {_SPARE}"
    )
    connection.execute("RESET search_path")


def fill(loader: EntryLoader, connection: Any, contents: Contents) -> None:
    import pyarrow

    def rows(part: int) -> Any:
        return pyarrow.ipc.open_stream(loader.parts.read(part)).read_all()

    for name, (file, readonly) in contents["files"].items():
        mode = " (READ_ONLY)" if readonly else ""
        connection.execute(f"ATTACH IF NOT EXISTS {_literal(loader.context.local(file))} AS {identifier(name)}{mode}")
    for name, parts in contents["registered"].items():
        connection.register(name, pyarrow.concat_tables(map(rows, parts)))
    postponed = []
    for name, catalog in contents["catalogs"].items():
        use = "RESET search_path" if name == "temp" else f"USE {identifier(name)}"
        if name != "temp":
            connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {identifier(name)}")
        connection.execute(use)
        for statement in catalog["statements"]:
            try:
                connection.execute(statement)
            except duckdb.Error:
                if statement.startswith(("CREATE TABLE", "CREATE TEMP TABLE")):
                    raise
                postponed.append((use, statement))
        for table, parts in catalog["tables"].items():
            for part in parts:
                connection.register(_SPARE, rows(part))
                connection.execute(f"INSERT INTO {table} SELECT * FROM {_SPARE}")
                connection.unregister(_SPARE)
    for name, kind, value in contents["variables"]:
        connection.execute(f"SET VARIABLE {identifier(name)} = ?::{kind}", [value])
    loader.context.when_restored.append(partial(_finish, loader, connection, contents, postponed))


def _finish(loader: EntryLoader, connection: Any, contents: Contents, postponed: list[tuple[str, str]]) -> None:
    """A view can name a frame, which DuckDB looks for among its caller's variables. Those are loaded by now."""
    for use, statement in postponed:
        try:
            connection.execute(use)
            eval("execute(text)", vars(loader.module), {"execute": connection.execute, "text": statement})
        except duckdb.Error as error:
            problem = str(error).partition("\n")[0]
            loader.context.notices.append(f"DuckDB could not run `{statement[:80]}` again ({problem}).")
    path = contents["path"]
    connection.execute(f"SET search_path = {_literal(path)}" if path else "RESET search_path")
    for name, value in contents["settings"].items():
        with suppress(duckdb.Error):
            connection.execute(f"SET {identifier(name)} = {_literal(value)}")
    _put_back(connection, contents["unfetched"])
