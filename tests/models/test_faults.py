"""Each way to fail has its fault, and one line that says what to do."""

import itertools
import logging
import socket
import time
from email.utils import formatdate

import pytest

from stepwell.models import resolve_model, transport
from stepwell.models.wire import MOST_CALLS
from support.asking import failure
from support.loopback import Response, sse
from support.wire_formats import CHAT, KEY, RESPONSES

DAILY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}]
OVERFLOWS = (
    "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
    "Input is too long for requested model.",
    "Please reduce the length of the messages or completion.",
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
    "The number of tokens to keep from the initial prompt is greater than the context length",
    "Your request exceeded model token limit: 8192",
    "context window exceeds limit",
    "prompt token count of 9,000 exceeds the limit of 8192",
    "Input tokens exceed the configured limit of 8192 tokens.",
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    "Range of input length should be [1, 8192]",
    "Context size has been exceeded.",
)


@pytest.mark.parametrize(
    ("status", "error", "fault"),
    [
        *((status, {"message": "no"}, "unavailable") for status in (408, 409, 429, 500, 503, 529)),
        (429, {"message": "Rate limit: tokens exceed the context limit per minute"}, "unavailable"),
        (401, {"message": "no"}, "auth"),
        (400, {"message": "API key not valid.", "details": [{"reason": "API_KEY_INVALID"}]}, "auth"),
        (402, {"message": "no"}, "quota"),
        (429, {"message": "no", "code": "insufficient_quota"}, "quota"),
        (429, {"message": "no", "details": {"error_code": "enforced_spend_limit_reached"}}, "quota"),
        (429, {"message": "no", "details": DAILY}, "quota"),
        (400, {"message": "Your credit balance is too low"}, "quota"),
        (400, {"message": "no", "code": "context_length_exceeded"}, "overflow"),
        (400, {"message": "prompt is too long: 9 tokens > 8 maximum"}, "overflow"),
        (400, {"message": "The input token count (9) exceeds the maximum"}, "overflow"),
        (400, {"message": "This model's maximum context length is 8 tokens"}, "overflow"),
        (400, {"message": "no", "type": "exceed_context_size_error"}, "overflow"),
        *((400, {"message": message}, "overflow") for message in OVERFLOWS),
        (400, {"message": "max_tokens is too large: 9. This model supports at most 8 completion tokens"}, "request"),
        (400, {"message": "Invalid 'tools[0].name': string too long"}, "request"),
        (413, {"message": "no"}, "overflow"),
        (400, {"message": "no", "code": "content_filter"}, "refusal"),
        (400, {"message": "no"}, "request"),
        (404, "model 'x' not found", "request"),
    ],
)
async def test_a_rejection_has_its_fault(server, status, error, fault):
    server.script.append(Response({"error": error}, status))
    assert (await failure(CHAT.model(server))).fault == fault
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("context_length_exceeded", "overflow"),
        ("invalid_prompt", "request"),
        ("rate_limit_exceeded", "unavailable"),
    ],
)
async def test_an_error_event_has_its_fault(server, code, fault):
    server.script.append(Response(sse([{"type": "error", "code": code, "message": "no"}])))
    assert (await failure(RESPONSES.model(server))).fault == fault


async def test_the_server_may_say_whether_to_retry_and_when(server):
    async def rejected(status, headers, body=b""):
        server.script.append(Response(body, status, headers))
        return await failure(CHAT.model(server))

    assert (await rejected(500, {"x-should-retry": "false"})).fault == "request"
    assert (await rejected(400, {"x-should-retry": "true"})).fault == "unavailable"
    assert (await rejected(429, {"retry-after": "7"})).retry_after == 7
    assert (await rejected(429, {"retry-after": "7", "retry-after-ms": "250"})).retry_after == 0.25
    assert (await rejected(429, {}, {"error": {"details": [{"retryDelay": "3.5s"}]}})).retry_after == 3.5
    assert 3000 < (await rejected(429, {"retry-after": formatdate(time.time() + 3600)})).retry_after <= 3600


