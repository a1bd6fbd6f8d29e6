"""Searching the questions and answers of earlier sessions by words."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from stepwell.store import views
from stepwell.store.duckdb_setup import literal
from stepwell.store.log import Log
from stepwell.store.sessions import check_limit

_MAX_WORDS = 64


class Match(NamedTuple):
    """A question or an answer that a search found."""

    session: str
    time: datetime
    text: str


def search(log: Log, words: str | Iterable[str], profile: str | None, exclude: str | None, limit: int) -> list[Match]:
    text = words if isinstance(words, str) else " ".join(words)
    wanted = list(dict.fromkeys(re.findall(r"\w+", text)))[:_MAX_WORDS]
    if not wanted:
        return []
    score = " + ".join(f"regexp_matches(text, {literal(_pattern(word))}, 'i')::INTEGER" for word in wanted)
    found = log.database.read(f"""
        WITH texts AS (
            SELECT session, time, coalesce(payload->>'$.prompt', payload->>'$.text') AS text
            FROM events WHERE kind IN ('turn_started', 'turn_ended')
            AND session IS DISTINCT FROM {literal(exclude)} AND session IN (
                SELECT session FROM ({views.options()}) WHERE profile IS NOT DISTINCT FROM {literal(profile)}
            )
        )
        SELECT session, time, text, {score} AS score FROM texts
        WHERE score > 0 ORDER BY score DESC, time DESC {check_limit(limit)}
    """)
    return [Match(session, time.replace(tzinfo=UTC), text) for session, time, text, _ in found]


def _pattern(word: str) -> str:
    """A word matches at the start of a word. Beyond ASCII, anywhere: some scripts have no spaces."""
    return rf"\b{word}" if word.isascii() else word
