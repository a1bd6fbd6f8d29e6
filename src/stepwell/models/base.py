"""What the loop needs of a model."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from stepwell.events import ModelDelta
from stepwell.messages import Message, ToolSpec, Usage
from stepwell.schema.settings import ModelSettings

Emit = Callable[[ModelDelta], Awaitable[None]]


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    settings: ModelSettings = field(default_factory=ModelSettings)
    cache_key: str | None = None
    """The same for all requests that share a prefix."""
    is_whole: Callable[[str], bool] | None = field(default=None, compare=False, repr=False)
    """Tells whether the reply's text so far is complete. A model that can stop early at no loss may then stop."""


@dataclass(frozen=True)
class Reply:
    """A model's reply. The stop `length` means that the token limit cut it off; it holds no unfinished call."""

    message: Message
    stop: Literal["end", "length", "refusal"] = "end"
    usage: Usage = field(default_factory=Usage)
    cut_call: bool = False
    """Whether the limit fell inside a call, which was dropped."""


class Model(ABC):
    """A language model. `generate` tries once for one reply, and the session does the retries."""

    name: str
    """Such as `anthropic:claude-sonnet-5-6`."""

    @abstractmethod
    async def generate(self, request: Request, emit: Emit) -> Reply:
        """Await `emit` for each delta, and return the reply. Raises `ModelError`; stops when cancelled."""

    def check(self, settings: ModelSettings, tools: Sequence[ToolSpec] = ()) -> None:  # noqa: B027
        """Raise `ConfigError` for a missing key or a setting that this model lacks. Sends nothing."""

    async def window(self) -> int | None:
        """The context window in tokens, where it is known."""
        return None

    async def aclose(self) -> None:  # noqa: B027
        """Release connections. The model stays usable, from any event loop."""
