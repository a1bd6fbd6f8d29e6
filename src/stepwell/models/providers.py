"""What differs between providers, as data."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    prefix: str
    format: str
    """The module that speaks its wire format."""
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    default_model: str | None = None
    """What is used when the user names no model, and this provider's key is set."""
    needs_key: bool = True
    """Whether the server at `url` needs a key. One at any other address may do without."""
    catalog: str | None = None
    """Its id in genai-prices."""
    lacks: tuple[str, ...] = ()
    efforts: tuple[str, ...] | None = None
    """The values of `reasoning_effort`; `None` leaves that to the server."""


PROVIDERS = {
    provider.prefix: provider
    for provider in (
        Provider(
            "anthropic",
            "anthropic",
            "https://api.anthropic.com",
            "ANTHROPIC_BASE_URL",
            ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
            default_model="claude-sonnet-5-6",
            catalog="anthropic",
            lacks=("temperature", "top_p", "top_k"),
            efforts=("low", "medium", "high", "xhigh", "max"),
        ),
        Provider(
            "openai",
            "responses",
            "https://api.openai.com/v1",
            "OPENAI_BASE_URL",
            ("OPENAI_API_KEY",),
            default_model="gpt-6.2-sol",
            catalog="openai",
            lacks=("top_k", "stop"),
            efforts=("none", "minimal", "low", "medium", "high", "xhigh", "max"),
        ),
        Provider(
            "gemini",
            "gemini",
            "https://generativelanguage.googleapis.com",
            "GOOGLE_GEMINI_BASE_URL",
            ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
            default_model="gemini-3.8-flash",
            catalog="google",
            efforts=("minimal", "low", "medium", "high", "xhigh"),
        ),
        Provider(
            "openrouter",
            "chat",
            "https://openrouter.ai/api/v1",
            "OPENROUTER_BASE_URL",
            ("OPENROUTER_API_KEY",),
            default_model="openrouter/auto",
            catalog="openrouter",
        ),
        Provider("openai-chat", "chat", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
        Provider(
            "ollama",
            "chat",
            "http://localhost:11434/v1",
            "OLLAMA_BASE_URL",
            ("OLLAMA_API_KEY",),
            needs_key=False,
            lacks=("top_k", "tool_choice"),
        ),
    )
}


def configured_keys() -> tuple[str, ...]:
    """The values of all provider keys in the environment, for masking."""
    variables = (variable for provider in PROVIDERS.values() for variable in provider.key_variables)
    return tuple(dict.fromkeys(filter(None, map(setting, variables))))


def setting(variable: str) -> str:
    """A variable of the environment, without the line break that pasting tends to add."""
    return os.environ.get(variable, "").strip()
