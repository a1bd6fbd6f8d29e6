"""Anthropic's Messages API."""

from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import quote

from stepwell.messages import Message, ToolCall, Usage
from stepwell.models.base import Request
from stepwell.models.faults import Failure
from stepwell.models.message_history import turns, user_first
from stepwell.models.windows import llama_window
from stepwell.models.wire import Decoder, Fetch, Format, Json, Stop, count, encoded, given

VERSION = "2026-10-21"
DEFAULT_MAX_TOKENS = 32_000
"""The API wants a limit, and thinking counts towards it."""

_CACHED = {"cache_control": {"type": "ephemeral"}}
_THINKING = ("thinking", "redacted_thinking")
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",  # Unfinished as well, and the loop asks for the rest.
    "refusal": "refusal",
}


class AnthropicDecoder(Decoder):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._call_at: dict[int, int] = {}
        self._counts: Json = {}
        self._reason: str | None = None

    def whole(self, body: Json) -> None:
        for index, block in enumerate(body["content"]):
            self._start(index, block)
        self._count(body.get("usage"))
        self._note_stop(body)
        self._end()

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "message_delta":
                self._count(event.get("usage"))
                self._note_stop(event["delta"])
            case "message_stop":
                self._end()

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        self.ends_in_call = block["type"] == "tool_use"
        match block["type"]:
            case "text":
                self.add_text(block.get("text"))
            case "thinking":
                self.add_reasoning(block.get("thinking"))
            case "tool_use":
                self._call_at[index] = self.begin_call(block.get("id"), block.get("name"))
                self.extend_call(self._call_at[index], block.get("input") or None)

    def _extend(self, index: int, delta: Json) -> None:
        match delta.get("type"):
            case "text_delta":
                self.add_text(delta["text"])
                self._pieces.setdefault((index, "text"), []).append(delta["text"])
            case "thinking_delta":
                self.add_reasoning(delta["thinking"])
                self._pieces.setdefault((index, "thinking"), []).append(delta["thinking"])
            case "signature_delta":
                self._blocks[index]["signature"] = delta["signature"]
            case "input_json_delta" if index in self._call_at:
                self.extend_call(self._call_at[index], delta["partial_json"])

    def _count(self, usage: Json | None) -> None:
        """Counts are cumulative, and `input_tokens` leaves out what the cache took or gave."""
        self._counts |= given(**(usage or {}))
        read = count(self._counts, "cache_read_input_tokens")
        written = count(self._counts, "cache_creation_input_tokens")
        self.usage = Usage(
            input_tokens=count(self._counts, "input_tokens") + read + written,
            output_tokens=count(self._counts, "output_tokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=count(self._counts, "output_tokens_details", "thinking_tokens"),
        )

    def _note_stop(self, fields: Json) -> None:
        self._reason = fields.get("stop_reason") or self._reason
        details = fields.get("stop_details") or {}
        self.refusal_reason = details.get("explanation") or details.get("category") or self.refusal_reason

    def _end(self) -> None:
        if self._reason == "schema_enforcement_failed":
            raise Failure("the server could not hold the reply to its schema")
        self.stop = _STOPS.get(self._reason or "", "end")
        self.closed = True

    def blocks(self, calls: int) -> list[Json]:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, field), pieces in self._pieces.items():
            blocks[index][field] = (blocks[index].get(field) or "") + "".join(pieces)
        for index, number in self._call_at.items():
            if number < calls:
                blocks[index]["input"] = self.calls[number].parsed().arguments
            else:
                del blocks[index]
        # Thinking that was cut off has no signature, and would be rejected.
        kept = [b for b in blocks.values() if b["type"] != "thinking" or b.get("signature") or self.stop == "end"]
        return kept if any(block["type"] not in ("text", "tool_use") for block in kept) else []


