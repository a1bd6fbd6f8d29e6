"""Saves SQLite connections: their settings, functions, tables in memory, open transaction and unfetched rows.

A database file is saved with the workspace, and its connection only names it.
"""

import os
import sqlite3
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from functools import cache, wraps
from itertools import islice
from typing import Any

from stepwell_sandbox.snapshot.databases import identifier
from stepwell_sandbox.snapshot.databases.sqlite_images import copy_tables, opened, query
from stepwell_sandbox.snapshot.pickling import EntryLoader, ValuePickler

_Connection: Any = sqlite3.Connection
_Cursor: Any = sqlite3.Cursor
_connect = sqlite3.connect
_PARAMETERS = ["database", "timeout", "detect_types", "isolation_level", "check_same_thread", "factory"]
_PARAMETERS += ["cached_statements", "uri"]
_PRAGMAS = ("foreign_keys", "recursive_triggers", "synchronous", "cache_size", "query_only")
_SETTERS = ("set_authorizer", "set_progress_handler", "set_trace_callback")
_DEFINERS = ("create_function", "create_aggregate", "create_window_function", "create_collation")
_MOST_UNFETCHED_ROWS = 100_000
_MOST_COPIED_BYTES = 256 << 20
"""What may be copied, in one cell, to save a transaction that is left open. Past it, the connection is rebuilt."""
_open: "weakref.WeakSet[SqliteConnection]" = weakref.WeakSet()


class SqliteCursor(_Cursor):  # type: ignore[misc]
    """A cursor whose unfetched rows can be read ahead, to be saved."""

    _ahead: deque[Any] | None = None
    _counts: tuple[int, int | None] | None = None
    rowcount = property(lambda self: self._counts[0] if self._counts else _Cursor.rowcount.__get__(self))
    lastrowid = property(lambda self: self._counts[1] if self._counts else _Cursor.lastrowid.__get__(self))

    def _start(self, sql: object) -> None:
        self._ahead = self._counts = None
        connection = self.connection
        if isinstance(connection, SqliteConnection) and not connection.in_transaction:
            connection._before_statement(sql)

    def execute(self, sql: Any, parameters: Any = (), /) -> Any:
        self._start(sql)
        return _Cursor.execute(self, sql, parameters)

    def executemany(self, sql: Any, parameters: Any, /) -> Any:
        self._start(sql)
        return _Cursor.executemany(self, sql, parameters)

    def executescript(self, script: Any, /) -> Any:
        self._ahead = self._counts = None
        if isinstance(self.connection, SqliteConnection):
            self.connection._committed = None
        return _Cursor.executescript(self, script)

    def __next__(self) -> Any:
        if not self._ahead:
            return _Cursor.__next__(self)
        row = self._ahead.popleft()
        return self.row_factory(self, row) if self.row_factory else row

    def fetchone(self) -> Any:
        return next(self, None)

    def fetchmany(self, size: int | None = None) -> Any:
        size = self.arraysize if size is None else size
        return list(islice(self, size if size > 0 else None)) if self._ahead else _Cursor.fetchmany(self, size)

    def fetchall(self) -> Any:
        return list(self) if self._ahead else _Cursor.fetchall(self)

    def close(self) -> None:
        self._ahead = None
        _Cursor.close(self)


