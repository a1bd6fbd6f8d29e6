"""What every wire format must do, on raw bytes that are split at arbitrary points."""

import asyncio
import base64
import json
import logging
import pickle
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import httpx
import pytest

from stepwell.errors import ModelError
from stepwell.messages import Image, Message, ToolCall
from stepwell.models import Request
from stepwell.models.message_history import NO_IMAGE
from support.asking import WEATHER, ask, failure, results, user
from support.loopback import Response
from support.wire_formats import (
    CALLING,
    CHAT,
    GEMINI,
    KEY,
    PLAIN,
    SAYINGS,
    SIGNATURE,
    THOUGHTFUL,
    USAGE,
    WIRE_FORMATS,
    Said,
)

FIGURE = Image(data=b"\x89PNG a figure")
PHOTO = Image(data=b"\xff\xd8 a photo", media_type="image/jpeg")

streaming_or_not = pytest.mark.parametrize("stream", [True, False], ids=["stream", "whole"])


def holds(body, image):
    return base64.b64encode(image.data).decode() in json.dumps(body)


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(item) for key, item in value.items() if key != "cache_control"}
    return [unmarked(item) for item in value] if isinstance(value, list) else value


def logged(message):
    return Message.model_validate_json(message.model_dump_json())


@streaming_or_not
async def test_a_reply_arrives_whole_however_it_is_split(wire, server, stream):
    model = wire.model(server)
    for seed, said in enumerate(SAYINGS.values()):
        server.script.append(wire.response(said, stream, seed))
        reply, shown = await ask(model, stream=stream)
        assert reply.message.text == shown.text == said.text
        assert shown.reasoning == said.reasoning
        calls = [(id, name, json.loads(arguments)) for id, name, arguments in said.calls]
        assert [(call.id, call.name, call.arguments) for call in reply.message.calls] == calls
        if said is CALLING:
            assert {i: (n, json.loads(a)) for i, (n, a) in shown.calls.items()} == {
                0: calls[0][1:],
                1: calls[1][1:],
            }
        assert (reply.stop, reply.cut_call, reply.usage) == (said.stop, False, USAGE)


async def test_bytes_one_at_a_time_and_unknown_events_change_nothing(wire, server):
    events = wire.events(PLAIN)
    events.insert(1, {"type": "something_new", "about": 1})
    data = b"\xef\xbb\xbf: keep-alive\r\r" + wire.stream(events, "\r").rstrip()
    server.script.append(Response(data[i : i + 1] for i in range(len(data))))
    reply, _ = await ask(wire.model(server))
    assert reply.message.text == PLAIN.text


@streaming_or_not
async def test_a_server_that_ignores_the_stream_setting_is_understood(wire, server, stream):
    server.script.append(wire.response(PLAIN, not stream))
    reply, shown = await ask(wire.model(server), stream=stream)
    assert reply.message.text == shown.text == PLAIN.text


@streaming_or_not
async def test_a_call_that_is_cut_off_is_dropped(wire, server, stream):
    said = replace(CALLING, calls=(CALLING.calls[0], ("call_b", "weather", '{"city": "Os')), stop="length")
    server.script += [wire.response(said, stream), wire.response(PLAIN)]
    model = wire.model(server)
    reply, _ = await ask(model, stream=stream)
    assert [call.id for call in reply.message.calls] == ["call_a"]
    assert (reply.stop, reply.cut_call) == ("length", wire is not GEMINI)
    await ask(model, [user("Hello"), reply.message, *results(reply.message)])
    wire.check(server.bodies[-1])


async def test_a_refusal_runs_no_call(wire, server):
    server.script.append(wire.response(replace(CALLING, stop="refusal")))
    reply, _ = await ask(wire.model(server))
    assert (reply.stop, reply.message.calls) == ("refusal", ())


@pytest.mark.parametrize("wire", WIRE_FORMATS[:3], ids=lambda wire: wire.prefix)
async def test_arguments_that_are_no_object_are_marked_and_never_sent_back(wire, server):
    texts = ['{"city": Oslo}', "[1]", '{"n": NaN}', "[" * 300 + "]" * 300]
    said = replace(CALLING, calls=tuple((f"c{i}", "weather", text) for i, text in enumerate(texts)))
    server.script += [wire.response(said), wire.response(PLAIN)]
    model = wire.model(server)
    reply, _ = await ask(model)
    assert [call.malformed for call in reply.message.calls] == texts
    await ask(model, [user("Hello"), logged(reply.message), *results(reply.message)])
    wire.check(server.bodies[-1])


