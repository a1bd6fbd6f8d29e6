"""Prices and windows from the table that genai-prices ships. Loading it is slow: call these in a thread."""

import re
from contextlib import suppress
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING

from stepwell.messages import Usage
from stepwell.models.endpoint import Endpoint

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, PriceCalculation, Provider
    from genai_prices.types import Usage as Tokens

_HOSTED_ONLY = r"gpt-\d|o\d|claude-|gemini-"
UNKNOWN_FAMILY_PRICE = (15.0, 75.0)
"""US dollars for a million input and output tokens: those of the dearest models for general use."""


def is_hosted_only(model: str) -> bool:
    return bool(re.match(_HOSTED_ONLY, model.rpartition("/")[2]))


def may_list(endpoint: Endpoint, model: str) -> bool:
    """Whether the table can apply. An open model on this machine has no price, and its server sets its window."""
    if endpoint.provider.prefix == "ollama":
        return False
    return not endpoint.loopback or bool(re.match(_HOSTED_ONLY, model))


def cost(endpoint: Endpoint, model: str, usage: Usage) -> float | None:
    found = _look_up(endpoint, model, usage)
    return float(found.total_price) if found else None


def cost_at(price: tuple[float, ...], usage: Usage) -> float:
    """The cost at a price for a million input, output and, optionally, cached input tokens."""
    for_input, for_output, for_cached = (*price, price[0])[:3]
    fresh = max(usage.input_tokens - usage.cache_read_tokens, 0)
    return (fresh * for_input + usage.output_tokens * for_output + usage.cache_read_tokens * for_cached) / 1e6


def highest_cost(model: str, usage: Usage) -> float:
    """The most that `usage` would cost with any listed model of the same family."""
    costs = [0.0]
    for provider, relative in _family(model):
        with suppress(LookupError, ValueError):
            costs.append(float(relative.calc_price(_tokens(usage), provider).total_price))
    return max(costs) or cost_at(UNKNOWN_FAMILY_PRICE, usage)


@cache
def _family(model: str) -> "list[tuple[Provider, ModelInfo]]":
    """The listed models whose names begin with most of the same words, such as `claude` and `sonnet`."""
    from genai_prices.data_snapshot import get_snapshot

    def words(name: str) -> list[str]:
        return re.findall(r"[a-z]+", name.lower().rpartition("/")[2])

    listed = [(provider, other) for provider in get_snapshot().providers for other in provider.models]
    shared = [sum(takewhile(bool, map(str.__eq__, words(model), words(other.id)))) for _, other in listed]
    most = max(1, *shared)
    return [entry for entry, count in zip(listed, shared, strict=True) if count == most]


def _tokens(usage: Usage) -> "Tokens":
    import genai_prices

    counts = {"input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"}
    return genai_prices.Usage(**usage.model_dump(include=counts))


def window(endpoint: Endpoint, model: str) -> int | None:
    found = _look_up(endpoint, model, Usage())
    return found.model.context_window if found else None


def _look_up(endpoint: Endpoint, model: str, usage: Usage) -> "PriceCalculation | None":
    import genai_prices

    model = model.removeprefix("models/")

    try:
        tokens = _tokens(usage)
        if endpoint.provider.catalog:
            return genai_prices.calc_price(tokens, model, provider_id=endpoint.provider.catalog)
        if re.match(_HOSTED_ONLY, model):  # Whatever the address is, it leads to the model's maker.
            return genai_prices.calc_price(tokens, model)
        return genai_prices.calc_price(tokens, model, provider_api_url=endpoint.url)
    except (LookupError, ValueError):  # Not listed, or counts that do not add up
        return None
