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


HOSTS = """
import os, sys
from stepwell import ScriptedModel, Session
from stepwell.log import resuming
from stepwell.store import chunk_lists
resuming.EVENTS_BETWEEN_PRESENTS, chunk_lists.LONG_LIST = 8, 1  # Write all that a long, large session does.
effects = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def effect(token: str) -> None:
    os.write(effects, token.encode() + b"\\n")
def reply(request):
    token = os.urandom(6).hex()
    return f"```python\\ntry: effect('{token}')\\nexcept Exception: pass\\nsubmit(add('{token}'))\\n```"
def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")
def work(s):
    token = os.urandom(6).hex()
    assert s.run(f"add('{token}')").ok
    say(token)
    say(s.ask("Next.").value)
def host(id):
    s = Session.resume(id, model=ScriptedModel(reply), tools=[effect])
    assert s.run(sys.argv[2]).value == "True" and s.notices == []
    say(os.getpid(), s._runtime.executor.interpreter.pid, *s.get("tokens"))
    if s.status == "interrupted":
        say(s.proceed().value)
    while True:
        work(s)
with Session(ScriptedModel(reply), tools=[effect]) as s:  # A fork of a warm process starts at once.
    s.run("add = str")
    work(s)
Session.resume(s.id).close()
for line in sys.stdin:
    if not os.fork():
        try:
            host(line.strip())
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    say("ended", os.wait()[1])
"""
CONSISTENT = "open('tokens').read().split() == tokens and padding[:12].decode() == tokens[-1]"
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


def assert_none_lost_or_repeated(tokens, acknowledged):
    assert [token for token in tokens if token in set(acknowledged)] == acknowledged
    assert len(tokens) == len(set(tokens))


def kill_a_host(hosts, session, acknowledged, moments):
    """The host first says what it found in the session, and then each token that it has added."""
    print(session, file=hosts.stdin, flush=True)
    host, worker, *tokens = hosts.stdout.readline().split()
    assert host.isdigit(), "the session did not resume whole"
    assert_none_lost_or_repeated(tokens, acknowledged)
    acknowledged += [hosts.stdout.readline().strip() for _ in range(moments.randrange(3))]
    time.sleep(moments.uniform(0, 0.04))
    os.kill(int(host), signal.SIGKILL)
    while not (line := hosts.stdout.readline()).startswith("ended"):
        assert line
        acknowledged.append(line.strip())
    assert line == f"ended {signal.SIGKILL:d}\n"
    return int(worker)


LONG = [pytest.mark.slow, pytest.mark.timeout(30_000)]


@pytest.mark.parametrize("kills", [10, pytest.param(int(os.environ.get("TEST_KILLS", 200)), marks=LONG, id="many")])
@pytest.mark.heavy
def test_kills_at_random_moments_lose_nothing_and_repeat_nothing(tmp_path, kills):
    moments, effects = random.Random(3), tmp_path / "effects"
    command = [sys.executable, "-c", HOSTS, effects, CONSISTENT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as hosts:
        assert hosts.stdout.readline() and hosts.stdout.readline()
        for _ in range(kills // 10):
            with Session() as s:
                assert s.run(SET_UP).ok
            acknowledged = []
            workers = [kill_a_host(hosts, s.id, acknowledged, moments) for _ in range(10)]
            deadline = time.monotonic() + 20
            while any(map(is_running, workers)):
                assert time.monotonic() < deadline, "a worker outlived its host"
                time.sleep(0.01)
            with Session.resume(s.id) as s:
                assert (s.run(CONSISTENT).value, s.notices) == ("True", [])
                assert_none_lost_or_repeated(s.get("tokens"), acknowledged)
    assert set(Counter(effects.read_text().split()).values()) == {1}
