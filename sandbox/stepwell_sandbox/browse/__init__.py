"""Read-only views of a table for a grid: a page of rows, a summary of each column, and what changed."""

from typing import Any

from stepwell_sandbox.browse import column_summary, paging, relations, row_changes
from stepwell_sandbox.browse.flat_table import FlatTable
from stepwell_sandbox.wire.values import pack, unpack


def examine(value: Any, request: bytes) -> bytes:
    """Answer a request about `value`. The request is `(operation, arguments)` in the wire format."""
    operation, arguments = unpack(request)
    if relations.is_relation(value):
        return pack({"page": relations.page, "summarize": relations.summarize}[operation](value, **arguments))
    operations: dict[str, Any] = {
        "page": paging.page,
        "summarize": column_summary.summarize,
        "compare": row_changes.compare,
    }
    return pack(operations[operation](FlatTable(value), **arguments))
