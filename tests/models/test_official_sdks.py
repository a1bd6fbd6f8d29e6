"""The makers' own clients, pointed at the loopback server, read the same bytes to the same result.

They take seconds to import, so each is imported where it is used, and not while tests are collected.
"""

import json
import typing

import pytest

from stepwell.messages import Image, Message, ToolCall
from support.asking import WEATHER, ask, results, user
from support.wire_formats import ANTHROPIC, CALLING, CHAT, GEMINI, KEY, PLAIN, RESPONSES, SAYINGS, USAGE

pytestmark = pytest.mark.heavy

HELLO = [{"role": "user", "content": "Hello"}]


def read_chat(server):
    import openai
    from openai.lib.streaming.chat import ChatCompletionStreamState

    with openai.OpenAI(base_url=server.url, api_key=KEY, max_retries=0) as client:
        while True:
            state = ChatCompletionStreamState()
            for chunk in client.chat.completions.create(model="test", messages=HELLO, stream=True):
                state.handle_chunk(chunk)
            (choice,), usage = (
                state.current_completion_snapshot.choices,
                state.current_completion_snapshot.usage,
            )
            calls = choice.message.tool_calls or ()
            yield {
                "text": choice.message.content,
                "reasoning": getattr(choice.message, "reasoning_content", ""),
                "calls": [(c.id, c.function.name, json.loads(c.function.arguments)) for c in calls],
                "stop": {"length": "length", "content_filter": "refusal"}.get(choice.finish_reason, "end"),
                "usage": (
                    usage.prompt_tokens,
                    usage.completion_tokens,
                    usage.prompt_tokens_details.cached_tokens,
                ),
            }


def read_responses(server):
    import openai

    with openai.OpenAI(base_url=server.url, api_key=KEY, max_retries=0) as client:
        while True:
            with client.responses.stream(model="test", input="Hello") as stream:
                events = list(stream)
            response = events[-1].response
            items, usage, details = response.output, response.usage, response.incomplete_details
            texts = [event.snapshot for event in events if event.type == "response.output_text.delta"]
            assert "".join(texts[-1:]) == response.output_text
            stops = {"max_output_tokens": "length", "content_filter": "refusal"}
            yield {
                "text": response.output_text,
                "reasoning": "".join(item.summary[0].text for item in items if item.type == "reasoning"),
                "calls": [(i.call_id, i.name, json.loads(i.arguments)) for i in items if i.type == "function_call"],
                "stop": stops[details.reason] if details else "end",
                "usage": (usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens),
            }


def read_anthropic(server):
    import anthropic

    with anthropic.Anthropic(base_url=server.root, api_key=KEY, max_retries=0) as client:
        while True:
            with client.messages.stream(model="test", max_tokens=100, messages=HELLO) as stream:
                message = stream.get_final_message()
            blocks, usage = message.content, message.usage
            cached = usage.cache_read_input_tokens
            yield {
                "text": "".join(block.text for block in blocks if block.type == "text"),
                "reasoning": "".join(block.thinking for block in blocks if block.type == "thinking"),
                "calls": [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"],
                "stop": {"max_tokens": "length", "refusal": "refusal"}.get(message.stop_reason, "end"),
                "usage": (usage.input_tokens + cached, usage.output_tokens, cached),
            }


def read_gemini(server):
    from google import genai

    with genai.Client(vertexai=False, api_key=KEY, http_options={"base_url": server.root}) as client:
        while True:
            chunks = list(client.models.generate_content_stream(model="test", contents="Hello"))
            parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
            calls = [part.function_call for part in parts if part.function_call]
            usage, reason = chunks[-1].usage_metadata, chunks[-1].candidates[0].finish_reason
            written = usage.candidates_token_count + usage.thoughts_token_count
            yield {
                "text": "".join(part.text or "" for part in parts if not part.thought),
                "reasoning": "".join(part.text for part in parts if part.thought),
                "calls": [(call.id, call.name, call.args) for call in calls],
                "stop": {"STOP": "end", "MAX_TOKENS": "length", "SAFETY": "refusal"}[reason.value],
                "usage": (usage.prompt_token_count, written, usage.cached_content_token_count),
            }


READERS = {CHAT: read_chat, RESPONSES: read_responses, ANTHROPIC: read_anthropic, GEMINI: read_gemini}


async def test_the_official_client_reads_the_same_reply(wire, server):
    reader = READERS[wire](server)
    for seed, said in enumerate(SAYINGS.values()):
        server.script += [wire.response(said, seed=seed), wire.response(said, seed=seed)]
        reply, shown = await ask(wire.model(server))
        assert reply.usage == USAGE
        assert next(reader) == {
            "text": reply.message.text,
            "reasoning": shown.reasoning,
            "calls": [(call.id, call.name, call.arguments) for call in reply.message.calls],
            "stop": reply.stop,
            "usage": (reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.cache_read_tokens),
        }
    reader.close()
    ours, theirs = server.received[-2:]
    assert ours.path == theirs.path
    for header in ("authorization", "x-goog-api-key", "anthropic-version"):
        assert ours.headers.get(header) == theirs.headers.get(header)


def fits(value, hint):
    """Whether JSON fits one of the SDKs' request types, with no unknown field."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return value in arguments
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, type(int | str)):
        return any(fits(value, argument) for argument in arguments)
    if origin is dict:
        return isinstance(value, dict)
    if origin is not None:
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if hasattr(hint, "__total__"):
        if not isinstance(value, dict) or not value.keys() <= hint.__annotations__.keys():
            return False
        fields = typing.get_type_hints(hint, include_extras=True)
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        return required <= value.keys() and all(fits(item, fields[name]) for name, item in value.items())
    return isinstance(value, hint)


def fits_gemini(body):
    from google.genai import types  # Its models forbid unknown fields.

    for content in (body.pop("systemInstruction"), *body.pop("contents")):
        types.Content.model_validate_json(json.dumps(content))
    types.Tool.model_validate(*body.pop("tools"))
    types.ToolConfig.model_validate(body.pop("toolConfig"))
    types.GenerationConfig.model_validate(body.pop("generationConfig"))
    return not body


@pytest.mark.parametrize("choice", ["auto", "none", "required", "weather"])
async def test_a_request_fits_the_official_types(wire, server, choice):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    server.script += [wire.response(CALLING), wire.response(PLAIN)]
    model, image = wire.model(server), Image(data=b"png")
    own = (await ask(model))[0].message
    if wire is CHAT:  # Reasoning is a field of compatible servers, which OpenAI never sends.
        own = own.model_copy(update={"native": None})
    foreign = Message(role="assistant", text="Hm.", calls=(ToolCall(id="c", name="plot"),))
    figure = Message(role="tool", call_id="c", name="plot", text="oh", images=(image,), is_error=True)
    settings = {"max_tokens": 99, "temperature": 0.5, "top_p": 0.9, "stop": ("x",), "reasoning_effort": "low"}
    history = [user("Look", image), own, *results(own), foreign, figure]
    await ask(model, history, tools=[WEATHER], cache_key="k", tool_choice=choice, **settings)
    body = server.bodies[-1]
    if wire is GEMINI:
        assert fits_gemini(body)
    else:
        hint = {
            CHAT: CompletionCreateParamsStreaming,
            RESPONSES: ResponseCreateParamsStreaming,
            ANTHROPIC: MessageCreateParamsStreaming,
        }[wire]
        assert fits(body, hint)
        assert not fits(body | {"tools": [{"nam": "weather"}]}, hint)
