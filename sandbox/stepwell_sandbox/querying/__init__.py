"""`sql()`, and the folders and databases that it queries. Importing this package loads no library."""

import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

__all__ = ["DATABASE_SIGNATURE", "QUERY_CALL", "Params", "ResultColumn", "host", "sql"]

QUERY_CALL = "sql.query"
"""The call by which a cell has the host query a database. No Python name is like it, so no tool's is."""
DATABASE_SIGNATURE = b"stepwell database\0"
"""Starts the input in which the host describes a database. The schema follows, as JSON."""
Params = Sequence[Any] | Mapping[str, Any] | None
ResultColumn = tuple[str, str, Any]
"""A name, a kind and values, as `result_columns` explains."""


def _no_host(*args: object, **kwargs: object) -> Any:
    raise RuntimeError("a database that was given by URL can be queried only in its session")


@dataclass
class _HostHooks:
    """Set by the worker, or by an exported program."""

    call: Callable[..., Any] = _no_host


host = _HostHooks()


def sql(query: str, params: Params = None) -> Any:
    """Run one SELECT over variables, and return a DataFrame.

    A frame, a large file or a folder goes by its variable's name, and a table of a database, workbook or
    catalogue as `shop.orders`. A query on one database alone runs in that database, in its dialect; any
    other runs in DuckDB. `params` is a list for `?` marks, or a dict for `$name` marks.
    """
    from stepwell_sandbox.querying.query_engine import run_query

    caller = sys._getframe(1)
    while caller.f_back and caller.f_globals.get("__name__", "").startswith("stepwell_sandbox."):
        caller = caller.f_back
    return run_query(query, params, ChainMap(dict(caller.f_locals), caller.f_globals))
