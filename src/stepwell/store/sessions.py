"""Listing and finding sessions."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from stepwell.errors import ConfigError, NotFound
from stepwell.events import Status
from stepwell.messages import Usage
from stepwell.store import claims, views
from stepwell.store.duckdb_setup import literal
from stepwell.store.log import Log

_TOP_LEVEL = "spawned_by IS NULL AND labels['bench'] IS NULL"


@dataclass(frozen=True)
class SessionInfo:
    """A session in a list. Counts and usage cover all of its own branches, but not its children."""

    id: str
    title: str
    started: datetime
    updated: datetime
    status: Status | Literal["failed", "idle", "running", "interrupted"]
    model: str | None
    profile: str | None
    forked_from: str | None
    spawned_by: str | None
    labels: dict[str, str]
    turns: int
    cells: int
    usage: Usage


def listing(log: Log, limit: int | None, everything: bool, labels: Mapping[str, str] | None) -> list[SessionInfo]:
    if labels:
        wanted = " AND ".join(f"labels[{literal(key)}] = {literal(value)}" for key, value in labels.items())
    else:
        wanted = "true" if everything else _TOP_LEVEL
    return _described(log, wanted, limit)


def info(log: Log, session: str) -> SessionInfo:
    for found in _described(log, f"session = {literal(session)}", 1):
        return found
    raise log.not_found(session)


def _described(log: Log, wanted: str, limit: int | None) -> list[SessionInfo]:
    with log.database.held() as connection:
        ids = _newest(log, wanted, limit)
        # DuckDB applies this filter before it reads payloads, and IN only after. A long list is slower.
        chosen = f"list_position({literal(ids)}, session) > 0" if len(ids) <= 200 else views.VISIBLE
        result = connection.execute(views.sessions(claims.live(log.folder).sessions, chosen))
        names = [column[0] for column in result.description]
        found = {row[0]: row for row in result.fetchall()}
    return [_info(dict(zip(names, found[session], strict=True))) for session in ids]


def find(log: Log, prefix: str | None) -> str:
    if prefix is None:
        for session in _newest(log, _TOP_LEVEL, 1):
            return session
        raise NotFound(f"The store {log.folder} has no session yet; start one with `stepwell ask`.")
    found: list[str] = [
        session
        for (session,) in log.database.read(
            f"SELECT session FROM events WHERE seq = 0 AND starts_with(session, {literal(prefix)})"
            f" AND {views.VISIBLE} ORDER BY session LIMIT 4"
        )
    ]
    if not found or not prefix:
        raise log.not_found(prefix)
    if len(found) > 1 and found[0] != prefix:
        names = ", ".join(found[:3]) + (" and more" if len(found) > 3 else "")
        raise NotFound(f"{prefix!r} is ambiguous: it matches sessions {names}; give more of the id.")
    return found[0]


def check_limit(limit: int | None) -> str:
    if limit is not None and (not isinstance(limit, int) or limit < 0):
        raise ConfigError(f"limit must be a whole number of at least 0, not {limit!r}.")
    return "" if limit is None else f"LIMIT {limit:d}"


def _newest(log: Log, wanted: str, limit: int | None) -> list[str]:
    found = log.database.read(f"""
        SELECT session FROM ({views.starts()})
        JOIN (SELECT session, max(time) AS updated FROM events GROUP BY session) USING (session)
        WHERE {wanted} ORDER BY updated DESC, session {check_limit(limit)}
    """)
    return [session for (session,) in found]


def _info(row: dict[str, Any]) -> SessionInfo:
    usage = Usage(**{name: row.pop(name) for name in Usage.model_fields if name in row})
    times = {name: row.pop(name).replace(tzinfo=UTC) for name in ("started", "updated")}
    return SessionInfo(**row, **times, usage=usage)
