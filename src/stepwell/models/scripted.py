"""A model that says what it is told to, for tests."""

import asyncio
import inspect
import json
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from stepwell.errors import ConfigError, ModelError
from stepwell.events import CallDelta, ModelDelta, TextDelta
from stepwell.messages import Message, ToolCall, Usage
from stepwell.models.base import Emit, Model, Reply, Request
from stepwell.models.message_history import with_unique_ids

Scripted = str | ToolCall | Sequence[ToolCall] | Message | Reply | BaseException | Callable[[Request], Any]

_CHARS_PER_TOKEN = 4
_TURN = threading.Lock()  # Not an attribute, which would keep the model from being pickled.


class ScriptedModel(Model):
    """Plays `replies` in order, or asks one function of the `Request` for each reply.

    A reply is a text, a `ToolCall` or a list of them, a `Message`, a `Reply`, an exception to raise, or a
    function (sync or async) of the request that gives one of these. `requests` keeps all that was asked.
    """

    def __init__(
        self,
        replies: Iterable[Scripted] | Callable[[Request], Any],
        *,
        name: str = "scripted",
        window: int | None = None,
    ) -> None:
        if isinstance(replies, str | ToolCall | Message | Reply):
            raise ConfigError("ScriptedModel takes a list of replies or a function; put the reply in a list.")
        self.name = name
        self.requests: list[Request] = []
        self._replies = replies if callable(replies) else list(replies)
        self._played = 0
        self._window = window

    def __repr__(self) -> str:
        return f"ScriptedModel(name={self.name!r})"

    async def window(self) -> int | None:
        return self._window

    async def generate(self, request: Request, emit: Emit) -> Reply:
        request = replace(request, messages=tuple(request.messages))
        self.requests.append(request)
        size = _request_tokens(request)
        if self._window is not None and size > self._window:
            raise ModelError(
                f"The request has {size} tokens, and the window of {self.name} holds {self._window}.",
                "overflow",
            )
        reply = await _as_reply(self._next(), request)
        calls = with_unique_ids(reply.message.calls, request.messages) if reply.message.calls else ()
        message = reply.message.model_copy(update={"calls": calls})
        await asyncio.sleep(0)  # Like any real request, it lets other tasks run and can be cancelled.
        for delta in _deltas(message):
            await emit(delta)
        usage = reply.usage
        if usage == Usage():
            usage = Usage(input_tokens=size, output_tokens=math.ceil(_chars(message) / _CHARS_PER_TOKEN))
        return replace(reply, message=message, usage=usage.model_copy(update={"requests": 1}))

    def _next(self) -> Scripted:
        if callable(self._replies):
            return self._replies
        with _TURN:
            if self._played == len(self._replies):
                raise ModelError(
                    f"The script of {self.name} ran out: it has {self._played} replies, and one more was "
                    "asked for. Add a reply, or see `.requests` for what was asked."
                )
            self._played += 1
            return self._replies[self._played - 1]


async def _as_reply(scripted: object, request: Request) -> Reply:
    if isinstance(scripted, type) and issubclass(scripted, BaseException):
        raise scripted
    match scripted:
        case BaseException():
            raise scripted
        case Reply():
            return scripted
        case Message():
            return Reply(scripted)
        case str():
            return Reply(Message(role="assistant", text=scripted))
        case ToolCall():
            return Reply(Message(role="assistant", calls=(scripted,)))
        case [*calls] if all(isinstance(call, ToolCall) for call in calls):
            return Reply(Message(role="assistant", calls=tuple(calls)))
    if callable(scripted):
        given = scripted(request)
        return await _as_reply(await given if inspect.isawaitable(given) else given, request)
    raise ModelError(
        f"A scripted reply cannot be a {type(scripted).__name__}. "
        "Give a str, ToolCall, list of ToolCall, Message, Reply, exception or function."
    )


def _deltas(message: Message) -> Iterator[ModelDelta]:
    for piece in _pieces(message.text):
        yield TextDelta(text=piece)
    for index, call in enumerate(message.calls):
        yield CallDelta(index=index, name=call.name)
        for piece in _pieces(_arguments(call)):
            yield CallDelta(index=index, name=call.name, text=piece)


def _pieces(text: str) -> list[str]:
    size = max(16, len(text) // 64)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _arguments(call: ToolCall) -> str:
    return call.malformed or json.dumps(call.arguments, ensure_ascii=False, default=repr)


def _chars(message: Message) -> int:
    return len(message.text) + sum(len(call.name) + len(_arguments(call)) for call in message.calls)


def _request_tokens(request: Request) -> int:
    tools = sum(len(tool.model_dump_json()) for tool in request.tools)
    return math.ceil((len(request.system) + tools + sum(map(_chars, request.messages))) / _CHARS_PER_TOKEN)
