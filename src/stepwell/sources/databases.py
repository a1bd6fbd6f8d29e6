"""Doing one piece of work on a database: in a thread, on a connection of its own, and within a time limit."""

import asyncio
import re
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from stepwell.schema.settings import Limits
from stepwell.sources import urls
from stepwell.sources.connection import DatabaseConnection, DatabaseError, QueryLimits
from stepwell.util.aio import call_user
from stepwell.util.text import clip
from stepwell_sandbox.querying import DATABASE_SIGNATURE, QUERY_CALL

if TYPE_CHECKING:
    from sqlalchemy import URL

__all__ = ["DATABASE_SIGNATURE", "QUERY_CALL", "DatabaseError", "with_connection"]

T = TypeVar("T")
_CANCEL_TRIES = 20


async def with_connection(url: "URL", limits: Limits, work: Callable[[DatabaseConnection], T]) -> T:
    """Raises `DatabaseError` or `TimeoutError`. A timeout or a cancel also stops the work in the database."""
    job = _Job(url, QueryLimits(limits.tool_seconds, limits.value_mb, limits.memory_mb), work)
    try:
        async with asyncio.timeout(limits.tool_seconds):
            result: T = await call_user(job.run)
            return result
    except TimeoutError:
        raise TimeoutError(
            f"the database did not answer within the time limit of {limits.tool_seconds:g} s (Limits.tool_seconds), "
            "so the query was cancelled; ask for less"
        ) from None
    finally:
        job.stop()


class _Job:
    def __init__(self, url: "URL", limits: QueryLimits, work: Callable[[DatabaseConnection], Any]) -> None:
        self._url, self._limits, self._work = url, limits, work
        self._connection: DatabaseConnection | None = None
        self._stopped = False
        self._done = threading.Event()

    def run(self) -> Any:
        try:
            with closing(_connect(self._url, self._limits)) as self._connection:
                return None if self._stopped else self._work(self._connection)
        except Exception as error:
            failure = DatabaseError(self._explained(error))
        finally:
            self._done.set()
        raise failure  # Out here it keeps no link to the driver's error, whose frames hold the password.

    def stop(self) -> None:
        self._stopped = True
        if not self._done.is_set():
            threading.Thread(target=self._cancel, name="stepwell-cancel-query", daemon=True).start()

    def _cancel(self) -> None:
        """A cancel that arrives just before its query is lost, so it is repeated."""
        for _ in range(_CANCEL_TRIES):
            with suppress(Exception):
                if self._connection:
                    self._connection.cancel()
            if self._done.wait(0.25):
                return

    def _explained(self, error: Exception) -> str:
        cause = getattr(error, "orig", None) or error
        text = str(cause).strip() or type(cause).__name__
        if self._connection is None:
            text = " ".join(text.split())
            for secret in urls.secrets_in(self._url):
                if secret not in urls.public_form(self._url):  # To hide one that is also the user's name would show it.
                    text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
            return f"cannot connect to {urls.public_form(self._url)}: {clip(text, 600)}"
        if _is_disconnect(error):
            return f"the connection to the server was lost ({text.splitlines()[0]}); the next query connects again"
        return clip(text, 2000)


def _is_disconnect(error: Exception) -> bool:
    state = getattr(error, "sqlstate", "")
    from_psycopg = type(error).__name__ == "OperationalError" and state is None
    return from_psycopg or str(state).startswith(("08", "57P")) or getattr(error, "connection_invalidated", False)


def _connect(url: "URL", limits: QueryLimits) -> DatabaseConnection:
    from sqlalchemy.exc import NoSuchModuleError

    backend = url.get_backend_name()
    try:
        if backend in urls.FILE_BACKENDS:
            from stepwell.sources.file_databases import DuckdbConnection, SqliteSource

            return (SqliteSource if backend == "sqlite" else DuckdbConnection)(url.database or "", limits)
        if backend == "postgresql":
            from stepwell.sources.postgres import PostgresConnection

            return PostgresConnection(url, limits)
        from stepwell.sources.other_databases import DriverConnection

        return DriverConnection(url, limits)
    except NoSuchModuleError:
        raise DatabaseError(f"SQLAlchemy knows no {url.drivername}; install its dialect, or check the name") from None
    except ImportError as error:
        wanted = "stepwell's extra postgres" if backend == "postgresql" else "it, or name another driver in the URL"
        raise DatabaseError(f"the driver {error.name or error} is missing; install {wanted}") from None
