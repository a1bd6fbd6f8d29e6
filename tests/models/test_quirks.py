"""What is peculiar to one format, or to some of the servers that speak it."""

import json
import math

import pytest

from stepwell.messages import Image, Message, ToolSpec
from stepwell.models import Request, resolve_model
from stepwell.models.chat import Chat
from stepwell.models.endpoint import Endpoint
from stepwell.models.providers import PROVIDERS
from stepwell.schema.settings import ModelSettings
from support.asking import ask, failure, results, user
from support.loopback import Response, chat_reply, chat_server, sse
from support.wire_formats import ANTHROPIC, CALLING, CHAT, GEMINI, PLAIN, RESPONSES, SIGNATURE, THOUGHTFUL, Said


def rejection(message, status=400):
    return Response({"error": {"message": message}}, status)


def piece(arguments, name=None, **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


TWO_CALLS = {
    "no index": [piece('{"n"', "f", id="a"), piece(": 1}"), piece('{"n": 2}', "f", id="b")],
    "always index 0": [piece('{"n": 1}', "f", id="a", index=0), piece('{"n": 2}', "f", id="b", index=0)],
    "no index and no id": [piece('{"n": 1}', "f"), piece("", "f"), piece('{"n": 2}')],
    "one id twice": [piece('{"n": 1}', "f", id="a", index=0), piece('{"n": 2}', "f", id="a", index=0)],
    "an object for arguments": [piece({"n": 1}, "f", index=0), piece({"n": 2}, "f", index=1)],
    "interleaved": [piece('{"n"', "f", index=0), piece('{"n": 2}', "f", index=1), piece(": 1}", index=0)],
    "name and id in each piece": [
        *(piece(text, "f", id="a", index=0) for text in ('{"n"', ": 1}", "")),
        piece('{"n": 2}', "f", id="b", index=1),
    ],
    "a new id for each piece": [
        piece('{"n"', "f", id="a", index=0),
        piece(": 1}", id="x", index=0),
        piece('{"n": 2}', "f", id="b", index=1),
    ],
}


@pytest.mark.parametrize("pieces", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_chat_calls_are_told_apart(server, pieces):
    events = [CHAT.chunk({"tool_calls": [call]}) for call in pieces]
    server.script.append(Response(sse([*events, CHAT.chunk({}, "stop")])))
    reply, _ = await ask(CHAT.model(server))
    assert [(call.name, call.arguments) for call in reply.message.calls] == [("f", {"n": 1}), ("f", {"n": 2})]


async def test_a_raw_line_break_in_arguments_is_accepted(server):
    server.script.append(CHAT.response(Said(calls=(("c", "python", '{"code": "a\nb"}'),))))
    reply, _ = await ask(CHAT.model(server))
    assert reply.message.calls[0].arguments == {"code": "a\nb"}


@pytest.mark.parametrize(
    ("complaint", "fixed"),
    [
        (
            "Unsupported 'max_tokens'. Use 'max_completion_tokens'",
            lambda body: "max_completion_tokens" in body,
        ),
        ("Extra inputs are not permitted: stream_options", lambda body: "stream_options" not in body),
        ("Conversation roles must alternate", lambda body: body["messages"][1]["content"] == "One\n\nTwo"),
    ],
)
async def test_what_a_compatible_server_rejects_is_learnt_once(server, complaint, fixed):
    server.script += [rejection(complaint), CHAT.response(PLAIN), CHAT.response(PLAIN)]
    model = CHAT.model(server)
    for _ in range(2):
        await ask(model, [user("One"), user("Two")], max_tokens=99)
    assert [fixed(body) for body in server.bodies] == [False, True, True]


async def test_a_server_that_keeps_crashing_is_tried_without_images(server):
    server.script += [rejection("Internal Server Error", 500)] * 2 + [CHAT.response(PLAIN)]
    model, history = CHAT.model(server), [user("Look", Image(data=b"png"))]
    assert (await failure(model, history)).fault == "unavailable"
    await ask(model, history)
    assert ["image_url" in json.dumps(body) for body in server.bodies] == [True, True, False]


async def test_reasoning_that_is_rejected_is_left_out_from_then_on(server):
    stale = rejection("The encrypted content for item rs_1 could not be verified.")
    server.script += [RESPONSES.response(THOUGHTFUL), stale, *(RESPONSES.response(PLAIN) for _ in range(2))]
    model = RESPONSES.model(server)
    history = [user("Hello"), (await ask(model))[0].message, user("And?")]
    for _ in range(2):
        await ask(model, history)
    assert [SIGNATURE in json.dumps(body) for body in server.bodies[1:]] == [True, False, False]


def test_openai_itself_gets_its_own_names():
    request = Request("", [user("Hello")], settings=ModelSettings(max_tokens=99), cache_key="k")
    body = Chat(Endpoint.of(PROVIDERS["openai-chat"]), "o3").body(request)
    assert (body["max_completion_tokens"], body["prompt_cache_key"]) == (99, "k")
    assert "max_tokens" not in body


async def test_openrouter_gets_its_reasoning_back_whole_and_says_the_cost(server):
    details = [{"text": "Six "}, {"text": "sevens"}, {"signature": "sig"}]
    deltas = [{"reasoning_details": [{"type": "reasoning.text", "index": 0, **d}]} for d in details]
    events = [*map(CHAT.chunk, deltas), CHAT.chunk({"content": "42"}, "stop")]
    data = b": OPENROUTER PROCESSING\n\n" + sse([*events, {"usage": {"prompt_tokens": 5, "cost": 0.25}}, "[DONE]"])
    server.script += [Response(data), Response(data)]
    model = resolve_model("openrouter:anthropic/test", base_url=server.url)
    reply, _ = await ask(model)
    assert reply.usage.cost == 0.25
    await ask(model, [user("Hello"), reply.message, user("Why?")], reasoning_effort="low", cache_key="k")
    body = server.bodies[-1]
    whole = {"type": "reasoning.text", "index": 0, "text": "Six sevens", "signature": "sig"}
    assert body["messages"][2]["reasoning_details"] == [whole]
    assert (body["reasoning"], body["cache_control"]) == ({"effort": "low"}, {"type": "ephemeral"})


async def test_no_setting_is_sent_unless_it_is_set(wire, server):
    server.script.append(wire.response(PLAIN))
    await ask(wire.model(server))
    needed = {"model", "stream", "stream_options", "store", "system", "instructions", "systemInstruction"}
    needed |= {"max_tokens"} if wire is ANTHROPIC else set()
    assert server.bodies[0].keys() - needed == {wire.history}


async def test_settings_reach_each_api_under_its_names(wire, server):
    server.script.append(wire.response(PLAIN))
    common = {"max_tokens": 99, "temperature": 0, "top_p": 0.5, "top_k": 7, "reasoning_effort": "low"}
    await ask(wire.model(server), stop=("END",), **common)
    body = server.bodies[0]
    expected = {
        CHAT: {**common, "stop": ["END"]},
        RESPONSES: {"max_output_tokens": 99, "temperature": 0, "top_p": 0.5, "reasoning": {"effort": "low"}},
        ANTHROPIC: {"max_tokens": 99, "stop_sequences": ["END"], "output_config": {"effort": "low"}},
        GEMINI: {"maxOutputTokens": 99, "temperature": 0, "topP": 0.5, "topK": 7, "stopSequences": ["END"]},
    }[wire]
    assert expected.items() <= body.get("generationConfig", body).items()


async def test_an_infinite_default_in_a_schema_is_still_json(server):
    server.script.append(CHAT.response(PLAIN))
    await ask(CHAT.model(server), tools=[ToolSpec(name="f", parameters={"default": math.inf})])
    assert server.bodies[0]["tools"][0]["function"]["parameters"] == {"default": None}


async def test_responses_that_used_up_its_limit_was_cut_off_whatever_it_says(server):
    server.script.append(RESPONSES.response(PLAIN))
    assert (await ask(RESPONSES.model(server), max_tokens=30))[0].stop == "length"


async def test_responses_keeps_the_phase_of_a_message(server):
    whole = RESPONSES.whole(PLAIN)
    whole["output"][0]["phase"] = "commentary"
    server.script += [Response(whole), Response(whole)]
    model = RESPONSES.model(server)
    await ask(model, [user("Hello"), (await ask(model))[0].message, user("Go on")])
    assert server.bodies[1]["input"][1] == whole["output"][0]


async def test_anthropic_gets_its_blocks_back_unchanged_and_in_order(server):
    whole = ANTHROPIC.whole(CALLING)
    hidden = [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "thinking", "thinking": "", "signature": "s"},
    ]
    whole["content"][2:2] = hidden
    server.script += [Response(whole), Response(whole)]
    model = ANTHROPIC.model(server)
    own = (await ask(model))[0].message
    await ask(model, [user("Hello"), own, *results(own)])
    assert server.bodies[1]["messages"][1]["content"] == whole["content"]


async def test_anthropic_caches_the_system_prompt_the_last_request_and_this_one(server):
    server.script += [ANTHROPIC.response(PLAIN), ANTHROPIC.response(PLAIN)]
    model, said = ANTHROPIC.model(server), Message(role="assistant", text="Yes")
    await ask(model, [user("1"), said, user("2"), said, user("3"), user("4")], cache_key="k")
    await ask(model)
    session, query = server.bodies
    assert "cache_control" in session["system"][0]
    assert [i for i, m in enumerate(session["messages"]) if "cache_control" in m["content"][-1]] == [2, 5]
    assert "cache_control" not in json.dumps(query)


async def test_anthropic_is_told_to_drop_thinking_whose_prefix_changed(server):
    server.script += [rejection("The block is bound to a different conversation."), ANTHROPIC.response(PLAIN)]
    await ask(ANTHROPIC.model(server))
    again = server.received[1]
    assert again.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    assert again.headers["anthropic-beta"] == "thinking-binding-controls-2026-08-01"


async def test_a_reply_that_the_server_disowns_is_asked_for_again(server):
    for wire, body in (
        (ANTHROPIC, ANTHROPIC.whole(CALLING) | {"stop_reason": "schema_enforcement_failed"}),
        (GEMINI, GEMINI.chunk([], finishReason="OTHER")),
        (CHAT, sse([CHAT.chunk({"content": "Half"}, "error"), "[DONE]"])),
    ):
        server.script.append(Response(body))
        assert (await failure(wire.model(server))).fault == "unavailable"


async def test_gemini_goes_on_with_a_continuation_token(server):
    first = GEMINI.chunk([{"text": "One, "}], finishReason="CONTINUATION", continuationToken="dG9rZW4=")
    server.script += [Response(sse([first])), GEMINI.response(Said("two."))]
    reply, _ = await ask(GEMINI.model(server))
    assert (reply.message.text, reply.stop, reply.usage.output_tokens) == ("One, two.", "end", 60)
    assert server.bodies[1] == server.bodies[0] | {"continuationToken": "dG9rZW4="}


async def test_a_prompt_that_gemini_blocks_is_a_refusal(server):
    server.script.append(Response(sse([{"promptFeedback": {"blockReason": "SAFETY"}}])))
    assert (await ask(GEMINI.model(server)))[0].stop == "refusal"


async def test_gemini_may_end_a_stream_with_an_error_in_plain_json(server):
    error = json.dumps(GEMINI.overloaded(), indent=2).encode()
    server.script.append(Response(sse(GEMINI.unfinished(PLAIN)) + error))
    assert "Overloaded" in str(await failure(GEMINI.model(server)))


async def test_gemini_aliases_are_asked_for_in_the_beta_version(server):
    server.script.append(GEMINI.response(PLAIN, stream=False))
    await ask(resolve_model("gemini:gemini-flash-latest", base_url=server.root), stream=False)
    assert server.received[0].path == "/v1beta/models/gemini-flash-latest:generateContent"


@pytest.mark.parametrize("stream", [True, False])
async def test_a_keyless_server_at_the_base_url_works_even_with_a_proxy_set(monkeypatch, server, stream):
    with chat_server([PLAIN.text, chat_reply(calls=[("f", {"n": 1})])]) as chat:
        monkeypatch.setenv("OPENAI_BASE_URL", chat.url + "/")
        monkeypatch.setenv("http_proxy", server.root)
        monkeypatch.setenv("no_proxy", "")
        model = resolve_model("openai-chat:test")
        model.check(ModelSettings())
        assert (await ask(model, stream=stream))[0].message.text == PLAIN.text
        assert (await ask(model, stream=stream))[0].message.calls[0].arguments == {"n": 1}
    assert "authorization" not in chat.received[0].headers
    assert not server.received
