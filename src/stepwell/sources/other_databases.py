"""Any other database for which SQLAlchemy has a driver."""

import re
from contextlib import closing, suppress
from typing import Any

import sqlalchemy
from sqlalchemy.engine.reflection import ObjectKind

from stepwell.sources.connection import ONLY_QUERIES, DatabaseConnection, DatabaseError, QueryLimits
from stepwell_sandbox.querying import ResultColumn
from stepwell_sandbox.querying.schemas import DatabaseSchema, add_contents, build_schema

_VOUCHED = "read_only_account"
_READ_ONLY = {
    "mysql": "SET SESSION TRANSACTION READ ONLY",
    "mariadb": "SET SESSION TRANSACTION READ ONLY",
    "sqlite": "PRAGMA query_only = true",
}
_MARKS = {"qmark": "?", "format": "%s", "pyformat": "%s", "numeric": ":{}", "named": ":{}", "numeric_dollar": "${}"}


class DriverConnection(DatabaseConnection):
    def __init__(self, url: sqlalchemy.URL, limits: QueryLimits) -> None:
        self.limits = limits
        self._result: Any = None
        self._engine = sqlalchemy.create_engine(url.difference_update_query([_VOUCHED]), poolclass=sqlalchemy.NullPool)
        self.dialect = self._engine.dialect.name
        self.connection = self._engine.connect()
        self._driver = self.connection.connection.driver_connection
        try:
            self.connection.exec_driver_sql(_READ_ONLY.get(self.dialect, "SET TRANSACTION READ ONLY"))
        except sqlalchemy.exc.DBAPIError:
            self.connection.rollback()
            if url.query.get(_VOUCHED) != "true":
                self.close()
                raise DatabaseError(
                    f"{self.dialect} has no read-only transactions; connect with an account that can only read, "
                    f"and say so by adding ?{_VOUCHED}=true to the URL"
                ) from None
        self._id = self.rows("SELECT CONNECTION_ID()")[0][0] if self.dialect in ("mysql", "mariadb") else None

    def fetch(self, query: str, params: list[Any]) -> list[ResultColumn]:
        """Some drivers run several statements, and in some databases DDL ends the read-only transaction."""
        if ";" in query or not re.match(r"(?i)[\s(]*(select|with|values|show|describe|explain)\b", query):
            raise DatabaseError(f"{ONLY_QUERIES}; pass any text that holds a semicolon in params")
        return super().fetch(query, params)

    def execute(self, query: str, params: list[Any]) -> Any:
        options = {"stream_results": True, "no_parameters": not params}
        self._result = self.connection.exec_driver_sql(query, tuple(params) or None, options)
        return _Cursor(self._result)

    def cancel(self) -> None:
        if self._id is not None:
            with self._engine.connect() as other:
                other.exec_driver_sql(f"KILL QUERY {int(self._id)}")
        elif stop := getattr(self._driver, "cancel", None) or getattr(self._driver, "interrupt", None):
            stop()

    def close(self) -> None:
        with closing(self.connection), suppress(Exception):
            if self._result is not None and self._result.cursor:  # Closing would read the rest of a refused result.
                self.cancel()
                self._result.cursor.close()

    def schema(self) -> DatabaseSchema:
        inspector, dialect = sqlalchemy.inspect(self.connection), self._engine.dialect
        default, views = inspector.default_schema_name or "", set(inspector.get_view_names())
        comments = inspector.get_multi_table_comment() if dialect.supports_comments else {}
        columns = [
            (default, key[1], key[1] in views, comments.get(key, {}).get("text"), None, *self._facts(column))
            for key, found in inspector.get_multi_columns(kind=ObjectKind.ANY).items()
            for column in found
        ]
        keys: list[tuple[Any, ...]] = [
            (default, table, name, None, None, None)
            for (_, table), key in inspector.get_multi_pk_constraint().items()
            for name in key["constrained_columns"]
        ]
        keys += [
            (default, table, own, key["referred_schema"], key["referred_table"], other)
            for (_, table), found in inspector.get_multi_foreign_keys().items()
            for key in found
            for own, other in zip(key["constrained_columns"], key["referred_columns"], strict=False)
        ]
        mark, quote = _MARKS[dialect.paramstyle], dialect.identifier_preparer.quote
        schema = build_schema(self.dialect, mark, default, columns, keys, quote)
        add_contents(schema, self.rows, self._first_rows)
        return schema

    def _facts(self, column: Any) -> tuple[str, str, str]:
        unknown = isinstance(column["type"], sqlalchemy.types.NullType)
        return column["name"], "" if unknown else column["type"].compile(self._engine.dialect), column.get("comment")

    def _first_rows(self, table: str, columns: list[str], count: int) -> str:
        query: Any = sqlalchemy.select(*map(sqlalchemy.literal_column, columns or ["1 AS one"]))
        query = query.select_from(sqlalchemy.text(table)).limit(count)
        return str(query.compile(self._engine, compile_kwargs={"literal_binds": True}))


class _Cursor:
    def __init__(self, result: Any) -> None:
        self.description = [(name,) for name in result.keys()] if result.returns_rows else None  # noqa: SIM118
        self.fetchmany = result.fetchmany
