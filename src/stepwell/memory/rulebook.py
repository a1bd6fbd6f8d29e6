"""Skills from a URL: an index of documents, fetched on demand and cached in the store."""

import asyncio
import json
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlencode, urljoin, urlsplit

from stepwell.errors import ConfigError, InputError, NotFound
from stepwell.memory.profile import Clock
from stepwell.memory.skill import MOST_BYTES, Scope, Skill, parse_yaml
from stepwell.memory.word_matching import line
from stepwell.store import Store

_SECONDS = 5.0
_MOST_REDIRECTS = 5
_MOST_DOCUMENTS = 1000
_FRESH = timedelta(hours=1)
_CACHE = "rulebook-cache"


class Rulebook(str):
    """The URL of an index, with patterns that choose among its documents. Exclusion wins.

    A pattern is a glob, matched against a document's name, URI and tags. A rulebook is a plain string, with
    the patterns after a `#`: `https://example.com/index.json#include=finance&exclude=draft*`.
    """

    url: str
    include: tuple[str, ...]
    exclude: tuple[str, ...]

    def __new__(cls, url: str, include: str | Iterable[str] = (), exclude: str | Iterable[str] = ()) -> Self:
        address, _, fragment = url.partition("#")
        origin = _origin(address)
        if origin is None or "@" in urlsplit(address).netloc:
            raise ConfigError("A rulebook needs an http or https URL, without a password: sessions log it.")
        pairs = parse_qsl(fragment, keep_blank_values=True)
        if any(kind not in ("include", "exclude") for kind, _ in pairs):
            raise ConfigError("After its #, the URL of a rulebook takes only include=... and exclude=...")
        for kind, patterns in (("include", include), ("exclude", exclude)):
            pairs += [(kind, pattern) for pattern in ([patterns] if isinstance(patterns, str) else patterns or ())]
        self = super().__new__(cls, f"{address}#{urlencode(pairs, safe='*/:')}" if pairs else address)
        self.url = address
        self.include = tuple(pattern for kind, pattern in pairs if kind == "include")
        self.exclude = tuple(pattern for kind, pattern in pairs if kind == "exclude")
        return self

    def _includes(self, labels: list[str]) -> bool:
        def matches(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(label.lower(), pattern.lower()) for label in labels for pattern in patterns)

        return not matches(self.exclude) and (not self.include or matches(self.include))


@dataclass(frozen=True)
class RulebookCache:
    store: Store
    clock: Clock

    def get(self, url: str) -> tuple[str, datetime] | None:
        stored = self.store.records.get(_CACHE, url)
        return (stored["text"], datetime.fromisoformat(stored["time"])) if stored else None

    def put(self, url: str, text: str) -> None:
        self.store.records.put(_CACHE, url, {"text": text, "time": self.now().isoformat()})

    def now(self) -> datetime:
        return self.clock().astimezone(UTC)


@dataclass(frozen=True, kw_only=True)
class RulebookDocument(Skill):
    cache: RulebookCache = field(repr=False, compare=False)

    def read(self, file: str | None = None) -> str:
        if file is not None:
            raise NotFound(f"{self.name} is one document of a rulebook. Read it without a file.")
        cached = self.cache.get(self.location)
        if cached and timedelta(0) <= self.cache.now() - cached[1] < _FRESH:
            return cached[0]
        try:
            text, _ = _fetch(self.location)
        except InputError as error:
            if cached is None:
                raise InputError(f"The document {self.name} is unavailable: {error}. Say so, and go on.") from None
            return f"(This is a copy from {cached[1]:%Y-%m-%d}, since {error}.)\n\n{cached[0]}"
        self.cache.put(self.location, text)
        return text

    def _searchable(self) -> str:
        cached = self.cache.get(self.location)
        return cached[0] if cached else ""