class SqliteConnection(_Connection):  # type: ignore[misc]
    """A connection that records how it was opened and set up."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        _Connection.__init__(self, *arguments, **options)
        self._options = dict(zip(_PARAMETERS, arguments, strict=False)) | options
        self._options.pop("factory", None)
        name = os.fsdecode(self._options.pop("database"))
        self._in_memory = name in ("", ":memory:")
        self._database = name if self._in_memory or name.startswith("file:") else os.path.abspath(name)
        self._calls: dict[tuple[Any, ...], tuple[tuple[Any, ...], dict[str, Any]]] = {}
        self._committed: bytes | None = None
        """The tables in memory as they were when the open transaction began. SQLite gives no other access to them."""
        self._copied_bytes = 0
        _open.add(self)

    def _before_statement(self, sql: object) -> None:
        if self._in_memory and not str(sql).lstrip()[:6].lower().startswith(("select", "pragma", "create")):
            self._committed = None
            if self._copied_bytes < _MOST_COPIED_BYTES and not self._calls.keys() & {(name,) for name in _SETTERS}:
                with suppress(sqlite3.Error, MemoryError):
                    self._committed = _image(self, "main")
                    self._copied_bytes += len(self._committed) + (64 << 10)

    def cursor(self, factory: Any = SqliteCursor) -> Any:
        return _Connection.cursor(self, factory)

    def execute(self, sql: Any, parameters: Any = (), /) -> Any:
        return _Connection.cursor(self, SqliteCursor).execute(sql, parameters)

    def executemany(self, sql: Any, parameters: Any, /) -> Any:
        return _Connection.cursor(self, SqliteCursor).executemany(sql, parameters)

    def executescript(self, script: Any, /) -> Any:
        return _Connection.cursor(self, SqliteCursor).executescript(script)


def _recording(name: str) -> Callable[..., None]:
    @wraps(getattr(_Connection, name))
    def method(self: SqliteConnection, *arguments: Any, **options: Any) -> None:
        getattr(_Connection, name)(self, *arguments, **options)
        # A later call for the same function, with the same number of parameters, replaces this one.
        identity = [value for value in (*arguments, *options.values()) if type(value) in (str, int)]
        self._calls[(name,) if name in _SETTERS else (name, *identity)] = arguments, options

    return method


def _install() -> None:
    @wraps(_connect)
    def connect(*arguments: Any, **options: Any) -> Any:
        if len(arguments) <= _PARAMETERS.index("factory"):
            options.setdefault("factory", SqliteConnection)
        return _connect(*arguments, **options)

    for name in (*_SETTERS, *_DEFINERS):
        setattr(SqliteConnection, name, _recording(name))
    for name, value in {"connect": connect, "Connection": SqliteConnection, "Cursor": SqliteCursor}.items():
        value.__name__ = value.__qualname__ = name  # type: ignore[attr-defined]
        value.__module__ = "sqlite3"
        setattr(sqlite3, name, value)
        setattr(sqlite3.dbapi2, name, value)


def connections_to(paths: Set[str]) -> Iterator[SqliteConnection]:
    for connection in list(_open):
        with suppress(sqlite3.Error), _callbacks_muted(connection):
            if not paths.isdisjoint(file for _, _, file in query(connection, "PRAGMA database_list")):
                yield connection


@contextmanager
def _callbacks_muted(connection: SqliteConnection) -> Iterator[None]:
    active = {name: connection._calls[name,] for name in _SETTERS if (name,) in connection._calls}
    for name in active:
        getattr(_Connection, name)(connection, None, *([1] if name == "set_progress_handler" else []))
    try:
        yield
    finally:
        for name, (arguments, options) in active.items():
            getattr(_Connection, name)(connection, *arguments, **options)


def _image(connection: Any, schema: str) -> bytes:
    [(pages,)] = query(connection, f"PRAGMA {identifier(schema)}.page_count")
    return bytes(connection.serialize(name=schema)) if pages else b""


def _is_closed(connection: Any) -> bool:
    try:
        return connection.total_changes is None
    except sqlite3.ProgrammingError:
        return True


def reduce_connection(pickler: ValuePickler, connection: Any) -> Any:
    if type(connection) is not SqliteConnection:
        return NotImplemented
    pickler.needs.databases = True
    if _is_closed(connection):
        return build_closed_connection, (pickler.loader,)
    connection._copied_bytes = 0
    if not connection.in_transaction:
        connection._committed = None
    with _callbacks_muted(connection):
        state = _databases(pickler, connection)
        state["pragmas"] = {name: query(connection, f"PRAGMA {name}")[0][0] for name in _PRAGMAS}
    state["attributes"] = {
        name: getattr(connection, name) for name in ("isolation_level", "row_factory", "text_factory")
    }
    state["calls"] = [(key[0], *call) for key, call in connection._calls.items()]
    return build_connection, (
        pickler.loader,
        pickler.context.portable(connection._database),
        connection._options,
        state,
    )


def _databases(pickler: ValuePickler, connection: SqliteConnection) -> dict[str, Any]:
    """Describe each attached database. An image is a whole database in SQLite's file format."""

    def part(image: bytes) -> int | None:
        return pickler.writer.add_bytes(image) if image else None

    context, pending = pickler.context, connection.in_transaction
    state: dict[str, Any] = {"committed": None, "attached": {}, "images": {}, "pending": pending}
    for _, schema, file in query(connection, "PRAGMA database_list"):
        if schema == "main" and connection._in_memory:
            committed = connection._committed if pending else _image(connection, schema)
            if committed is None:
                raise TypeError("its open transaction is too large or complex to save; commit it")
            state["committed"] = part(committed)
        elif schema == "main" and not (file and context.follows(file)):
            raise TypeError("its database is a temporary file or a shared cache")
        elif schema not in ("main", "temp"):
            if file and not context.follows(file):
                raise TypeError(f"the attached database {schema} is a temporary file")
            state["attached"][schema] = context.portable(file) or ":memory:"
        if pending and file and os.path.getsize(file) > _MOST_COPIED_BYTES:
            raise TypeError("its open transaction is in a large database; commit it")
        if pending or (not file and schema != "main"):
            virtual = f"SELECT 1 FROM {identifier(schema)}.sqlite_master WHERE sql LIKE 'CREATE VIRTUAL%'"
            if query(connection, virtual):
                raise TypeError("it has a virtual table that is not committed to the main database")
            if (not file or file.startswith(context.workspace)) and (
                image := part(_image(connection, schema))
            ) is not None:
                state["images"][schema] = image
    return state


