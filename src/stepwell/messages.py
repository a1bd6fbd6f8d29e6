"""The conversation, in a form that belongs to no provider."""

from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from stepwell.schema.record import Record


class Image(Record):
    """A figure."""

    data: bytes = Field(repr=False)
    media_type: Literal["image/png", "image/jpeg"] = "image/png"

    def save(self, path: str | PathLike[str]) -> None:
        Path(path).write_bytes(self.data)

    def _repr_mimebundle_(self, **_: object) -> dict[str, bytes]:
        return {self.media_type: self.data}


class ToolSpec(Record):
    """A tool as a model sees it. `parameters` is the JSON Schema of an object."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})


class ToolCall(Record):
    """A request to run a tool."""

    id: str
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    malformed: str | None = None
    """The text of arguments that were not a JSON object. Such a call never runs."""


class Native(Record):
    """A reply in its provider's own blocks (reasoning, signatures), to be sent back verbatim."""

    format: str
    model: str
    blocks: list[dict[str, Any]]


class Message(Record):
    """One message. The role `tool` answers the call `call_id` of the tool `name`."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: tuple[Image, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    name: str | None = None
    is_error: bool = False
    native: Native | None = None


class Usage(Record):
    """What was spent. `input_tokens` includes cached ones, and `output_tokens` includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None
    """US dollars, for the requests whose price is known; `None` when none is."""
    requests: int = 0
    steps: int = 0
    calls: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        counts = {name: count + getattr(other, name) for name, count in self if name != "cost"}
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(**counts, cost=sum(costs) if costs else None)
