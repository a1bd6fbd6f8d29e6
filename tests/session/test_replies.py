"""Replies as models really write them, and models that repeat themselves."""

import json
import math
from datetime import date, datetime

import pandas as pd
import pytest

from stepwell import Limits, ScriptedModel, Session
from stepwell.agent.second_look import not_a_number
from stepwell.prompt.system import is_small
from support.script import assert_append_only, assert_every_call_answered, call, cell

TABLE = pd.DataFrame({"region": ["West", "East", "West"], "v": [10, 20, 35]})
TOP = "print(t.groupby('region').v.sum().idxmax())"
REAL = cell("submit(t.groupby('region').v.sum().idxmax())")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Session(store=tmp_path_factory.mktemp("store"), variables={"t": TABLE}) as session:
        yield session, session.head


@pytest.fixture
def ask(shared):
    """Ask on a fresh branch. Gives the result, and the last message of each request after the first."""
    session, start = shared

    def ask(replies, output=None, steps=50):
        session.rewind(start)
        ask.model = model = ScriptedModel(replies)
        session.configure(model=model, limits=Limits(steps=steps))
        result = session.ask("Which region leads?", output=output)
        if not any(event.kind == "context_reset" for event in session.transcript().events):
            assert_append_only(model.requests)
        return result, [request.messages[-1].text for request in model.requests[1:]]

    ask.session = session
    return ask


@pytest.mark.parametrize(
    "reply",
    [
        f"{cell(TOP)}\nOutput: Atlantis\n{cell('submit(`Atlantis`)')}",
        cell(TOP, "top = `Atlantis`", "submit({`top`: top})"),
        f"{cell(TOP)}\n```\nEast\n```\n{cell('submit(t[t.region == `East`].v.sum())')}",
        f"{cell(TOP)}\nSo East leads.\n{cell('submit(t[t.region == `East`].v.sum())')}",
        f"{cell('total = t.v.sum()')}\nThat gives 1,234.\n{cell('submit(1234)')}",
    ],
)
def test_a_cell_that_rests_on_imagined_output_waits_for_the_real_one(ask, reply):
    result, told = ask([reply.replace("```", "~~~").replace("`", "'").replace("~~~", "```"), REAL])
    assert (result.value, result.computed) == ("West", True)
    assert "before you had seen the real output" in told[0]


def test_cells_that_guess_nothing_all_run(ask):
    for reply in (
        cell("a = t.v", "submit(a.sum())"),
        cell("a = t.v\nprint(a)") + "\nNow sum `v`, to 2 places:\n" + cell("submit(round(t['v'].sum(), 2))"),
    ):
        assert ask([reply])[0].value == 65


def test_a_draft_in_thinking_neither_runs_nor_reaches_the_text(ask):
    draft = f"<think>\n{cell('submit(1)')}\n</think>\n"
    result, _ = ask([draft + cell("print(t.v.sum())"), draft + "It is 65."])
    assert (result.text, len(result.cells)) == ("It is 65.", 1)


def test_code_outside_a_cell_runs_or_earns_a_reminder(ask):
    code = "print(t.v.sum())"
    as_json = json.dumps({"name": "python", "arguments": {"code": code}})
    for reply in (code, f"```\n{code}\n```"):
        assert "65" in ask([reply, "It is 65."])[1][0]
    for reply in (as_json, f"<tool_call>{as_json}</tool_call>", f"Let me see.\n```\n{code}\n```", "t.v.sum()"):
        result, told = ask([reply, REAL])
        assert (result.value, "ran no code" in told[0]) == ("West", True)


def test_code_that_is_only_shown_does_not_run(ask):
    reply = "You would write:\n```text\nt.drop(columns='v', inplace=True)\nsubmit(t)\n```"
    result, _ = ask([reply])
    assert (result.text, result.cells) == (reply, ())
    assert "```text" in ask.model.requests[0].system


def test_a_nan_goes_back_once_and_is_not_computed_if_the_model_insists(ask):
    empty = cell("submit(t.v[:0].mean())")
    result, told = ask([empty, cell("submit(t.v.mean())")], float)
    assert (round(result.value), result.computed, "filter that matched no row" in told[0]) == (22, True, True)
    for replies, steps in (([empty, empty], 50), ([empty, "I cannot."], 1)):
        result, _ = ask(replies, float, steps)
        assert (math.isnan(result.value), result.computed, "is nan" in result.reason) == (True, False, True)


