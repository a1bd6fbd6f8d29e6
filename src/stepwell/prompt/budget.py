"""How much of the context window is in use, and how much one thing may take."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.log import Conversation
from stepwell.log.conversation import size_of
from stepwell.messages import Message

TELL_FROM = 0.6
COMPACT_FROM = 0.85
COMPACT_TO = 0.5
_RESULT_SHARE = 0.3
_CHARS_PER_TOKEN = 3.0
"""Code and tables are denser than prose, whose tokens have about four characters."""
_MOST_CHARS_PER_TOKEN = 5.0
"""Some servers leave what they have cached out of their count."""


@dataclass(frozen=True)
class WindowUsage:
    conversation: Conversation
    window: int | None

    @property
    def size(self) -> int:
        """The size of the next request, in characters."""
        return self.conversation.prefix_chars + self.conversation.chars

    @property
    def _density(self) -> float:
        """The characters per token of text that has not been counted yet, which is taken to be dense."""
        if not self.conversation.measured:
            return _CHARS_PER_TOKEN
        tokens, chars = self.conversation.measured
        return min(max(chars / tokens, 1.0), _CHARS_PER_TOKEN)

    @property
    def tokens(self) -> int:
        """An estimate of the tokens in the next request."""
        tokens, chars = self.conversation.measured or (0, 0)
        if self.size < chars:
            return round(self.size / min(max(chars / tokens, 1.0), _MOST_CHARS_PER_TOKEN))
        # The count stands even above one token a character, since reasoning is counted and has no text here.
        return round(max(tokens, chars / _MOST_CHARS_PER_TOKEN) + (self.size - chars) / self._density)

    @property
    def fullness(self) -> float:
        return self.tokens / self.window if self.window else 0.0

    def chars(self, share: float) -> int | None:
        """The characters that fill this share of the window."""
        return int(share * self.window * self._density) if self.window else None

    def result_cap(self, limit: int, text: str) -> int:
        """The characters of `text` that one result may show. Tokens follow bytes, so Chinese takes more than code."""
        sample = text[:limit] + text[-limit:] or " "
        density = max(_CHARS_PER_TOKEN * len(sample) / len(sample.encode(errors="replace")), 1.0)
        return min(limit, int(_RESULT_SHARE * self.window * min(density, self._density))) if self.window else limit

    def fits(self, messages: Sequence[Message], share: float) -> bool:
        room = self.chars(share)
        return room is None or self.conversation.prefix_chars + size_of(messages) <= room

    def notice(self) -> str | None:
        """One notice for each tenth of the window from `TELL_FROM` on."""
        if self.fullness < TELL_FROM + 0.1 * self.conversation.fullness_notices:
            return None
        return f"The context window is {self.fullness:.0%} full. Older steps will be shortened soon."
