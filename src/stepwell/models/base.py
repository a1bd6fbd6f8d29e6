"""What the loop needs of a model."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from stepwell.errors import ConfigError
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
    bad_call: bool = False
    """Whether the server could not parse a call that the model wrote, and dropped it."""
    looped: bool = False
    """Whether the session stopped the reply because it kept repeating itself."""
    reason: str = ""
    """The provider's reason for a refusal."""


class Model(ABC):
    """A language model. `generate` tries once for one reply, and the session does the retries."""

    name: str
    """Such as `anthropic:claude-sonnet-5-6`."""
    concurrent: bool = True
    """Whether it can work on several requests at once."""
    caches_prompts: bool = False
    """Whether a prompt costs less once the reply to an equal one has begun."""

    @abstractmethod
    async def generate(self, request: Request, emit: Emit) -> Reply:
        """Await `emit` for each delta, and return the reply. Raises `ModelError`; stops when cancelled."""

    def check(self, settings: ModelSettings, tools: Sequence[ToolSpec] = ()) -> None:  # noqa: B027
        """Raise `ConfigError` for a missing key or a setting that this model lacks. Sends nothing."""

    def varied(self, settings: ModelSettings, level: int) -> ModelSettings:
        """Settings that make another reply to the same prompt likely, more so as `level` grows from 1."""
        temperature = max(settings.temperature or 0, min(round(0.55 + 0.15 * level, 2), 1))
        top_k = None if settings.top_k == 1 else settings.top_k
        warmer = settings.model_copy(update={"temperature": temperature, "top_k": top_k})
        try:
            self.check(warmer.model_copy(update={"tool_choice": None}))
        except ConfigError:
            return settings
        return warmer

    async def priced(self, usage: Usage) -> Usage:
        """`usage` with its cost, where the price is known."""
        return usage

    async def window(self) -> int | None:
        """The context window in tokens, where it is known."""
        return None

    async def aclose(self) -> None:  # noqa: B027
        """Release connections. The model stays usable, from any event loop."""
