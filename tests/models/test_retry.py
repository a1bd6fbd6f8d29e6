import asyncio
from types import SimpleNamespace

import pytest

from stepwell.errors import ModelError
from stepwell.models import ScriptedModel, retry
from support.asking import ask
from support.loopback import Response
from support.wire_formats import PLAIN

DOWN = ModelError("Down.", "unavailable")


@pytest.fixture
def slept(monkeypatch):
    seconds = []

    async def sleep(time):
        seconds.append(time)

    monkeypatch.setattr(retry, "asyncio", SimpleNamespace(sleep=sleep))
    return seconds


async def retried(model, notices, retries=3, first_delay=1):
    return await retry.with_retries(
        lambda: ask(model), retries=retries, first_delay=first_delay, on_retry=notices.append
    )


async def test_waits_double_with_jitter_and_are_announced(slept):
    notices = []
    reply, _ = await retried(ScriptedModel([DOWN, DOWN, DOWN, "up"]), notices)
    assert reply.message.text == "up"
    assert all(base < wait <= base * 1.25 for base, wait in zip([1, 2, 4], slept, strict=True))
    assert [(n.attempt, n.error, n.seconds) for n in notices] == [(i + 1, "Down.", slept[i]) for i in range(3)]


@pytest.mark.parametrize("retries", [0, 12])
async def test_the_last_error_is_raised_and_no_wait_is_endless(slept, retries):
    model = ScriptedModel(lambda _: DOWN)
    with pytest.raises(ModelError, match="Down"):
        await retried(model, [], retries)
    assert (len(model.requests), len(slept)) == (retries + 1, retries)
    assert max(slept, default=0) <= retry.LONGEST_WAIT


@pytest.mark.parametrize("fault", ["auth", "quota", "overflow", "request", "refusal", "empty"])
async def test_other_faults_are_not_retried(slept, fault):
    with pytest.raises(ModelError):
        await retried(ScriptedModel([ModelError("No.", fault), "up"]), [])
    assert not slept


async def test_an_absurd_wait_is_not_sat_out(slept):
    with pytest.raises(ModelError, match="3,600 s") as caught:
        await retried(ScriptedModel([ModelError("Busy.", "unavailable", retry_after=3600), "up"]), [])
    assert (caught.value.fault, slept) == ("unavailable", [])


async def test_a_busy_server_is_obeyed_and_a_broken_stream_is_asked_for_again(wire, server, slept):
    broken = Response(wire.stream(wire.unfinished(PLAIN)), end="drop")
    server.script += [Response(b"", 429, {"retry-after": "30"}), broken, wire.response(PLAIN)]
    reply, _ = await retried(wire.model(server), [])
    assert reply.message.text == PLAIN.text
    assert 30 <= slept[0] <= 37.5
    assert server.bodies[0] == server.bodies[1] == server.bodies[2]


async def test_a_wait_can_be_cancelled():
    model, notices = ScriptedModel([DOWN, "up"]), []
    task = asyncio.create_task(retried(model, notices, first_delay=100))
    while not notices:
        await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert len(model.requests) == 1
