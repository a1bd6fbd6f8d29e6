"""The call by which `sql()` has the host query a database. It goes through the gate, as a tool's call does."""

import asyncio
from functools import partial
from typing import Any

from stepwell.cells.calls import Callee, binder, deliver_value
from stepwell.cells.inputs import Inputs
from stepwell.events import CallFinished
from stepwell.hooks import ToolResult
from stepwell.log.journal import Journal
from stepwell.loop.gate import CallTarget
from stepwell.sources.databases import QUERY_CALL, DatabaseError, with_connection


def database_callees(journal: Journal, inputs: Inputs) -> dict[str, Callee]:
    """For one cell, whose threads share `Limits.concurrency` connections."""
    query = partial(_query, journal, inputs, asyncio.Semaphore(journal.view.options.limits.concurrency))
    target = CallTarget(lambda call: query(**call.arguments), partial(_deliver, journal))
    return {QUERY_CALL: Callee(binder(query), lambda: target)}


async def _query(
    journal: Journal, inputs: Inputs, slots: asyncio.Semaphore, /, database: Any, query: Any, params: Any
) -> Any:
    added = journal.view.namespace.inputs.get(str(database))
    if not (added and added.origin == "database" and isinstance(query, str) and isinstance(params, list)):
        raise DatabaseError(f"this session has no database {database}; load it with its URL")
    if (url := inputs.url_of(added)) is None:
        raise DatabaseError(inputs.why_locked(added))
    try:
        async with slots:
            return await with_connection(url, journal.view.options.limits, lambda opened: opened.fetch(query, params))
    except DatabaseError as error:
        advice = str(error).startswith("cannot connect") and inputs.why_locked(added)
        raise DatabaseError(f"{error}. {advice}" if advice else str(error)) from None


def _deliver(journal: Journal, event: CallFinished, result: ToolResult) -> CallFinished:
    """The log's text for a result is its size and columns, which say more than the start of each column."""
    delivered = deliver_value(journal, event, result)
    try:
        text = f"{len(result.value[0][2]):,} rows of {', '.join(name for name, _, _ in result.value)}"
    except (TypeError, ValueError, LookupError):  # An error's text, or what a hook put in the result's place.
        return delivered
    return delivered.model_copy(update={"text": journal.masker.mask(text[:1000])}) if delivered.value else delivered