async def test_call_ids_are_unique_even_if_the_server_omits_or_repeats_them(wire, server):
    ids = ["", "", "same", "same"]
    said = replace(CALLING, calls=tuple((id, "weather", f'{{"n": {n}}}') for n, id in enumerate(ids)))
    model, history = wire.model(server), [user("Hello")]
    for _ in range(3):
        server.script.append(wire.response(said))
        reply, _ = await ask(model, history)
        history += [reply.message, *results(reply.message)]
    calls = [call for message in history for call in message.calls]
    assert [call.arguments["n"] for call in calls] == [0, 1, 2, 3] * 3
    assert len({call.id for call in calls} - {""}) == 12
    wire.check(server.bodies[-1])


@streaming_or_not
@pytest.mark.parametrize("said", [THOUGHTFUL, CALLING], ids=["text", "calls"])
async def test_reasoning_goes_back_only_to_the_model_that_gave_it(wire, server, said, stream):
    server.script.append(wire.response(said, stream))
    reply, _ = await ask(wire.model(server), stream=stream)
    history = [user("Hello"), logged(reply.message), *results(reply.message), user("And?")]
    proof = said.reasoning if wire is CHAT else SIGNATURE
    for other, name in [(wire, "another"), *((other, "test") for other in WIRE_FORMATS)]:
        server.script.append(other.response(PLAIN))
        await ask(other.model(server, name), history)
        other.check(server.bodies[-1])
        sent = json.dumps(server.bodies[-1], ensure_ascii=False)
        assert (proof in sent) == (other is wire and name == "test")
        assert sent.count(said.text) == 1


async def test_a_reply_that_was_edited_goes_back_as_edited(wire, server):
    server.script += [wire.response(CALLING), wire.response(PLAIN)]
    model = wire.model(server)
    reply, _ = await ask(model)
    edited = reply.message.model_copy(update={"text": "Edited.", "calls": reply.message.calls[1:]})
    await ask(model, [user("Hello"), edited, *results(edited)])
    wire.check(server.bodies[-1])
    sent = json.dumps(server.bodies[-1], ensure_ascii=False)
    assert "Edited." in sent
    assert CALLING.text not in sent
    assert "Tromsø" not in sent


async def test_each_request_is_valid_and_extends_the_last(wire, server):
    odd = ["functions.weather:0", "x" * 90, "twice", "twice"]
    foreign = Message(role="assistant", calls=tuple(ToolCall(id=id, name="a.b") for id in odd))
    again = Message(role="assistant", text=" ", calls=(ToolCall(id="twice", name="plot"),))
    figure = Message(role="tool", call_id="twice", name="plot", images=(FIGURE,))
    failed = [result.model_copy(update={"is_error": True, "text": ""}) for result in results(foreign)]
    model, history = wire.model(server), [Message(role="assistant", text="Welcome.")]
    server.script.append(wire.response(CALLING))
    own = logged((await ask(model))[0].message)
    server.bodies.clear()
    for added in (
        [user("One")],
        [user("Two, with half a pair: \ud83d", PHOTO)],
        [foreign, *reversed(failed)],
        [user("")],
        [Message(role="assistant"), user("Three"), again, figure],
        [own, *results(own)],
        [user("Four")],
    ):
        history += added
        server.script.append(wire.response(PLAIN))
        await ask(model, history, tools=[WEATHER], cache_key="session")
        wire.check(server.bodies[-1])
    bodies = [unmarked(body) for body in server.bodies]
    for earlier, later in pairwise(bodies):
        known = len(earlier[wire.history])
        assert len(later[wire.history]) > known
        assert json.dumps(later | {wire.history: later[wire.history][:known]}) == json.dumps(earlier)
    assert holds(bodies[-1], FIGURE)
    assert holds(bodies[-1], PHOTO)


