"""Merging sessions from a pack or another store. They are verified first, and either all arrive or none."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import closing
from graphlib import CycleError, TopologicalSorter

from stepwell.errors import SessionBusy, StoreError
from stepwell.events import LoggedEvent, SessionStarted
from stepwell.store import claims, rows
from stepwell.store.chunk_folder import KEY
from stepwell.store.chunk_lists import ListBases
from stepwell.store.duckdb_setup import literal, literals
from stepwell.store.log import Log
from stepwell.store.packs import Bundle

_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_MAX_COUNT = 1 << 48

Sessions = Mapping[str, Mapping[int, LoggedEvent]]
"""Events by session and seq."""


def merge(log: Log, bundle: Bundle) -> list[str]:
    sessions = _verify(bundle)
    with closing(claims.Stage(log.chunks)) as stage:
        # This plan refuses early, before chunks are copied. The one made under the lease decides.
        _plan(log, sessions, bundle.hidden)
        bases = ListBases(stage)
        ready = {event.id: rows.to_row(_without_grants(event), stage, bases) for event in bundle.events}
        for key in {key for row in ready.values() for key in (*row.kept, *row.snapshot) if key in bundle.keys}:
            stage.put(bundle.read(key))
        stage.sync()
        with log.database.held(), claims.frozen(log.folder) as live:
            new, marks = _plan(log, sessions, bundle.hidden)
            if busy := live.sessions & {event.session for event in new}:
                raise SessionBusy(f"Session {min(busy)} is open here, so nothing was merged; close it first.")
            if new or marks:
                log.database.write(*rows.inserts([ready[event.id] for event in new]), *marks)
    shown = [events[0] for name, events in sessions.items() if name not in bundle.hidden]
    return [start.session for start in sorted(shown, key=lambda start: (_is_child(start), start.time))]


def _is_child(start: LoggedEvent) -> bool:
    return isinstance(start, SessionStarted) and start.spawned_by is not None


def _without_grants(event: LoggedEvent) -> LoggedEvent:
    """Blank the field `store`: grants are honoured only where it names this store, and a source could forge it."""
    return event.model_copy(update={"store": ""}) if hasattr(event, "store") else event


def _verify(bundle: Bundle) -> Sessions:
    sessions: dict[str, dict[int, LoggedEvent]] = defaultdict(dict)
    parents = {event.id: event.parent for event in bundle.events}
    _require(len(parents) == len(bundle.events), "two events have the same id")
    for event in bundle.events:
        _verify_event(event, parents, bundle.keys)
        _require(event.seq not in sessions[event.session], f"event {event.id} takes the place of another")
        sessions[event.session][event.seq] = event
    for name, events in sessions.items():
        partial = bundle.hidden.get(name) is False
        _require(0 in events and (partial or max(events) < len(events)), f"session {name} lacks events")
        later = {event.id: seq for seq, event in events.items()}
        ordered = all(later.get(event.parent or "", -1) < seq for seq, event in events.items())
        _require(ordered, f"in session {name} an event comes before its parent")
    try:
        TopologicalSorter({event: [parent] for event, parent in parents.items() if parent}).prepare()
    except CycleError:
        _require(False, "events descend from each other")
    return sessions


def _verify_event(event: LoggedEvent, known: Collection[str], keys: Collection[str]) -> None:
    _require(_ID.fullmatch(event.id) and _ID.fullmatch(event.session), "an id is malformed")
    name = f"event {event.id}"
    placed = 0 <= event.seq < 1 << 31 and isinstance(event, SessionStarted) == (event.seq == 0)
    _require(placed, f"{name} is out of place")
    _require(event.time.tzinfo and 1970 <= event.time.year < 9999, f"{name} has no valid time")
    _require(event.parent in known if event.parent is not None else event.seq == 0, f"{name} lacks its parent")
    kept, snapshot = rows.named_chunks(event)
    _require(all(map(KEY.fullmatch, kept | snapshot)), f"{name} has a malformed chunk key")
    _require(all(key in keys for key in kept), f"{name} lacks a chunk")
    # One absurd number would overflow the sums in every listing of the store.
    counts = (count or 0 for _, count in getattr(event, "usage", None) or ())
    _require(all(abs(count) < _MAX_COUNT for count in counts), f"{name} has an impossible usage")


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise StoreError(f"Nothing was merged, because the source is damaged: {fault}; get a new copy.")


def _plan(log: Log, sessions: Sessions, hidden: Mapping[str, bool]) -> tuple[list[LoggedEvent], list[str]]:
    """The events that are new here, and the statements that bring the table `hidden` up to date."""
    here: dict[str, dict[int, str]] = defaultdict(dict)
    query = f"SELECT session, seq, id FROM events WHERE session IN ({literals(sessions)})"
    for session, seq, event in log.database.read(query):
        here[session][seq] = event
    hidden_here = log.hidden()
    new: list[LoggedEvent] = []
    marks = []
    for name, events in sessions.items():
        if any(here[name].get(seq, event.id) != event.id for seq, event in events.items()):
            raise StoreError(
                f"Session {name} has diverged: it went on differently here and in the source, so nothing was"
                " merged; merge into another store, or remove it here first."
            )
        new += [event for seq, event in sorted(events.items()) if seq not in here[name]]
        # None is visible, True is hidden but whole, False is hidden. A session keeps the best that it has.
        before = hidden_here.get(name) if here[name] else False
        after = min(before, hidden.get(name), key=[None, True, False].index)
        present = here[name].keys() | events.keys()
        if after is not False and max(present) >= len(present):
            raise StoreError(f"The source has only parts of session {name}; remove it here, then merge again.")
        if after != before or not (here[name] or after is None):
            marks.append(f"DELETE FROM hidden WHERE session = {literal(name)}")
            if after is not None:
                marks.append(f"INSERT INTO hidden VALUES ({literal(name)}, {after})")
    ids = {event.id for event in new}
    _require(log.absent(ids) == ids, "an event has the id of another that is here")
    return new, marks
