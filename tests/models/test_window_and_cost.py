import pytest

from stepwell.models import remote, resolve_model
from support.asking import ask
from support.loopback import Response
from support.wire_formats import ANTHROPIC, CHAT, PLAIN


def listing(**entry):
    return {"/v1/models": {"data": [{"id": "other", "max_model_len": 1}, {"id": "test", **entry}]}}


LLAMA = {"/props": {"default_generation_settings": {"n_ctx": 5000}}}
TRAINED = {"model_info": {"llama.context_length": 131072}}


@pytest.mark.parametrize(
    ("prefix", "pages", "window"),
    [
        ("openai-chat", listing(max_model_len=5000), 5000),
        ("openai-chat", listing(owned_by="llamacpp", meta={"n_ctx_train": 8192}) | LLAMA, 5000),
        ("openai", listing(max_model_len=5000), 5000),
        ("openrouter", listing(context_length=5000), 5000),
        ("anthropic", {"/v1/models/test": {"max_input_tokens": 5000}}, 5000),
        ("gemini", {"/v1/models/test": {"inputTokenLimit": 5000}}, 5000),
        ("ollama", {"/api/ps": {"models": [{"name": "test:latest", "context_length": 5000}]}}, 5000),
        ("ollama", {"/api/show": {"parameters": "top_k 9\nnum_ctx  5000", **TRAINED}}, 5000),
        ("ollama", {"/api/show": TRAINED}, 4096),
        ("openai-chat", {}, None),
        ("openai-chat", listing(max_model_len="many"), None),
        ("openai-chat", {"/v1/models": Response(b"{nonsense")}, None),
        ("ollama", {"/api/ps": {"models": 3}, "/api/show": Response(b"[1]")}, None),
    ],
)
async def test_the_server_is_asked_for_its_window_once(server, prefix, pages, window):
    server.pages = pages
    model = resolve_model(f"{prefix}:test", base_url=server.url)
    assert await model.window() == window
    server.received.clear()
    assert await model.window() == window
    assert not server.received


async def test_the_window_is_corrected_once_ollama_has_loaded_the_model(server):
    server.pages, server.script = {"/api/show": TRAINED}, [CHAT.response(PLAIN)]
    model = resolve_model("ollama:test", base_url=server.root)
    assert await model.window() == 4096
    await ask(model)
    server.pages["/api/ps"] = {"models": [{"name": "test", "context_length": 32768}]}
    assert await model.window() == 32768


async def test_the_table_gives_the_window_if_the_server_does_not_in_time(server, monkeypatch):
    monkeypatch.setattr(remote, "PROBE_SECONDS", 0.05)
    server.pages = {"/v1/models/claude-haiku-4-5": Response(end="hang")}
    assert await ANTHROPIC.model(server, "claude-haiku-4-5").window() == 200_000


@pytest.mark.parametrize("wire", [ANTHROPIC, CHAT], ids=["direct", "through a gateway"])
async def test_cached_tokens_cost_less(server, wire):
    server.script.append(wire.response(PLAIN))
    reply, _ = await ask(wire.model(server, "claude-haiku-4-5"))
    assert reply.usage.cost == pytest.approx((20 * 1 + 100 * 0.1 + 30 * 5) / 1e6)


async def test_an_unlisted_model_has_no_cost(server):
    server.script.append(ANTHROPIC.response(PLAIN))
    assert (await ask(ANTHROPIC.model(server, "claude-unheard-of")))[0].usage.cost is None
