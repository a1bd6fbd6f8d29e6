"""Chat Completions, as OpenAI and the many compatible servers speak it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from stepwell.messages import Image, Message, Usage
from stepwell.models.base import Request
from stepwell.models.faults import BAD_CALL, BadCall, Failure, reported
from stepwell.models.message_history import turns
from stepwell.models.windows import compatible_window, ollama_window
from stepwell.models.wire import (
    FILTERED,
    Decoder,
    Fetch,
    Format,
    Json,
    Stop,
    arguments_text,
    count,
    data_url,
    given,
    result_text,
)

_STOPS: dict[str, Stop] = {"length": "length", "model_length": "length", "content_filter": "refusal"}


class ChatDecoder(Decoder):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._slots: dict[int | None, int] = {}
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._extras: dict[int, Any] = {}
        self._refused = False

    def whole(self, body: Json) -> None:
        choice = body["choices"][0]
        message = choice["message"]
        calls = [{**call, "index": index} for index, call in enumerate(message.get("tool_calls") or ())]
        self.event({**body, "choices": [{**choice, "delta": {**message, "tool_calls": calls}}]})
        self.done()

    def event(self, event: Json) -> None:
        if event.get("object") == "error":
            raise reported(event)
        if usage := event.get("usage"):
            self.usage = self._usage(usage)
        for choice in (event.get("choices") or [])[:1]:
            if choice.get("error"):
                raise reported(choice["error"])
            self._delta(choice.get("delta") or {})
            if reason := choice.get("finish_reason"):
                if re.search(BAD_CALL, f"{reason} {choice.get('native_finish_reason')}".lower()):
                    raise BadCall(reason)
                self._finish(reason)

    def done(self) -> None:
        if self.stop is None:
            self._finish("stop")
        super().done()

    def _finish(self, reason: str) -> None:
        if reason in ("error", "abort", "insufficient_system_resource"):
            raise Failure(f"the server gave up on the reply ({reason})")
        self.stop = "refusal" if self._refused else _STOPS.get(reason, self.stop or "end")
        if reason == "content_filter" and not self._refused:
            self.refusal_reason = FILTERED

    def _delta(self, delta: Json) -> None:
        for field in ("reasoning_content", "reasoning"):
            if isinstance(text := delta.get(field), str) and text:
                self.add_reasoning(text)
                self._reasoning.setdefault(field, []).append(text)
                break
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        content = delta.get("content")
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        self.add_text(content)
        self.add_text(delta.get("refusal"))
        self._refused |= bool(delta.get("refusal"))
        for call in delta.get("tool_calls") or ():
            self._call(call)

    def _detail(self, detail: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if field and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            text = (last.get(field) or "") + (detail.get(field) or "")
            last.update({key: value for key, value in detail.items() if value}, **{field: text})
        else:
            self._details.append(dict(detail))

    def _call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        slot, id, name = piece.get("index"), piece.get("id"), function.get("name")
        index = self._slots.get(slot)
        if index is None or self._starts_another(index, id, name, function.get("arguments")):
            index = self._slots[slot] = self._slots[None] = self.begin_call(id, name)
        call = self.calls[index]
        call.id, call.name = call.id or str(id or ""), call.name or str(name or "")
        self.extend_call(index, function.get("arguments"))
        self.ends_in_call = True
        if extra := piece.get("extra_content"):  # Gemini's signature, through its compatible endpoint
            self._extras[index] = extra

    def _starts_another(self, index: int, id: str | None, name: str | None, arguments: object) -> bool:
        """Whether a piece begins a new call. Servers repeat or omit the index, omit ids, or change them per piece."""
        call = self.calls[index]
        if not name:
            return False
        if id and call.id and id != call.id:
            return True
        closed = bool(call.pieces) and call.pieces[-1].rstrip().endswith("}")
        opens = bool(arguments) or name != call.name or not id
        return bool(call.name) and opens and closed and call.parsed().malformed is None

    @staticmethod
    def _usage(usage: Json) -> Usage:
        cost = usage.get("cost")  # OpenRouter says what it charged.
        return Usage(
            input_tokens=count(usage, "prompt_tokens"),
            output_tokens=count(usage, "completion_tokens"),
            cache_read_tokens=count(usage, "prompt_tokens_details", "cached_tokens")
            or count(usage, "prompt_cache_hit_tokens"),
            cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens"),
            reasoning_tokens=count(usage, "completion_tokens_details", "reasoning_tokens"),
            cost=cost if isinstance(cost, int | float) and 0 <= cost < 1e6 else None,
        )

    def blocks(self, calls: int) -> list[Json]:
        fields: Json = {field: "".join(pieces) for field, pieces in self._reasoning.items()}
        if self._details:
            fields = {"reasoning_details": self._details}
        extras = [{"call": index, "extra": extra} for index, extra in self._extras.items() if index < calls]
        return [{"fields": fields}, *extras] if fields or extras else []


class Chat(Format):
    name = "chat"
    decoder = ChatDecoder
    valid_id = r"[!-~]{1,40}"
    quirks_by_error: ClassVar[Mapping[str, str]] = {
        "max_completion_tokens": r"max_completion_tokens",
        "no_stream_options": r"stream_options|include_usage",
    }

    def url(self, stream: bool) -> str:
        return f"{self.endpoint.url}/chat/completions"

    async def window(self, fetch: Fetch) -> int | None:
        if self.endpoint.provider.prefix == "ollama":
            return await ollama_window(fetch, self.endpoint, self.model)
        return await compatible_window(fetch, self.endpoint, self.model)

    def body(self, request: Request) -> Json:
        settings = request.settings
        system = [{"role": "system", "content": request.system}] if request.system else []
        messages = [message for turn in turns(request.messages) for message in _messages(turn)]
        body = given(
            model=self.model,
            messages=system + messages,
            stream=settings.stream,
            temperature=settings.temperature,
            top_p=settings.top_p,
            top_k=settings.top_k,
            stop=settings.stop or None,
        )
        if settings.stream and "no_stream_options" not in self.quirks:
            body["stream_options"] = {"include_usage": True}
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
            body |= given(tool_choice=_tool_choice(settings.tool_choice))
        return body | self._server_fields(request)

    def _server_fields(self, request: Request) -> Json:
        limit, effort = request.settings.max_tokens, request.settings.reasoning_effort
        if self.endpoint.provider.prefix == "openrouter":
            cached = request.cache_key and self.model.startswith("anthropic/")
            return given(
                max_tokens=limit,
                reasoning={"effort": effort} if effort else None,
                cache_control={"type": "ephemeral"} if cached else None,
            )
        if self.endpoint.host == "api.openai.com":
            key = request.cache_key
            return given(max_completion_tokens=limit, reasoning_effort=effort, prompt_cache_key=key)
        if "max_completion_tokens" in self.quirks:
            return given(max_completion_tokens=limit, reasoning_effort=effort)
        return given(max_tokens=limit, reasoning_effort=effort)


def _tool_choice(choice: str | None) -> Json | str | None:
    if choice in (None, "auto", "none", "required"):
        return choice
    return {"type": "function", "function": {"name": choice}}


def _messages(turn: list[Message]) -> Iterator[Json]:
    first = turn[0]
    if first.role == "assistant":
        yield _assistant(first)
    elif first.role == "user":
        yield _user(first.text, first.images)
    else:
        for result in turn:
            yield {"role": "tool", "tool_call_id": result.call_id, "content": result_text(result)}
        # A result holds only text, and nothing may come between the results of one reply.
        for result in turn:
            if result.images:
                yield _user(f"Images from the call {result.call_id}:", result.images)


def _user(text: str, images: tuple[Image, ...]) -> Json:
    if not images:
        return {"role": "user", "content": text}
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    parts += [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
    return {"role": "user", "content": parts}


def _assistant(message: Message) -> Json:
    calls: list[Json] = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": arguments_text(call)},
        }
        for call in message.calls
    ]
    sent = given(role="assistant", content=message.text, tool_calls=calls or None)
    for block in message.native.blocks if message.native else ():
        sent |= block.get("fields", {})
        if block.get("call") in range(len(calls)):
            calls[block["call"]]["extra_content"] = block["extra"]
    return sent
