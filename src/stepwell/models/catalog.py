"""Prices and windows from the table that genai-prices ships. Loading it is slow: call these in a thread."""

import re
from typing import TYPE_CHECKING

from stepwell.messages import Usage
from stepwell.models.endpoint import Endpoint

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_HOSTED_ONLY = r"gpt-\d|o\d|claude-|gemini-"


def may_list(endpoint: Endpoint, model: str) -> bool:
    """Whether the table can apply. An open model on this machine has no price, and its server sets its window."""
    if endpoint.provider.prefix == "ollama":
        return False
    return not endpoint.loopback or bool(re.match(_HOSTED_ONLY, model))


def cost(endpoint: Endpoint, model: str, usage: Usage) -> float | None:
    found = _look_up(endpoint, model, usage)
    return float(found.total_price) if found else None


def window(endpoint: Endpoint, model: str) -> int | None:
    found = _look_up(endpoint, model, Usage())
    return found.model.context_window if found else None


def _look_up(endpoint: Endpoint, model: str, usage: Usage) -> "PriceCalculation | None":
    import genai_prices

    model = model.removeprefix("models/")

    try:
        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        if endpoint.provider.catalog:
            return genai_prices.calc_price(tokens, model, provider_id=endpoint.provider.catalog)
        if re.match(_HOSTED_ONLY, model):  # Whatever the address is, it leads to the model's maker.
            return genai_prices.calc_price(tokens, model)
        return genai_prices.calc_price(tokens, model, provider_api_url=endpoint.url)
    except (LookupError, ValueError):  # Not listed, or counts that do not add up
        return None
