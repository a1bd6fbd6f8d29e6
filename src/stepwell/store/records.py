"""Small JSON documents beside the log: profiles, memories and benchmark runs."""

import json
from collections.abc import Callable
from typing import Any

from stepwell.errors import StoreError
from stepwell.store.duckdb_setup import literal, literals
from stepwell.store.log_database import LogDatabase


class Records:
    """JSON values by collection and key. Each change is durable, and atomic across processes."""

    def __init__(self, database: LogDatabase) -> None:
        self._database = database

    def get(self, collection: str, key: str) -> Any:
        """The value, or `None` if there is none."""
        found = self._database.read(f"SELECT value FROM records WHERE {_where(collection, key)}")
        return json.loads(found[0][0]) if found else None

    def items(self, collection: str) -> dict[str, Any]:
        """All of a collection, in the order of its keys."""
        found = self._database.read(
            f"SELECT key, value FROM records WHERE collection = {literal(collection)} ORDER BY key"
        )
        return {key: json.loads(value) for key, value in found}

    def put(self, collection: str, key: str, value: Any) -> None:
        """Set the value. `None` deletes it."""
        statements = [f"DELETE FROM records WHERE {_where(collection, key)}"]
        if value is not None:
            try:
                text = json.dumps(value)
            except (TypeError, ValueError) as error:
                raise StoreError(f"The record {collection}/{key} must be plain JSON data: {error}.") from error
            statements.append(f"INSERT INTO records VALUES ({literals([collection, key, text])})")
        self._database.write(*statements)

    def delete(self, collection: str, key: str) -> bool:
        """Delete the value, and tell whether there was one."""
        with self._database.held():
            existed = self.get(collection, key) is not None
            self.put(collection, key, None)
        return existed

    def update(self, collection: str, key: str, fn: Callable[[Any], Any]) -> Any:
        """Replace the value (`None` if there is none) by `fn(value)`, and return that; `None` deletes it.

        `fn` runs once, while every other user of the store waits, so it must be quick.
        """
        with self._database.held():
            old = self.get(collection, key)
            try:
                new = fn(old)
            except Exception as error:
                failure = error  # raised outside, where it is not taken for a fault of the store
            else:
                self.put(collection, key, new)
                return new
        raise failure


def _where(collection: str, key: str) -> str:
    return f"collection = {literal(collection)} AND key = {literal(key)}"
