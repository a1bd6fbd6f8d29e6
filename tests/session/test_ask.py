import asyncio
import threading
from dataclasses import dataclass

import pandas as pd
import pytest
from pydantic import BaseModel

from stepwell import (
    AsyncSession,
    ConfigError,
    InputError,
    Limits,
    ModelError,
    NoAnswer,
    ScriptedModel,
    Session,
    SessionBusy,
    StepwellError,
    open_store,
)
from stepwell.models import resolve_model
from support.loopback import chat_server
from support.script import assert_append_only, call, cell, cut, prompt_of, told


class Growth(BaseModel):
    region: str
    percent: float


def test_a_question_about_a_table_is_answered_by_code_over_http(tmp_path):
    path = tmp_path / "2024 sales.csv"
    path.write_text("region,units\nnorth,3\nsouth,5\nnorth,4\n")
    replies = [
        cell('totals = table_2024_sales.groupby("region").units.sum()\ntotals'),
        cell("submit(totals.reset_index())"),
    ]
    with chat_server(replies) as server, Session(resolve_model("openai-chat:m", base_url=server.url), data=path) as s:
        result = s.ask("Units by region?", output=pd.DataFrame)
    assert result.value.to_dict("list") == {"region": ["north", "south"], "units": [7, 5]}
    assert (result.status, result.computed, result.usage.steps, len(result.cells)) == ("finished", True, 2, 2)
    assert result.checkpoint == s.head
    first, second = (body["messages"] for body in server.bodies)
    assert second[: len(first)] == first
    assert "table_2024_sales: DataFrame, 3 rows x 2 columns" in first[-1]["content"]
    assert "totals: Series" in second[-1]["content"]


def test_an_error_goes_back_with_what_was_undone(new_session):
    s = new_session([cell("kept = 1"), cell("lost = 2\nprint('before')\n[][0]"), cell("submit(kept)")])
    assert s.ask("Go.").value == 1
    assert all(part in told(s) for part in ("before", "IndexError", "undone", "lost"))
    assert list(s.variables()) == ["kept"]
    assert_append_only(s.model.requests)


def test_a_mismatch_goes_back_with_every_fault_and_prose_earns_a_reminder(new_session):
    replies = [cell("submit({'percent': 'high'})"), "It is north.", cell("submit({'region': 'n', 'percent': 2})")]
    s = new_session(replies)
    assert s.ask("Which?", output=Growth).value == Growth(region="n", percent=2)
    mismatch = s.model.requests[1].messages[-1].text
    assert "region: Field required" in mismatch
    assert "percent: Input should be a valid number" in mismatch
    assert "submit(value)" in told(s)


@dataclass
class Point:
    x: int


def test_what_analysts_submit_is_taken_as_the_type_that_was_asked_for(new_session):
    cases = [
        ("import numpy as np, pandas as pd\nsubmit(np.int64(3))", int, 3),
        ("submit(np.float64(1.5))", None, 1.5),
        ("submit(2**61 + 1)", int, 2**61 + 1),
        ("submit(np.bool_(True))", bool, True),
        ("submit(np.arange(2))", list[int], [0, 1]),
        ("submit(pd.Series({'a': 1}))", dict[str, int], {"a": 1}),
        ("submit(x=4)", Point, Point(4)),
        ("submit(None)", int | None, None),
        ("submit({'n': np.int64(1)})", {"type": "object", "properties": {"n": {"type": "integer"}}}, {"n": 1}),
        ("try:\n    submit(7)\nexcept Exception:\n    submit(0)", int, 7),
        ("try:\n    submit(8)\nexcept:\n    submit(0)", int, 8),
    ]
    s = new_session([cell(code) for code, _, _ in cases])
    assert [s.ask("Go.", output=output).value for _, output, _ in cases] == [value for _, _, value in cases]


def test_an_answer_for_which_no_cell_ran_is_flagged(new_session):
    s = new_session(["About 40.", cell("1 / 0"), "Still about 40."])
    for reason in ("no cell ran", "no cell succeeded"):
        result = s.ask("Mean age?")
        assert (result.status, result.computed) == ("finished", False)
        assert reason in result.reason


