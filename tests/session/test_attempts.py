import asyncio
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from stepwell import ConfigError, Limits, Message, ModelError, ScriptedModel, Usage, open_store, tool
from stepwell.agent.voting import same_value
from stepwell.models import Reply
from support.script import call, cell, in_new_process

TEMPERATURES = [None, 0.7, 0.85, 1]


def by_attempt(*scripts):
    """A model with a list of replies for each attempt, which it knows by its temperature."""

    def reply(request):
        script = scripts[TEMPERATURES.index(request.settings.temperature)]
        asked = max(at for at, message in enumerate(request.messages) if "Go." in message.text)
        return script[sum(message.role == "assistant" for message in request.messages[asked:])]

    return ScriptedModel(reply)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (0.1 + 0.2, np.float32(0.3), True),
        ({"a": [1, {"b": 2.0}], "c": math.nan}, {"c": math.nan, "a": (1.0, {"b": Decimal(2)})}, True),
        (pd.DataFrame({"a": [1.0], "b": ["x"]}, index=[7]), pd.DataFrame({"b": ["x"], "a": [1 + 1e-9]}), True),
        ({1.0, 2.0}, {2, 1}, True),
        (pd.Series({"a": 1}), pd.Series({"b": 1}), False),
        (np.arange(3), np.arange(4), False),
        (10**9, 10**9 + 1, False),
        (10**400, 1.5, False),
        (1e-9, 2e-9, False),
        (True, 1, False),
        ("1", 1, False),
    ],
    ids=range(11),
)
def test_equal_values_agree_at_any_depth(first, second, same):
    assert same_value(first, second) == same_value(second, first) == same


def test_the_session_goes_on_from_the_majority_and_the_others_stay_as_branches(new_session):
    scripts = ([cell(f"mine = {n}\nsubmit({code})")] for n, code in enumerate(["x + 1", "x * 0.3", "x * 0.1 * 3"]))
    s = new_session(by_attempt(*scripts), variables={"x": 7})
    events = []
    s.subscribe(events.append)
    result = s.ask("Go.", attempts=3)
    assert (result.value, result.agreement, result.checkpoint, s.get("mine")) == (2.1, 2 / 3, s.head, 1)
    assert [round(attempt.value, 1) for attempt in result.attempts] == [8, 2.1, 2.1]
    assert (result.usage, result.usage.steps) == (s.usage, 3)
    assert len({(request.system, request.messages, request.cache_key) for request in s.model.requests}) == 1
    marks = [event.kind for event in events if event.kind in ("attempt_started", "turn_ended", "attempt_chosen")]
    assert marks == ["attempt_started", "turn_ended"] * 3 + ["attempt_chosen"]
    assert s.replay().ok
    s.close()
    s = new_session(resume=s.id)
    assert (s.result.agreement, len(s.result.attempts), s.proceed().value) == (2 / 3, 3, 2.1)
    assert s.store.sessions()[0].status == "finished"
    s.rewind(result.attempts[0].checkpoint)
    assert (s.get("mine"), s.status, s.result.value) == (0, "finished", 8)


def test_one_computed_answer_beats_two_guesses(new_session):
    s = new_session(by_attempt([cell("submit(4711)")], [cell("submit(4711)")], [cell("submit(x)")]), variables={"x": 7})
    result = s.ask("Go.", attempts=3)
    assert (result.value, result.computed, result.agreement) == (7, True, 1 / 3)


def test_attempts_run_side_by_side_and_stop_once_the_vote_is_decided(new_session):
    together = asyncio.Barrier(3)

    async def reply(request):
        await asyncio.wait_for(together.wait(), 30)
        return "Yes."

    s = new_session(reply, mode="tools")
    result = s.ask("Go.", attempts=5)
    assert (result.agreement, len(result.attempts), len(s.model.requests)) == (1, 3, 3)
    with pytest.raises(ConfigError, match="attempts must be"):
        s.ask("Go.", attempts=0)


