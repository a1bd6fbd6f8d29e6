"""The pure functions that read a reply: thinking, loops, stray code and typed values."""

import pytest

from stepwell.cells import guesses, stray_code
from stepwell.events import CallDelta, TextDelta
from stepwell.loop.reply_stream import ReplyLoops, ReplyStream, period_of_loop
from stepwell.loop.thinking import without_thinking
from support.asking import Shown
from support.script import cell

DRAFT, REAL = cell("submit(1)"), cell("submit(2)")


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>\n{DRAFT}\n</think>\n\n{REAL}",
        f"<thinking>{DRAFT}</thinking>{REAL}",
        f"[THINK]```python\nunclosed[/THINK]{REAL}",
        f"Perhaps:\n{DRAFT}\n</think>\n{REAL}",
        f"Perhaps:\n{DRAFT}</think>{REAL}",
        f"<think>a</think>\n<think>{DRAFT}</think>\n{REAL}",
        f"{REAL}\n<think>\nOr:\n{DRAFT}",
    ],
)
def test_thinking_is_removed(reply):
    assert without_thinking(reply) == REAL


@pytest.mark.parametrize(
    "reply",
    [
        cell('text.split("</think>")'),
        cell('text = """\n<think>\nx\n</think>\n"""'),
        "Models write `<think>` and `</think>` around it.",
        "It stands between <think> and </think>, as a rule. ",
    ],
)
def test_a_tag_in_code_or_in_talk_of_it_stays(reply):
    assert without_thinking(reply) == reply


@pytest.mark.parametrize(
    ("reply", "reasoning", "text"),
    [("\n<think>Hm <b></think>Yes.", "Hm <b>", "Yes."), ("<thin ice>", "", "<thin ice>"), ("<", "", "<")],
)
async def test_thinking_streams_as_reasoning(reply, reasoning, text):
    stream = ReplyStream(shown := Shown())
    for character in reply:
        await stream(TextDelta(text=character))
    await stream.flush()
    assert (shown.reasoning, shown.text) == (reasoning, text)


@pytest.mark.parametrize("unit", ["print(x)\n", "Let me check that again. ", f"First:\n{DRAFT}\n" + "and so on " * 30])
async def test_a_loop_is_caught_while_it_streams_in_text_or_in_a_call(unit):
    for delta in (TextDelta, lambda text: CallDelta(index=0, text=text)):
        stream = ReplyStream(Shown())
        with pytest.raises(ReplyLoops) as caught:
            for character in "So:" + unit * 200:
                await stream(delta(text=character))
        assert caught.value.chars < max(1000, 6 * len(unit))
        assert caught.value.text == ("So:" + unit if delta is TextDelta else "")


@pytest.mark.parametrize(
    "text", ["".join(f"| row {n} | 0 | 0 |\n" for n in range(500)), "x = [" + "0, " * 1000, "-" * 3000, "n += 1\n" * 50]
)
def test_tables_and_short_runs_are_no_loops(text):
    assert not any(period_of_loop(text[:end]) for end in range(0, len(text), 50))


@pytest.mark.parametrize("text", ["t.v.sum()", "`t['v'].max()`", "import pandas as pd", "total = len(t)"])
def test_code_is_told_from_prose(text):
    assert stray_code.is_code(text, {"t"})


@pytest.mark.parametrize("text", ["North (42)", "f(x)", "x = 5", "t.csv", "[1, 2]", "import duties", "t", "It is 5."])
def test_prose_that_parses_is_no_code(text):
    assert not stray_code.is_code(text, {"t"})


@pytest.mark.parametrize(
    ("code", "typed"),
    [
        ("submit(-5)", True),
        ("top = 'A'\nsubmit({'top': top, 'n': n})", True),
        ("submit(top=float('1.5'))", True),
        ("submit(round(a.sum(), 2))", False),
        ("submit({'n': t['v'].sum(), 'text': f'{n} rows'})", False),
        ("n = 0\nfor x in t:\n    n += x\nsubmit(n)", False),
    ],
)
def test_a_typed_answer_is_told_from_a_computed_one(code, typed):
    assert guesses.submits_typed_value(code) == typed
