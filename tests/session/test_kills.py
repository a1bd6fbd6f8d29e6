"""SIGKILL of the host, at chosen moments and at random ones."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from stepwell import Session
from support.script import assert_every_call_answered, call, in_new_process, told

DYING = """
import os, signal, sys
from stepwell import ScriptedModel, Session, ToolCall
def first() -> int:
    return 41
def second() -> None:
    os.kill(os.getpid(), signal.SIGKILL)
replies = {
    "tools": [ToolCall(id="c0", name="first"), ToolCall(id="c1", name="second")],
    "fenced": ["```python\\nn = first()\\ntry: second()\\nexcept Exception as e: print(e)\\n```"],
}
s = Session(ScriptedModel(replies[sys.argv[1]]), tools=[first, second], mode=sys.argv[1])
print(s.id, flush=True)
s.ask("Go.")
"""


@pytest.mark.parametrize("mode", ["tools", "fenced"])
def test_a_call_that_had_started_is_of_unknown_outcome_and_none_runs_again(new_session, mode):
    ran = []

    def first() -> int:
        ran.append("first")
        return 0

    def second() -> None:
        ran.append("second")

    s = new_session(["I will check."], resume=in_new_process(DYING, mode, check=False), tools=[first, second])
    assert s.status == "interrupted"
    assert (s.proceed().value, ran) == ("I will check.", [])
    assert "outcome is unknown" in told(s)
    assert "41" in "".join(message.text for message in s.messages)
    assert_every_call_answered(s.model.requests[-1].messages)


def test_a_call_that_had_not_started_gets_its_result(new_session):
    def stop() -> int:
        return 7

    s = new_session([call("stop"), "Done."], tools=[stop], mode="tools")
    s.ask("Go.")
    asked = next(event.id for event in s.transcript().events if event.kind == "model_finished")
    s.rewind(asked)
    s.close()
    again = new_session(["Fine."], resume=s.id, tools=[stop])
    again.ask("Something else.")
    assert [message.role for message in again.model.requests[0].messages] == ["user", "assistant", "tool", "user"]


WORKING = """
import os, sys
from stepwell import ScriptedModel, Session
effects = os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def effect(token: str) -> None:
    os.write(effects, token.encode() + b"\\n")
def reply(request):
    token = os.urandom(6).hex()
    return f"```python\\ntry: effect('{token}')\\nexcept Exception: pass\\nsubmit(add('{token}'))\\n```"
s = Session.resume(sys.argv[1], model=ScriptedModel(reply), tools=[effect])
print(s._runtime.executor.interpreter.pid, flush=True)
if s.status == "interrupted":
    print(s.proceed().value, flush=True)
while True:
    token = os.urandom(6).hex()
    assert s.run(f"add('{token}')").ok
    print(token, flush=True)
    print(s.ask("Next.").value, flush=True)
"""
SET_UP = """
tokens, padding = [], bytearray(20_000)
def add(token):
    tokens.append(token)
    padding[:12] = token.encode()
    with open("tokens", "a") as file:
        file.write(token + " ")
    return token
add("000000000000")
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("kills", [4, pytest.param(200, marks=[pytest.mark.slow, pytest.mark.timeout(3000)])])
@pytest.mark.heavy
def test_kills_at_random_moments_lose_nothing_and_repeat_nothing(tmp_path, kills):
    moments, effects, acknowledged = random.Random(3), tmp_path / "effects", []
    for kill in range(kills):
        if kill % 20 == 0:
            with Session() as s:
                assert s.run(SET_UP).ok
            acknowledged = []
        host = subprocess.Popen([sys.executable, "-c", WORKING, s.id, effects], stdout=subprocess.PIPE, text=True)
        worker = int(host.stdout.readline())
        if kill % 4:
            acknowledged += [host.stdout.readline().strip() for _ in range(2)]
        time.sleep(moments.uniform(0, 0.1))
        os.kill(host.pid, signal.SIGKILL)
        acknowledged += [token for token in host.stdout.read().split() if len(token) == 12]
        host.stdout.close()
        assert host.wait() == -signal.SIGKILL
        deadline = time.monotonic() + 20
        while is_running(worker):
            assert time.monotonic() < deadline, "the worker outlived its host"
            time.sleep(0.01)
        with Session.resume(s.id) as s:
            tokens = s.get("tokens")
            assert (
                s.run("open('tokens').read().split() == tokens and padding[:12].decode() == tokens[-1]").value == "True"
            )
            assert s.notices == []
        assert [token for token in tokens if token in set(acknowledged)] == acknowledged
        assert len(tokens) == len(set(tokens))
    assert set(Counter(effects.read_text().split()).values()) == {1}
