"""A model behind an HTTP API: one attempt at one reply, in any of the wire formats."""

import asyncio
import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any

from stepwell.errors import ConfigError, ModelError
from stepwell.messages import Message, Native, ToolSpec, Usage
from stepwell.models import catalog
from stepwell.models.anthropic import Anthropic
from stepwell.models.base import Emit, Model, Reply, Request
from stepwell.models.chat import Chat
from stepwell.models.endpoint import Endpoint
from stepwell.models.faults import BadCall, Failure
from stepwell.models.gemini import Gemini
from stepwell.models.message_history import NO_IMAGE, alternating, portable
from stepwell.models.responses import Responses
from stepwell.models.support import problems
from stepwell.models.wire import Decoder, Format, Json, storable
from stepwell.schema.settings import ModelSettings

logger = logging.getLogger(__name__)

FORMATS: dict[str, type[Format]] = {format.name: format for format in (Chat, Responses, Anthropic, Gemini)}
PROBE_SECONDS = 3.0
_MOST_PARTS = 8

_ABOUT_ROLES = r"roles must alternate|must alternate between|successive user"
_ABOUT_IMAGES = r"image|vision|multi-?modal|mmproj"
_ABOUT_REASONING = r"signature|encrypted.content|reasoning|thinking.{0,3} block"


@dataclass(frozen=True)
class _Workarounds:
    """Changes to requests that a server has called for. One is kept only if it made a request succeed."""

    quirks: frozenset[str] = frozenset()
    refused: frozenset[int] = frozenset()
    """Hashes of the images and reasoning to leave out. New ones are still tried."""

    def __or__(self, other: "_Workarounds") -> "_Workarounds":
        return _Workarounds(self.quirks | other.quirks, self.refused | other.refused)


