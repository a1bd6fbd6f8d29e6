"""One read-only connection to a database, which serves one query or one reading of its schema."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stepwell.errors import ToolError
from stepwell_sandbox.querying import ResultColumn
from stepwell_sandbox.querying.schemas import DatabaseSchema, read_schema

_BATCH_ROWS = 2000
_BYTES_PER_VALUE = 16
ONLY_QUERIES = "the database is read-only here, and takes one SELECT at a time"


class DatabaseError(ToolError):
    """A database could not be reached, or refused a query."""


@dataclass(frozen=True)
class QueryLimits:
    seconds: float
    value_mb: int
    memory_mb: int

    @property
    def megabytes(self) -> int:
        """The most that a result may take. A worker needs several times its size to make a frame of it."""
        return min(self.value_mb, max(self.memory_mb // 4, 1))

    @property
    def bytes(self) -> int:
        return self.megabytes << 20

    def check_size(self, size: int) -> None:
        if size > self.bytes:
            raise DatabaseError(
                f"the result is over the size limit of {self.megabytes:,} MB (Limits.value_mb, or a quarter of "
                "memory_mb), so none of it was taken; filter or aggregate in a query on this database alone"
            )


class DatabaseConnection:
    """All methods block. Only `cancel` may be called from another thread."""

    dialect: str
    limits: QueryLimits
    connection: Any

    def execute(self, query: str, params: list[Any]) -> Any:
        """A cursor of the Python database API."""
        return self.connection.execute(query, params)

    def cancel(self) -> None:
        self.connection.interrupt()

    def close(self) -> None:
        self.connection.close()

    def schema(self) -> DatabaseSchema:
        return read_schema(self.dialect, self.rows)

    def rows(self, query: str) -> Sequence[Sequence[Any]]:
        return self._all_rows(self.execute(query, []))

    def fetch(self, query: str, params: list[Any]) -> list[ResultColumn]:
        from stepwell_sandbox.querying.result_columns import from_rows  # It loads pyarrow.

        cursor = self.execute(query, params)
        if not cursor.description:
            raise DatabaseError(ONLY_QUERIES)
        return from_rows([column[0] for column in cursor.description], self._all_rows(cursor))

    def _all_rows(self, cursor: Any) -> list[Any]:
        rows: list[Any] = []
        size, count = 0, 1
        while batch := cursor.fetchmany(count):
            taken = sum(_size(value) for row in batch for value in row)
            self.limits.check_size(size := size + taken)
            rows += batch
            count = min(count * 2, _BATCH_ROWS, 1 + self.limits.bytes // 16 * len(batch) // max(taken, 1))
        return rows


def _size(value: object) -> int:
    return _BYTES_PER_VALUE + len(value) if isinstance(value, str | bytes | memoryview) else _BYTES_PER_VALUE
