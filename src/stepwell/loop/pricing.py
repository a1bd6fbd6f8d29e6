"""What a request counts for in money, where the user gives the price or nobody knows it."""

import asyncio
import logging

from stepwell.events import Noticed
from stepwell.log.conversation import size_of
from stepwell.log.journal import Journal
from stepwell.messages import Usage
from stepwell.models import catalog
from stepwell.models.base import Request
from stepwell.schema.settings import Limits

log = logging.getLogger("stepwell")
_CHARS_PER_TOKEN = 3


def estimated_usage(request: Request, reply_chars: int) -> Usage:
    """The usage of a request that the server did not count."""
    chars = len(request.system) + size_of(request.messages)
    return Usage(input_tokens=chars // _CHARS_PER_TOKEN + 1, output_tokens=reply_chars // _CHARS_PER_TOKEN)


def known_cost(name: str, usage: Usage, limits: Limits) -> float | None:
    """The cost at the price that the user gave, or else the one that the model reported."""
    prices = dict(limits.prices)
    price = prices.get(name) or prices.get(name.partition(":")[2])
    return catalog.cost_at(price, usage) if price else usage.cost


async def assumed_cost(name: str, usage: Usage, journal: Journal) -> float | None:
    """What a cost limit counts for a model whose price is unknown. The session gets a notice of that, once."""
    provider, _, bare_name = name.partition(":")
    if provider in ("local", "ollama"):
        return None
    cost = await asyncio.to_thread(catalog.highest_cost, bare_name or name, usage)
    text = (
        f"The price of {name} is unknown, so the cost limit counts it at the highest known price of its family. "
        f"To give its price, pass Limits(prices={{{name!r}: (input, output)}}), in US dollars a million tokens."
    )
    if not any(isinstance(event, Noticed) and event.text == text for event in journal.view.path):
        log.warning("%s", text)
        journal.note(Noticed(text=text, for_model=False))
    return cost
