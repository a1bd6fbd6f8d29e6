"""`open_store` and `Store`, the public interface of the store."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from os import PathLike
from pathlib import Path
from weakref import WeakValueDictionary

from stepwell.errors import ConfigError, NotFound, SessionBusy, StoreError
from stepwell.events import LoggedEvent
from stepwell.store import claims, cleanup, layout, log_database, merge, packs, private_files, search, sessions
from stepwell.store.cleanup import Freed
from stepwell.store.log import Log
from stepwell.store.query import QueryResult, run_query
from stepwell.store.records import Records
from stepwell.store.search import Match
from stepwell.store.sessions import SessionInfo
from stepwell.store.writer import Writer

_stores: "WeakValueDictionary[Path, Store]" = WeakValueDictionary()


def open_store(path: "str | PathLike[str] | Store | None" = None) -> "Store":
    """Open the store in the folder `path`, making it if the folder is new or empty. A `Store` is returned as it is.

    The default is `STEPWELL_STORE`, else stepwell's folder in the user's data folder. There is nothing to
    close: an idle store holds no file open.
    """
    if isinstance(path, Store):
        return path
    folder = _resolve(_default_folder() if path is None else path)
    with log_database.process_guard(), private_files.explained(folder):
        store = _stores.get(folder)
        marker = layout.read_marker(folder)
        if marker:
            layout.add_empty_parts(folder)
        if store is None or marker is None or marker.id != store.id:
            log_database.release_all(folder)
            store = _stores[folder] = Store(Log(folder, layout.prepare(folder)))
        return store


def _default_folder() -> str | Path:
    if folder := os.environ.get("STEPWELL_STORE"):
        return folder
    from platformdirs import user_data_path

    try:
        return user_data_path("stepwell", appauthor=False) / "store"
    except RuntimeError:
        raise ConfigError("There is no home folder for the store; set STEPWELL_STORE or pass --store.") from None


def _resolve(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise ConfigError(f"{path!r} is not a path; give the name of a file or folder.")
    return Path(os.path.realpath(os.path.expanduser(path)))


class Store:
    """A folder of sessions, from `open_store`. Any number of threads and processes may use it at once."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.path: Path = log.folder
        self.id: str = log.id
        self.records = Records(log.database)
        self.chunks = log.chunks

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def sessions(
        self, *, limit: int | None = None, all: bool = False, labels: Mapping[str, str] | None = None
    ) -> list[SessionInfo]:
        """The sessions, the one that was last active first.

        Children and benchmark tasks are left out, unless `all` is set or they have all of `labels`.
        """
        return sessions.listing(self._log, limit, all, labels)

    def find_session(self, prefix: str | None = None) -> str:
        """The id of the one session that starts with `prefix`, or of the latest. Raises `NotFound`."""
        return sessions.find(self._log, prefix)

    def info(self, session: str) -> SessionInfo:
        """What `sessions` lists for one session, by id or prefix. Raises `NotFound`."""
        return sessions.info(self._log, self.find_session(session))

    def events(self, session: str, *, after: int = -1) -> list[LoggedEvent]:
        """A session's own events whose `seq` is above `after`, of all branches, in order. Raises `NotFound`."""
        return self._log.events(session, after)

    def lineage(self, session: str) -> list[LoggedEvent]:
        """The events of other sessions that this one descends from, then its own. Parents come first."""
        return self._log.lineage(session)

    def sql(self, query: str) -> QueryResult:
        """Run one SELECT over the views `sessions`, `cells`, `calls`, `lineage`, `usage` and `events`.

        It sees the log as it is now, keeps nobody waiting, and can neither write nor reach a file.
        """
        return run_query(self._log, query)

    def search(
        self, words: str | Iterable[str], *, profile: str | None, exclude_session: str | None = None, limit: int = 10
    ) -> list[Match]:
        """Search the questions and answers of `profile`'s sessions, ranked by how many of `words` they hold."""
        return search.search(self._log, words, profile, exclude_session, limit)

    def remove(self, session: str, *more: str) -> Freed:
        """Delete sessions, by id or prefix, with their children. Raises `SessionBusy` if one is open.

        Events that a fork descends from are kept, unlisted, until the last such fork is removed.
        """
        return cleanup.remove(self._log, {self.find_session(str(name)) for name in (session, *more)})

    def gc(self, *, snapshots_older_than: timedelta | None = None) -> Freed:
        """Free what no event needs. It is safe while sessions run.

        With `snapshots_older_than`, older snapshots go too, except at the head of each session and in open
        sessions. Their events stay, so those checkpoints can still be rebuilt by replay.
        """
        return cleanup.gc(self._log, snapshots_older_than)

    def pack(self, session: str, path: str | PathLike[str]) -> Path:
        """Write a session, by id or prefix, into one file with all that it needs. `merge` reads it."""
        target = _resolve(path)
        with self._log.chunks.steady():
            packs.write(packs.of_session(self._log, self.find_session(session)), target)
        return target

    def merge(self, source: str | PathLike[str]) -> list[str]:
        """Copy in the sessions of a packed file or of another store, and give their ids, children last.

        Merging again adds only what is new. If the source is damaged, or one of its sessions has diverged
        or is being written, nothing is merged.
        """
        path = _resolve(source)
        if not path.exists():
            raise NotFound(f"{path} does not exist; name a packed session or the folder of a store.")
        if path.is_file():
            with packs.opened(path) as bundle:
                return merge.merge(self._log, bundle)
        with private_files.explained(path):
            if layout.read_marker(path) is None:
                raise StoreError(f"{path} is not a stepwell store; name a store's folder or a packed session.")
        other = open_store(path)._log
        with other.chunks.steady():
            if busy := claims.live(path).sessions:
                raise SessionBusy(f"Session {min(busy)} is open in {path}; close it, or pack what you need.")
            return merge.merge(self._log, packs.of_store(other))

    def writer(self, session: str) -> Writer:
        """Claim a session, new or old, for appending. Raises `SessionBusy` if it is already claimed."""
        return Writer(self._log, session)