def build_closed_connection(loader: EntryLoader) -> Any:
    if loader.dry:
        return {"closed": True}
    connection = SqliteConnection(":memory:")
    connection.close()
    return connection


def build_connection(loader: EntryLoader, database: str, options: dict[str, Any], state: dict[str, Any]) -> Any:
    if loader.dry:
        parts = [state["committed"], *state["images"].values()]
        contents = [loader.parts.checksums(part) for part in parts if part is not None]
        return {**state, "database": database, "committed": None, "images": contents}
    connection = SqliteConnection(loader.context.local(database), **options)
    for name, value in state["attributes"].items():
        setattr(connection, name, value)
    definitions = [call for call in state["calls"] if call[0] in _DEFINERS]
    _repeat(connection, definitions)
    if state["committed"] is not None:
        with opened(loader.parts.read(state["committed"])) as source:
            source.backup(connection)
    for schema, file in state["attached"].items():
        query(connection, f"ATTACH ? AS {identifier(schema)}", loader.context.local(file))
    pragmas = [f"PRAGMA {name} = {int(value)}" for name, value in state["pragmas"].items()]
    for pragma in pragmas[:-1]:
        query(connection, pragma)
    connection._before_statement("BEGIN" if state["pending"] else "SELECT")
    query(connection, "BEGIN")
    for schema, part in state["images"].items():
        with opened(loader.parts.read(part)) as source:
            _repeat(source, definitions)
            copy_tables(source, connection, schema)
    if not state["pending"]:
        query(connection, "COMMIT")
    query(connection, pragmas[-1])  # `query_only` would have refused the copying.
    _repeat(connection, (call for call in state["calls"] if call[0] in _SETTERS))
    return connection


def _repeat(connection: Any, calls: Iterable[tuple[str, tuple[Any, ...], dict[str, Any]]]) -> None:
    for name, arguments, options in calls:
        getattr(connection, name)(*arguments, **options)


def reduce_cursor(pickler: ValuePickler, cursor: Any) -> Any:
    if type(cursor) is not SqliteCursor:
        return NotImplemented
    rows: list[Any] | None = None
    factory, cursor.row_factory = cursor.row_factory, None
    try:
        cursor._ahead = ahead = cursor._ahead or deque()
        if len(ahead) <= _MOST_UNFETCHED_ROWS:
            ahead += _Cursor.fetchmany(cursor, _MOST_UNFETCHED_ROWS + 1)
        if len(ahead) > _MOST_UNFETCHED_ROWS:
            raise TypeError(f"it has more than {_MOST_UNFETCHED_ROWS:,} rows to fetch")
        rows = list(ahead)
    except sqlite3.ProgrammingError as error:
        if "closed" not in str(error):
            raise
    finally:
        cursor.row_factory = factory
    columns = [column[0] for column in cursor.description or ()]
    counts = cursor.rowcount, cursor.lastrowid
    return build_cursor, (pickler.loader, cursor.connection, columns, rows, counts, factory, cursor.arraysize)


def build_cursor(loader: EntryLoader, connection: Any, columns: list[str], rows: Any, *settings: Any) -> Any:
    if loader.dry:
        return connection, columns, rows
    cursor = SqliteCursor(connection)
    if rows is None:
        with suppress(sqlite3.ProgrammingError):  # Its connection may be closed too.
            cursor.close()
    elif columns:
        with _callbacks_muted(connection):
            _describe(cursor, columns)
    cursor._ahead = deque(rows or ())
    cursor._counts, cursor.row_factory, cursor.arraysize = settings
    return cursor


def _describe(cursor: Any, columns: Iterable[str]) -> Any:
    """Give a cursor these column names, from which `sqlite3.Row` takes its keys."""
    return _Cursor.execute(cursor, f"SELECT {', '.join(f'0 AS {identifier(name)}' for name in columns)} WHERE 0")


def reduce_row(pickler: ValuePickler, row: Any) -> Any:
    return build_row, (tuple(row.keys()), tuple(row))


def build_row(columns: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return sqlite3.Row(_cursor_with(columns), values)


@cache
def _cursor_with(columns: tuple[str, ...]) -> Any:
    connection = _Connection(":memory:")
    cursor = _describe(connection.cursor(), columns)
    connection.close()
    return cursor


_install()
