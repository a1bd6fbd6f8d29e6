"""Asking the servers that imitate OpenAI for their window. Each tells it in its own place."""

import re
from typing import Any

from stepwell.models.endpoint import Endpoint
from stepwell.models.wire import Fetch, Json, count

_OLLAMA_DEFAULT = 4096


async def compatible_window(fetch: Fetch, endpoint: Endpoint, model: str) -> int | None:
    if endpoint.host == "api.openai.com":
        return None
    listed = _entries(await fetch(f"{endpoint.url}/models", None), "data")
    entry = next((entry for entry in listed if entry.get("id") == model), {})
    # vLLM; OpenRouter and Together; Groq; Mistral
    for field in ("max_model_len", "context_length", "context_window", "max_context_length"):
        if window := count(entry, field):
            return window
    if any(entry.get("owned_by") == "llamacpp" for entry in listed):
        return await llama_window(fetch, endpoint)
    if entry.get("owned_by") == "library":
        return await ollama_window(fetch, endpoint, model)
    return None


async def llama_window(fetch: Fetch, endpoint: Endpoint) -> int | None:
    """Ask llama.cpp for the window that it was started with, which is often less than the model allows."""
    properties = await fetch(f"{endpoint.url.removesuffix('/v1')}/props", None)
    return count(properties, "default_generation_settings", "n_ctx") or None


async def ollama_window(fetch: Fetch, endpoint: Endpoint, model: str) -> int | None:
    """Ask Ollama for the window. It truncates long prompts silently, so assume its default until the model loads."""
    root = endpoint.url.removesuffix("/v1")
    for loaded in _entries(await fetch(f"{root}/api/ps", None), "models"):
        if loaded.get("name") in (model, f"{model}:latest") and count(loaded, "context_length"):
            return count(loaded, "context_length")
    shown = await fetch(f"{root}/api/show", {"model": model})
    if not isinstance(shown, dict):
        return None
    if chosen := re.search(r"num_ctx\s+([1-9]\d{0,8})", str(shown.get("parameters"))):
        return int(chosen[1])
    facts = shown.get("model_info")
    names = [name for name in facts if name.endswith(".context_length")] if isinstance(facts, dict) else []
    trained = (count(facts, names[0]) if names else 0) or _OLLAMA_DEFAULT
    hosted = shown.get("remote_host") or endpoint.host == "ollama.com"
    return trained if hosted else min(trained, _OLLAMA_DEFAULT)


def _entries(answer: Any, key: str) -> list[Json]:
    entries = answer.get(key) if isinstance(answer, dict) else answer
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