class RemoteModel(Model):
    """A model behind an HTTP API. It holds no connection, so event loops and threads can share it."""

    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self.name = f"{endpoint.provider.prefix}:{model}"
        self.secrets: tuple[str, ...] = endpoint.secrets
        self.caches_prompts = endpoint.official and not endpoint.loopback
        self._endpoint = endpoint
        self._model = model
        self._format = FORMATS[endpoint.provider.format](endpoint, model)
        self._workarounds = _Workarounds()
        self._answered = False
        self._server_errors = 0
        self._windows: dict[bool, int | None] = {}

    def __repr__(self) -> str:
        return f"<model {self.name} at {self._endpoint.url}>"

    def check(self, settings: ModelSettings, tools: Sequence[ToolSpec] = ()) -> None:
        found = [self._endpoint.key_problem(), *problems(self._endpoint, self._model, settings, tools)]
        if any(found):
            raise ConfigError(f"{self.name}: {' '.join(filter(None, found))}")

    def varied(self, settings: ModelSettings, level: int) -> ModelSettings:
        # Hosted models sample by default, and many reject a temperature, also behind a gateway.
        hosted = self._format.name != "chat" or self.caches_prompts or catalog.is_hosted_only(self._model)
        return settings if hosted and settings.temperature is None else super().varied(settings, level)

    async def window(self) -> int | None:
        # Asked once more after the first reply: till then the server may be down, or the model not loaded.
        answered = self._answered
        if answered not in self._windows:
            self._windows[answered] = await self._find_window()
        return self._windows[answered]

    async def _find_window(self) -> int | None:
        from stepwell.models import transport

        async def fetch(url: str, body: Json | None) -> Any:
            return await transport.fetch(self._endpoint, url, self._format.headers(), body)

        window = None
        if not self._endpoint.key_problem():
            with suppress(TimeoutError):
                window = await asyncio.wait_for(self._format.window(fetch), PROBE_SECONDS)
        window = window or self._windows.get(False)
        if window is None and catalog.may_list(self._endpoint, self._model):
            return await asyncio.to_thread(catalog.window, self._endpoint, self._model)
        return window

    async def generate(self, request: Request, emit: Emit) -> Reply:
        if problem := self._endpoint.key_problem():
            raise ModelError(f"{self.name}: {problem}", "auth")
        workarounds = self._workarounds
        while True:
            decoder = self._format.decoder(request)
            try:
                reply = await self._attempt(request, workarounds, decoder, emit)
                break
            except BadCall:
                said = Message(role="assistant", text=storable("".join(decoder.text)))
                reply = Reply(said, usage=decoder.usage.model_copy(update={"requests": 1}), bad_call=True)
                break
            except Failure as failure:
                error = failure.as_error(self.name, self._endpoint)
                self._server_errors = self._server_errors + 1 if failure.status == 500 else 0
                workaround = None if decoder.has_output else self._next_workaround(failure, request, workarounds)
            if workaround is None:
                raise error
            logger.info("Sending the request again in a plainer form. %s", error)
            workarounds |= workaround
        self._workarounds |= workarounds
        self._answered, self._server_errors = True, 0
        return replace(reply, usage=await self.priced(reply.usage))

    async def _attempt(self, request: Request, workarounds: _Workarounds, decoder: Decoder, emit: Emit) -> Reply:
        from stepwell.models import transport

        format = replace(self._format, quirks=workarounds.quirks)
        body = format.body(replace(request, messages=self._messages(request, workarounds)))
        url = format.url(request.settings.stream)
        for _ in range(_MOST_PARTS):
            answer = transport.exchange(self._endpoint, url, format.headers(), body)
            async with aclosing(answer):
                async for data in answer:
                    for delta in decoder.read(data, whole=isinstance(data, transport.Body)):
                        await emit(delta)
                    if decoder.closed:
                        break
            if (more := decoder.continuation()) is None:
                break
            body |= more
        else:
            decoder.stop = "length"
        return decoder.reply(format.name, self._model)

    def _messages(self, request: Request, workarounds: _Workarounds) -> list[Message]:
        messages = (self._acceptable(message, workarounds.refused) for message in request.messages)
        valid = portable(messages, self._format.valid_id)
        return alternating(valid) if "alternating" in workarounds.quirks else list(valid)

    def _acceptable(self, message: Message, refused: frozenset[int]) -> Message:
        native = message.native
        if native and (not self._owns(native) or (refused and _hash(native) in refused)):
            message = message.model_copy(update={"native": None})
        images = tuple(image for image in message.images if hash(image.data) not in refused)
        if missing := len(message.images) - len(images):
            text = "\n".join(filter(None, [message.text, *[NO_IMAGE] * missing]))
            message = message.model_copy(update={"text": text, "images": images})
        return message

    def _owns(self, native: Native) -> bool:
        return (native.format, native.model) == (self._format.name, self._model)

    def _next_workaround(self, failure: Failure, request: Request, known: _Workarounds) -> _Workarounds | None:
        """Find an untried workaround. Without one, a rejected part of the history would fail every later request."""
        # llama.cpp rejects with a 500.
        if failure.fault != "request" and (failure.fault, failure.status) != ("unavailable", 500):
            return None
        return next((new for new in self._candidates(failure, request) if known | new != known), None)

    def _candidates(self, failure: Failure, request: Request) -> Iterator[_Workarounds]:
        said = str(failure).lower()
        for quirk, pattern in {**self._format.quirks_by_error, "alternating": _ABOUT_ROLES}.items():
            if re.search(pattern, said):
                yield _Workarounds(quirks=frozenset({quirk}))
        if failure.fault == "request" and re.search(_ABOUT_REASONING, said):
            natives = (message.native for message in request.messages if message.native)
            yield _Workarounds(refused=frozenset(map(_hash, filter(self._owns, natives))))
        # A server that knows only text may just say that content must be a string, or crash each time.
        keeps_failing = self._server_errors > 1 and (self._endpoint.loopback or not self._endpoint.official)
        if failure.status in (400, 415, 422) or keeps_failing or re.search(_ABOUT_IMAGES, said):
            images = (image for message in request.messages for image in message.images)
            yield _Workarounds(refused=frozenset(hash(image.data) for image in images))

    async def priced(self, usage: Usage) -> Usage:
        if usage.cost is not None or not usage.tokens or not catalog.may_list(self._endpoint, self._model):
            return usage
        cost = await asyncio.to_thread(catalog.cost, self._endpoint, self._model, usage)
        return usage.model_copy(update={"cost": cost})


def _hash(native: Native) -> int:
    return hash(json.dumps(native.blocks))
