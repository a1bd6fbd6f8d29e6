"""One reply as each API would send it, and each API's rules for a request."""

import json
import re
from dataclasses import dataclass

from stepwell.messages import Usage
from stepwell.models import resolve_model
from support.loopback import Response, split, sse

KEY = "sk-test-0123456789abcdef"
SIGNATURE = "c2lnbmVkIGJ5IHRoZSBzZXJ2ZXI="
USAGE = Usage(input_tokens=120, output_tokens=30, cache_read_tokens=100, reasoning_tokens=7, requests=1)


@dataclass(frozen=True)
class Said:
    text: str = ""
    reasoning: str = ""
    calls: tuple = ()
    """Triples of id, name and the text of the arguments."""
    stop: str = "end"


def pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def loads(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


class WireFormat:
    named = False
    history = "messages"

    def model(self, server, name="test"):
        return resolve_model(f"{self.prefix}:{name}", base_url=server.url, api_key=KEY)

    def stream(self, events, newline="\n"):
        return sse(events, named=self.named, newline=newline)

    def response(self, said, stream=True, seed=0):
        if not stream:
            body = json.dumps(self.whole(said), ensure_ascii=False).encode()
            return Response(split(body, seed), headers={"content-type": "application/json"})
        return Response(split(self.stream(self.events(said), "\r\n" if seed % 2 else "\n"), seed))

    def unfinished(self, said):
        return self.events(said)[:-1]


class Chat(WireFormat):
    prefix = "openai-chat"

    def _head(self, kind):
        return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": "test"}

    def _usage(self):
        return {
            "prompt_tokens": 120,
            "completion_tokens": 30,
            "total_tokens": 150,
            "prompt_tokens_details": {"cached_tokens": 100},
            "completion_tokens_details": {"reasoning_tokens": 7},
        }

    def _finish(self, said):
        ended = "tool_calls" if said.calls else "stop"
        return {"end": ended, "length": "length", "refusal": "content_filter"}[said.stop]

    def chunk(self, delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**self._head("chat.completion.chunk"), "choices": [choice]}

    def events(self, said):
        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{"reasoning_content": piece} for piece in pieces(said.reasoning)]
        deltas += [{"content": piece} for piece in pieces(said.text)]
        for index, (id, name, arguments) in enumerate(said.calls):
            start = {
                "index": index,
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": ""},
            }
            rest = [{"index": index, "function": {"arguments": piece}} for piece in pieces(arguments)]
            deltas += [{"tool_calls": [call]} for call in (start, *rest)]
        usage = {**self._head("chat.completion.chunk"), "choices": [], "usage": self._usage()}
        return [*map(self.chunk, deltas), self.chunk({}, self._finish(said)), usage, "[DONE]"]

    def unfinished(self, said):
        return self.events(said)[:-3]

    def whole(self, said):
        calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in said.calls]
        message = {"role": "assistant", "content": said.text or None, "tool_calls": calls or None}
        message["reasoning_content"] = said.reasoning or None
        choice = {"index": 0, "message": message, "finish_reason": self._finish(said)}
        return {**self._head("chat.completion"), "choices": [choice], "usage": self._usage()}

    def overloaded(self):
        return {"error": {"message": "Overloaded", "code": 502}}

    def check(self, body):
        waiting, seen = [], []
        for message in body["messages"]:
            if message["role"] == "tool":
                waiting.remove(message["tool_call_id"])
                assert isinstance(message["content"], str)
                continue
            assert not waiting
            assert message["content"] or message["tool_calls"]
            for call in message.get("tool_calls", ()):
                assert 0 < len(call["id"]) <= 40
                assert isinstance(json.loads(call["function"]["arguments"]), dict)
                waiting.append(call["id"])
                seen.append(call["id"])
        assert not waiting
        assert len(seen) == len(set(seen))


