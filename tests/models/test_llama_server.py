"""Three of the wire formats against a real llama.cpp server. Any small chat model will do.

LLAMA_SERVER=PROGRAM LLAMA_GGUF=FILE pytest -m slow tests/models/test_llama_server.py
"""

import os
import socket
import subprocess
import time

import httpx
import pytest

from stepwell.messages import Image, Message, ToolCall
from stepwell.models import resolve_model
from support.asking import WEATHER, ask, failure, user

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

WINDOW = 1024
KEY = "key-of-the-test-server"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program, gguf = os.environ.get("LLAMA_SERVER"), os.environ.get("LLAMA_GGUF")
    if not (program and gguf):
        pytest.skip("set LLAMA_SERVER and LLAMA_GGUF")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} -c {WINDOW} -np 1 -t 1 --temp 0 --offline"
    with log.open("w") as output:
        server = subprocess.Popen([program, "-m", gguf, *options.split()], stdout=output, stderr=output)
    try:
        while not healthy(port):
            assert server.poll() is None, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def healthy(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.fixture(params=["openai-chat", "openai", "anthropic"])
def model(request, url):
    return resolve_model(f"{request.param}:tiny", base_url=url, api_key=KEY)


@pytest.mark.parametrize("stream", [True, False])
async def test_a_question_is_answered(model, stream):
    reply, shown = await ask(model, [user("What is the capital of France?")], stream=stream, max_tokens=100)
    assert "Paris" in reply.message.text
    assert shown.text == reply.message.text
    assert reply.stop == "end"
    assert reply.usage.input_tokens > 10
    assert 0 < reply.usage.output_tokens < 100
    assert reply.usage.cost is None


@pytest.mark.parametrize("stream", [True, False])
async def test_a_reply_that_is_cut_off_says_so(model, stream):
    reply, _ = await ask(model, [user("Tell a long story.")], stream=stream, max_tokens=3)
    assert (reply.stop, reply.usage.output_tokens) == ("length", 3)
    assert reply.message.text


@pytest.mark.parametrize("stream", [True, False])
async def test_a_long_prompt_overflows(model, stream):
    error = await failure(model, [user("word " * 2 * WINDOW)], stream=stream)
    assert error.fault == "overflow"


async def test_the_window_is_the_one_that_the_server_was_given(model):
    assert await model.window() == WINDOW


async def test_a_repeated_prefix_counts_as_cached(model):
    await ask(model, [user("Name a colour.")], max_tokens=1)
    reply, _ = await ask(model, [user("Name a colour.")], max_tokens=1)
    assert 0 < reply.usage.cache_read_tokens < reply.usage.input_tokens


@pytest.mark.parametrize("text", ["", "Let me look."])
async def test_a_history_with_a_call_is_accepted(model, text):
    def history(result):
        call = ToolCall(id="c1", name="weather", arguments={"city": "Oslo"})
        answer = Message(role="tool", call_id="c1", name="weather", text=result)
        return [user("Weather?"), Message(role="assistant", text=text, calls=(call,)), answer, user("So?")]

    short, _ = await ask(model, history("rain"), tools=[WEATHER], max_tokens=2)
    long, _ = await ask(model, history("rain " * 21), tools=[WEATHER], max_tokens=2)
    assert long.usage.input_tokens - short.usage.input_tokens >= 20


async def test_a_model_without_vision_gets_a_placeholder_for_an_image(model):
    figure = Message(role="user", text="Look.", images=(Image(data=b"\x89PNG\r\n\x1a\n"),))
    plain, _ = await ask(model, [user("Look.")], max_tokens=1)
    reply, _ = await ask(model, [figure], max_tokens=1)
    assert reply.usage.input_tokens > plain.usage.input_tokens


async def test_a_wrong_key_is_an_auth_fault(model, url):
    error = await failure(resolve_model(model.name, base_url=url, api_key="another-key"))
    assert error.fault == "auth"
