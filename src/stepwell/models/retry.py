"""The one layer that sends a failed request again."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from stepwell.errors import ModelError
from stepwell.events import Retrying

T = TypeVar("T")

LONGEST_WAIT = 120.0
"""The longest wait in seconds. A server that asks for more counts as down."""


async def with_retries(
    attempt: Callable[[], Awaitable[T]],
    *,
    retries: int,
    first_delay: float,
    on_retry: Callable[[Retrying], None],
) -> T:
    """Await `attempt()`, and up to `retries` times more while its fault is `unavailable`."""
    delay = first_delay
    for number in range(1, retries + 1):
        try:
            return await attempt()
        except ModelError as error:
            if error.fault != "unavailable":
                raise
            seconds = _wait(error, delay)
            on_retry(Retrying(error=str(error), attempt=number, seconds=seconds))
        await asyncio.sleep(seconds)
        delay *= 2
    return await attempt()


def _wait(error: ModelError, delay: float) -> float:
    # Not the global generator: the application may have seeded it, alike in every process.
    jitter = random.SystemRandom().uniform(1, 1.25)
    asked = error.retry_after
    if asked is None:
        return min(delay * jitter, LONGEST_WAIT)
    if asked > LONGEST_WAIT:
        message = f"{error} The server asks for a wait of {asked:,.0f} s; try again then."
        raise ModelError(message, "unavailable", retry_after=asked) from None
    return asked * jitter