async def test_a_bad_key_names_its_variable_and_no_part_of_itself(server, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY + "\n")
    server.script.append(Response({"error": {"message": f"Incorrect key {KEY[:9]}***{KEY[-4:]}"}}, 401))
    message = str(await failure(resolve_model("gemini:test", base_url=server.root)))
    assert message.endswith("the server rejected the key (HTTP 401). Check GEMINI_API_KEY.")
    assert server.received[0].headers["x-goog-api-key"] == KEY


async def test_a_key_that_no_header_can_hold_is_not_sent(server):
    error = await failure(resolve_model("openai:test", base_url=server.url, api_key="sk-one\ntwo…"))
    assert (error.fault, server.received) == ("auth", [])
    assert "sk-one" not in str(error)


async def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        model = resolve_model("ollama:test", base_url=f"http://me:hunter2@{address}")
        error = await failure(model)
        assert await model.window() is None
    assert error.fault == "unavailable"
    assert f"at http://{address}/v1: cannot connect (connection refused)" in str(error)
    assert model.secrets == ("hunter2",)


async def test_a_login_and_a_query_in_the_address_are_sent(server, caplog):
    caplog.set_level(logging.DEBUG)
    await failure(resolve_model("openai:test", base_url=server.url.replace("//", "//me:hunter2@") + "?v=1"))
    assert server.received[0].path == "/v1/responses?v=1"
    assert server.received[0].headers["authorization"] == "Basic bWU6aHVudGVyMg=="
    assert "hunter2" not in caplog.text


async def test_a_wrong_address_points_at_its_setting_and_no_redirect_is_followed(server):
    page = b"<html>\n<h1>Hello\x1b[2J</h1>\n" + b"<p>word</p>" * 999
    for status in (200, 404, 307):
        server.script.append(Response(page, status, {"content-type": "text/html", "location": server.root}))
        error = await failure(CHAT.model(server))
        assert (error.fault, str(error).endswith("base_url."), str(error).isprintable()) == (
            "request",
            True,
            True,
        )
        assert len(str(error)) < 600
    assert len(server.received) == 3


async def test_a_silent_server_is_given_up_on(server, monkeypatch):
    monkeypatch.setattr(transport, "SILENCE_SECONDS", 0.05)
    server.script.append(Response(b": hello\n\n", end="hang"))
    error = await failure(CHAT.model(server))
    assert (error.fault, "silent" in str(error)) == ("unavailable", True)


@pytest.mark.parametrize(
    ("start", "repeated", "limit"),
    [
        (b"data: ", b"x" * 65536, "an event of more than 1 MB"),
        (b"", b"data: " + b"x" * 65536 + b"\n", "an event of more than 1 MB"),
        (b'{"a": "', b"x" * 65536, "a reply of more than 1 MB"),
        (b"", sse([CHAT.chunk({"content": "x" * 65536})]), "a reply of more than 2 MB"),
        (
            b"",
            sse([CHAT.chunk({"tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]})]),
            MOST_CALLS,
        ),
    ],
    ids=["line", "event", "body", "stream", "calls"],
)
async def test_a_reply_without_end_is_refused(server, monkeypatch, start, repeated, limit):
    monkeypatch.setattr(transport, "EVENT_BYTES", 1 << 20)
    monkeypatch.setattr(transport, "STREAM_BYTES", 2 << 20)
    server.script.append(Response(itertools.chain([start], itertools.repeat(repeated))))
    error = await failure(CHAT.model(server))
    assert (error.fault, str(limit) in str(error)) == ("request", True)
    assert server.client_left.wait(10)


async def test_an_error_without_end_is_cut_short(server):
    server.script.append(Response(itertools.repeat(b"x" * 65536), 503))
    assert len(str(await failure(CHAT.model(server)))) < 600
