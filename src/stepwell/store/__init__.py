"""The store: a folder with the event log and its chunks, which any number of processes share."""

from stepwell.store.cleanup import Freed
from stepwell.store.query import QueryResult
from stepwell.store.records import Records
from stepwell.store.search import Match
from stepwell.store.sessions import SessionInfo
from stepwell.store.store import Store, open_store
from stepwell.store.writer import Writer

__all__ = ["Freed", "Match", "QueryResult", "Records", "SessionInfo", "Store", "Writer", "open_store"]