@pytest.mark.parametrize(
    ("status", "message"),
    [(400, "content must be a string"), (500, "image input is not supported"), (404, "No image endpoints")],
)
async def test_a_rejected_image_becomes_a_placeholder_and_stays_one(wire, server, status, message):
    def text_only(request):
        rejection = Response({"error": {"message": message}}, status)
        return rejection if holds(request.body, FIGURE) else wire.response(PLAIN)

    server.script += [text_only] * 3
    model, history = wire.model(server), [user("Look", FIGURE)]
    reply, _ = await ask(model, history)
    await ask(model, [*history, reply.message, user("And this", PHOTO)])
    assert [holds(body, FIGURE) for body in server.bodies] == [True, False, False]
    assert NO_IMAGE in json.dumps(server.bodies[-1])
    assert holds(server.bodies[-1], PHOTO)


async def test_an_image_is_kept_if_leaving_it_out_does_not_help(wire, server):
    server.script += [Response({"error": {"message": "bad seed"}}, 400)] * 2 + [wire.response(PLAIN)]
    model = wire.model(server)
    assert "bad seed" in str(await failure(model, [user("Look", FIGURE)]))
    await ask(model, [user("Look", FIGURE)])
    assert holds(server.bodies[-1], FIGURE)


@pytest.mark.parametrize("end", ["clean", "drop"])
async def test_a_stream_that_stops_early_is_unavailable(wire, server, end):
    data = wire.stream(wire.unfinished(CALLING))
    for cut in (b"", data[: len(data) // 2], data):
        server.script.append(Response(cut, end=end))
        assert (await failure(wire.model(server))).fault == "unavailable"


async def test_an_error_inside_a_stream_is_reported(wire, server):
    server.script.append(Response(wire.stream([*wire.unfinished(PLAIN), wire.overloaded()])))
    error = await failure(wire.model(server))
    assert error.fault == "unavailable"
    assert "Overloaded" in str(error)


async def test_cancelling_closes_the_stream(wire, server):
    server.script.append(Response(wire.stream(wire.unfinished(PLAIN)), end="hang"))
    spoke = asyncio.Event()

    async def emit(_):
        spoke.set()

    task = asyncio.create_task(wire.model(server).generate(Request("", [user("Hello")]), emit))
    await spoke.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert server.client_left.wait(10)


@pytest.mark.parametrize("error", [KeyError("k"), httpx.ReadError("r"), OSError("o"), ModelError("image")])
async def test_what_emit_raises_passes_through_and_closes_the_stream(wire, server, error):
    server.script.append(Response(wire.stream(wire.unfinished(PLAIN)), end="hang"))

    async def emit(_):
        raise error

    with pytest.raises(type(error)) as caught:
        await wire.model(server).generate(Request("", [user("Hello", FIGURE)]), emit)
    assert caught.value is error
    assert server.client_left.wait(10)


def test_one_model_serves_several_event_loops_and_can_be_pickled(wire, server):
    server.script += [wire.response(PLAIN) for _ in range(7)]
    model = wire.model(server)

    async def use(model):
        reply, _ = await ask(model)
        await model.aclose()
        return reply.message.text

    with ThreadPoolExecutor(3) as pool:
        texts = pool.map(lambda m: asyncio.run(use(m)), [*[model] * 6, pickle.loads(pickle.dumps(model))])
    assert list(texts) == [PLAIN.text] * 7


@pytest.mark.parametrize("status", [400, 401, 403, 500])
async def test_the_key_is_sent_and_never_shown(wire, server, caplog, status):
    caplog.set_level(logging.DEBUG)
    server.script += [Response({"error": {"message": f"{'so ' * 130}{KEY} is no good"}}, status)] * 2
    model = wire.model(server)
    error = await failure(model, [user("Look", FIGURE)])
    headers = server.received[0].headers
    assert headers.get("x-goog-api-key", headers.get("authorization")) in (KEY, f"Bearer {KEY}")
    assert model.secrets == (KEY,)
    shown = [*traceback.format_exception(error), repr(model), repr(error.__context__), caplog.text]
    assert KEY[:7] not in "".join(shown)


async def test_half_a_surrogate_pair_cannot_spoil_the_log(wire, server):
    said = Said("four🙂!", "@", (("c", "weather", '{"a": "@"}'),))
    data = wire.stream(wire.events(said)).replace(b"@", rb"\ud83d").replace(b"!", rb"\udc00")
    server.script.append(Response(data))
    reply, shown = await ask(wire.model(server))
    assert logged(reply.message).text == "four🙂\ufffd"
    assert reply.message.calls[0].arguments == {"a": "\ufffd"}
    assert all(delta.model_dump_json() for delta in shown.deltas)