@pytest.mark.parametrize(
    ("codes", "guess"),
    [
        (["print(48000 + 213)\nsubmit(1234)"], "1234"),
        (["print(200 / 3)", "submit({'mean': 66.67, 'most': -71.5})"], "71.5"),
        (["print(200 / 3)", "submit(value=66.5)"], "66.5"),
        (["print(200 / 3, f'{2**21:,}', -1 / 3e7)", "submit([66.67, 67, 2097152, -3.3e-8])"], None),
        (["print(6 * 7)\nsubmit(42)"], None),
        (["total = 6 * 7", "submit(42)"], None),
        (["submit(2031)"], None),
        (["if len('ab') > 1:\n    submit(17)\nsubmit(18)"], None),
        (["submit(round(200 / 3, 2))"], None),
        (["print('\\d')\nsubmit(77)"], "77"),
        (["submit([True, 'Q9', 1e999])"], None),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_number_that_the_model_typed_and_nothing_showed_is_flagged(new_session, codes, guess):
    result = new_session([cell(code) for code in codes]).ask("What was it in 2031?")
    assert (result.status, result.computed) == ("finished", guess is None)
    assert f"typed {guess} into submit" in result.reason if guess else result.reason == ""


def test_cells_run_in_order_and_none_is_dropped_silently(new_session):
    s = new_session([cell("a = 1", "b = a + 1", "1 / 0", "c = 3"), cell("submit(b)", "d = 4")])
    assert s.ask("Go.").value == 2
    assert "Skipped" in told(s)
    assert "Skipped" in s.messages[-1].text
    assert sorted(s.variables()) == ["a", "b"]


def test_a_cell_cut_off_by_the_token_limit_never_runs(new_session):
    s = new_session([cut(cell("whole = 1") + "\n```python\nhalf = 1"), cell("submit(whole)")])
    assert s.ask("Go.").value == 1
    assert "shorter" in told(s)
    assert "half" not in s.variables()


def test_an_empty_reply_is_retried_once_and_then_fails(new_session):
    s = new_session(["", "Here.", "", " \n", "At last."], mode="tools")
    assert s.ask("One?").value == "Here."
    with pytest.raises(ModelError, match="empty reply"):
        s.ask("Two?")
    assert s.status == "failed"
    assert s.proceed().value == "At last."


def test_huge_output_shows_both_ends_its_length_and_where_the_rest_is(new_session):
    replies = [cell("print('A' + 'x' * 10**7 + 'Z')"), cell("submit(len(history[2].stdout))")]
    s = new_session(replies)
    assert s.ask("Go.").value == 10**7 + 3
    assert len(told(s)) < 8200
    assert all(part in told(s) for part in ("Axx", "xxZ", "10,000,002", "history[2].stdout"))


def test_the_model_hears_of_the_users_cells_and_assignments(new_session):
    s = new_session(["One.", "Two."], variables={"old": 1})
    s.ask("First?")
    s.run("rate = 0.25\ndel old")
    s.set("names", ["a"])
    s.ask("Second?")
    assert all(part in told(s) for part in ("rate: float = 0.25", "names: list = ['a']", "removed: old"))
    assert_append_only(s.model.requests)


@pytest.mark.parametrize(("previews", "named"), [("schema", True), ("off", False)])
def test_previews_can_keep_values_or_everything_out_of_the_prompt(new_session, previews, named):
    s = new_session([cell("copy = salary"), "Done."], variables={"salary": 987654}, previews=previews)
    s.ask("Go.")
    prompt = prompt_of(s.model.requests[-1])
    assert "987654" not in prompt
    assert ("salary: int" in prompt, "copy: int" in prompt) == (named, named)


def test_native_mode_runs_cells_and_shows_figures(new_session):
    code = "import matplotlib.pyplot as plt\nplt.plot([1, 2]);"
    s = new_session([call("python", code=code), call("python", code="submit(3)")], mode="native")
    result = s.ask("Plot.", output=int)
    assert result.value == 3
    assert result.images[0].data.startswith(b"\x89PNG")
    shown = s.model.requests[-1].messages[-1]
    assert (shown.role, shown.images) == ("tool", result.images)


def test_a_stream_gives_events_as_they_happen_and_leaving_it_cancels(new_session):
    s = new_session([cell("print('hi')\nsubmit(1)"), cell("print('started')\nwhile True: pass")])
    kinds = [event.kind for event in s.stream("Go.")]
    order = ["turn_started", "text_delta", "cell_started", "output_delta", "cell_finished", "turn_ended"]
    assert [kind for kind in dict.fromkeys(kinds) if kind in order] == order
    assert s.result.value == 1
    for event in s.stream("Again."):
        if event.kind == "output_delta":
            break
    assert s.status == "cancelled"
    with pytest.raises(NoAnswer, match="cancelled"):
        _ = s.result.value
    assert s.run("1 + 1").value == "2"


def test_a_second_run_at_the_same_time_is_refused(new_session):
    entered, release = threading.Event(), threading.Event()

    def wait() -> None:
        entered.set()
        release.wait(30)

    s = new_session(tools=[wait])
    thread = threading.Thread(target=s.run, args=("wait()",))
    thread.start()
    assert entered.wait(30)
    with pytest.raises(SessionBusy):
        s.run("1")
    with pytest.raises(SessionBusy):
        Session.resume(s.id)
    release.set()
    thread.join()


async def test_both_kinds_of_session_work_inside_a_running_loop():
    with Session() as blocking:
        assert blocking.run("6 * 7").value == "42"
    with pytest.raises(StepwellError, match="closed"):
        blocking.run("1")
    async with AsyncSession(ScriptedModel([cell("submit(x)")]), variables={"x": 5}) as s:
        assert (await s.ask("x?")).value == 5
        async with s.fork() as other:
            cells = await asyncio.gather(s.run("x + 1"), other.run("x + 2"))
    assert [cell.value for cell in cells] == ["6", "7"]


def test_a_session_that_cannot_start_says_why_and_leaves_nothing(tmp_path):
    (tmp_path / "bad.parquet").write_bytes(b"PAR1\0\0 cut short")
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        Session(data=[tmp_path / "absent.csv"])
    with pytest.raises(InputError, match=r"bad\.parquet"):
        Session(data=[tmp_path / "bad.parquet"])
    with pytest.raises(ConfigError, match="mode"):
        Session(mode="chat")
    with pytest.raises(TypeError, match="did you mean 'limits'"):
        Session(limit=Limits())
    assert open_store().sessions(all=True) == []


def test_files_are_read_under_their_names_and_written_files_can_be_saved(new_session, tmp_path):
    (tmp_path / "notes.txt").write_text("abc")
    s = new_session(files=[tmp_path / "notes.txt"])
    assert s.run("import os\nos.mkdir('out')\nopen('out/up.txt', 'w').write(open('notes.txt').read().upper())").ok
    assert s.files() == ["out/up.txt"]
    assert s.save("out/up.txt", tmp_path).read_text() == "ABC"
    assert not s.run("open('notes.txt', 'w')").ok
    assert (tmp_path / "notes.txt").read_text() == "abc"


def test_a_submit_without_its_fence_is_never_taken_for_the_answer(new_session):
    replies = ["submit(x)", "`submit(x)`", "```\ny = x\nsubmit(y)\n```", "So it is:\nsubmit(x)", cell("submit(x)")]
    s = new_session(replies, variables={"x": "West"})
    assert [s.ask("Which?").value for _ in range(4)] == ["West"] * 4
    assert "ran no code" in told(s)


def test_a_model_that_reloads_the_table_or_repeats_an_error_is_told_so(new_session, tmp_path):
    (tmp_path / "sales.csv").write_text("a\n1\n")
    s = new_session([cell("open('data.csv')"), cell("open('data.csv')"), "I see."], data=tmp_path / "sales.csv")
    s.ask("Go.")
    first, second = (request.messages[-1].text for request in s.model.requests[1:])
    assert "already loaded as `sales`" in first and "already loaded as `sales`" in second
    assert ["avoids this error" in text for text in (first, second)] == [False, True]