class Responses(WireFormat):
    prefix = "openai"
    named = True
    history = "input"

    def _items(self, said):
        if said.reasoning:
            summary = [{"type": "summary_text", "text": said.reasoning}]
            yield {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE}
        if said.text:
            content = [{"type": "output_text", "text": said.text, "annotations": []}]
            yield {
                "type": "message",
                "id": "msg_1",
                "role": "assistant",
                "status": "completed",
                "content": content,
            }
        for index, (id, name, arguments) in enumerate(said.calls):
            yield {
                "type": "function_call",
                "id": f"fc_{index}",
                "call_id": id,
                "name": name,
                "arguments": arguments,
            }

    def _item_events(self, item):
        if item["type"] == "reasoning":
            yield "output_item.added", {"item": item | {"summary": [], "encrypted_content": SIGNATURE[:4]}}
            for piece in pieces(item["summary"][0]["text"]):
                yield "reasoning_summary_text.delta", {"summary_index": 0, "delta": piece}
        elif item["type"] == "message":
            yield "output_item.added", {"item": item | {"content": [], "status": "in_progress"}}
            yield "content_part.added", {"content_index": 0, "part": item["content"][0] | {"text": ""}}
            for piece in pieces(item["content"][0]["text"]):
                yield "output_text.delta", {"content_index": 0, "delta": piece, "logprobs": []}
        else:
            yield "output_item.added", {"item": item | {"arguments": ""}}
            for piece in pieces(item["arguments"]):
                yield "function_call_arguments.delta", {"delta": piece}
        yield "output_item.done", {"item": item}

    def events(self, said):
        whole = self.whole(said)
        events = [("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})]
        for index, item in enumerate(whole["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            events += [(kind, fields | place) for kind, fields in self._item_events(item)]
        events.append((whole["status"], {"response": whole}))
        return [{"type": f"response.{k}", "sequence_number": n, **f} for n, (k, f) in enumerate(events)]

    def whole(self, said):
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(said.stop)
        return {
            "id": "resp_1",
            "object": "response",
            "model": "test",
            "error": None,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": list(self._items(said)),
            "usage": {
                "input_tokens": 120,
                "output_tokens": 30,
                "total_tokens": 150,
                "input_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 7},
            },
        }

    def overloaded(self):
        error = {"code": "server_error", "message": "Overloaded"}
        return {"type": "response.failed", "response": {"status": "failed", "error": error}}

    def check(self, body):
        assert body["store"] is False
        items = body["input"]
        calls = [item for item in items if item["type"] == "function_call"]
        ids = [call["call_id"] for call in calls]
        answered = [item["call_id"] for item in items if item["type"] == "function_call_output"]
        assert sorted(answered) == sorted(set(ids)) == sorted(ids)
        for call in calls:
            assert 0 < len(call["call_id"]) <= 64
            assert re.fullmatch(r"[\w-]+", call["name"], re.ASCII)
            assert isinstance(json.loads(call["arguments"]), dict)
        for item, following in zip(items, [*items[1:], {}], strict=True):
            if item["type"] == "reasoning":
                assert item["encrypted_content"] == SIGNATURE
                assert following.get("id")


class Anthropic(WireFormat):
    prefix = "anthropic"
    named = True

    def _block_events(self, said):
        if said.reasoning:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(said.reasoning)]
            deltas.append({"type": "signature_delta", "signature": SIGNATURE})
            yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
        if said.text:
            yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in pieces(said.text)]
        for id, name, arguments in said.calls:
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in ("", *pieces(arguments))]
            yield {"type": "tool_use", "id": id, "name": name, "input": {}}, deltas

    def events(self, said):
        whole = self.whole(said)
        counts = whole["usage"]
        start = whole | {"content": [], "stop_reason": None, "usage": counts | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": start}, {"type": "ping"}]
        for index, (block, deltas) in enumerate(self._block_events(said)):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        usage = {"output_tokens": 30, "input_tokens": None}
        return [*events, {"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]

    def whole(self, said):
        content = [{"type": "thinking", "thinking": said.reasoning, "signature": SIGNATURE}] * bool(said.reasoning)
        content += [{"type": "text", "text": said.text}] * bool(said.text)
        content += [{"type": "tool_use", "id": i, "name": n, "input": loads(a)} for i, n, a in said.calls]
        ended = "tool_use" if said.calls else "end_turn"
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": "test",
            "content": content,
            "stop_reason": {"end": ended, "length": "max_tokens", "refusal": "refusal"}[said.stop],
            "usage": {
                "input_tokens": 20,
                "cache_read_input_tokens": 100,
                "cache_creation_input_tokens": 0,
                "output_tokens": 30,
                "output_tokens_details": {"thinking_tokens": 7},
            },
        }

    def overloaded(self):
        return {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}

    def check(self, body):
        assert body["messages"][0]["role"] == "user"
        assert json.dumps(body).count("cache_control") <= 4
        waiting, seen = [], []
        for message in body["messages"]:
            blocks = message["content"]
            assert blocks
            assert sorted(block["tool_use_id"] for block in blocks[: len(waiting)]) == sorted(waiting)
            assert not any(block["type"] == "tool_result" for block in blocks[len(waiting) :])
            assert all(block["text"].strip() for block in blocks if block["type"] == "text")
            assert all(block["content"] for block in blocks if block["type"] == "tool_result")
            assert all(block["signature"] == SIGNATURE for block in blocks if block["type"] == "thinking")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            seen += waiting
        assert not waiting
        assert len(seen) == len(set(seen))
        assert all(re.fullmatch(r"[\w-]+", id, re.ASCII) for id in seen)


class Gemini(WireFormat):
    prefix = "gemini"
    history = "contents"

    def _parts(self, said, cut):
        parts = [{"text": piece, "thought": True} for piece in cut(said.reasoning)]
        parts += [{"text": piece} for piece in cut(said.text)]
        # Calls arrive whole or not at all.
        calls = [{"name": n, "args": loads(a)} | ({"id": i} if i else {}) for i, n, a in said.calls if a[-1] == "}"]
        calls = [{"functionCall": call} for call in calls]
        if calls:
            calls[0]["thoughtSignature"] = SIGNATURE
        elif said.reasoning:
            parts.append({"text": "", "thoughtSignature": SIGNATURE})
        return parts + calls

    def chunk(self, parts, **candidate):
        usage = {"promptTokenCount": 120, "cachedContentTokenCount": 100}
        if candidate:
            usage |= {"candidatesTokenCount": 23, "thoughtsTokenCount": 7, "totalTokenCount": 150}
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, **candidate}],
            "usageMetadata": usage,
        }

    def _finish(self, said):
        return {"end": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[said.stop]

    def events(self, said):
        events = [self.chunk([part]) for part in self._parts(said, pieces)]
        return [*events, self.chunk([{"text": ""}], finishReason=self._finish(said))]

    def whole(self, said):
        return self.chunk(self._parts(said, lambda text: [text] * bool(text)), finishReason=self._finish(said))

    def overloaded(self):
        return {"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}}

    def check(self, body):
        assert body["contents"][0]["role"] == "user"
        waiting = []
        for content in body["contents"]:
            parts = content["parts"]
            assert parts
            answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
            assert [(answer["name"], answer.get("id")) for answer in answers] == waiting
            assert len(answers) in (0, len(parts))
            calls = [part for part in parts if "functionCall" in part]
            assert all(c["thoughtSignature"] in (SIGNATURE, "skip_thought_signature_validator") for c in calls[:1])
            waiting = [(call["functionCall"]["name"], call["functionCall"].get("id")) for call in calls]
        assert not waiting


CHAT, RESPONSES, ANTHROPIC, GEMINI = WIRE_FORMATS = Chat(), Responses(), Anthropic(), Gemini()

PLAIN = Said('Größe: 3 € 🙂\r\n\ndata: "x"\u2028 ```python\nprint(1)\n```')
THOUGHTFUL = Said("It is 42.", reasoning="Six sevens… 🤔")
CALLING = Said(
    "Let me look.",
    reasoning="Two cities.",
    calls=(("call_a", "weather", '{"city": "Tromsø"}'), ("call_b", "weather", '{"city": "a\\n\\"}b"}')),
)
SILENT_CALL = Said(calls=(("call_c", "clock", "{}"),))
CUT = Said("It was a dark and", stop="length")
REFUSED = Said("I cannot", stop="refusal")
SAYINGS = {
    "plain": PLAIN,
    "thoughtful": THOUGHTFUL,
    "calling": CALLING,
    "silent call": SILENT_CALL,
    "cut": CUT,
    "refused": REFUSED,
    "empty": Said(),
}
