"""What the wire formats share. A format is pure: it builds a body, and reads events."""

import base64
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from stepwell.events import CallDelta, ModelDelta, ReasoningDelta, TextDelta
from stepwell.messages import Image, Message, Native, ToolCall, Usage
from stepwell.models.base import Reply, Request
from stepwell.models.endpoint import Endpoint
from stepwell.models.faults import Failure, reported
from stepwell.models.message_history import with_unique_ids

Json = dict[str, Any]
Fetch = Callable[[str, Json | None], Awaitable[Any]]
"""Gives the JSON at an address, or `None`. With a body, it posts."""
Stop = Literal["end", "length", "refusal"]

MOST_CALLS = 1000
FILTERED = "the provider's content filter stopped the reply"
_DEEPEST = 100
_BROKEN = "the server sent a reply that is broken, or in another format"
_PARSE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)


@dataclass
class RawCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    def parsed(self) -> ToolCall:
        text = "".join(self.pieces)
        id, name = storable(self.id), storable(self.name)
        try:
            # Not strict: small models write real line breaks inside strings.
            arguments = storable(json.loads(text, strict=False)) if text.strip() else {}
        except (ValueError, RecursionError):
            arguments = text
        if isinstance(arguments, dict | None):
            return ToolCall(id=id, name=name, arguments=arguments or {})
        return ToolCall(id=id, name=name, malformed=storable(text))


class Decoder(ABC):
    """Builds one reply from a server's events. Subclasses assume well-formed events; `read` reports the others."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.stop: Stop | None = None
        """Set by the terminal event."""
        self.refusal_reason = ""
        self.closed = False
        """Whether nothing more is to be read."""
        self.usage = Usage()
        self.text: list[str] = []
        self.calls: list[RawCall] = []
        self.ends_in_call = False
        self.has_output = False
        self._deltas: list[ModelDelta] = []

    @abstractmethod
    def event(self, event: Json) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def whole(self, body: Json) -> None:
        """Take a reply that was not streamed."""

    @abstractmethod
    def blocks(self, calls: int) -> list[Json]:
        """The provider's own blocks for the reply and its first `calls` calls; empty if they add nothing to send."""

    def read(self, data: bytes, *, whole: bool = False) -> list[ModelDelta]:
        """The deltas in an event or a body. Raises only `Failure`."""
        try:
            self._read(data, whole)
        except _PARSE_ERRORS:
            raise Failure(_BROKEN) from None
        deltas, self._deltas = self._deltas, []
        self.has_output |= bool(deltas)
        return deltas

    def _read(self, data: bytes, whole: bool) -> None:
        if data == b"[DONE]":
            self.done()
            return
        value = json.loads(data.decode(errors="replace"))
        if value.get("error"):
            raise reported(value["error"])
        if whole:
            self.whole(value)
        else:
            self.event(value)

    def done(self) -> None:
        self.closed = True

    def continuation(self) -> Json | None:
        """What to add to the body, if the server wants it sent again to go on with this reply."""
        return None

    def add_text(self, text: str | None) -> None:
        if text:
            self._deltas.append(TextDelta(text=storable(text)))
            self.text.append(text)

    def add_reasoning(self, text: str | None) -> None:
        if text:
            self._deltas.append(ReasoningDelta(text=storable(text)))

    def begin_call(self, id: str | None, name: str | None) -> int:
        if len(self.calls) == MOST_CALLS:
            advice = "Set max_tokens, or use another model."
            raise Failure(f"the reply has more than {MOST_CALLS} calls", "request", advice=advice)
        self.calls.append(RawCall(str(id or ""), str(name or "")))
        self._deltas.append(CallDelta(index=len(self.calls) - 1, name=storable(self.calls[-1].name)))
        return len(self.calls) - 1

    def extend_call(self, index: int, arguments: object) -> None:
        """Add a piece of the arguments' text, or the arguments as a value."""
        if arguments not in (None, ""):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
            call = self.calls[index]
            call.pieces.append(text)
            self._deltas.append(CallDelta(index=index, name=storable(call.name), text=storable(text)))

    def reply(self, format: str, model: str) -> Reply:
        """Return the finished reply. Raises only `Failure`."""
        if self.stop is None:
            raise Failure("the reply broke off before its end")
        # Even if its arguments parse: some servers close the brackets of a call that they cut off.
        cut = self.stop == "length" and self.ends_in_call and bool(self.calls)
        kept = [] if self.stop == "refusal" else self.calls[: len(self.calls) - cut]
        try:
            blocks = storable(self.blocks(len(kept)))
            message = Message(
                role="assistant",
                text=storable("".join(self.text)),
                calls=with_unique_ids((call.parsed() for call in kept), self.request.messages),
                native=Native(format=format, model=model, blocks=blocks) if blocks else None,
            )
        except _PARSE_ERRORS:
            raise Failure(_BROKEN) from None
        usage = self.usage.model_copy(update={"requests": 1})
        return Reply(message, self.stop, usage, cut, reason=storable(str(self.refusal_reason)))


@dataclass(frozen=True)
class Format(ABC):
    """One wire format, for one model at one endpoint."""

    name: ClassVar[str]
    decoder: ClassVar[type[Decoder]]
    valid_id: ClassVar[str] = r"[a-zA-Z0-9_-]{1,64}"
    quirks_by_error: ClassVar[Mapping[str, str]] = {}
    """A quirk of some servers, and the pattern of the error message that reveals it."""

    endpoint: Endpoint
    model: str
    quirks: frozenset[str] = frozenset()

    @abstractmethod
    def url(self, stream: bool) -> str: ...

    @abstractmethod
    def body(self, request: Request) -> Json:
        """Build the JSON body. The messages are already portable, and any `native` in them is this model's own."""

    @abstractmethod
    async def window(self, fetch: Fetch) -> int | None:
        """Ask the server for the context window, in tokens."""

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.endpoint.key}"} if self.endpoint.key else {}


def storable(value: Any, depth: int = 0) -> Any:
    """`value` as the log can hold it: JSON may carry half a surrogate pair, and UTF-8 cannot."""
    if depth > _DEEPEST or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("not plain JSON")
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    if isinstance(value, list):
        return [storable(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {storable(key): storable(item, depth + 1) for key, item in value.items()}
    return value


def count(value: Any, *path: str) -> int:
    """The count at `path`, or 0 where there is none."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def encoded(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{encoded(image)}"


def arguments_text(call: ToolCall) -> str:
    """Write a call's arguments as JSON. Sending malformed text back would make servers reject later requests."""
    return json.dumps(call.arguments, ensure_ascii=False)


def result_text(message: Message) -> str:
    """Mark a failed call in its text, for the formats that have no error flag."""
    plain = not message.is_error or "error" in message.text[:80].lower()
    return message.text if plain else f"Error: {message.text}"
