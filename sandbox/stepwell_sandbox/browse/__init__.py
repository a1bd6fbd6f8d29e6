"""Read-only views of a table for a grid: a page of rows, a summary of each column, and what changed."""

from typing import Any

from stepwell_sandbox.browse import column_summary, paging, relations, row_changes
from stepwell_sandbox.browse.flat_table import FlatTable
from stepwell_sandbox.wire.values import pack, unpack

_ON_TABLES: dict[str, Any] = {
    "page": paging.page,
    "summarize": column_summary.summarize,
    "compare": row_changes.compare,
}
_ON_RELATIONS: dict[str, Any] = {"page": relations.page, "summarize": relations.summarize}


def examine(value: Any, request: bytes) -> bytes:
    """Answer a request about `value`. The request is `(operation, arguments)` in the wire format."""
    operation, arguments = unpack(request)
    if relations.is_relation(value):
        return pack(_ON_RELATIONS[operation](value, **arguments))
    return pack(_ON_TABLES[operation](FlatTable(value), **arguments))
