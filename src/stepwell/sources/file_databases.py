"""SQLite and DuckDB files. Their queries run in the host's process, so they are kept from all other files."""

import sqlite3
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from stepwell.sources.connection import ONLY_QUERIES, DatabaseConnection, DatabaseError, QueryLimits
from stepwell_sandbox.querying import ResultColumn
from stepwell_sandbox.querying.result_columns import from_duckdb

# Other pragmas, and these functions, act on the whole process.
_READING_PRAGMAS = ("table_info", "table_xinfo", "table_list", "foreign_key_list", "index_list", "index_info")
_FORBIDDEN_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_DUCKDB_FEATURES_OFF = (
    "allow_persistent_secrets",
    "autoinstall_known_extensions",
    "autoload_known_extensions",
    "python_enable_replacements",
)
_LONGEST_SQLITE_VALUE = 1_000_000_000
_BATCH_ROWS = 10_000


class SqliteSource(DatabaseConnection):
    dialect = "SQLite"

    def __init__(self, path: str, limits: QueryLimits) -> None:
        self.limits = limits
        self.connection = sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True, isolation_level=None)
        self.connection.execute("PRAGMA query_only = true")
        self.connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # VACUUM INTO attaches its target, too.
        self.connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(limits.bytes, _LONGEST_SQLITE_VALUE))
        self.connection.set_authorizer(_authorize)


def _authorize(action: int, first: str | None, second: str | None, *where: object) -> int:
    pragma = action == sqlite3.SQLITE_PRAGMA and str(first).lower() not in (*_READING_PRAGMAS, "data_version")
    function = action == sqlite3.SQLITE_FUNCTION and str(second).lower() in _FORBIDDEN_FUNCTIONS
    return sqlite3.SQLITE_DENY if pragma or function else sqlite3.SQLITE_OK


class DuckdbConnection(DatabaseConnection):
    dialect = "DuckDB"

    def __init__(self, path: str, limits: QueryLimits) -> None:
        self.limits = limits
        config: dict[str, Any] = dict.fromkeys(_DUCKDB_FEATURES_OFF, False)
        self.connection = duckdb.connect(
            config=config | {"temp_directory": "", "memory_limit": f"{limits.memory_mb}MiB"}
        )
        literal = "'" + path.replace("'", "''") + "'"
        self.connection.execute(f'ATTACH {literal} AS "the file" (TYPE duckdb, READ_ONLY); USE "the file"')
        self.connection.execute("SET enable_external_access = false; SET lock_configuration = true")

    def fetch(self, query: str, params: list[Any]) -> list[ResultColumn]:
        # COPY could write over the database's own file. PIVOT comes as a CREATE of a temporary type, then a SELECT.
        kinds = [statement.type for statement in self.connection.extract_statements(query)]
        if kinds[-1:] != [duckdb.StatementType.SELECT] or set(kinds[:-1]) - {duckdb.StatementType.CREATE}:
            raise DatabaseError(ONLY_QUERIES)
        relation = self.connection.sql(query, params=params or None)
        types, reader = relation.types, relation.arrow(_BATCH_ROWS)
        batches, size = [], 0
        for batch in reader:
            self.limits.check_size(size := size + batch.nbytes)
            batches.append(batch)
        return from_duckdb(types, pa.Table.from_batches(batches, reader.schema))
