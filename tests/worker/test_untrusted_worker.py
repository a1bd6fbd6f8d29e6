import json
import os
import random

import pytest

from stepwell.schema.settings import Limits, Sandbox
from stepwell.worker import bytecode_cache, validation
from stepwell_sandbox.wire import protocol
from stepwell_sandbox.wire.frames import MAGIC, PREFIX, FrameError, FrameParser, encode
from support.bench_top import BenchTop

CHANNEL = "import os; channel = display.__wrapped__.__self__._channel\n"
RAN = encode(protocol.CodeEnded())


def parse_all(stream, rng):
    parser, frames = FrameParser(1 << 16, 8 << 20), []
    while stream:
        with parser.space() as space:
            count = min(len(space), len(stream), rng.choice([1, 7, 1 << 20, 1 << 20]))
            space[:count], stream = stream[:count], stream[count:]
        if frame := parser.advance(count):
            frames.append(frame)
    return frames


def commit(edits=None, /, **delta):
    return RAN + encode(protocol.RunReply(protocol.CommitReply({"delta": delta}, [], edits)))


def edited(checksum=0, **edits):
    return commit({"var:k": (checksum, edits)}, **{"var:k": {}})


def shown(data, payload_size=0):
    return encode(protocol.ShowRequest(data, {}, None, False, id=-1), payload_size)


def test_frames_arrive_whole_however_the_stream_is_cut():
    rng = random.Random(0)
    sent = [({"n": size}, rng.randbytes(size)) for size in (0, 1, 0, 5 << 20, 300)]
    stream = b"".join(encode(header, len(payload)) + payload for header, payload in sent)
    assert [(json.loads(header), payload) for header, payload in parse_all(memoryview(stream), rng)] == sent


def test_damaged_frames_raise_only_their_own_errors():
    rng, refused = random.Random(1), 0
    sound = commit(a={"size": 1, "inline": "YQ==", "meta": {"m": [1]}}) + encode(protocol.PutChunk(), 2) + b"ab"
    for _ in range(3000):
        stream = bytearray(sound)
        for _ in range(rng.randrange(1, 4)):
            at = rng.randrange(len(stream))
            stream[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(1)
        try:
            for frame in parse_all(stream, rng):
                validation.parse(frame)
        except (FrameError, validation.ProtocolError):
            refused += 1
    assert refused > 2000


def test_a_claimed_size_takes_no_memory():
    parser = FrameParser(10, 1 << 40)
    parser.space()[:] = PREFIX.pack(MAGIC, 0, 1 << 40)
    assert parser.advance(PREFIX.size) is None
    assert len(parser.space()) <= 2 << 20


GARBAGE = {
    "noise": random.Random(2).randbytes(200),
    "huge frame": PREFIX.pack(MAGIC, 2, 1 << 60),
    "half a frame": PREFIX.pack(MAGIC, 20, 0) + b"{",
    "unknown kind": encode({"kind": "exec"}),
    "deep JSON": PREFIX.pack(MAGIC, 5028, 0) + b'{"kind":"CodeEnded","error":' + b"[" * 5000,
    "a field of the wrong type": encode(protocol.CodeEnded(value=5)),
    "a malformed record": encode(protocol.CodeEnded(error={"type": 1})),
    "the reply to another request": RAN + encode(protocol.CompareReply([])),
    "lone surrogate": PREFIX.pack(MAGIC, 37, 0) + rb'{"kind":"CodeEnded","value":"\ud800"}',
    "done before ran": commit().removeprefix(RAN),
    "reading a stranger's chunk": encode(protocol.ReadRequest(["secret"], 6, id=1)),
    "naming a stranger's chunk": commit(a={"size": 6, "chunks": ["secret"]}),
    "editing in a stranger's chunk": edited(chunks=[(0, 0, ["secret"])]),
    "editing in what is no key": edited(chunks=[(0, 0, [[]])]),
    "editing in deep meta": edited(sums=[(0, 0, json.loads("[" * 99 + "]" * 99))]),
    "edits of other lists": edited(5, chunks=[]),
    "edits of nothing": commit({"a": (0, {})}, a={}),
    "file above": commit(**{"file:a/../../b": {}}),
    "absolute file": commit(**{"file:/b": {}}),
    "impossible size": commit(a={"size": 10**12}),
    "deep meta": commit(a={"meta": json.loads('{"a":' * 99 + "1" + "}" * 99)}),
    "false image": shown({"text/plain": ""}, 3) + b"GIF",
    "a bundle without text": shown({"text/html": ""}),
    "HTML that is no text": shown({"text/plain": "", "text/html": ["<b>"]}),
    "an unchecked image": shown({"text/plain": "", "image/png": '"><script>'}),
    "a deep bundle": shown({"text/plain": "", "application/json": json.loads("[" * 99 + "]" * 99)}),
    "too many displays": shown({"text/plain": ""}) * 1001,
}


@pytest.mark.parametrize("garbage", GARBAGE.values(), ids=GARBAGE)
async def test_garbage_costs_only_its_cell(bench, garbage):
    bench.chunks.data["secret"] = b"secret"
    await bench.ok("k = 1")
    outcome = await bench.run(f"{CHANNEL}k = 2; os.write(channel._descriptor, {garbage!r})")
    assert (outcome.output.error.type, outcome.commit) == ("WorkerDied", None)
    assert await bench.ok("k") == "1"


async def test_a_worker_cannot_fill_the_store_or_call_what_it_was_not_given():
    limits = Limits(memory_mb=100, workspace_mb=1)
    async with BenchTop(limits=limits, sandbox=Sandbox(policy=False)) as bench:
        bench.functions["hidden"] = lambda: None
        call = "from stepwell_sandbox.wire import protocol as p; assert channel.ask(p.CallRequest('hidden')).raises"
        await bench.ok(f"{CHANNEL}{call}; del channel")
        bench.chunks.put = lambda data: "key"
        outcome = await bench.run(CHANNEL + "while True: channel.put([bytes(1 << 20)])")
        assert "more data in one step" in outcome.output.error.message


def test_only_installed_sources_reach_the_bytecode_cache(tmp_path):
    (tmp_path / "canary.py").write_text("secret = 1")
    climbing = os.path.dirname(random.__file__) + "/.." * 20 + str(tmp_path / "canary.py")
    bytecode_cache._compile([str(tmp_path / "canary.py"), climbing, random.__file__], tmp_path / "cache")
    assert [path.name.partition(".")[0] for path in tmp_path.rglob("*.pyc")] == ["random"]