@pytest.mark.parametrize(
    ("value", "found"),
    [
        ({"a": {"b": math.inf}}, "the value['a']['b'] is inf"),
        ([{"n": math.nan}, {"n": math.nan}], "n in every row is nan"),
        (pd.DataFrame({"a": [1], "b": [None]}), "the column b is all NaN"),
        (pd.NaT, "the value is NaT"),
        ([{"n": math.nan}, {"n": 1}], ""),
        (pd.Series([None, 1.0]), ""),
        (["nan", None, 10**5000], ""),
    ],
    ids=range(7),
)
def test_a_value_that_is_no_number_is_found_at_any_depth(value, found):
    assert not_a_number(value) == found


def test_an_answer_that_rests_on_an_unseen_warning_gets_one_more_look(ask):
    wrong = "n = len(t[t.region == 'west'])"
    result, told = ask([cell(f"{wrong}\nsubmit(n)"), cell("submit(len(t[t.region == 'West']))")])
    assert (result.value, "not accepted yet" in told[0], "matched none" in told[0]) == (2, True, True)
    assert ask([cell(f"{wrong}\nsubmit(n)")] * 2)[0].value == 0
    result, told = ask([cell(wrong), cell("submit(n)")])
    assert (result.value, "Warning: Line 1" in told[0]) == (0, True)


def test_an_identical_cell_does_not_run_again_and_the_next_reply_is_sampled_otherwise(ask):
    for code in ("print(t.v.sum())", "t.nothing"):
        assert len(ask([cell(code), cell(f"{code}  # again"), REAL])[0].cells) == 2
    ask([cell("t.nothing"), cell("t.nothing"), cell("1"), REAL])
    temperatures = [request.settings.temperature for request in ask.model.requests]
    assert temperatures == [None, None, 0.7, None]
    assert [request.settings.temperature for request in ask.session.transcript().requests()] == temperatures


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("n = t.v.sum() # mine\nprint(n)", "n = t.v.sum() # mine\nprint(n)", "n: int64 = 65"),
        ("a = 1 # mine\nt.nothing", "b = 2 # mine\nt.nothing", "no attribute 'nothing'"),
        ("n = max(len(t) # mine\nm = 2", "n = max(len(t) # mine\nm = 2", "opens more brackets"),
    ],
)
def test_a_repeated_cell_leaves_the_conversation_and_its_result_stays(ask, first, second, result):
    ask([cell("earlier = 1"), cell(first), cell(second), cell(second), REAL])
    before, *later = (request.messages for request in (ask.model.requests[1], *ask.model.requests[3:]))
    for messages in later:
        after = "".join(message.text for message in messages[len(before) :])
        assert (messages[: len(before)], after.count(result), "mine" in after) == (before, 1, False)
    assert [request.messages for request in ask.session.transcript().requests()][3:] == later


@pytest.mark.parametrize(
    "replies",
    [
        [cell("print(t.v.sum())"), cell("print(t.v.max())"), cell("print(t.v.sum())")],
        [cell("print(t.v.sum())") + "\n" + cell("print(t.v.max())")] * 2,
    ],
)
def test_no_other_cell_leaves_with_a_repeated_one(ask, replies):
    ask([*replies, REAL])
    assert_append_only(ask.model.requests)


def test_results_that_differ_and_calls_of_tools_stay_in_the_conversation(new_session):
    def send() -> str:
        return "sent"

    fails = call("python", code="1 / 0")
    cases = [
        ([cell("it = iter([1, 2, 3, 3])"), *[cell("print(next(it))")] * 4], {}),
        ([cell("a = 1; 1 / 0"), cell("b = 2; 1 / 0")], {"on_error": "keep"}),
        ([fails, call("send"), fails], {"mode": "native"}),
        ([call("python", code="1"), call("send"), call("send")], {"mode": "native"}),
    ]
    for replies, options in cases:
        s = new_session([*replies, "Done."], tools=[send], **options)
        s.ask("Go.")
        assert_append_only(s.model.requests)


def test_a_repeated_native_call_leaves_with_its_result_unless_it_used_a_tool(new_session):
    def send() -> None:
        pass

    for code, calls_left in (("1 / 0", 0), ("send(); 1 / 0", 2)):
        s = new_session([call("python", code=code), call("python", code=code), "Done."], tools=[send], mode="native")
        s.ask("Go.")
        messages = s.model.requests[-1].messages
        assert_every_call_answered(messages)
        assert (sum(len(message.calls) for message in messages), "by zero" in messages[-1].text) == (calls_left, True)


def test_the_same_cell_runs_again_once_something_has_changed(ask):
    assert ask([cell("submit(n)"), cell("n = 3"), cell("submit(n)")])[0].value == 3