def load_rulebook(book: Rulebook, scope: Scope, cache: RulebookCache) -> tuple[list[Skill], list[str]]:
    """The admitted documents, and notices. Without the server, the last good index serves."""
    title = f"The rulebook {book.url.partition('?')[0]}"
    notices = []
    try:
        text, base = _fetch(book.url)
        entries = _entries(text)
        cache.put(book.url, json.dumps([text, base]))
    except InputError as error:
        if (cached := cache.get(book.url)) is None:
            return [], [f"{title} is unavailable: {error}. Going on without it."]
        text, base = json.loads(cached[0])
        entries = _entries(text)
        notices.append(f"{title} is unavailable: {error}. Using the copy from {cached[1]:%Y-%m-%d}.")
    documents: dict[str, Skill] = {}
    faults = []
    for number, entry in enumerate(entries, 1):
        try:
            document = _document(entry, base, scope, cache)
        except InputError as error:
            faults.append(f"entry {number} {error}")
            continue
        if book._includes([document.name, entry["uri"], document.location, *document.tags]):
            if document.name in documents:
                faults.append(f"entry {number} repeats the name {document.name}")
            documents.setdefault(document.name, document)
    if faults:
        notices.append(f"{title} has {len(faults)} unusable entries, which are skipped: {'; '.join(faults[:3])}.")
    return list(documents.values()), notices


def _entries(text: str) -> list[Any]:
    try:
        index = json.loads(text)
    except (ValueError, RecursionError):
        index = parse_yaml(text, "its index")
    entries = index.get("documents") if isinstance(index, dict) else index
    if not isinstance(entries, list) or len(entries) > _MOST_DOCUMENTS:
        raise InputError(f"its index is not a list of at most {_MOST_DOCUMENTS} documents")
    return entries


def _document(entry: Any, base: str, scope: Scope, cache: RulebookCache) -> RulebookDocument:
    if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("uri", "description")):
        raise InputError("needs a uri and a description")
    url = _follow(base, entry["uri"])
    if url is None:
        raise InputError("is on another server")
    path = unquote(urlsplit(url).path.removeprefix(urlsplit(base).path.rpartition("/")[0] + "/"))
    name = entry["name"] if isinstance(entry.get("name"), str) else re.sub(r"(/SKILL)?\.[a-z]+$", "", path)
    tags = entry.get("tags") or []
    return RulebookDocument(
        name=re.sub(r"[\W_]+", "-", name.lower())[-64:].strip("-") or "index",
        description=line(entry["description"], 1024),
        scope=scope,
        location=url,
        tags=tuple(
            line(str(tag), 64) for tag in (tags if isinstance(tags, list) else [tags]) if isinstance(tag, str | int)
        ),
        cache=cache,
    )


def _origin(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url)
        default = {"http": 80, "https": 443}[parts.scheme]
        return (parts.scheme, parts.hostname, parts.port or default) if parts.hostname else None
    except (KeyError, ValueError):
        return None


def _follow(base: str, reference: str) -> str | None:
    """The URL that a reference leads to, unless that is on another origin."""
    try:
        url = urljoin(base, reference)
    except ValueError:
        return None
    plain = url.isprintable() and "@" not in urlsplit(url).netloc
    return url if plain and _origin(url) == _origin(base) else None


def _fetch(url: str) -> tuple[str, str]:
    """The text at a URL, and the URL after redirects."""

    def run() -> tuple[str, str]:
        # Only asyncio can put one deadline on a whole exchange. `asyncio.run` would wait for a hung lookup.
        loop = asyncio.new_event_loop()
        try:
            return loop.run_until_complete(_download(url))
        finally:
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


async def _download(url: str) -> tuple[str, str]:
    import httpx

    is_local = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
    try:
        # Uncompressed, so that the bound on bytes received also bounds memory.
        client = httpx.AsyncClient(headers={"accept-encoding": "identity"}, trust_env=not is_local, timeout=None)
        async with client, asyncio.timeout(_SECONDS):
            for _ in range(_MOST_REDIRECTS + 1):
                async with client.stream("GET", url, follow_redirects=False) as response:
                    if not response.has_redirect_location:
                        return await _text(response), url
                    if (target := _follow(url, response.headers["location"])) is None:
                        raise InputError("the server redirects to another one")
                    url = target
    except TimeoutError:
        raise InputError(f"the server did not answer within {_SECONDS:g} s") from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        raise InputError(f"the server cannot be reached ({line(str(error) or type(error).__name__, 200)})") from None
    raise InputError("the server redirects without end")


async def _text(response: Any) -> str:
    if response.status_code != 200:
        raise InputError(f"the server answered {response.status_code}")
    if response.headers.get("content-encoding", "identity") != "identity":
        raise InputError("the server sent compressed data, though asked not to")
    data = bytearray()
    async for piece in response.aiter_raw():
        data += piece
        if len(data) > MOST_BYTES:
            raise InputError(f"the server sent more than {MOST_BYTES:,} bytes")
    if b"\0" in data:
        raise InputError("the server sent something other than text")
    return data.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")
