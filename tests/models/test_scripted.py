import pickle
from pathlib import Path

import pytest

from stepwell.errors import ConfigError, ModelError
from stepwell.messages import Message, ToolCall, Usage
from stepwell.models import Model, Reply, ScriptedModel
from support.asking import WEATHER, ask, failure, user

CALL = ToolCall(id="c1", name="weather", arguments={"city": "Oslo"})


async def echo(request):
    return request.messages[-1].text


async def test_each_kind_of_reply_is_played_in_order():
    cut = Reply(Message(role="assistant", text="cu"), "length", Usage(input_tokens=7))
    both = Message(role="assistant", text="both", calls=(CALL,))
    model = ScriptedModel(["text", CALL, [CALL, CALL], both, cut, echo, lambda _: echo, KeyError("k")])
    replies = [(await ask(model))[0] for _ in range(7)]
    assert [reply.message.text for reply in replies] == ["text", "", "", "both", "cu", "Hello", "Hello"]
    assert [len(reply.message.calls) for reply in replies[:4]] == [0, 1, 2, 1]
    assert (replies[4].stop, replies[4].usage) == ("length", Usage(input_tokens=7, requests=1))
    with pytest.raises(KeyError):
        await ask(model)
    error = await failure(model)
    assert (error.fault, "ran out" in str(error), len(model.requests)) == ("request", True, 9)


async def test_one_function_answers_every_request_and_requests_are_kept_as_they_were():
    model, history = ScriptedModel(echo), []
    for text in "ab":
        history.append(user(text))
        assert (await ask(model, history))[0].message.text == text
    assert [len(request.messages) for request in model.requests] == [1, 2]


async def test_it_streams_and_counts_four_characters_as_a_token():
    reply, shown = await ask(ScriptedModel(["x" * 40]), [user("y" * 31)])
    assert (shown.text, len(shown.deltas) > 1) == ("x" * 40, True)
    assert reply.usage == Usage(input_tokens=10, output_tokens=10, requests=1)
    assert (await ask(ScriptedModel([CALL])))[1].calls == {0: ("weather", '{"city": "Oslo"}')}


async def test_an_id_is_kept_unless_it_is_taken():
    model = ScriptedModel([CALL, CALL])
    first, _ = await ask(model)
    second, _ = await ask(model, [user("Hello"), first.message])
    assert first.message.calls[0].id == "c1" != second.message.calls[0].id


async def test_a_request_larger_than_the_window_overflows_and_uses_no_reply():
    model = ScriptedModel(["fits"], window=10)
    assert await model.window() == 10
    assert (await failure(model, [user("y" * 32)])).fault == "overflow"
    assert (await failure(model, tools=[WEATHER])).fault == "overflow"
    assert (await ask(model, [user("y" * 31)]))[0].message.text == "fits"


async def test_a_pickled_copy_goes_on_where_the_script_was():
    model = ScriptedModel(["one", ModelError("Down.", "unavailable")])
    await ask(model)
    assert (await failure(pickle.loads(pickle.dumps(model)))).fault == "unavailable"


async def test_a_script_of_the_wrong_kind_is_explained():
    with pytest.raises(ConfigError, match="in a list"):
        ScriptedModel("just text")
    assert "NoneType" in str(await failure(ScriptedModel(lambda _: None)))


async def test_the_model_in_the_manual_works():
    manual = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    names = {}
    exec(manual.split("## Your own model")[1].split("```python")[1].split("```")[0], names)
    model = names["Echo"]()
    reply, shown = await ask(model)
    assert isinstance(model, Model)
    assert reply.message.text == shown.text == "Hello"
