"""Generate tokens, reading as little as possible twice."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stepwell.models.local.engine import BATCH, Engine, Logits
from stepwell.settings import ModelSettings

_WORTH_KEEPING = 48  # tokens
_MOST_KEPT = 32  # sequences
_DRAFT = 3  # with the token before it, a draft fills the four rows that CPU kernels multiply at once


class Decoder:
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

    def generate(
        self, prompt: list[int], settings: ModelSettings, cancelled: Callable[[], bool]
    ) -> Iterator[int]:
        """After `reuse`, yield tokens until the window is full or the request is cancelled."""
        random = np.random.default_rng()
        pending = prompt[len(self._held) :]
        while len(pending) > BATCH and not cancelled():
            self._feed(pending[:BATCH], 0)
            pending = pending[BATCH:]
        draft: list[int] = []
        while not cancelled():
            # A guess is kept only if it is the token that was chosen anyway, so guessing changes no reply.
            settled = len(self._held) + len(pending)
            for row, guess in zip(self._feed(pending + draft, len(draft) + 1), [*draft, None], strict=True):
                yield (token := _choose(row, settings, random))
                if token != guess:
                    break
                settled += 1
            self._truncate(settled)
            if (room := self.engine.window - settled - 1) <= 0:
                return
            pending = [token]
            draft = _guess([*self._held, token])[: room - 1] if self.engine.rewinds else []

    def forget(self) -> None:
        """Start afresh, after a failure that may have left the engine anywhere."""
        self._held, self._kept = [], []
        self.engine.truncate(0)

    def _usable(self, held: Sequence[int], wanted: Sequence[int]) -> int:
        different = (i for i, (a, b) in enumerate(zip(held, wanted, strict=False)) if a != b)
        common = next(different, min(len(held), len(wanted)))
        return common if self.engine.rewinds or common == len(held) else 0

    def _feed(self, tokens: list[int], outputs: int) -> Logits:
        rows = self.engine.feed(tokens, len(self._held), outputs)
        self._held += tokens
        return rows

    def _truncate(self, length: int) -> None:
        if length < len(self._held):
            self.engine.truncate(length)
            del self._held[length:]


def _guess(tokens: list[int]) -> list[int]:
    """What followed the latest tokens when they last occurred. Code repeats names, so this is often right."""
    places = [i for i in range(len(tokens) - _DRAFT, 0, -1) if tokens[i - 1] == tokens[-1]]
    for size in (5, 4, 3, 2):
        for i in places:
            if i >= size and tokens[i - size : i] == tokens[-size:]:
                return tokens[i : i + _DRAFT]
    return []


def _choose(logits: Logits, settings: ModelSettings, random: np.random.Generator) -> int:
    if not settings.temperature:
        return int(logits.argmax())
    order = np.argsort(-logits)[: settings.top_k or None]
    weights = np.exp((logits[order].astype(np.float64) - logits[order[0]]) / settings.temperature)
    total = np.cumsum(weights)
    last = np.searchsorted(total, total[-1] * (1 if settings.top_p is None else settings.top_p))
    return int(order[np.searchsorted(total, random.random() * total[last])])