class Anthropic(Format):
    name = "anthropic"
    decoder = AnthropicDecoder
    quirks_by_error: ClassVar[Mapping[str, str]] = {
        "binds_thinking": r"bound to a different conversation",
        "no_eager_input": r"eager_input_streaming",
    }

    def url(self, stream: bool) -> str:
        return f"{self._root}/v1/messages"

    @property
    def _root(self) -> str:
        return self.endpoint.url.removesuffix("/v1")

    def headers(self) -> dict[str, str]:
        headers = {**super().headers(), "anthropic-version": VERSION}
        if "binds_thinking" in self.quirks:
            headers["anthropic-beta"] = "thinking-binding-controls-2026-08-01"
        return headers

    async def window(self, fetch: Fetch) -> int | None:
        model = await fetch(f"{self._root}/v1/models/{quote(self.model, safe='')}", None)
        if (window := count(model, "max_input_tokens")) or self.endpoint.official:
            return window or None
        return await llama_window(fetch, self.endpoint)

    def body(self, request: Request) -> Json:
        settings = request.settings
        system = [{"type": "text", "text": request.system}] if request.system.strip() else []
        messages = [_message(turn) for turn in turns(user_first(request.messages))]
        if request.cache_key or len(messages) > 1:  # Writing costs extra, which a lone query never earns back.
            _mark_for_cache(system, messages)
        body = given(
            model=self.model,
            max_tokens=settings.max_tokens or DEFAULT_MAX_TOKENS,
            system=system or None,
            messages=messages,
            stream=settings.stream,
            stop_sequences=settings.stop or None,
        )
        return body | self._tools(request) | self._thinking(settings.reasoning_effort)

    def _tools(self, request: Request) -> Json:
        if not request.tools:
            return {}
        eager = True if request.settings.stream and "no_eager_input" not in self.quirks else None
        tools = [
            given(
                name=tool.name,
                description=tool.description or None,
                input_schema=tool.parameters,
                eager_input_streaming=eager,
            )
            for tool in request.tools
        ]
        return given(tools=tools, tool_choice=_tool_choice(request.settings.tool_choice))

    def _thinking(self, effort: str | None) -> Json:
        thinking: Json = {"display": "summarized"} if effort else {}
        if "binds_thinking" in self.quirks:  # The prefix has changed, as it does in a compaction.
            thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        return given(
            thinking={"type": "adaptive", **thinking} if thinking else None,
            output_config={"effort": effort} if effort else None,
        )


def _tool_choice(choice: str | None) -> Json | None:
    if choice in ("auto", "none", "required"):
        return {"type": "any" if choice == "required" else choice}
    return {"type": "tool", "name": choice} if choice else None


def _mark_for_cache(system: list[Json], messages: list[Json]) -> None:
    """Put breakpoints after the system prompt, the last request and this one: the server looks 20 blocks back."""
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    ends = {len(messages) - 1, *(index - 1 for index in replies[-1:])}
    for blocks in (system, *(messages[end]["content"] for end in ends)):
        if blocks and blocks[-1]["type"] not in _THINKING:
            blocks[-1] = blocks[-1] | _CACHED


def _message(turn: list[Message]) -> Json:
    first = turn[0]
    if first.role == "assistant":
        return {"role": "assistant", "content": _assistant(first)}
    if first.role == "user":
        return {"role": "user", "content": _content(first)}
    return {"role": "user", "content": [_result(message) for message in turn]}


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _content(message: Message) -> list[Json]:
    sources = ({"type": "base64", "media_type": i.media_type, "data": encoded(i)} for i in message.images)
    return _text(message.text) + [{"type": "image", "source": source} for source in sources]


def _result(message: Message) -> Json:
    return given(
        type="tool_result",
        tool_use_id=message.call_id,
        content=_content(message),
        is_error=message.is_error or None,
    )


def _tool_use(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}


def _assistant(message: Message) -> list[Json]:
    blocks = message.native.blocks if message.native else []
    text = "".join(block.get("text") or "" for block in blocks if block["type"] == "text")
    if text != message.text or sum(block["type"] == "tool_use" for block in blocks) != len(message.calls):
        # Another model wrote it, or it was edited since.
        thinking = [block for block in blocks if block["type"] in _THINKING]
        return thinking + _text(message.text) + [_tool_use(call) for call in message.calls]
    calls = iter(message.calls)
    return [
        block | _tool_use(next(calls)) if block["type"] == "tool_use" else block
        for block in blocks
        if block["type"] != "text" or (block.get("text") or "").strip()
    ]
