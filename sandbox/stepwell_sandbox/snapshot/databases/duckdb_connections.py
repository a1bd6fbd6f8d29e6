"""Saves DuckDB connections. A database file is saved with the workspace, and its connection only names it.

A connection that is still open is restored in place, found by its key, so that relations made from it stay valid.
"""

import os
import weakref
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from itertools import count
from typing import Any

import duckdb

from stepwell_sandbox.snapshot.databases import current_step, duckdb_contents
from stepwell_sandbox.snapshot.pickling import EntryLoader, ValuePickler

_DEFAULT = "default"
_Connection: Any = duckdb.DuckDBPyConnection
_connect: Any = duckdb.connect
_ORIGINAL = {name: getattr(_Connection, name) for name in ("cursor", "duplicate", "create_function", "remove_function")}


@dataclass
class _Origin:
    """How a connection was made."""

    key: str
    options: dict[str, Any] = field(default_factory=dict)
    parent: Any = None
    """The connection that it is a cursor of."""
    functions: dict[str, tuple[tuple[Any, ...], dict[str, Any]]] = field(default_factory=dict)


_origins: "weakref.WeakKeyDictionary[Any, _Origin]" = weakref.WeakKeyDictionary()
_by_key: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


def _install() -> None:
    step, ordinals = "", count()

    def record(connection: Any, **origin: Any) -> Any:
        nonlocal step, ordinals
        if step != current_step():
            step, ordinals = current_step(), count()
        return _register(connection, _Origin(f"{step}:{next(ordinals)}", **origin))

    @wraps(_connect)
    def connect(database: Any = ":memory:", read_only: bool = False, config: Any = None) -> Any:
        connection, name = _connect(database, read_only, config or {}), os.fspath(database)
        if name == ":default:":
            return connection
        name = name if not name or name.startswith(":memory:") else os.path.abspath(name)
        return record(connection, options={"database": name, "read_only": read_only, "config": dict(config or {})})

    def cursor(self: Any) -> Any:
        return record(_ORIGINAL["cursor"](self), parent=self)

    def create_function(self: Any, name: str, *arguments: Any, **options: Any) -> Any:
        _ORIGINAL["create_function"](self, name, *arguments, **options)
        _origin_of(self).functions[name] = arguments, options
        return self

    def remove_function(self: Any, name: str) -> Any:
        _ORIGINAL["remove_function"](self, name)
        _origin_of(self).functions.pop(name, None)
        return self

    def of_default(name: str) -> Any:
        @wraps(getattr(duckdb, name))
        def function(*arguments: Any, connection: Any = None, **options: Any) -> Any:
            return getattr(connection or duckdb.default_connection(), name)(*arguments, **options)

        function.__module__, function.__qualname__ = "duckdb", name
        return function

    connect.__module__, connect.__qualname__ = "duckdb", "connect"
    duckdb.connect = connect
    for name, method in zip(_ORIGINAL, (cursor, cursor, create_function, remove_function), strict=True):
        method.__name__, method.__doc__ = name, _ORIGINAL[name].__doc__
        setattr(_Connection, name, method)
        if hasattr(duckdb, name):
            setattr(duckdb, name, of_default(name))


def _register(connection: Any, origin: _Origin) -> Any:
    _origins[connection], _by_key[origin.key] = origin, connection
    return connection


def _origin_of(connection: Any) -> _Origin:
    if connection not in _origins and connection is duckdb.default_connection():
        _register(connection, _Origin(_DEFAULT))
    return _origins.get(connection) or _Origin("")


def referents(connection: Any) -> list[Any]:
    """List the session's objects that a connection or a relation holds out of the garbage collector's sight."""
    if type(connection) is not _Connection:
        return [_connection_of(connection)]
    origin = _origins.get(connection)
    return [origin.parent, origin.functions] if origin else []


def _is_closed(connection: Any) -> bool:
    try:
        _ORIGINAL["cursor"](connection).close()
    except duckdb.ConnectionException:
        return True
    return False


def connections_to(paths: Set[str]) -> Iterator[Any]:
    for connection in list(_origins):
        with suppress(duckdb.Error), _ORIGINAL["cursor"](connection) as cursor:
            files = cursor.execute("SELECT path FROM duckdb_databases() WHERE path IS NOT NULL").fetchall()
            if not paths.isdisjoint(os.path.realpath(path) for (path,) in files):
                yield connection


def reduce_connection(pickler: ValuePickler, connection: Any) -> Any:
    pickler.needs.databases = True
    if _is_closed(connection):
        return build_closed_connection, (pickler.loader,)
    origin = _origin_of(connection)
    if not origin.key:
        raise TypeError("it was not opened by duckdb.connect")
    options = {name: pickler.context.portable(v) if name == "database" else v for name, v in origin.options.items()}
    contents = duckdb_contents.save(pickler, connection, databases=origin.parent is None)
    return build_connection, (pickler.loader, origin.key, options, origin.parent, origin.functions, contents)


def build_closed_connection(loader: EntryLoader) -> Any:
    if loader.dry:
        return {"closed": True}
    connection = _connect()
    connection.close()
    return connection


def build_connection(
    loader: EntryLoader, key: str, options: dict[str, Any], parent: Any, functions: dict[str, Any], contents: Any
) -> Any:
    if loader.dry:
        return {"parent": parent, "functions": functions, **duckdb_contents.comparable(loader, contents)}
    options = {name: loader.context.local(value) if name == "database" else value for name, value in options.items()}
    connection = duckdb.default_connection() if key == _DEFAULT else _by_key.get(key)
    if connection is None or _is_closed(connection) or _origin_of(connection).parent is not parent:
        connection = _connect(**options) if parent is None else _ORIGINAL["cursor"](parent)
    previous = _origins.get(connection)
    _register(connection, _Origin(key, options, parent, functions))
    duckdb_contents.clear(connection, databases=parent is None)
    for name in previous.functions if previous else ():
        with suppress(duckdb.Error):
            _ORIGINAL["remove_function"](connection, name)
    for name, (arguments, keywords) in functions.items():
        _ORIGINAL["create_function"](connection, name, *arguments, **keywords)
    duckdb_contents.fill(loader, connection, contents)
    return connection


def _connection_of(relation: Any) -> Any:
    """A relation of DuckDB 1 does not show its connection, but it can be combined only with another of the same."""
    for connection in list(_origins):
        with suppress(duckdb.Error), duckdb_contents.result_set_aside(connection, []):
            relation.project("1").union(connection.sql("SELECT 1"))
            return connection
    return None


def reduce_relation(pickler: ValuePickler, relation: Any) -> Any:
    _origin_of(duckdb.default_connection())
    connection, query = _connection_of(relation), relation.sql_query()
    if connection is None or not query or "_scan(0x" in query:
        return NotImplemented
    with duckdb_contents.result_set_aside(connection, []):
        connection.sql(query)  # This fails if the query names a frame, which only the cell could see.
    return build_relation, (pickler.loader, connection, query, relation.alias)


def build_relation(loader: EntryLoader, connection: Any, query: str, alias: str) -> Any:
    return (connection, query) if loader.dry else connection.sql(query).set_alias(alias)


def clear_default() -> None:
    connection = duckdb.default_connection()
    if _origin_of(connection).key == _DEFAULT:
        duckdb_contents.clear(connection, databases=True)
    else:  # A cell had made one of its own connections the default.
        duckdb.set_default_connection(_connect())


def reduce_type(pickler: ValuePickler, kind: Any) -> Any:
    return build_type, (str(kind),)


def build_type(text: str) -> Any:
    with _connect() as connection:
        return connection.sqltype(text)


_install()
