"""SQLite and DuckDB connections are saved like any other value, with the tables that they hold in memory.

Neither library tells how a connection was opened, so each is made to record that when a cell imports it.
"""

import importlib
import sys
from collections.abc import Callable, Set
from types import ModuleType
from typing import Any

from stepwell_sandbox.importing import after_import
from stepwell_sandbox.snapshot.pickling import SnapshotContext, ValuePickler
from stepwell_sandbox.snapshot.type_checks import package

_MODULES = {"sqlite3": f"{__name__}.sqlite_connections", "duckdb": f"{__name__}.duckdb_connections"}
"""Importing one of these patches its library, so it is imported only once that library has been."""
_context: SnapshotContext | None = None


def record_connections(context: SnapshotContext) -> None:
    global _context
    _context = context

    def patch(library: ModuleType) -> None:
        importlib.import_module(_MODULES[library.__name__])

    for name in _MODULES.keys() & sys.modules.keys():
        patch(sys.modules[name])
    after_import(dict.fromkeys(_MODULES, patch))


def current_step() -> str:
    return _context.registry.step if _context else ""


def in_use() -> bool:
    return any(name in sys.modules for name in _MODULES.values())


def connections_to(paths: Set[str]) -> list[Any]:
    """List the open connections that use one of these database files."""
    modules = [sys.modules[name] for name in _MODULES.values() if name in sys.modules]
    return [connection for module in modules for connection in module.connections_to(paths)]


def hidden_referents(connection: Any) -> list[Any]:
    """List the objects that a DuckDB connection or relation holds out of the garbage collector's sight."""
    module = sys.modules.get(_MODULES["duckdb"])
    return module.referents(connection) if module and package(type(connection)) == "_duckdb" else []


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _reducer(library: str, name: str) -> Callable[[ValuePickler, Any], Any]:
    return lambda pickler, obj: getattr(importlib.import_module(_MODULES[library]), name)(pickler, obj)


REDUCERS = {
    "sqlite3.Connection": _reducer("sqlite3", "reduce_connection"),
    "sqlite3.Cursor": _reducer("sqlite3", "reduce_cursor"),
    "sqlite3.Row": _reducer("sqlite3", "reduce_row"),
    "_duckdb.DuckDBPyConnection": _reducer("duckdb", "reduce_connection"),
    "_duckdb.DuckDBPyRelation": _reducer("duckdb", "reduce_relation"),
    "_duckdb.DuckDBPyType": _reducer("duckdb", "reduce_type"),
}
