"""How much of the context window is in use, and how much one thing may take."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.messages import Message
from stepwell.views import Conversation
from stepwell.views.conversation import size_of

TELL_FROM = 0.6
COMPACT_FROM = 0.85
COMPACT_TO = 0.5
_RESULT_SHARE = 0.3
_CHARS_PER_TOKEN = 3.0
"""Code and tables are denser than prose, whose tokens have about four characters."""


@dataclass(frozen=True)
class Gauge:
    conversation: Conversation
    window: int | None

    @property
    def _density(self) -> float:
        """Characters per token, as the provider last counted."""
        if not self.conversation.measured:
            return _CHARS_PER_TOKEN
        tokens, chars = self.conversation.measured
        return min(max(chars / tokens, 1.0), 5.0)

    @property
    def tokens(self) -> int:
        """An estimate of the next request. What has not been counted yet is taken to be dense."""
        chars = self.conversation.prefix_chars + self.conversation.chars
        counted = min(chars, self.conversation.measured[1]) if self.conversation.measured else 0
        return round(counted / self._density + (chars - counted) / min(self._density, _CHARS_PER_TOKEN))

    @property
    def fullness(self) -> float:
        return self.tokens / self.window if self.window else 0.0

    def chars(self, share: float) -> int | None:
        """The characters that fill this share of the window."""
        return int(share * self.window * min(self._density, _CHARS_PER_TOKEN)) if self.window else None

    def result_cap(self, limit: int) -> int:
        return min(limit, self.chars(_RESULT_SHARE) or limit)

    def fits(self, messages: Sequence[Message], share: float) -> bool:
        room = self.chars(share)
        return room is None or self.conversation.prefix_chars + size_of(messages) <= room

    def notice(self) -> str | None:
        """One notice for each tenth of the window from `TELL_FROM` on."""
        if self.fullness < TELL_FROM + 0.1 * self.conversation.fullness_notices:
            return None
        return f"The context window is {self.fullness:.0%} full. Older steps will be shortened soon."
