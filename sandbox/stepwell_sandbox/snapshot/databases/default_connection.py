"""DuckDB's default connection, which `duckdb.sql` uses. No variable holds it, so it has an entry of its own."""

import sys
from contextlib import suppress

from stepwell_sandbox.snapshot.chunks import digest_of
from stepwell_sandbox.snapshot.contract import Entry, reason
from stepwell_sandbox.snapshot.entries import dump_state, load
from stepwell_sandbox.snapshot.pickling import SnapshotContext

KEY = "state:duckdb"


def save(context: SnapshotContext, old: Entry | None) -> Entry | None:
    """Return the connection's entry, or `None` if it holds nothing."""
    try:
        entry = dump_state(context, sys.modules["duckdb"].default_connection(), old)
    except Exception as error:
        context.notices.append(f"DuckDB's default connection is not saved as it is now ({reason(error)}).")
        return old
    return entry if entry["chunks"] or any(load(context, entry, dry=True)[""].values()) else None


def is_default(connection: object) -> bool:
    return (
        type(connection).__name__ == "DuckDBPyConnection" and connection is sys.modules["duckdb"].default_connection()
    )


def undo(context: SnapshotContext, entry: Entry | None) -> None:
    now = None
    with suppress(Exception):
        now = digest_of(dump_state(context, sys.modules["duckdb"].default_connection(), send=False))
    if entry is None or now != digest_of(entry):
        restore(context, entry)


def restore(context: SnapshotContext, entry: Entry | None) -> None:
    if entry and "tables" in entry["meta"]:
        names = ", ".join(f"`{name}`" for name in entry["meta"]["tables"])
        context.notices.append(f"An earlier version did not save {names} in DuckDB's default connection.")
    elif entry:
        connection = load(context, entry)[""]
        sys.modules["duckdb"].set_default_connection(connection)
    elif "duckdb" in sys.modules:
        from stepwell_sandbox.snapshot.databases.duckdb_connections import clear_default

        clear_default()