def test_the_cheap_model_settles_prose(new_session):
    cheap = ScriptedModel(lambda request: "no" if "east" in request.messages[0].text else "Yes.")
    texts = ["It is the east, I think.", "The west sold the most.", "Most was sold in the west."]
    result = new_session(by_attempt(*zip(texts)), cheap_model=cheap, mode="tools").ask("Go.", attempts=3)
    assert (result.text, result.agreement, result.usage.requests > 3) == (texts[1], 2 / 3, True)


def test_limits_cover_all_attempts_and_a_failed_one_does_not_end_the_vote(new_session):
    costly = [[Reply(Message(role="assistant", text=text), usage=Usage(input_tokens=600))] for text in "ABC"]
    result = new_session(by_attempt(*costly), mode="tools", limits=Limits(tokens=1000)).ask("Go.", attempts=3)
    assert (result.value, result.agreement, result.usage.tokens) == ("A", 1 / 2, 1200)
    result = new_session(by_attempt([ModelError("no", "refusal")], ["B"], ["B"]), mode="tools").ask("Go.", attempts=3)
    assert [attempt.status for attempt in result.attempts] == ["aborted", "finished", "finished"]


def test_an_outage_or_a_cancel_leaves_the_vote_open(new_session):
    s = new_session(lambda request: ModelError("down", "unavailable"), mode="tools", limits=Limits(retries=0))
    with pytest.raises(ModelError, match="down"):
        s.ask("Go.", attempts=3)

    async def cancel(request):
        s.cancel()
        await asyncio.sleep(30)

    s.configure(model=ScriptedModel(cancel))
    assert (s.status, s.proceed().status) == ("failed", "cancelled")
    s.configure(model=ScriptedModel(["A", "A"]))
    assert (s.proceed().value, len(s.result.attempts)) == ("A", 2)


def test_a_tool_with_effects_runs_for_one_attempt_only(new_session):
    sent, read = [], []

    def send(to: str) -> int:
        sent.append(to)
        return len(sent)

    @tool(read_only=True)
    def look() -> None:
        read.append(1)

    same = [cell("look()\nsubmit(send('ana'))")]
    s = new_session(by_attempt(same, same), tools=[send, look])
    assert (s.ask("Go.", attempts=3).agreement, sent, read) == (1, ["ana"], [1, 1])
    scripts = [call("send", to="bo"), "A"], [call("send", to="cy"), "B"], ["B"], ["B"]
    s = new_session(by_attempt(*scripts), tools=[send], mode="tools", limits=Limits(concurrency=1))
    result = s.ask("Go.", attempts=4)
    assert (result.value, sent, "read_only=True" in result.attempts[1].reason) == ("B", ["ana", "bo"], True)
    assert 'send(to="bo")' in s.notices[0]


def test_a_decision_on_a_paused_attempt_is_asked_and_carried_out_once(new_session):
    sent = []

    @tool(approval=True)
    def send() -> None:
        sent.append(1)

    script = [call("send"), "Sent."]
    s = new_session(by_attempt(script, script), tools=[send], approve=lambda call: "pause", mode="tools")
    assert (s.ask("Go.", attempts=3).status, [one.name for one in s.pending]) == ("paused", ["send"])
    assert (s.proceed(approve="approve").agreement, sent) == (1, [1])


KILLED = """
    import os
    from stepwell import Limits, ScriptedModel, Session

    def die_after_one(event):
        if event.kind == "turn_ended":
            os._exit(0)

    model = ScriptedModel(["```python\\nsubmit(6 * 7)\\n```"])
    Session(model, observers=[die_after_one], limits=Limits(concurrency=1)).ask("Go.", attempts=3)
"""


@pytest.mark.slow
def test_a_killed_vote_resumes_and_keeps_the_attempts_that_had_ended(new_session):
    in_new_process(KILLED)
    s = new_session([cell("submit(40 + len('ab'))")], resume=open_store().sessions()[0].id)
    assert (s.status, s.result) == ("interrupted", None)
    result = s.proceed()
    assert (result.value, result.agreement, result.usage.steps) == (42, 1, 2)
