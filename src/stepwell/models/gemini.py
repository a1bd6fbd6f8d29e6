"""Gemini's generateContent API."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from stepwell.messages import Message, ToolCall, Usage
from stepwell.models.base import Request
from stepwell.models.faults import BAD_CALL, BadCall, Failure
from stepwell.models.message_history import turns, user_first
from stepwell.models.wire import Decoder, Fetch, Format, Json, count, encoded, given

UNSIGNED = "skip_thought_signature_validator"
"""Google's stand-in for the signature of a call that another model made."""

_REFUSALS = r"(IMAGE_)?(SAFETY|RECITATION|PROHIBITED_CONTENT)|BLOCKLIST|SPII|LANGUAGE|ESCALATION|MODEL_ARMOR"


class GeminiDecoder(Decoder):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._parts: list[Json] = []
        self._token: str | None = None
        self._paused = False
        self._earlier = Usage()

    def whole(self, body: Json) -> None:
        self.event(body)

    def event(self, event: Json) -> None:
        if usage := event.get("usageMetadata"):
            self.usage = self._earlier + _usage(usage)
        if (feedback := event.get("promptFeedback") or {}).get("blockReason"):
            self.stop, self.refusal_reason = "refusal", feedback.get("blockReasonMessage") or feedback["blockReason"]
        for candidate in (event.get("candidates") or [])[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._part(part)
            self._token = candidate.get("continuationToken") or self._token
            if reason := candidate.get("finishReason"):
                self._finish(reason, candidate.get("finishMessage"))

    def _part(self, part: Json) -> None:
        if "functionCall" in part:
            call = part["functionCall"]
            self.extend_call(self.begin_call(call.get("id"), call["name"]), call.get("args") or {})
        elif part.get("thought"):
            self.add_reasoning(part.get("text"))
        else:
            self.add_text(part.get("text"))
        self._parts.append(part)

    def _finish(self, reason: str, explanation: str | None) -> None:
        if reason == "STOP":
            self.stop = "end"
        elif reason in ("MAX_TOKENS", "CONTINUATION"):
            self.stop = "length"
            self._paused = reason == "CONTINUATION"
        elif re.fullmatch(_REFUSALS, reason):
            self.stop, self.refusal_reason = "refusal", explanation or reason
        elif re.search(BAD_CALL, reason.lower()):
            raise BadCall(reason)
        elif reason == "MISSING_THOUGHT_SIGNATURE":
            raise Failure("a call in the conversation lacks its thought signature", "request")
        elif reason == "PUP_LIMITED_DISABLED":
            raise Failure("the account is limited or disabled", "quota", advice="See the account's console.")
        elif reason != "FINISH_REASON_UNSPECIFIED":
            raise Failure(f"the server gave up on the reply ({reason})")

    def continuation(self) -> Json | None:
        token, self._token = self._token, None
        if not (token and self._paused):
            return None
        self.stop, self._paused, self._earlier = None, False, self.usage
        return {"continuationToken": token}

    def blocks(self, calls: int) -> list[Json]:
        """Runs of plain text are joined. A signature stays on the very part that it came with."""
        parts: list[Json] = []
        run: list[str] = []
        for part in self._parts:
            if part.keys() <= {"text"}:
                run.append(part.get("text") or "")
            elif (calls or "functionCall" not in part) and part.keys() != {"text", "thought"}:
                parts += [*_text("".join(run)), part]
                run = []
        parts += _text("".join(run))
        return parts if any(part.keys() != {"text"} for part in parts) else []


def _usage(usage: Json) -> Usage:
    thoughts = count(usage, "thoughtsTokenCount")
    return Usage(
        input_tokens=count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
        output_tokens=count(usage, "candidatesTokenCount") + thoughts,
        cache_read_tokens=count(usage, "cachedContentTokenCount"),
        reasoning_tokens=thoughts,
    )


class Gemini(Format):
    name = "gemini"
    decoder = GeminiDecoder

    @property
    def _resource(self) -> str:
        root = self.endpoint.url
        if not re.search(r"/v1(alpha|beta)?$", root):
            root += "/v1beta" if re.search(r"-latest$|-preview|-exp", self.model) else "/v1"
        return f"{root}/models/{quote(self.model.removeprefix('models/'), safe='')}"

    def url(self, stream: bool) -> str:
        return self._resource + (":streamGenerateContent?alt=sse" if stream else ":generateContent")

    def headers(self) -> dict[str, str]:
        return {"x-goog-api-key": self.endpoint.key} if self.endpoint.key else {}

    async def window(self, fetch: Fetch) -> int | None:
        return count(await fetch(self._resource, None), "inputTokenLimit") or None

    def body(self, request: Request) -> Json:
        settings, effort = request.settings, request.settings.reasoning_effort
        config = given(
            maxOutputTokens=settings.max_tokens,
            temperature=settings.temperature,
            topP=settings.top_p,
            topK=settings.top_k,
            stopSequences=settings.stop or None,
            thinkingConfig={"thinkingLevel": effort.upper(), "includeThoughts": True} if effort else None,
        )
        body = given(
            systemInstruction={"parts": _text(request.system)} if request.system else None,
            contents=list(_contents(user_first(request.messages))),
            generationConfig=config or None,
        )
        if request.tools:
            declarations = [
                {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
                for tool in request.tools
            ]
            body["tools"] = [{"functionDeclarations": declarations}]
            if settings.tool_choice:
                body["toolConfig"] = {"functionCallingConfig": _tool_choice(settings.tool_choice)}
        return body


def _tool_choice(choice: str) -> Json:
    mode = {"auto": "AUTO", "none": "NONE", "required": "ANY"}.get(choice)
    return {"mode": mode} if mode else {"mode": "ANY", "allowedFunctionNames": [choice]}


def _contents(messages: Sequence[Message]) -> Iterator[Json]:
    asked: dict[str | None, Json] = {}
    for turn in turns(messages):
        first = turn[0]
        if first.role == "assistant":
            parts = _model_parts(first)
            calls = (part["functionCall"] for part in parts if "functionCall" in part)
            asked = {call.id: sent for call, sent in zip(first.calls, calls, strict=True)}
            yield {"role": "model", "parts": parts}
        elif first.role == "user":
            yield {"role": "user", "parts": _text(first.text) + _images(first)}
        else:
            yield from _results(turn, asked)


def _results(turn: list[Message], asked: dict[str | None, Json]) -> Iterator[Json]:
    """Give one result for each call, in the calls' order, since without ids the server matches them by order."""
    order = {id: position for position, id in enumerate(asked)}
    parts = []
    for result in sorted(turn, key=lambda result: order.get(result.call_id, len(order))):
        call = asked.get(result.call_id, {"name": result.name})
        response = {"error" if result.is_error else "output": result.text}
        parts.append({"functionResponse": given(id=call.get("id"), name=call["name"], response=response)})
    yield {"role": "user", "parts": parts}
    for result in turn:
        if result.images:
            yield {
                "role": "user",
                "parts": _text(f"Images from {result.name or 'the call'}:") + _images(result),
            }


def _text(text: str) -> list[Json]:
    return [{"text": text}] if text else []


def _images(message: Message) -> list[Json]:
    return [{"inlineData": {"mimeType": image.media_type, "data": encoded(image)}} for image in message.images]


def _call(call: ToolCall) -> Json:
    return {"name": call.name, "args": call.arguments}


def _model_parts(message: Message) -> list[Json]:
    parts = message.native.blocks if message.native else []
    text = "".join(part.get("text") or "" for part in parts if not part.get("thought"))
    if text != message.text or sum("functionCall" in part for part in parts) != len(message.calls):
        # Another model wrote it, or it was edited since.
        unsigned: list[Json] = [{"functionCall": _call(call)} for call in message.calls]
        if unsigned:
            unsigned[0]["thoughtSignature"] = UNSIGNED
        return _text(message.text) + unsigned
    calls = iter(message.calls)
    return [
        part | {"functionCall": part["functionCall"] | _call(next(calls))} if "functionCall" in part else part
        for part in parts
    ]
