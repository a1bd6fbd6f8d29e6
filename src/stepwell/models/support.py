"""Which settings a model takes, so that a wrong one is reported before the first request."""

import re
from collections.abc import Iterator, Sequence

from stepwell.messages import ToolSpec
from stepwell.models.endpoint import Endpoint
from stepwell.models.providers import PROVIDERS
from stepwell.schema.settings import ModelSettings

# What OpenAI's own server rejects, by the pattern of a model's name.
_OPENAI_LACKS = {r"": "top_k", r"gpt-6\.3-astra|gpt-6-luna|o3|o4": "stop"}
_REASONS_BY_DEFAULT = r"o\d|gpt-5(-mini|-nano|-\d|$)|gpt-5\S*-pro|gpt-5\.[5-9]|gpt-[6-9]"
# The efforts that a model lacks among those of its provider. The first pattern that matches its name applies.
_LACKS_EFFORTS = {
    r"gpt-5-pro": ("none", "minimal", "low", "medium", "xhigh", "max"),
    r"gpt-5\.\d-pro": ("none", "minimal", "low"),
    r"gpt-5(-mini|-nano|-\d|$)": ("none", "xhigh", "max"),
    r"gpt-5\.1(-\d|$)": ("minimal", "xhigh", "max"),
    r"gpt-5\.\d|gpt-6-sol|gpt-6(\.\d)?-(luna|terra)": ("minimal",),
    r"o\d|gpt-6": ("none", "minimal"),
    r"gemini-(3\.[7-9]|3\.\d-pro|4)": ("minimal",),
}
_ALWAYS_THINKS = r"claude-((sonnet|opus)-5-[5-9]|(fable|mythos)-5-[1-9])\b"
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
    efforts = _efforts(endpoint, model)
    if effort is not None and efforts and effort not in efforts:
        yield f"It has no reasoning_effort {effort!r}; use one of {', '.join(efforts)}."
    choices = ["auto", "none", *(["required"] if tools else []), *(tool.name for tool in tools)]
    if choice is not None and choice not in choices:
        yield f"With these tools, tool_choice cannot be {choice!r}; use one of {', '.join(choices)}."
    elif provider.format == "anthropic" and choice not in (None, "auto", "none"):
        if re.match(_ALWAYS_THINKS, model):
            yield "It always reasons, so it cannot be forced to call a tool; unset tool_choice."
        elif effort:
            yield "It cannot be forced to call a tool while it reasons; unset tool_choice or reasoning_effort."


def _efforts(endpoint: Endpoint, model: str) -> list[str]:
    """The values of `reasoning_effort` that the model takes; empty where that is left to the server."""
    provider = PROVIDERS["openai"] if endpoint.host == "api.openai.com" else endpoint.provider
    lacking = next((levels for pattern, levels in _LACKS_EFFORTS.items() if re.match(pattern, model)), ())
    return [level for level in provider.efforts or () if level not in lacking]


def _while_reasoning(
    endpoint: Endpoint, model: str, settings: ModelSettings, tools: Sequence[ToolSpec]
) -> Iterator[str]:
    effort = settings.reasoning_effort
    can_stop = "none" in _efforts(endpoint, model)
    if (effort == "none" and can_stop) or not (effort or re.match(_REASONS_BY_DEFAULT, model)):
        return
    if settings.temperature is not None or settings.top_p is not None:
        if can_stop:
            yield "It takes no temperature or top_p while it reasons; unset them, or set reasoning_effort='none'."
        else:
            yield "It always reasons, so it takes no temperature or top_p; unset them."
    if tools and endpoint.provider.format == "chat" and re.match(_NO_TOOLS_WHILE_REASONING_IN_CHAT, model):
        yield f"Chat Completions gives it no tools while it reasons; use openai:{model}."
