"""Making messages from elsewhere into a conversation that every provider accepts."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from stepwell.errors import ConfigError
from stepwell.messages import Message, ToolCall
from stepwell.models.message_history import alternating
from stepwell.prompt.render import paragraphs

_NO_RESULT = "No result was recorded for this call."


def system_text(messages: Iterable[Message | Mapping[str, Any]]) -> str:
    return paragraphs(*(_text(message) for message in messages if _is_system(message)))


def repair(messages: Iterable[Message | Mapping[str, Any]]) -> list[Message]:
    """Takes `Message`s, or dicts in that shape or in that of Chat Completions. System messages are left out."""
    parsed = [_parse(message, at) for at, message in enumerate(messages) if not _is_system(message)]
    repaired = list(_with_results(parsed))
    if repaired and repaired[0].role != "user":
        repaired.insert(0, Message(role="user", text="(The start of this conversation was not kept.)"))
    return alternating(repaired) if repaired else []


def _with_results(messages: list[Message]) -> Iterator[Message]:
    """Each call is followed by its first result, wherever that stood; all other results are dropped."""
    results: dict[tuple[int, str], Message] = {}
    asked_in: dict[str, int] = {}
    for at, message in enumerate(messages):
        asked_in.update((call.id, at) for call in message.calls)
        if message.role == "tool" and message.call_id in asked_in:
            results.setdefault((asked_in[message.call_id], message.call_id), message)
    used: set[str] = set()
    for at, message in enumerate(messages):
        calls = {call.id: call for call in message.calls} if message.role == "assistant" else {}
        if message.role == "tool" or not (message.text.strip() or message.images or calls):
            continue
        ids = {old: f"{old}_{at}" if old in used or not old else old for old in calls}
        used.update(ids.values())
        renamed = tuple(call.model_copy(update={"id": ids[old]}) for old, call in calls.items())
        yield message.model_copy(update={"calls": renamed, "native": None})
        for old, call in calls.items():
            result = results.get((at, old)) or Message(role="tool", text=_NO_RESULT, is_error=True)
            yield result.model_copy(update={"call_id": ids[old], "name": call.name, "calls": ()})


def _is_system(message: object) -> bool:
    return isinstance(message, Mapping) and message.get("role") in ("system", "developer")


def _parse(message: Any, at: int) -> Message:
    if isinstance(message, Message):
        return message
    try:
        return Message(
            role=message["role"],
            text=_text(message),
            images=message.get("images", ()),
            calls=message.get("calls") or tuple(map(_call, message.get("tool_calls") or ())),
            call_id=message.get("call_id") or message.get("tool_call_id"),
            is_error=message.get("is_error", False),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        why = " ".join(str(error).split())[:200]
        raise ConfigError(f"message {at} is neither a Message nor a Chat Completions message: {why}") from error


def _text(message: Any) -> str:
    content = message.get("text") or message.get("content") or ""
    if isinstance(content, str):
        return content
    if others := [part.get("type") for part in content if "text" not in part]:
        raise ConfigError(f"a part of type {others[0]!r} cannot be imported; pass a Message instead")
    return paragraphs(*(part["text"] for part in content))


def _call(call: Mapping[str, Any]) -> ToolCall:
    name, arguments = call["function"]["name"], call["function"].get("arguments") or "{}"
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
        return ToolCall(id=call.get("id") or "", name=name, arguments=parsed)
    except ValueError:
        return ToolCall(id=call.get("id") or "", name=name, malformed=str(arguments))