def test_at_the_step_limit_and_on_a_stall_the_submit_is_asked_for_and_run(ask):
    def stubborn(request):
        return cell("submit(total)" if "your last" in request.messages[-1].text else "total = t.v.sum()\ntotal")

    for steps, most in ((2, 3), (50, 8)):
        result, _ = ask(stubborn, int, steps)
        assert (result.value, result.computed, result.usage.steps <= most) == (65, True, True)
    for last, cells in ((cell("n = 1"), 1), (cell("submit('many')"), 2)):
        result, _ = ask([cell("1"), last], int, 1)
        assert (result.status, len(result.cells)) == ("limit", cells)


def test_a_reply_that_loops_is_stopped_and_counted(ask):
    result, told = ask([cell("a = 1") + "\n```python\n" + "print(t.v.sum())\n" * 5000, cell("submit(a)")])
    assert (result.value, "repeat itself" in told[0]) == (1, True)
    assert 100 < result.usage.output_tokens < 1000


def test_the_model_hears_of_files_and_only_briefly_of_intermediate_frames(ask):
    code = "step = t.sample(900, replace=True)\nlast = step.assign(w=1)\nopen('a.txt', 'w').write('abc');"
    [told] = ask([cell(code), "Done."])[1]
    assert all(part in told for part in ("'a.txt' (3 bytes)", "step: DataFrame, 900 rows", "`last` holds all"))
    assert "`step` holds all" not in told


LONG = "t['v'] *= 2\ntotals = t.groupby('region').v.sum()\nbest = totals.idxmax(); most = totals.max()"


@pytest.mark.parametrize("failing", ["totals.nothing", "submit(best)"])
def test_a_failed_cell_or_a_rejected_submit_is_mended_without_writing_it_again(ask, failing):
    for mend in ("submit(most)", "t['v'] *= 2\nsubmit(t.groupby('region').v.sum().max())"):
        result, told = ask([cell(f"{LONG}\n{failing}"), cell(f"# keep lines 1-3\n{mend}")], int)
        assert "`# keep lines 1-3`" in told[0]
        assert (result.value, [one.undone for one in result.cells]) == (90, [True, False])
    assert ask([cell(f"{LONG}\n{failing}"), cell("# keep lines 1-1\nsubmit(t.v.sum())")], int)[0].value == 130
    assert ask([cell(f"{LONG}\n{failing}"), cell("# keep only paid\nsubmit(t.v.sum())")], int)[0].value == 65


def test_a_cell_that_keeps_lines_and_copies_them_all_is_a_repetition(ask):
    code = f"import math\n{LONG}\ntotals.nothing"
    assert len(ask([cell(code), cell(f"# keep lines 1-4\n{code}"), REAL])[0].cells) == 2


def test_a_small_model_is_not_offered_to_keep_lines(new_session):
    s = new_session([cell(f"{LONG}\ntotals.nothing"), "Done."], variables={"t": TABLE}, prompt="lean")
    s.ask("Go.")
    assert "send all of it" in s.model.requests[-1].messages[-1].text


def test_mending_never_repeats_the_effect_of_a_tool_and_native_calls_cannot_guess(new_session):
    sent = []

    def send() -> None:
        sent.append(1)

    codes = ["send()\n" + "filler = 1\n" * 9 + "1 / 0", "# keep lines 1-10\nsubmit(1)"]
    guess = [call("python", code="print(6 * 7)"), call("python", code="submit(41)")]
    s = new_session([*(call("python", code=code) for code in codes), guess, "42"], tools=[send], mode="native")
    assert (s.ask("Go.").value, sent) == ("42", [1])
    assert "# keep" not in s.model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    ("model", "window", "small"),
    [
        ("local:HuggingFaceTB/SmolLM3-3B", None, True),
        ("openai-chat:smollm2-135m-instruct", None, True),
        ("ollama:qwen3", 40_000, True),
        ("openai-chat:anything", 8192, True),
        ("ollama:qwen3:32b", 40_000, False),
        ("openrouter:qwen/qwen3-235b-a22b", None, False),
        ("anthropic:claude-sonnet-5-6-1m", None, False),
    ],
)
def test_small_models_are_known(model, window, small):
    assert is_small(model, window) == small


def test_the_prompt_fits_the_model_unless_the_user_chooses_and_a_new_day_is_told(new_session):
    now = [datetime(2031, 3, 4).astimezone()]
    s = new_session(lambda request: "Yes.", clock=lambda: now[0], limits=Limits(steps=7))
    s.ask("One?")
    now[0] = now[0].replace(day=5)
    s.ask("Two?")
    s.configure(prompt="lean")
    s.ask("Three?")
    first, second, third = s.model.requests
    assert all(part in first.system for part in (str(date(2031, 3, 4)), f"pandas {pd.__version__}", "7 replies"))
    assert (second.system, "2031-03-05" in second.messages[-1].text) == (first.system, True)
    assert len(third.system) < len(first.system) / 3
