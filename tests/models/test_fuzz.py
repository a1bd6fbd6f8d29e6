"""Whatever a server sends, the result is a ModelError or a reply that can be logged and sent back."""

import copy
import json
import random

import pytest

from stepwell.errors import ModelError
from stepwell.messages import Message
from stepwell.models import Request
from stepwell.models.endpoint import Endpoint
from stepwell.models.faults import Failure, rejected
from stepwell.models.message_history import portable
from stepwell.models.providers import PROVIDERS
from stepwell.models.remote import FORMATS
from stepwell.models.transport import EventSplitter
from support.asking import ask, results, user
from support.loopback import Response, split
from support.wire_formats import CALLING, THOUGHTFUL

JUNK = [
    None,
    True,
    -1,
    0,
    10**30,
    1.5,
    float("nan"),
    "",
    "x",
    "\ud800",
    [],
    [None],
    [[]],
    {},
    {"type": 1},
    ["x"],
]
WORDS = ["text", "thinking", "tool_use", "message", "reasoning", "function_call", "error", "refusal"]
REQUEST = Request("", [user("Hello")])


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutated(value, generator):
    value = json.loads(json.dumps(value))
    for _ in range(generator.randint(1, 3)):
        holder, key = generator.choice(list(places(value)) or [([0], 0)])
        if generator.random() < 0.25:
            del holder[key]
        elif isinstance(holder, list) and generator.random() < 0.5:
            holder.insert(generator.randrange(len(holder)), copy.deepcopy(holder[key]))
        else:
            holder[key] = copy.deepcopy(generator.choice(JUNK + WORDS))
    return value


def decode(format, datas, whole):
    decoder = format.decoder(REQUEST)
    for data in datas:
        for delta in decoder.read(data, whole=whole):
            delta.model_dump_json()
    return decoder.reply(format.name, "test")


@pytest.mark.parametrize("whole", [False, True], ids=["stream", "whole"])
@pytest.mark.parametrize("rounds", [250, pytest.param(10_000, marks=pytest.mark.slow)])
def test_events_of_any_shape(wire, whole, rounds):
    endpoint = Endpoint.of(PROVIDERS[wire.prefix], "http://127.0.0.1")
    format = FORMATS[endpoint.provider.format](endpoint, "test")
    outcomes = set()
    for seed in range(rounds):
        said = (CALLING, THOUGHTFUL)[seed % 2]
        events = mutated([wire.whole(said)] if whole else wire.events(said), random.Random(seed))
        try:
            reply = decode(format, [json.dumps(event).encode() for event in events if event != "[DONE]"], whole)
        except Failure as failure:
            outcomes.add(type(failure.as_error("test", endpoint)))
            continue
        message = Message.model_validate_json(reply.message.model_dump_json())
        assert message == reply.message, seed
        history = portable([user("Hello"), message, *results(message)], format.valid_id)
        json.dumps(format.body(Request("", list(history))))
        outcomes.add(Message)
    assert outcomes == {ModelError, Message}


async def test_damaged_bytes(wire, server):
    model, outcomes = wire.model(server), set()
    for seed in range(25):
        generator = random.Random(seed)
        data = bytearray(wire.stream(wire.events(CALLING)))
        for _ in range(generator.randint(1, 3)):
            start = generator.randrange(len(data))
            data[start : start + generator.choice([0, 1, 1, 60])] = generator.randbytes(generator.randint(0, 2))
        server.script.append(Response(split(bytes(data), seed, 2000)))
        try:
            outcomes.add((await ask(model))[0].stop)
        except ModelError as error:
            outcomes.add(error.fault)
    assert "unavailable" in outcomes
    assert outcomes <= {"unavailable", "end"}


def test_where_bytes_are_cut_never_changes_the_events():
    def events(chunks):
        splitter = EventSplitter()
        return [data for chunk in chunks for data in splitter.feed(chunk)] + list(splitter.close())

    atoms = [b"data:", b"data: a", b"\n", b"\r", b"\r\n", b": note", b"event: e", b"{", b"\xff", b" "]
    assert events([b"data: a\r\ndata: b\r\n\r\n: note\n\ndata:c"]) == [b"a\n b", b"c"]
    for seed in range(500):
        data = b"".join(random.Random(seed).choices(atoms, k=30))
        assert events(split(data, seed, 3)) == events([data])


def test_error_bodies_and_headers_of_any_shape():
    body = {"error": {"message": "no", "code": 429, "metadata": {"raw": "x"}, "details": [{"retryDelay": "1.s"}]}}
    waits = [
        "",
        "nan",
        "inf",
        "-1",
        "1e999",
        "soon",
        "1 Jan 99999999999 0:0:0",
        "31 Feb 2020 99:99 +9999",
        "2",
    ]
    for seed in range(300):
        generator = random.Random(seed)
        content = json.dumps(mutated(body, generator)).encode()
        failure = rejected(429, {"retry-after": generator.choice(waits)}, content)
        assert failure.fault == "unavailable"
        assert failure.retry_after in (None, 0, 1, 2)
    assert rejected(500, {}, b'{"error":' * 5000 + b"1" + b"}" * 5000).fault == "unavailable"
    assert str(rejected(500, {}, b'{"error":' * 100 + b'"deep"' + b"}" * 100)) == "deep"
