import asyncio
import itertools

import pytest

from stepwell import Limits, Message, NoAnswer, Usage
from stepwell.models import Reply
from support.script import assert_every_call_answered, call, cell, cut, told


def echo(n: int) -> int:
    return n


def endless(make):
    numbers = itertools.count()
    return lambda request: make(next(numbers))


def test_at_the_step_limit_the_model_gets_one_last_word(new_session):
    last = Message(role="assistant", text="Half done.", calls=(call("echo", n=9),))
    s = new_session([call("echo", n=1), call("echo", n=2), last], tools=[echo], limits=Limits(steps=2), mode="tools")
    result = s.ask("Go.")
    assert (result.status, result.text, result.usage.calls) == ("limit", "Half done.", 2)
    assert "step limit" in told(s)
    assert_every_call_answered(s.messages)
    with pytest.raises(NoAnswer):
        _ = result.value


@pytest.mark.parametrize(("limits", "word"), [(Limits(tokens=250), "tokens"), (Limits(cost=0.25), "cost")])
def test_spend_is_limited(new_session, limits, word):
    def reply(n):
        return Reply(Message(role="assistant", calls=(call("echo", n=n),)), usage=Usage(input_tokens=100, cost=0.1))

    result = new_session(endless(reply), tools=[echo], limits=limits, mode="tools").ask("Go.")
    assert (result.status, result.usage.steps) == ("limit", 3)
    assert word in result.reason


def test_time_is_limited_even_while_the_model_is_silent(new_session):
    async def silent(request):
        await asyncio.sleep(60)

    result = new_session(silent, limits=Limits(turn_seconds=0.05), mode="tools").ask("Go.")
    assert (result.status, "time limit" in result.reason) == ("limit", True)


def test_a_repeated_call_is_warned_at_the_third_time_and_blocked_at_the_fifth(new_session):
    s = new_session(endless(lambda n: call("echo", n=1)), tools=[echo], mode="tools")
    result = s.ask("Go.")
    last = [request.messages[-1].text for request in s.model.requests[1:6]]
    assert [text.split(":")[0] for text in last] == ["1", "1", "Warning", "Warning", "Blocked"]
    assert (result.status, result.usage.calls) == ("stalled", 4)


def test_going_back_and_forth_stalls(new_session):
    result = new_session(endless(lambda n: call("echo", n=n % 2)), tools=[echo], mode="tools").ask("Go.")
    assert (result.status, result.usage.steps) == ("stalled", 4)


def test_twelve_unproductive_steps_stall(new_session):
    result = new_session(endless(lambda n: call(f"absent{n}")), mode="tools").ask("Go.")
    assert (result.status, result.usage.steps) == ("stalled", 12)


def test_the_same_cell_is_no_repetition_while_it_makes_progress(new_session):
    s = new_session([*[cell("n += 1")] * 8, *[cell("n")] * 5, cell("submit(n)")], variables={"n": 0})
    assert s.ask("Count.").value == 8
    assert any(event.kind == "call_finished" and "Blocked" in event.text for event in s.transcript().events)


def test_text_cut_by_the_token_limit_is_continued_and_joined(new_session):
    s = new_session([cut("One, "), cut("two, "), "three.", *[cut("la")] * 6], mode="tools")
    assert s.ask("Count.").value == "One, two, three."
    result = s.ask("Sing.")
    assert (result.status, result.text) == ("limit", "la" * 6)


def test_a_cut_native_call_is_asked_for_again(new_session):
    s = new_session([cut("", cut_call=True), "Short."], mode="tools")
    assert s.ask("Go.").value == "Short."
    assert "shorter" in told(s)


def test_the_last_word_may_be_the_json_that_was_asked_for(new_session):
    s = new_session([call("echo", n=1), "[1]"], tools=[echo], limits=Limits(steps=1), mode="tools")
    assert s.ask("Go.", output=list[int]).value == [1]
