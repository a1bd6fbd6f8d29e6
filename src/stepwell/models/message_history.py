"""Making a conversation valid for an API, whichever model wrote it.

What is done to a message depends only on the messages before it, so a request extends the last one.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from stepwell.messages import Message, ToolCall

NO_IMAGE = "[An image is left out here, because this model does not accept it.]"


def with_unique_ids(calls: Iterable[ToolCall], history: Sequence[Message]) -> tuple[ToolCall, ...]:
    """The calls of a new reply, with a fresh id for each whose own is empty or taken."""
    taken = {"", *(call.id for message in history for call in message.calls)}
    unique = []
    for call in calls:
        if call.id in taken:
            call = call.model_copy(update={"id": f"call_{secrets.token_hex(12)}"})
        taken.add(call.id)
        unique.append(call)
    return tuple(unique)


def portable(messages: Iterable[Message], valid_id: str) -> Iterator[Message]:
    """Drop blank messages, and give calls valid names and unique ids that match `valid_id`."""
    taken: set[str] = set()
    renamed: dict[str | None, list[str]] = {}
    for message in messages:
        blank = not (message.text.strip() or message.images or message.calls)
        if message.calls:
            calls = tuple(_portable_call(call, valid_id, taken) for call in message.calls)
            renamed = {}
            for old, new in zip(message.calls, calls, strict=True):
                renamed.setdefault(old.id, []).append(new.id)
            yield message.model_copy(update={"calls": calls})
        elif message.role == "tool":
            ids = renamed.get(message.call_id)
            text = "(no output)" if blank else message.text
            yield message.model_copy(update={"call_id": ids.pop(0) if ids else message.call_id, "text": text})
        elif not blank:
            yield message
        elif message.role == "user":
            yield Message(role="user", text="(empty)")


def _portable_call(call: ToolCall, valid_id: str, taken: set[str]) -> ToolCall:
    id = call.id
    if id in taken or not re.fullmatch(valid_id, id):
        id = "call_" + hashlib.sha256(f"{len(taken)} {id!a}".encode()).hexdigest()[:24]
    taken.add(id)
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", call.name)[:64] or "unnamed"
    return call.model_copy(update={"id": id, "name": name})


def turns(messages: Iterable[Message]) -> Iterator[list[Message]]:
    """Yield each message in a list of its own, and the tool results of one reply in one list."""
    for results, run in groupby(messages, lambda message: message.role == "tool"):
        if results:
            yield list(run)
        else:
            yield from ([message] for message in run)


def user_first(messages: Sequence[Message]) -> Sequence[Message]:
    """Start with a user message, for the APIs in which the model cannot speak first."""
    if messages and messages[0].role == "user":
        return messages
    return [Message(role="user", text="(The conversation begins.)"), *messages]


def alternating(messages: Iterable[Message]) -> list[Message]:
    """Joins neighbours of one role, for the chat templates that insist on it."""
    joined: list[Message] = []
    for message in user_first(list(messages)):
        if joined and joined[-1].role == message.role != "tool":
            last = joined.pop()
            text = "\n\n".join(filter(None, (last.text, message.text)))
            message = message.model_copy(update={"text": text, "images": last.images + message.images})
        joined.append(message)
    return joined
