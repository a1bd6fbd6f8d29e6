"""Running a user's SQL on a private copy of the log, so that it holds no lease and can change nothing."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.errors import ConfigError, StoreError
from stepwell.store import claims, duckdb_setup, layout, private_files, views
from stepwell.store.log import Log

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection
    from pandas import DataFrame

_HEADER_BYTES = 3 * 4096
"""The start of a DuckDB file, which every checkpoint rewrites last."""
_VIEWS = "sessions, cells, calls, usage and events"


@dataclass(frozen=True)
class QueryResult:
    """The rows that a query gave. Times are in UTC."""

    columns: list[str]
    rows: list[tuple[Any, ...]]

    def to_pandas(self) -> "DataFrame":
        import pandas

        return pandas.DataFrame(self.rows, columns=self.columns)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


def run_query(log: Log, query: str) -> QueryResult:
    import duckdb

    with duckdb_setup.connect() as connection:
        try:
            _open_copy(log, connection)
            _check_reads(connection, query)
            result = connection.execute(query)
            return QueryResult([column[0] for column in result.description], result.fetchall())
        except RuntimeError as error:
            if "interrupted" in str(error):  # This is how DuckDB reports Ctrl-C.
                raise KeyboardInterrupt from None
            raise
        except duckdb.PermissionException as error:
            raise ConfigError(f"A query can reach no file; it can read {_VIEWS}.") from error
        except duckdb.Error as error:
            reason = " ".join(str(error).partition("\n\n")[0].split())
            raise ConfigError(f"The query failed: {reason} (the views are {_VIEWS}).") from error


def _check_reads(connection: "DuckDBPyConnection", query: str) -> None:
    """Refuse all but a SELECT. File access must be off by now, since DuckDB reads some files while it parses."""
    kinds = [statement.type.name for statement in connection.extract_statements(query)]
    # PIVOT is parsed into the creation of a temporary type and a query, which DuckDB 2 calls MULTI.
    if not kinds or kinds[-1] not in ("SELECT", "EXPLAIN", "MULTI") or not set(kinds[:-1]) <= {"CREATE"}:
        raise ConfigError(f"The log is read-only; give one SELECT over {_VIEWS}.")


def _open_copy(log: Log, connection: "DuckDBPyConnection") -> None:
    """Attach a copy of the log and define the views. The copy is unlinked at once, so a kill leaves nothing."""
    try:
        with tempfile.TemporaryDirectory(prefix="stepwell-sql-") as name:
            live = _copy(log, Path(name))
            connection.execute(f"ATTACH {duckdb_setup.literal(f'{name}/{layout.LOG}')} AS log (READ_ONLY)")
    except OSError as error:
        raise StoreError(
            f"The log cannot be copied for the query ({error}); check the store, and the room in TMPDIR."
        ) from error
    definitions = {
        "events": views.EVENTS,
        "sessions": views.sessions(live),
        "cells": views.CELLS,
        "calls": views.CALLS,
        "lineage": views.LINEAGE,
        "usage": views.usage(),
    }
    for view, definition in definitions.items():
        connection.execute(f"CREATE VIEW {view} AS {definition}")
    connection.execute("SET TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true")


def _copy(log: Log, target: Path) -> set[str]:
    """Copy the large file without the lease, then make sure under the lease that it has not changed."""
    source = log.folder / layout.LOG
    for last_try in (False, False, True):
        before = _version(source)
        if not last_try:
            shutil.copyfile(source, target / layout.LOG)
        with log.database.held():
            if last_try:
                shutil.copyfile(source, target / layout.LOG)
            elif _version(source) != before:
                continue
            if private_files.size(log.folder / layout.WAL):
                shutil.copyfile(log.folder / layout.WAL, target / layout.WAL)
            break
    return claims.live(log.folder).sessions


def _version(path: Path) -> tuple[int, int, bytes]:
    with path.open("rb") as file:
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, file.read(_HEADER_BYTES)
