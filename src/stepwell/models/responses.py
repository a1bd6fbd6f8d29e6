"""OpenAI's Responses API, with nothing stored on the server."""

import json
from collections.abc import Iterator

from stepwell.messages import Message, ToolCall, Usage
from stepwell.models.base import Request
from stepwell.models.faults import Failure, reported
from stepwell.models.windows import compatible_window
from stepwell.models.wire import (
    FILTERED,
    Decoder,
    Fetch,
    Format,
    Json,
    RawCall,
    arguments_text,
    count,
    data_url,
    given,
    result_text,
)

_BETWEEN_MESSAGES = "\n\n"


class ResponsesDecoder(Decoder):
    """Builds the reply from finished items, since only those hold all of the reasoning. Deltas are for display."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._items: list[Json] = []
        self._call_of: dict[str | None, int] = {}
        self._thought = False

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self.add_text(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.add_reasoning(event["delta"])
                self._thought = True
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                item = event["item"]
                self._call_of[item.get("id")] = self.begin_call(item.get("call_id"), item.get("name"))
            case "response.output_item.added" if event["item"]["type"] == "message" and self.text:
                self.add_text(_BETWEEN_MESSAGES)
            case "response.function_call_arguments.delta" if self.calls:
                self.extend_call(self._call_of.get(event.get("item_id"), len(self.calls) - 1), event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.whole({"status": event["type"].removeprefix("response."), **event["response"]})
            case "error":
                raise reported(event)

    def whole(self, body: Json) -> None:
        status = body.get("status", "completed")
        if body.get("error"):
            raise reported(body["error"])
        if status not in ("completed", "incomplete"):
            raise Failure(f"the reply ended as {status}")
        output = (body.get("output") or []) if self._items or self.has_output else body["output"]
        if len(output) > len(self._items):  # The item that a limit cut off may never have been `done`.
            self._items = output
        self._adopt_items()
        self.usage = _usage(body.get("usage") or {})
        reason = (body.get("incomplete_details") or {}).get("reason")
        limit = self.request.settings.max_tokens
        if any(part["type"] == "refusal" for part in _parts(self._items)):
            self.stop = "refusal"
        elif reason == "content_filter":
            self.stop, self.refusal_reason = "refusal", FILTERED
        elif status == "incomplete" or (limit and self.usage.output_tokens >= limit):
            self.stop = "length"  # llama.cpp calls a reply `completed` even when it cut it off.
        else:
            self.stop = "end"
        self.closed = True

    def _adopt_items(self) -> None:
        """Show what no delta has shown, then let the items stand in for the deltas."""
        for item in self._items:
            if item["type"] == "reasoning" and not self._thought:
                for part in item.get("summary") or item.get("content") or ():
                    self.add_reasoning(part.get("text"))
        text, shown = _text(self._items), "".join(self.text)
        if text.startswith(shown):
            self.add_text(text[len(shown) :])
        self.text = [text or shown]
        items = [item for item in self._items if item["type"] == "function_call"]
        for index, item in enumerate(items):
            if index == len(self.calls):
                self.begin_call(item.get("call_id"), item.get("name"))
            arguments = item.get("arguments") or ""
            arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
            if not self.calls[index].pieces:
                self.extend_call(index, arguments)
            self.calls[index] = RawCall(item.get("call_id") or "", item["name"], [arguments])
        last = self._items[-1]["type"] if self._items else None
        self.ends_in_call = last == "function_call" or len(self.calls) > len(items)

    def blocks(self, calls: int) -> list[Json]:
        dropped = [item for item in self._items if item["type"] == "function_call"][calls:]
        items = [item for item in self._items if not any(item is other for other in dropped)]
        while items and items[-1]["type"] == "reasoning":  # It is rejected without the item that it led to.
            items.pop()
        return items if any(item["type"] == "reasoning" or item.get("phase") for item in items) else []


def _usage(usage: Json) -> Usage:
    return Usage(
        input_tokens=count(usage, "input_tokens"),
        output_tokens=count(usage, "output_tokens"),
        cache_read_tokens=count(usage, "input_tokens_details", "cached_tokens"),
        cache_write_tokens=count(usage, "input_tokens_details", "cache_write_tokens"),
        reasoning_tokens=count(usage, "output_tokens_details", "reasoning_tokens"),
    )


def _parts(items: list[Json]) -> Iterator[Json]:
    return (part for item in items if item["type"] == "message" for part in item.get("content") or ())


def _text(items: list[Json]) -> str:
    """Join a reply's messages, such as its commentary and its final answer. One that is repeated counts once."""
    texts = ("".join(part.get("text") or part.get("refusal") or "" for part in _parts([item])) for item in items)
    return _BETWEEN_MESSAGES.join({text.strip(): text for text in texts if text}.values())


class Responses(Format):
    name = "responses"
    decoder = ResponsesDecoder

    def url(self, stream: bool) -> str:
        return f"{self.endpoint.url}/responses"

    async def window(self, fetch: Fetch) -> int | None:
        return await compatible_window(fetch, self.endpoint, self.model)

    def body(self, request: Request) -> Json:
        settings = request.settings
        body = given(
            model=self.model,
            instructions=request.system or None,
            input=[item for message in request.messages for item in _items(message)],
            store=False,
            stream=settings.stream,
            max_output_tokens=settings.max_tokens,
            temperature=settings.temperature,
            top_p=settings.top_p,
            reasoning={"effort": settings.reasoning_effort} if settings.reasoning_effort else None,
            prompt_cache_key=request.cache_key,
        )
        if request.tools:
            # Strict mode would make every optional argument required.
            body["tools"] = [{"type": "function", **t.model_dump(), "strict": False} for t in request.tools]
            body |= given(tool_choice=_tool_choice(settings.tool_choice))
        return body


def _tool_choice(choice: str | None) -> Json | str | None:
    return choice if choice in (None, "auto", "none", "required") else {"type": "function", "name": choice}


def _items(message: Message) -> list[Json]:
    if message.role == "assistant":
        return _assistant(message)
    if message.role == "user":
        return [{"type": "message", "role": "user", "content": _content(message.text, message)}]
    output = _content(result_text(message), message)
    return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]


def _content(text: str, message: Message) -> str | list[Json]:
    if not message.images:
        return text
    images = [{"type": "input_image", "image_url": data_url(i), "detail": "auto"} for i in message.images]
    return [{"type": "input_text", "text": text}, *images] if text else images


def _function_call(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments_text(call)}


def _assistant(message: Message) -> list[Json]:
    items = message.native.blocks if message.native else []
    if _text(items) != message.text or sum(i["type"] == "function_call" for i in items) != len(message.calls):
        # Another model wrote it, or it was edited since.
        said = [{"type": "message", "role": "assistant", "content": message.text}] if message.text else []
        return [*said, *map(_function_call, message.calls)]
    calls = iter(message.calls)
    return [_own_call(item, next(calls)) if item["type"] == "function_call" else item for item in items]


def _own_call(item: Json, call: ToolCall) -> Json:
    """The item as it came, but for an id that had to change and arguments that cannot go back."""
    try:
        verbatim = json.loads(item["arguments"]) == call.arguments
    except (LookupError, TypeError, ValueError, RecursionError):
        verbatim = False
    return item | _function_call(call) | ({"arguments": item["arguments"]} if verbatim else {})
