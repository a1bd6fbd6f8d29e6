"""DuckDB's default connection. No variable holds it, so its tables cannot be saved; they are named instead."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from stepwell_sandbox.snapshot.chunks import inline_entry
from stepwell_sandbox.snapshot.contract import Delta, Entry
from stepwell_sandbox.snapshot.touched import Touched
from stepwell_sandbox.snapshot.type_checks import package

KEY = "state:duckdb"
_TABLES = "SELECT table_name FROM duckdb_tables() UNION SELECT view_name FROM duckdb_views() WHERE NOT internal"
_PACKAGES = ("duckdb", "_duckdb")
_WRITERS = frozenset(
    {"sql", "query", "from_query", "execute", "executemany", "register", "unregister", "append"}
    | {"create", "create_view", "to_table", "to_view", "insert", "insert_into", "update", "close"}
)
_UNSAVED = "DuckDB's default connection is not saved, so"
_ADVICE = "Tables of a connection in a variable (`con = duckdb.connect()`) do come back."


class DefaultConnection:
    def __init__(self, scope: Mapping[str, object]) -> None:
        self._scope = scope
        self._present: set[str] = set()
        self._recorded: set[str] = set()
        """The tables that the snapshot names."""

    def plan(self, touched: Touched, notices: list[str]) -> tuple[Delta, Callable[[], None]]:
        """What changed, and the function that takes it as committed."""
        tables = self._tables() if self._may_write(touched) else self._present
        if new := tables - self._present:
            notices.append(f"{_UNSAVED} {_listed(new)} will be gone after a restart. {_ADVICE}")

        def apply() -> None:
            self._present = self._recorded = tables

        if tables == self._recorded:
            return {}, apply
        return {KEY: inline_entry(tables=sorted(tables)) if tables else None}, apply

    def undo(self, touched: Touched) -> list[str]:
        """Gives notices on what a failed step may have left behind."""
        if not self._may_write(touched):
            return []
        before, self._present = self._present, self._tables()
        tables = before | self._present
        return [f"{_UNSAVED} whatever the failed cell did to {_listed(tables)} has not been undone."] if tables else []

    def restore(self, entry: Entry | None) -> list[str]:
        """Gives notices on how the connection differs from the snapshot."""
        self._recorded = set(entry["meta"]["tables"]) if entry else set()
        notices = []
        if lost := self._recorded - self._present:
            notices.append(f"{_UNSAVED} {_listed(lost)} was not restored. {_ADVICE}")
        if self._present:
            notices.append(f"{_UNSAVED} {_listed(self._present)} stays as it is.")
        return notices

    def _may_write(self, touched: Touched) -> bool:
        """Asking opens the connection and starts its threads, which only code that names DuckDB should pay for."""
        if "duckdb" not in sys.modules:
            return False
        values = [self._scope[name] for name in touched.names if name in self._scope]
        if any(_is_duckdb_function(value) and value is not sys.modules["duckdb"].connect for value in values):
            return True
        named = "duckdb" in touched.imports or any(map(_is_from_duckdb, values))
        return named and not _WRITERS.isdisjoint(touched.names)

    def _tables(self) -> set[str]:
        duckdb = sys.modules["duckdb"]
        # A query would spoil a result that a cell has yet to fetch. From version 2, DuckDB refuses it instead.
        if not duckdb.__version__.startswith("1."):
            with suppress(duckdb.Error):
                return {name for (name,) in duckdb.default_connection().sql(_TABLES).fetchall()}
        # A cursor disturbs nothing, but sees no temporary table.
        with suppress(duckdb.Error), duckdb.default_connection().cursor() as cursor:
            return self._present | {name for (name,) in cursor.execute(_TABLES).fetchall()}
        return self._present


def _is_duckdb_function(value: object) -> bool:
    return package(type(value)) in ("builtins", "nanobind") and callable(value) and package(value) in _PACKAGES


def _is_from_duckdb(value: object) -> bool:
    return value is sys.modules["duckdb"] or package(type(value)) in _PACKAGES


def _listed(tables: Iterable[str]) -> str:
    names = sorted(tables)
    return ", ".join(f"`{name}`" for name in names[:10]) + (" and more" if len(names) > 10 else "")
