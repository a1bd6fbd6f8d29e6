"""Which settings a model takes, so that a wrong one is reported before the first request."""

import re
from collections.abc import Iterator, Sequence

from stepwell.messages import ToolSpec
from stepwell.models.endpoint import Endpoint
from stepwell.schema.settings import ModelSettings

# What OpenAI's own server rejects, by the pattern of a model's name.
_OPENAI_LACKS = {r"": "top_k", r"gpt-6\.3-astra|gpt-6-luna|o3|o4": "stop"}
_REASONS_BY_DEFAULT = r"o\d|gpt-5(-mini|-nano|-\d|$)|gpt-[6-9]"
_NO_TOOLS_WHILE_REASONING_IN_CHAT = r"gpt-5\.[4-9]|gpt-[6-9]"


def problems(endpoint: Endpoint, model: str, settings: ModelSettings, tools: Sequence[ToolSpec]) -> Iterator[str]:
    """A sentence or two for each setting that the model would reject or ignore."""
    provider, effort, choice = endpoint.provider, settings.reasoning_effort, settings.tool_choice
    lacks = list(provider.lacks)
    if endpoint.host == "api.openai.com":
        lacks += [name for pattern, name in _OPENAI_LACKS.items() if re.match(pattern, model)]
        yield from _while_reasoning(endpoint, model, settings, tools)
    if choice == "auto":
        lacks = [name for name in lacks if name != "tool_choice"]
    if unsupported := [name for name in dict.fromkeys(lacks) if getattr(settings, name) not in (None, ())]:
        yield f"It does not take {' or '.join(unsupported)}; leave that unset."
    efforts = provider.efforts
    if efforts and model.startswith("gemini-4"):
        efforts = tuple(level for level in efforts if level != "minimal")
    if effort is not None and efforts and effort not in efforts:
        yield f"It has no reasoning_effort {effort!r}; use one of {', '.join(efforts)}."
    choices = ["auto", "none", *(["required"] if tools else []), *(tool.name for tool in tools)]
    if choice is not None and choice not in choices:
        yield f"With these tools, tool_choice cannot be {choice!r}; use one of {', '.join(choices)}."
    elif provider.format == "anthropic" and effort and choice not in (None, "auto", "none"):
        yield "It cannot be forced to call a tool while it reasons; unset tool_choice or reasoning_effort."


def _while_reasoning(
    endpoint: Endpoint, model: str, settings: ModelSettings, tools: Sequence[ToolSpec]
) -> Iterator[str]:
    effort = settings.reasoning_effort
    if effort == "none" or not (effort or re.match(_REASONS_BY_DEFAULT, model)):
        return
    if settings.temperature is not None or settings.top_p is not None:
        yield "It takes no temperature or top_p while it reasons; unset them, or set reasoning_effort='none'."
    if tools and endpoint.provider.format == "chat" and re.match(_NO_TOOLS_WHILE_REASONING_IN_CHAT, model):
        yield f"Chat Completions gives it no tools while it reasons; use openai:{model}."
