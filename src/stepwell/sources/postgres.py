"""PostgreSQL. A result comes by COPY, as text that Arrow parses, which is several times faster than rows."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.types.json import Jsonb, set_json_loads
from sqlalchemy import URL

from stepwell.sources.connection import ONLY_QUERIES, DatabaseConnection, DatabaseError, QueryLimits
from stepwell.sources.urls import query_options
from stepwell_sandbox.querying import ResultColumn
from stepwell_sandbox.querying.result_columns import exact_json

_CONNECTING = {
    "application_name": "stepwell",
    "connect_timeout": 10,
    # A server that vanishes without a word is noticed in half a minute.
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
_BEGIN = """BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SET LOCAL DateStyle = ISO;
    SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL standard_conforming_strings = on"""
_LONGEST_TIMEOUT_MS = 2**31 - 1
_ARROW_TYPES = {
    **dict.fromkeys(("int2", "int4", "int8", "oid"), pa.int64()),
    **dict.fromkeys(("float4", "float8"), pa.float64()),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
_KINDS = {"numeric": "decimal", "uuid": "uuid", "json": "json", "jsonb": "json"}
_AS_OBJECTS = {"bytea", "time", "timetz", "interval", "bool", *_ARROW_TYPES, *_KINDS}


class PostgresConnection(DatabaseConnection):
    dialect = "PostgreSQL"

    def __init__(self, url: URL, limits: QueryLimits) -> None:
        self.limits = limits
        given = url.translate_connect_args(username="user", database="dbname")
        options: dict[str, Any] = {**_CONNECTING, **given, **query_options(url), "client_encoding": "utf8"}
        self.connection = psycopg.connect(autocommit=True, cursor_factory=psycopg.ClientCursor, **options)
        set_json_loads(exact_json, self.connection)
        # The host cancels a query in time. The server's own limit is for a host that has died.
        self._timeout = min(math.ceil(limits.seconds * 1000) + 1000, _LONGEST_TIMEOUT_MS)

    def cancel(self) -> None:
        self.connection.cancel_safe(timeout=5)

    def rows(self, query: str) -> Sequence[Sequence[Any]]:
        """For reading the schema, which passes over a table that is locked or fails."""
        self.connection.execute(f"ROLLBACK; {_BEGIN.format(self._timeout)}; SET LOCAL lock_timeout = 500")
        return list(self.connection.execute(query))

    def fetch(self, query: str, params: list[Any]) -> list[ResultColumn]:
        self.connection.execute(_BEGIN.format(self._timeout))
        cursor = self.connection.cursor()
        if params:
            query = cursor.mogrify(query, [Jsonb(value) if isinstance(value, dict) else value for value in params])
        names, types = self._describe(query)
        if re.match(r"(?i)\s*(explain|show)\b", query):  # COPY takes neither.
            return super().fetch(query, [])
        text = bytearray(",".join(map(str, range(len(names)))).encode() + b"\n")
        with cursor.copy(f"COPY (\n{query}\n) TO STDOUT (FORMAT csv)") as copy:
            most = self.limits.bytes
            for row in copy:
                text += row
                if len(text) > most:
                    self.limits.check_size(len(text))
        columns = _parsed(text, len(names))
        return [(name, *self._typed(oid, values)) for name, oid, values in zip(names, types, columns, strict=True)]

    def execute(self, query: str, params: list[Any]) -> Any:
        return self.connection.execute(query, params or None)

    def _describe(self, query: str) -> tuple[list[str], list[int]]:
        """The server prepares only one whole statement, so the text cannot close the bracket of COPY."""
        result = self.connection.pgconn.prepare(b"", query.encode())
        if result.status == pq.ExecStatus.COMMAND_OK:
            result = self.connection.pgconn.describe_prepared(b"")
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)
        if not result.nfields:
            raise DatabaseError(ONLY_QUERIES)
        fields = range(result.nfields)
        return [result.fname(at).decode() for at in fields], [result.ftype(at) for at in fields]

    def _typed(self, oid: int, text: Any) -> tuple[str, Any]:
        """What has no exact counterpart in Python, such as a range or an interval of months, stays text."""
        known = self.connection.adapters.types.get(oid)
        name = known.name if known else ""
        is_array = known.array_oid == oid if known else self._is_array(oid)
        has_months = name == "interval" and pc.any(pc.match_substring_regex(text, "mon|year")).as_py()
        if is_array:
            return "", self._objects(oid if name in _AS_OBJECTS and not has_months else _text_array(), text)
        if name == "bool":
            return "", pc.equal(text, "t")
        if name in _KINDS:
            return _KINDS[name], text
        if name in _ARROW_TYPES:
            with suppress(pa.ArrowInvalid):  # As for the date `infinity`.
                return "", text.cast(_ARROW_TYPES[name])
        if name not in _AS_OBJECTS or has_months:
            return "", text
        values = self._objects(oid, text)
        return "", pa.array(values, pa.duration("us")) if name == "interval" and str not in map(
            type, values
        ) else values

    def _is_array(self, oid: int) -> bool:
        return bool(self.execute("SELECT typcategory = 'A' FROM pg_type WHERE oid = %s", [oid]).fetchone()[0])

    def _objects(self, oid: int, text: Any) -> list[Any]:
        loader = Transformer(self.connection).get_loader(oid, pq.Format.TEXT)

        def load(value: str) -> Any:
            try:
                return loader.load(value.encode())
            except psycopg.DataError:
                return value

        return [None if value is None else load(value) for value in text.to_pylist()]


def _text_array() -> int:
    return psycopg.adapters.types["text"].array_oid


def _parsed(text: bytearray, width: int) -> list[Any]:
    """In COPY's CSV, a missing value is empty and an empty text is quoted."""
    table = pyarrow.csv.read_csv(
        pa.py_buffer(text),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=min(len(text) + 1, 2**31 - 1)),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(map(str, range(width)), pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return list(table.columns)
