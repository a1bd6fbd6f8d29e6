"""Removing sessions, and freeing what nothing needs any more."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from stepwell.errors import ChunkError, ConfigError, SessionBusy
from stepwell.events import LoggedEvent, Rewound
from stepwell.schema.state import Commit, Entry
from stepwell.store import claims, layout, present_files, private_files, rows, views
from stepwell.store.chunk_folder import remove_abandoned_links
from stepwell.store.duckdb_setup import literal, literals
from stepwell.store.log import Log


@dataclass(frozen=True)
class Freed:
    """What `remove` or `gc` took off the disk."""

    sessions: int = 0
    events: int = 0
    chunks: int = 0
    bytes: int = 0


def remove(log: Log, sessions: Collection[str]) -> Freed:
    with log.chunks.sweeping(), log.database.held():
        children = spawned(log, sessions)
        if busy := claims.live(log.folder).sessions & {*sessions, *children}:
            raise SessionBusy(f"Session {min(busy)} is open, so nothing was removed; close it first.")
        hidden = log.hidden()
        taken = dict.fromkeys(children - hidden.keys(), True) | dict.fromkeys(sessions, False)
        events = _prune(log, hidden | taken)
    return _free(log, None, sessions=len(taken), events=events)


def gc(log: Log, older_than: timedelta | None) -> Freed:
    if older_than is None:
        return _free(log, None)
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise ConfigError(f"snapshots_older_than must be a timedelta of zero or more, not {older_than!r}.")
    now = datetime.now(UTC)
    return _free(log, _Snapshots(log, now - min(older_than, now - datetime.fromtimestamp(0, UTC))))


def spawned(log: Log, sessions: Collection[str]) -> set[str]:
    """The children of `sessions`, their children, and so on."""
    children = defaultdict(list)
    query = f"SELECT session, spawned_by FROM ({views.starts('true')}) WHERE spawned_by IS NOT NULL"
    for child, parent in log.database.read(query):
        children[parent].append(child)
    found: set[str] = set()
    pending = list(sessions)
    while pending:
        new = children.pop(pending.pop(), [])
        found.update(new)
        pending.extend(new)
    return found - set(sessions)


def _prune(log: Log, hidden: dict[str, bool]) -> int:
    """Delete the events of hidden sessions that no visible one reaches, and count them.

    `hidden` tells of each whether it is a child that stays whole while a kept call names it.
    """
    inside = f"session IN ({literals(hidden)})"
    children = "CASE WHEN kind = 'call_finished' THEN (payload->'$.children')::VARCHAR[] END"
    found = log.database.read(f"SELECT id, session, parent, {children} FROM events WHERE {inside}")
    events = {event: rest for event, *rest in found}
    whole = defaultdict(list)
    for event, session, *_ in found:
        if hidden[session]:
            whole[session].append(event)
    entrances = log.database.read(f"""
        SELECT parent, NULL FROM events
        WHERE NOT {inside} AND parent IN (SELECT id FROM events WHERE {inside})
        UNION ALL SELECT NULL, {children} AS named FROM events
        WHERE kind = 'call_finished' AND NOT {inside} AND len(named) > 0
    """)
    kept: set[str] = set()
    while entrances:
        event, named = entrances.pop()
        entrances.extend((own, None) for child in named or () for own in whole.pop(child, ()))
        if event in events and event not in kept:
            kept.add(event)
            entrances.append(tuple(events[event][1:]))
    remaining = {events[event][0] for event in kept}
    marks = ", ".join(f"({literal(name)}, {hidden[name] and name not in whole})" for name in remaining)
    log.database.write(
        f"DELETE FROM events WHERE {inside}" + (f" AND id NOT IN ({literals(kept)})" if kept else ""),
        "DELETE FROM hidden",
        *([f"INSERT INTO hidden VALUES {marks}"] if marks else []),
    )
    return len(events) - len(kept)


def _free(log: Log, snapshots: "_Snapshots | None", *, sessions: int = 0, events: int = 0) -> Freed:
    if snapshots:
        snapshots.needed(set())  # the slow part, done ahead while nobody has to wait for it
    with log.chunks.sweeping():
        # Pins first: a writer drops a pin only after the event that names the chunk is committed.
        live = claims.live(log.folder)
        remove_abandoned_links(log.folder)
        visible = log.database.read(f"SELECT session FROM events WHERE seq = 0 AND {views.VISIBLE}")
        present_files.sweep(log.folder, (session for (session,) in visible))
        keep = live.pins | _keys(log, "spill || chunks" if snapshots else "spill || chunks || snapshot")
        if snapshots:
            keep |= snapshots.needed(live.sessions)
        chunks, size = log.chunks.sweep(keep)
    with log.database.held():
        before = _log_size(log)
        log.database.compact()
        size += max(0, before - _log_size(log))
    return Freed(sessions, events, chunks, size)


def _log_size(log: Log) -> int:
    return sum(private_files.size(log.folder / name) for name in (layout.LOG, layout.WAL))


def _keys(log: Log, lists: str, condition: str = "true") -> set[str]:
    return {key for (key,) in log.database.read(f"SELECT DISTINCT unnest({lists}) FROM events WHERE {condition}")}


class _Snapshots:
    """Tells which snapshot chunks stay when those from before `cutoff` go."""

    def __init__(self, log: Log, cutoff: datetime) -> None:
        self._log = log
        self._cutoff = cutoff
        self._known: dict[tuple[str, int, bool], set[str]] = {}

    def needed(self, live: Collection[str]) -> set[str]:
        needed: set[str] = set()
        # A session with no snapshot chunk of its own matters only if it descends from another.
        for session, count in self._log.database.read(f"""
            SELECT session, count(*) FROM events WHERE {views.VISIBLE} GROUP BY session
            HAVING bool_or(len(snapshot) > 0 OR seq = 0 AND parent IS NOT NULL)
        """):
            state = (session, count, session in live)
            if state not in self._known:
                self._known[state] = self._of_session(session, session in live)
            needed |= self._known[state]
        return needed

    def _of_session(self, session: str, live: bool) -> set[str]:
        with suppress(ChunkError):
            own = self._log.select(f"session = {literal(session)}")
            lineage = [*self._log.ancestors(own), *own]
            if live:
                return _snapshot_keys(lineage)
            recent = [event for event in own if event.time >= self._cutoff]
            # A recent checkpoint needs its own delta, and the whole manifest at the point that it grew from.
            bases = {_head(own), *(event.parent for event in recent)} - {event.id for event in recent}
            by_id = {event.id: event for event in lineage}
            return _snapshot_keys(recent).union(*(_manifest_keys(by_id, base) for base in bases))
        # With a damaged event, nobody can tell what the head needs.
        return _keys(self._log, "snapshot")


def _head(own: Iterable[LoggedEvent]) -> str | None:
    head = None
    for event in own:
        if isinstance(event, Rewound):
            head = event.parent
        elif not event.aside:
            head = event.id
    return head


def _snapshot_keys(events: Iterable[LoggedEvent]) -> set[str]:
    return {key for event in events for key in rows.named_chunks(event)[1]}


def _manifest_keys(events: dict[str, LoggedEvent], at: str | None) -> set[str]:
    manifest: dict[str, Entry | None] = {}
    while at is not None:
        for value in vars(events[at]).values():
            if isinstance(value, Commit):
                for name, entry in value.delta.items():
                    manifest.setdefault(name, entry)
        at = events[at].parent
    return {key for entry in manifest.values() if entry for key in entry.chunks}
