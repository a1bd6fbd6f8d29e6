"""Making values and long texts fit for a log, a prompt or a digest."""

import ast
import hashlib
import math
import reprlib
import warnings
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

_LOGGED_CHARS = 100_000


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8, "big"))
        hasher.update(data)
    return hasher.hexdigest()


def parse(code: str) -> ast.Module:
    """Parse a cell's code without warnings, which belong in that cell's output."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(code)


def printable(text: str) -> str:
    """Escape lone surrogates, which no JSON encoder or terminal accepts."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def clip(text: str, limit: int, where: str = "") -> str:
    """Both ends of `text`, in about `limit` characters, with its length and `where` the rest is."""
    if len(text) <= limit:
        return text
    rest = f"; all of it is in {where}" if where else ""
    marker = f"\n[... cut from {len(text):,} characters{rest} ...]\n"
    room = max(limit - len(marker), 20)
    head = room * 2 // 3
    return text[:head] + marker + text[len(text) - (room - head) :]


def listed(items: Sequence[str], most: int = 10) -> str:
    """Join the first `most` items with commas, and count the rest."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def loggable(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments as JSON of bounded size. What JSON cannot hold appears as its repr."""
    room = _LOGGED_CHARS

    def convert(value: Any, depth: int) -> Any:
        nonlocal room
        room -= 8
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            text = printable(clip(value, max(room, 200)))
            room -= len(text)
            return text
        if isinstance(value, int) and value.bit_length() <= 64:
            return int(value)
        if isinstance(value, float) and math.isfinite(value):
            return float(value)
        if isinstance(value, Mapping) and depth < 20:
            pairs = islice(value.items(), max(room // 8, 20))
            return {printable(str(key)): convert(item, depth + 1) for key, item in pairs}
        if isinstance(value, list | tuple) and depth < 20:
            items = [convert(item, depth + 1) for item in value[: max(room // 8, 20)] if room > 0]
            return items if len(items) == len(value) else [*items, f"... {len(value):,} items in all"]
        return convert(_short_repr(value), depth)

    return {name: convert(value, 0) for name, value in arguments.items()}


def _short_repr(value: Any) -> str:
    if isinstance(value, int) and value.bit_length() > 10_000:
        return f"<an integer of {value.bit_length():,} bits>"
    shortener = reprlib.Repr()
    shortener.maxother = shortener.maxlong = 2000
    shortener.maxset = shortener.maxfrozenset = 100
    return shortener.repr(value)
