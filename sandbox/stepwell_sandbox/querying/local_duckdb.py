"""A DuckDB connection that fits the worker's limits."""

import os
import resource
import tempfile
from contextlib import suppress
from typing import Any


def connect(path: str | None = None) -> Any:
    """To a file, read-only; or with no path, to an empty database in memory."""
    import duckdb

    config: dict[str, Any] = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    config["temp_directory"] = os.path.join(tempfile.gettempdir(), f"duckdb-{os.getpid()}")
    limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
    if limit != resource.RLIM_INFINITY:  # DuckDB sizes itself by the machine, and cannot see this limit.
        config |= {"memory_limit": f"{limit // 3}B", "threads": min(os.cpu_count() or 1, 1 + (limit >> 29))}
    connection = duckdb.connect(path or ":memory:", bool(path), config)
    with suppress(duckdb.InvalidInputException):  # Jupyter without ipywidgets has no bar, and refuses this.
        connection.execute("SET enable_progress_bar = false")
    return connection
