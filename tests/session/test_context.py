import itertools
import re

import pytest

from stepwell import Limits, ModelError, ScriptedModel
from stepwell.messages import Message, Native, Usage
from stepwell.models import Reply
from support.script import assert_every_call_answered, call, cell, prompt_of

WINDOW = 8000


class Secretive(ScriptedModel):
    """Rejects what is too long, but does not say beforehand what is."""

    async def window(self):
        return None


def summariser():
    return ScriptedModel(lambda request: "SUMMARY of the work.", name="cheap", window=WINDOW)


def resets(session):
    return [event for event in session.transcript().events if event.kind == "context_reset"]


@pytest.mark.heavy
def test_a_question_over_50_mb_is_answered_through_batched_queries(new_session):
    code = """
        parts = [text[at:at + 25_000] for at in range(0, len(text), 25_000)]
        found = [n for n in llm_query_batch(parts, output=int) if n]
        del parts
        submit(found)
    """

    def reply(request):
        if request.system:
            return cell(code)
        return (re.findall(r"code is (\d+)", request.messages[0].text) or ["0"])[0]

    sizes = []
    for lines in (1_000, 1_000_000):
        filler = "Nothing of any note happened on this long day.   \n" * lines
        model = ScriptedModel(reply, window=WINDOW)
        s = new_session(model, bindings={"text": filler + "The code is 7351.\n"})
        assert s.ask("What is the code?").value == [7351]
        sizes.append(len(prompt_of(model.requests[0])))
    assert len(model.requests) == 2002
    assert sizes[1] - sizes[0] < 10


@pytest.mark.heavy
def test_a_500_step_session_stays_inside_the_window(new_session):
    steps = itertools.count(1)

    def reply(request):
        n = next(steps)
        if n == 1:
            return cell("note('unit', 'old')\nnote('unit', 'kilograms')\ntotal = 0")
        if n == 2:
            return cell("note('undone', 'unwritten')\n1 / 0")
        return cell(f"total += 1\nprint('{n} ' * 100)") if n < 500 else cell("submit(total)")

    model = ScriptedModel(reply, window=WINDOW)
    s = new_session(model, cheap_model=summariser(), limits=Limits(steps=500), bindings={"doc": "abc"})
    assert s.ask("How many kilograms?", output=int).value == 497
    assert len(model.requests) == 500
    prompt = prompt_of(model.requests[-1])
    kept = ("How many kilograms?", "unit: kilograms", "total: int", "doc: str", "SUMMARY", "499 499", "submit(value)")
    assert [part for part in kept if part not in prompt] == []
    assert "unwritten" not in prompt
    assert any("% full" in message.text for request in model.requests for message in request.messages[-1:])
    rewrites = sum(b.messages[: len(a.messages)] != a.messages for a, b in itertools.pairwise(model.requests))
    assert rewrites == len(resets(s)) < 40
    handle = re.search(r"This output is in history\[(\d+)\]", "".join(m.text for m in resets(s)[0].messages))[1]
    assert s.run(f"history[{handle}].kind").value == "'cell'"


def page(n: int) -> str:
    return f"{n} " * 20_000


@pytest.mark.parametrize("kind", [ScriptedModel, Secretive])
@pytest.mark.parametrize("calls_per_step", [1, 12])
def test_large_results_never_overflow_and_no_call_loses_its_result(new_session, kind, calls_per_step):
    numbers = itertools.count(10)

    def reply(request):
        calls = [call("page", n=next(numbers)) for _ in range(calls_per_step)]
        return calls if calls[0].arguments["n"] < 40 else "Read them all."

    model = kind(reply, window=WINDOW)
    s = new_session(model, cheap_model=summariser(), tools=[page], mode="tools")
    assert s.ask("Read the pages.").value == "Read them all."
    assert resets(s)
    for request in model.requests:
        assert_every_call_answered(request.messages)
        assert "Read the pages." in prompt_of(request)
        assert all(len(message.text) / 4 <= 0.3 * WINDOW for message in request.messages)


def test_a_long_conversation_is_summarised_even_if_the_summariser_is_down(new_session):
    cheap = ScriptedModel(lambda request: ModelError("down", "request"), name="cheap")
    s = new_session(ScriptedModel(lambda request: "word " * 500, window=2000), cheap_model=cheap, mode="tools")
    for n in range(8):
        assert s.ask(f"Question {n}?").status == "finished"
        assert f"Question {n}?" in prompt_of(s.model.requests[-1])
    assert "could not be summarised" in prompt_of(s.model.requests[-1])


