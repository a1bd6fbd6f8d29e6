"""How DuckDB is started, and how values get into its statements."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepwell.errors import StoreError
from stepwell.store.private_files import first_line

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Value = str | int | datetime | None | list[str]

_spare: list["DuckDBPyConnection"] = []
"""Starting DuckDB costs more than attaching, so one idle instance is kept. It holds no descriptor."""


def connect() -> "DuckDBPyConnection":
    """Open an empty DuckDB that starts no thread, fetches no extension and checkpoints only when told to."""
    import duckdb

    config: dict[str, Any] = {
        "threads": 1,
        "checkpoint_threshold": "1TB",
        "temp_directory": "",
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    if not duckdb.__version__.startswith("1."):
        config["async_threads"] = 0
    try:
        connection = duckdb.connect(config=config).execute("PRAGMA disable_checkpoint_on_shutdown")
    except duckdb.Error as error:
        raise StoreError(f"DuckDB cannot start ({first_line(error)}); try reinstalling it.") from error
    with suppress(duckdb.InvalidInputException):  # Jupyter without ipywidgets has no bar, and refuses the setting.
        connection.execute("SET enable_progress_bar = false")
    return connection


def open_log(path: Path) -> "DuckDBPyConnection":
    """Open a DuckDB with `path` attached as `log`."""
    try:
        connection = _spare.pop()
    except IndexError:
        connection = connect()
    try:
        connection.execute(f"{attach(path, 'log')}; USE log")
    except BaseException:
        connection.close()
        raise
    return connection


def close_log(connection: "DuckDBPyConnection", *, reuse: bool = True) -> None:
    import duckdb

    with suppress(duckdb.Error):
        if reuse and not _spare:
            connection.execute("USE memory; DETACH log")
            _spare.append(connection)
            return
    connection.close()


def close_spare() -> None:
    with suppress(IndexError):
        while True:
            _spare.pop().close()


def attach(path: Path, name: str) -> str:
    """The statement that attaches a log, or creates it.

    A checkpoint rewrites the last row group, so small groups keep its cost flat as the log grows.
    """
    options = "TYPE duckdb, STORAGE_VERSION 'v1.4.0', BLOCK_SIZE 65536, ROW_GROUP_SIZE 4096"
    return f"ATTACH {literal(str(path))} AS {name} ({options})"


def literal(value: Value) -> str:
    """`value` as SQL. Binding it as a parameter makes some versions of DuckDB import pandas."""
    match value:
        case None:
            return "NULL"
        case int():
            return str(value)
        case datetime():
            return f"TIMESTAMP '{value.astimezone(UTC).replace(tzinfo=None).isoformat(' ')}'"
        case list():
            return f"[{literals(value) if value else ''}]"
    if not value.isascii():
        value = value.encode(errors="backslashreplace").decode()
    return "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def literals(values: Iterable[Value]) -> str:
    """Join values for `IN (...)` or for a row. No values give `NULL`, which matches nothing."""
    return ", ".join(map(literal, values)) or "NULL"
