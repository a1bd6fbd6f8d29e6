"""Generate tokens, reusing the cached prefixes of earlier prompts."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stepwell.models.local.engine import Engine, Logits
from stepwell.schema.settings import ModelSettings

_WORTH_KEEPING = 48  # tokens
_MOST_KEPT = 32  # sequences


class TokenDecoder:
    """An engine, the tokens that it holds, and copies of the sequences that it held before."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._held: list[int] = []
        self._kept: list[tuple[list[int], object]] = []

    def reuse(self, prompt: list[int]) -> int:
        """Hold the longest known start of `prompt`, and return its length."""
        wanted = prompt[:-1]  # the last token is always read, for its logits
        length = self._usable(self._held, wanted)
        best = max(self._kept, key=lambda kept: self._usable(kept[0], wanted), default=None)
        if best and self._usable(best[0], wanted) <= length:
            best = None
        if len(self._held) - length >= _WORTH_KEEPING:
            self._kept.append((self._held.copy(), self.engine.save()))
        if best:
            self.engine.restore(best[1])
            self._held, length = best[0].copy(), self._usable(best[0], wanted)
            if len(self._held) - length < _WORTH_KEEPING:
                self._kept = [kept for kept in self._kept if kept is not best]
        while len(self._kept) > _MOST_KEPT or sum(len(k[0]) for k in self._kept) > 2 * self.engine.window:
            del self._kept[0]
        self._truncate(length)
        return length

    def generate(self, prompt: list[int], settings: ModelSettings, cancelled: Callable[[], bool]) -> Iterator[int]:
        """After `reuse`, yield tokens until the window is full or the request is cancelled."""
        random = np.random.default_rng()
        pending = prompt[len(self._held) :]
        while len(self._held) + len(pending) < self.engine.window and not cancelled():
            batch, pending = pending[: self.engine.batch], pending[self.engine.batch :]
            if (logits := self.engine.feed(batch, len(self._held), cancelled)) is None:
                return
            self._held += batch
            if not pending:
                pending = [_choose(logits, settings, random)]
                yield pending[0]

    def forget(self) -> None:
        """Start afresh, after a failure that may have left the engine anywhere."""
        self._held, self._kept = [], []
        self.engine.truncate(0)

    def _usable(self, held: Sequence[int], wanted: Sequence[int]) -> int:
        different = (i for i, (a, b) in enumerate(zip(held, wanted, strict=False)) if a != b)
        common = next(different, min(len(held), len(wanted)))
        return common if self.engine.rewinds or common == len(held) else 0

    def _truncate(self, length: int) -> None:
        if length < len(self._held):
            self.engine.truncate(length)
            del self._held[length:]


def _choose(logits: Logits, settings: ModelSettings, random: np.random.Generator) -> int:
    if not settings.temperature:
        return int(logits.argmax())
    order = np.argsort(-logits)[: settings.top_k or None]
    weights = np.exp((logits[order].astype(np.float64) - logits[order[0]]) / settings.temperature)
    total = np.cumsum(weights)
    last = np.searchsorted(total, total[-1] * (1 if settings.top_p is None else settings.top_p))
    return int(order[np.searchsorted(total, random.random() * total[last])])
