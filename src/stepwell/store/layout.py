"""What a store's folder holds, and the version of its format."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stepwell.errors import StoreError
from stepwell.events import new_id
from stepwell.store import duckdb_setup, private_files

FORMAT = 2

MIGRATIONS: dict[int, Callable[[Path], None]] = {
    1: lambda folder: None,  # Format 2 adds a form of row, in `chunk_lists`. The old rows stay as they are.
}
"""`MIGRATIONS[n]` takes a folder from format n to n + 1. A crash may make it run twice."""

MARKER = "store.json"
LOG = "log.duckdb"
WAL = "log.duckdb.wal"
NEW_LOG = "log.duckdb.new"
CHUNKS = "chunks"
WRITERS = "writers"
PRESENT = "present"
LEASE = "lease.lock"
QUEUE = "queue.lock"
_NEW_MARKER = "store.json.new"
_UNFINISHED = {LOG, NEW_LOG, f"{NEW_LOG}.wal", CHUNKS, WRITERS, LEASE, QUEUE, _NEW_MARKER}

# There is no index: it would slow every commit and checkpoint, and a scan of one column is quick.
_SCHEMA = """
CREATE TABLE events (
    id VARCHAR, session VARCHAR, parent VARCHAR, seq INTEGER, kind VARCHAR, time TIMESTAMP,
    payload VARCHAR, turn VARCHAR, spill VARCHAR[], chunks VARCHAR[], snapshot VARCHAR[]
);
CREATE TABLE hidden (session VARCHAR, whole BOOLEAN);
CREATE TABLE records (collection VARCHAR, key VARCHAR, value VARCHAR);
"""


@dataclass(frozen=True)
class Marker:
    id: str
    format: int


def check_format(source: Path, version: int) -> None:
    if version > FORMAT:
        raise StoreError(
            f"{source} has format {version}, and this version of stepwell reads up to format {FORMAT};"
            " upgrade stepwell to open it."
        )


def read_marker(folder: Path) -> Marker | None:
    try:
        fields = json.loads((folder / MARKER).read_bytes())
        marker = Marker(str(fields["id"]), int(fields["format"]))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        raise StoreError(
            f"{folder / MARKER} is damaged or not stepwell's; restore it from a copy, or use another folder."
        ) from None
    check_format(folder, marker.format)
    return marker


def prepare(folder: Path) -> Marker:
    """Bring `folder` to the present format, making the store if there is none."""
    marker = read_marker(folder)
    if marker and marker.format == FORMAT:
        return marker
    if folder.exists() and not folder.is_dir():
        raise StoreError(f"{folder} is a file, and a store is a folder; name a store, or a new or empty folder.")
    if "?" in str(folder):
        raise StoreError(f"DuckDB cannot write to a path with a question mark; rename {folder}.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with private_files.locked(folder):
        return _migrate(folder, read_marker(folder) or _create(folder))


def add_empty_parts(folder: Path) -> None:
    """Create the lock files and folders that are missing. Git, zip tools and object stores drop empty ones."""
    for name in (LEASE, QUEUE):
        if not (folder / name).exists():
            (folder / name).touch(0o600)
    for name in (CHUNKS, WRITERS):
        (folder / name).mkdir(mode=0o700, exist_ok=True)


def discard_new_log(folder: Path) -> None:
    for name in (NEW_LOG, f"{NEW_LOG}.wal"):
        (folder / name).unlink(missing_ok=True)


def install_new_log(folder: Path) -> None:
    (folder / NEW_LOG).chmod(0o600)
    private_files.sync(folder / NEW_LOG)
    os.replace(folder / NEW_LOG, folder / LOG)
    private_files.sync(folder)


def _create(folder: Path) -> Marker:
    """Create a store. The marker is written last, so the next process finishes what a killed one began."""
    names = {name for name in os.listdir(folder) if not name.startswith(".") and name != "lost+found"}
    foreign = names - _UNFINISHED if LEASE in names else names
    # A store is private, and the mode of a folder that serves other purposes is not ours to change.
    if foreign & _UNFINISHED or (foreign and folder.stat().st_mode & 0o077):
        raise StoreError(
            f"{folder} is not a stepwell store: it holds {min(foreign)} and no {MARKER};"
            " name a store, or a new, empty or private folder."
        )
    folder.chmod(0o700)
    add_empty_parts(folder)
    if LOG not in names:
        _create_log(folder)
    marker = _write_marker(folder, Marker(new_id(), FORMAT))
    private_files.sync(folder.parent)
    return marker


def _create_log(folder: Path) -> None:
    import duckdb

    discard_new_log(folder)
    try:
        connection = duckdb_setup.open_log(folder / NEW_LOG)
        try:
            connection.execute(f"BEGIN; {_SCHEMA} COMMIT; CHECKPOINT log")
        finally:
            duckdb_setup.close_log(connection)
    except duckdb.Error as error:
        discard_new_log(folder)
        raise private_files.disk_error(folder, error) from error
    install_new_log(folder)


def _migrate(folder: Path, marker: Marker) -> Marker:
    with private_files.locked(folder / QUEUE), private_files.locked(folder / LEASE):
        while marker.format < FORMAT:
            if marker.format not in MIGRATIONS:
                raise StoreError(f"{folder} has the unknown format {marker.format}; use another folder.")
            MIGRATIONS[marker.format](folder)
            marker = _write_marker(folder, Marker(marker.id, marker.format + 1))
    return marker


def _write_marker(folder: Path, marker: Marker) -> Marker:
    with open(folder / _NEW_MARKER, "w", opener=private_files.private) as file:
        json.dump({"id": marker.id, "format": marker.format}, file)
    private_files.sync(folder / _NEW_MARKER)
    os.replace(folder / _NEW_MARKER, folder / MARKER)
    private_files.sync(folder)
    return marker