def test_a_question_larger_than_the_window_fails_clearly_and_the_session_goes_on(new_session):
    s = new_session(ScriptedModel(lambda request: "Fine.", window=1000), mode="tools")
    with pytest.raises(ModelError, match="binding"):
        s.ask("word " * 5000)
    assert s.ask("A short one?").value == "Fine."


def test_two_thousand_variables_fit_the_table(new_session):
    s = new_session(ScriptedModel(["Seen."], window=WINDOW), variables={f"v{n}": "x" * 500 for n in range(2000)})
    assert s.ask("Go.").value == "Seen."
    assert "more; dir() lists them" in prompt_of(s.model.requests[0])


def test_only_the_models_cells_write_notes(new_session):
    assert new_session().run("note('k', 'v')").error.type == "PermissionError"


def test_the_title_is_the_first_question_until_the_cheap_model_gives_one(new_session):
    titles = []
    for reply in ('"Regional growth"', ModelError("down", "request")):
        s = new_session(["North."], cheap_model=ScriptedModel([reply]), mode="tools")
        result = s.ask("Which region\ngrew?")
        s.close()
        assert (result.value, result.checkpoint) == ("North.", s.head)
        titles.append((s.title, s.usage.requests))
    assert titles == [("Regional growth", 2), ("Which region grew?", 1)]


def test_the_model_is_told_how_full_the_window_is_once_a_step(new_session):
    s = new_session(ScriptedModel(["Fine."], window=1000), mode="tools")
    s.ask("word " * 440)
    assert prompt_of(s.model.requests[0]).count("% full") == 1


def test_reasoning_counts_although_it_has_no_text(new_session):
    numbers = itertools.count()

    def echo(n: int) -> int:
        return n

    def reply(request):
        thinking = 1500 * sum(bool(message.native) for message in request.messages)
        assert thinking < WINDOW
        n, native = next(numbers), Native(format="any", model="scripted", blocks=[{}])
        message = Message(role="assistant", calls=(call("echo", n=n),), native=native)
        return Reply(message, usage=Usage(input_tokens=200 + thinking)) if n < 12 else "Done."

    s = new_session(ScriptedModel(reply, window=WINDOW), cheap_model=summariser(), tools=[echo], mode="tools")
    assert s.ask("Count.").value == "Done."


def test_one_overflow_on_dense_text_does_not_shrink_the_window_for_good(new_session):
    numbers = itertools.count()

    def read(n: int) -> str:
        return chr(0x4E00 + n) * (300 if n else 7900)

    def reply(request):
        tokens = sum(1 if letter > "\x7f" else 0.25 for letter in prompt_of(request))
        if tokens > 7000:
            raise ModelError("too long", "overflow")
        n = next(numbers)
        message = Message(role="assistant", calls=(call("read", n=n),))
        return Reply(message, usage=Usage(input_tokens=int(tokens))) if n < 10 else "Done."

    s = new_session(Secretive(reply), cheap_model=summariser(), tools=[read], mode="tools")
    assert s.ask("Read.").value == "Done."
    assert len(resets(s)) <= 2


def test_a_record_that_is_too_long_for_the_summariser_is_shortened(new_session):
    cheap = Secretive(lambda request: "SUMMARY", name="cheap", window=400)
    s = new_session(ScriptedModel(lambda request: "word " * 500, window=2000), cheap_model=cheap, mode="tools")
    for n in range(5):
        s.ask(f"Question {n}?")
    assert "SUMMARY" in prompt_of(s.model.requests[-1])


def test_a_result_in_a_dense_script_keeps_to_its_share_of_the_window(new_session):
    def book() -> str:
        return "\u66f8" * 20_000

    replies = [call("book"), call("read_result", handle=2, offset=100), "Read."]
    s = new_session(ScriptedModel(replies, window=WINDOW), tools=[book], mode="tools")
    s.ask("Read.")
    first, part = (message.text for message in s.messages if message.role == "tool")
    assert 1000 < len(part) <= len(first) <= 0.3 * WINDOW
    assert "cut from" not in part
