"""What generation needs of an inference library."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Engine(Protocol):
    """A tokenizer, and a network that holds the keys and values of one sequence. For one thread."""

    window: int
    batch: int
    """The most tokens in one `feed`."""
    template: str | None
    bos: str
    eos: str
    controls: dict[str, int]
    """The tokens that only a chat template may write, by their text."""
    ends: frozenset[int]
    rewinds: bool
    """Whether `truncate` can keep more than nothing. A recurrent network cannot."""

    def encode(self, text: str) -> list[int]:
        """Tokens for plain text, none of them a control token."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def feed(self, tokens: Sequence[int], start: int, cancelled: Callable[[], bool]) -> Logits | None:
        """Append to the `start` tokens held, and return the next token's logits; or give up, adding none."""

    def truncate(self, length: int) -> None: ...

    def save(self) -> object:
        """A copy of what is held, which `restore` can bring back any number of times."""

    def restore(self, state: object) -> None: ...
