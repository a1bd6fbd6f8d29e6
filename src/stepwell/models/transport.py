"""HTTP and server-sent events. The only module that knows the HTTP client.

Each request has a connection of its own. That costs a handshake, which is little beside a model's reply,
and leaves nothing that is tied to an event loop, goes stale during a long cell, or must be closed.
"""

import functools
import json
import os
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from typing import Any

import httpx

from stepwell.models.endpoint import Endpoint
from stepwell.models.faults import Failure, rejected

EVENT_BYTES = 16 << 20
"""The most for one event, and for a reply that is not streamed."""
STREAM_BYTES = 128 << 20
CONNECT_SECONDS = 10.0
SILENCE_SECONDS = 600.0
_ERROR_BYTES = 64 << 10


class Body(bytes):
    """A whole response, as opposed to the data of one event."""


class EventSplitter:
    """Server-sent events, from bytes that are cut anywhere. Every format here names an event in its data."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False
        self._bare = False
        self._total = 0

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        self._total += len(chunk)
        _bound(self._total, STREAM_BYTES, "a reply")
        *ended, rest = re.split(rb"\r\n|\r|\n", chunk.removeprefix(b"\n") if self._after_cr else chunk)
        self._after_cr = chunk.endswith(b"\r") if chunk else self._after_cr
        for piece in ended:
            self._extend(piece)
            yield from self._end_line()
        self._extend(rest)

    def close(self) -> Iterator[bytes]:
        """Some servers leave out the blank line after their last event."""
        yield from self._end_line()
        yield from self._end_line()

    def _extend(self, piece: bytes) -> None:
        self._line += piece
        _bound(len(self._line) + len(self._data), EVENT_BYTES, "an event")

    def _end_line(self) -> Iterator[bytes]:
        line = self._line.removeprefix(b"\xef\xbb\xbf")
        self._line.clear()
        if line.startswith(b"data:"):
            self._data += line[5:] + b"\n"
        elif line.startswith(b"{") or (line and self._bare):
            self._bare = True  # Gemini breaks a stream off with an error in plain JSON, over many lines.
            self._data += line
        elif not line:
            data = bytes(self._data.strip())
            self._data.clear()
            self._bare = False
            if data:
                yield data


def _bound(size: int, limit: int, what: str) -> None:
    if size > limit:
        advice = "Set max_tokens, or check the server."
        raise Failure(f"the server sent {what} of more than {limit >> 20} MB", "request", advice=advice)


async def exchange(
    endpoint: Endpoint, url: str, headers: Mapping[str, str], body: Mapping[str, Any] | None
) -> AsyncGenerator[bytes, None]:
    """POST `body`, or GET without one. Yields the data of each event, or one `Body`. Raises `Failure`."""
    url += f"{'&' if '?' in url else '?'}{endpoint.query}" if endpoint.query else ""
    method, content = ("GET", None) if body is None else ("POST", _encode(body))
    sent = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "stepwell"}
    try:
        async with (
            _client(endpoint) as client,
            client.stream(method, url, headers={**sent, **headers}, content=content) as response,
        ):
            chunks = response.aiter_bytes()
            if not response.is_success:
                raise rejected(response.status_code, response.headers, await _start(chunks, _ERROR_BYTES))
            if "text/html" in response.headers.get("content-type", ""):
                advice = f"Check {endpoint.url_source}."
                raise Failure("the server answered with a web page", "request", advice=advice)
            first = await _first(chunks)
            if first.startswith((b"{", b"[")):  # By content: servers ignore `stream`, and mislabel.
                whole = first + await _start(chunks, EVENT_BYTES)
                _bound(len(whole), EVENT_BYTES, "a reply")
                yield Body(whole)
                return
            splitter = EventSplitter()
            chunk: bytes | None = first
            while chunk is not None:
                for data in splitter.feed(chunk):
                    yield data
                chunk = await anext(chunks, None)
            for data in splitter.close():
                yield data
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
        raise _broken(error, endpoint) from None


async def fetch(endpoint: Endpoint, url: str, headers: Mapping[str, str], body: Mapping[str, Any] | None = None) -> Any:
    """The JSON at `url`, or `None` for any kind of failure."""
    try:
        async with aclosing(exchange(endpoint, url, headers, body)) as answer:
            return json.loads(await anext(answer, b"null"))
    except (Failure, ValueError, RecursionError):
        return None


async def _first(chunks: AsyncIterator[bytes]) -> bytes:
    async for chunk in chunks:
        if chunk.strip():
            return chunk.lstrip()
    return b""


async def _start(chunks: AsyncIterator[bytes], size: int) -> bytes:
    """Reads until the end, or until there is more than `size`."""
    content = bytearray()
    async for chunk in chunks:
        content += chunk
        if len(content) > size:
            break
    return bytes(content)


def _encode(body: Mapping[str, Any]) -> bytes:
    try:
        text = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:  # JSON has no NaN or infinity, which a tool's schema may give as a default.
        return _encode(json.loads(json.dumps(body), parse_constant=lambda _: None))
    return text.encode(errors="replace")


def _client(endpoint: Endpoint) -> httpx.AsyncClient:
    secure = endpoint.url.startswith("https:")
    try:
        return httpx.AsyncClient(
            auth=endpoint.login,
            verify=_certificates() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=not endpoint.loopback,  # A proxy cannot reach this machine's loopback.
            timeout=httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
        )
    except (ImportError, ValueError, OSError) as error:
        advice = "Check HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE; a SOCKS proxy needs the package socksio."
        raise Failure(f"no connection can be set up ({type(error).__name__})", "request", advice=advice) from None


@functools.cache
def _certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _broken(error: Exception, endpoint: Endpoint) -> Failure:
    check = f"Check that the server is running, and {endpoint.url_source}."
    match error:
        case httpx.InvalidURL() | UnicodeError():
            return Failure("the address is not valid", "request", advice=f"Check {endpoint.url_source}.")
        case httpx.ConnectError() if "CERTIFICATE_VERIFY_FAILED" in str(error):
            advice = "If its authority is your own, set SSL_CERT_FILE."
            return Failure("the server's certificate is not trusted", "request", advice=advice)
        case httpx.ConnectError() | httpx.ConnectTimeout() | httpx.ProxyError():
            return Failure(f"cannot connect ({_reason(error)})", advice=check)
        case httpx.TimeoutException():
            return Failure(f"the server was silent for {SILENCE_SECONDS:g} s")
    return Failure(f"the connection broke off ({_reason(error)})")


def _reason(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno).lower()
        cause = cause.__cause__ or cause.__context__
    return str(error) or type(error).__name__
