"""Watch a reply while it streams: pass its thinking on as reasoning, and stop it if it begins to loop."""

from collections import defaultdict

from stepwell.events import CallDelta, ModelDelta, ReasoningDelta, TextDelta
from stepwell.loop.thinking import TAGS
from stepwell.models.base import Emit

_LEAST_REPEATS = 5
_LOOP_CHARS = 800
_SHORT_UNIT_LOOP_CHARS = 16_000
"""Zeros, dashes and spaces also repeat in good replies, so a run of those has to be much longer."""
_LONGEST_UNIT = 3000
_PROBE_CHARS = 200
_CHECK_EVERY = 100


class ReplyLoops(Exception):
    """A reply has begun to repeat itself. `text` is its text up to the first repetition."""

    def __init__(self, text: str, chars: int) -> None:
        self.text = text
        self.chars = chars
        """The length of all that the model wrote."""


def period_of_loop(text: str, patience: int = 1) -> int | None:
    """The length of the unit that the end of `text` keeps repeating, if it has done so for long enough."""
    probe = text[-_PROBE_CHARS:]
    earlier = text.rfind(probe, max(len(text) - _PROBE_CHARS - _LONGEST_UNIT, 0), len(text) - 1)
    if earlier < 0:
        return None
    period = len(text) - len(probe) - earlier
    unit = text[-period:]
    is_phrase = any(map(str.isalpha, unit)) and (period >= 16 or ("\n" in unit and period >= 6))
    span = patience * max(_LOOP_CHARS if is_phrase else _SHORT_UNIT_LOOP_CHARS, _LEAST_REPEATS * period)
    return period if len(text) >= span and text[period - span :] == text[-span:-period] else None


class ReplyStream:
    """The `emit` of one request. `patience` multiplies how long a repetition may get."""

    def __init__(self, emit: Emit, patience: int = 1) -> None:
        self._emit = emit
        self._patience = patience
        self._written: defaultdict[str | int, str] = defaultdict(str)
        """The text, the reasoning, and the arguments of each call."""
        self._held = ""
        """Text that may turn out to be a tag."""
        self._closing_tag = ""
        self._past_thinking = False

    async def __call__(self, delta: ModelDelta) -> None:
        for part in self._sorted(delta.text) if isinstance(delta, TextDelta) else (delta,):
            await self._emit(part)
        self._watch(delta)

    async def flush(self) -> None:
        if self._held:
            await self._emit((ReasoningDelta if self._closing_tag else TextDelta)(text=self._held))

    def _sorted(self, piece: str) -> list[ModelDelta]:
        """Tell the thinking with which a reply starts from its text."""
        if self._past_thinking:
            return [TextDelta(text=piece)]
        self._held += piece
        if not self._closing_tag:
            start = self._held.lstrip()
            if opening := next((tag for tag in TAGS if start.startswith(tag)), None):
                self._held, self._closing_tag = start.removeprefix(opening), TAGS[opening]
            elif any(tag.startswith(start) for tag in TAGS):
                return []
            else:
                text, self._held, self._past_thinking = self._held, "", True
                return [TextDelta(text=text)]
        thought, closed, text = self._held.partition(self._closing_tag)
        certain = len(thought) if closed else max(len(thought) - len(self._closing_tag), 0)
        self._held, self._past_thinking = thought[certain:], bool(closed)
        parts: list[ModelDelta] = [ReasoningDelta(text=thought[:certain]), TextDelta(text=text.lstrip())]
        return [part for part in parts if part.text]

    def _watch(self, delta: ModelDelta) -> None:
        key = delta.index if isinstance(delta, CallDelta) else delta.kind
        written = self._written.pop(key, "")  # With no other reference, Python extends it in place.
        written += delta.text
        self._written[key] = written
        if len(written) % _CHECK_EVERY >= len(delta.text) or not (period := period_of_loop(written, self._patience)):
            return
        chars, text = sum(map(len, self._written.values())), self._written["text_delta"]
        if isinstance(delta, TextDelta):
            end = len(text)
            while end > period and text[end - 1] == text[end - 1 - period]:
                end -= 1
            text = text[:end]
        raise ReplyLoops(text, chars)
