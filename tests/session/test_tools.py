import asyncio
import threading

import pytest

from stepwell import Hooks, Limits, Message, ModelError, ModelSettings, ScriptedModel, ToolCall, tool
from stepwell.hooks import Abort, Append, Cancel, Edit, Pause, Skip
from stepwell.models import Reply
from support.script import assert_every_call_answered, call, cancel_once_set, cell, told


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def results(session):
    return [(message.text, message.is_error) for message in session.messages if message.role == "tool"]


def test_native_calls_run_concurrently_and_are_answered_in_order(new_session):
    barrier = threading.Barrier(3, timeout=20)

    def meet(name: str) -> str:
        barrier.wait()
        return name

    s = new_session([[call("meet", name=name) for name in "abc"], "Met."], tools=[meet], mode="tools")
    result = s.ask("Meet.")
    assert results(s) == [("a", False), ("b", False), ("c", False)]
    assert (result.usage.calls, result.usage.steps, result.reason) == (3, 2, "")


def test_every_kind_of_failure_becomes_an_error_result(new_session):
    release = threading.Event()

    def fail() -> None:
        raise KeyError("gone")

    @tool(timeout=0.05)
    def hang() -> None:
        release.wait(30)

    calls = [call("add", a="x"), call("nope"), call("fail"), call("hang"), ToolCall(id="m", name="add", malformed="{")]
    s = new_session([calls, "Sorry."], tools=[add, fail, hang], mode="tools")
    assert s.ask("Go.").status == "finished"
    release.set()
    expected = ["Bad arguments", "no tool named nope", "KeyError", "did not finish", "not a JSON object"]
    for (text, is_error), part in zip(results(s), expected, strict=True):
        assert is_error
        assert part in text


def test_a_large_result_is_stored_whole_after_the_hooks_and_can_be_read(new_session):
    def big() -> str:
        return "start" + "." * 50_000 + "classified" + "." * 50_000 + "end"

    redact = Hooks(after_tool=lambda call, result: Edit(result.value.replace("classified", "[redacted]")))
    replies = [call("big"), call("read_result", handle=2, offset=50_000), "Read."]
    s = new_session(replies, tools=[big], hooks=redact, mode="tools")
    s.ask("Go.")
    (clipped, _), (part, _) = results(s)
    assert clipped.startswith("start")
    assert clipped.endswith("end")
    assert "read_result(handle=2)" in clipped
    assert "[redacted]" in part
    assert all("classified" not in event.model_dump_json() for event in s.transcript().events)


def test_a_typed_answer_in_tools_mode_is_json_that_is_checked(new_session):
    s = new_session(['["a"]', "```json\n[1, 2]\n```"], mode="tools")
    assert s.ask("Numbers?", output=list[int]).value == [1, 2]
    assert "valid integer" in told(s)


def test_a_call_from_a_cell_passes_the_same_hooks_and_log(new_session):
    seen = []

    def double(call):
        if call.name == "add":
            seen.append(call.arguments)
            return Edit({**call.arguments, "a": 2 * call.arguments["a"]})
        return None

    replies = [[call("add", a=1), call("python", code="x = add(5, b=2)")], call("python", code="submit(x)")]
    s = new_session(replies, tools=[add], hooks=Hooks(before_tool=double), mode="native")
    assert s.ask("Go.").value == 12
    assert sorted(seen, key=len) == [{"a": 1}, {"a": 5, "b": 2}]
    logged = [event for event in s.transcript().events if event.kind == "call_started"]
    assert sorted((event.call.arguments["a"], event.cell is not None) for event in logged) == [(2, False), (10, True)]


def test_an_undone_cell_names_the_calls_that_happened_and_keeps_their_results(new_session):
    s = new_session([cell("x = add(40, 2)\n1 / 0"), cell("submit(history[2].calls[0].result)")], tools=[add])
    assert s.ask("Go.").value == 42
    assert "add(a=40, b=2)" in told(s)
    assert "add(a: int, b: int = 1) -> int: Add two numbers." in s.model.requests[0].system


def test_hooks_edit_append_and_skip_in_order(new_session):
    ends = []
    hooks = [
        Hooks(prompt=[lambda text: Edit(text + " a"), lambda text: Edit(text + " b")]),
        Hooks(before_model=lambda request: Append("Be brief.") if len(request.messages) == 1 else None),
        Hooks(before_tool=lambda call: Skip("cached")),
        Hooks(turn_end=lambda text: ends.append(text) or (Append("Check it.") if len(ends) == 1 else None)),
    ]
    s = new_session([call("add", a=1), "Draft.", "Final."], tools=[add], hooks=hooks, mode="tools")
    assert s.ask("Q").value == "Final."
    assert [m.text for m in s.messages] == ["Q a b", "Be brief.", "", "cached", "Draft.", "Check it.", "Final."]


def test_a_prompt_hook_can_cancel_before_anything_is_logged(new_session):
    s = new_session(hooks=Hooks(prompt=lambda text: Cancel("not that")), mode="tools")
    result = s.ask("Q")
    assert (result.status, result.reason, s.messages, s.model.requests) == ("cancelled", "not that", [], [])


def raising(*_):
    raise ValueError("stop here")


POINTS = ["before_model", "after_model", "before_tool", "after_tool", "turn_end"]
STREAM_POINTS = ["stream_chunk", "text_delta", "call_delta", "stream_complete"]


@pytest.mark.parametrize("hook", [lambda *_: Abort("stop here"), raising], ids=["abort", "raise"])
@pytest.mark.parametrize("point", ["prompt", *POINTS, *STREAM_POINTS])
def test_any_hook_aborts_the_turn_and_leaves_no_call_unanswered(new_session, point, hook):
    aborts = []
    s = new_session(
        [call("add", a=1), "Two."], tools=[add], hooks=Hooks(**{point: hook}, abort=aborts.append), mode="tools"
    )
    result = s.ask("Q")
    assert result.status == "aborted"
    assert "stop here" in result.reason
    assert aborts == [result.reason]
    assert_every_call_answered(s.messages)
    assert (("2", False) in results(s)) == (point in ("turn_end", "text_delta"))


def test_a_hook_that_returns_something_else_aborts_rather_than_being_ignored(new_session):
    s = new_session([call("add", a=1)], tools=[add], hooks=Hooks(before_tool=lambda call: False), mode="tools")
    assert "returned bool" in s.ask("Q").reason


def test_turn_end_can_pause_an_answer(new_session):
    actions = [Pause("review"), None]
    s = new_session([cell("submit(4)")], hooks=Hooks(turn_end=lambda text: actions.pop(0)))
    assert (s.ask("Q").status, s.status) == ("paused", "paused")
    assert s.proceed().value == 4


def test_an_observer_that_raises_disturbs_nothing(new_session, caplog):
    seen = []
    s = new_session(["Fine."], observers=[raising, seen.append], mode="tools")
    assert s.ask("Q").value == "Fine."
    assert seen[-1].kind == "turn_ended"
    assert "observer failed" in caplog.text


def test_cancel_stops_a_tool_and_keeps_finished_results(new_session):
    done, never = threading.Event(), threading.Event()

    def hang() -> None:
        never.wait(60)

    def watch(event):
        if event.kind == "call_finished":
            done.set()

    s = new_session([[call("hang"), call("add", a=1)], "Then."], tools=[add, hang], observers=[watch], mode="tools")
    cancel_once_set(done, s)
    assert s.ask("Go.").status == "cancelled"
    never.set()
    assert [is_error for _, is_error in results(s)] == [True, False]
    assert s.proceed().value == "Then."


def test_cancel_stops_a_stream(new_session):
    asked = threading.Event()

    async def slow(request):
        asked.set()
        await asyncio.sleep(60)

    s = new_session(slow, mode="tools")
    cancel_once_set(asked, s)
    assert s.ask("Go.").status == "cancelled"


def test_cancel_undoes_a_cell_and_keeps_its_output(new_session):
    printed = threading.Event()
    s = new_session(observers=[lambda event: event.kind == "output_delta" and printed.set()], variables={"xs": [1]})
    cancel_once_set(printed, s)
    stopped = s.run("xs.append(2)\nprint('working')\nsum(range(10**12))")
    assert (stopped.error.type, stopped.stdout, s.get("xs")) == ("Cancelled", "working\n", [1])


DOWN = ModelError("overloaded", "unavailable")
QUICK = Limits(retry_seconds=0)


def test_requests_are_retried_and_then_the_recovery_model_takes_over(new_session):
    spare = ScriptedModel([call("add", a=1), "From the spare."], name="spare")
    s = new_session([DOWN, "Back.", *[DOWN] * 4], recovery_model=spare, tools=[add], limits=QUICK, mode="tools")
    assert s.ask("One?").value == "Back."
    assert s.ask("Two?").value == "From the spare."
    assert len(s.model.requests) == 6


@pytest.mark.parametrize(
    "reply", [ModelError("bad key", "auth"), Reply(Message(role="assistant", text="bad idea"), stop="refusal")]
)
def test_a_failure_or_refusal_raises_at_once_and_keeps_the_transcript(new_session, reply):
    s = new_session([call("add", a=1), reply, "Two."], tools=[add], limits=QUICK, mode="tools")
    with pytest.raises(ModelError, match="bad"):
        s.ask("Go.")
    assert results(s) == [("2", False)]
    assert s.proceed().value == "Two."


def test_model_instructions_and_tools_change_only_by_a_logged_call(new_session):
    other = ScriptedModel(["Two.", "Three."], name="other")
    s = new_session(["One."], instructions="Be terse.", mode="tools")
    s.ask("First?")
    s.configure(model=other, instructions="Be kind.", tools=[add], settings=ModelSettings(max_tokens=9))
    s.ask("Second?")
    s.edit_messages([{"role": "user", "content": "Only this."}])
    s.ask("Third?")
    second, third = other.requests
    assert ("Be kind." in second.system, second.tools[0].name, second.settings.max_tokens) == (True, "add", 9)
    assert [message.text for message in third.messages] == ["Only this.", "Third?"]
    assert list(s.transcript().requests()) == [*s.model.requests, *other.requests]


def test_a_session_starts_from_imported_messages(new_session):
    history = [{"role": "system", "content": "Speak French."}, Message(role="assistant", calls=(call("add", a=1),))]
    s = new_session(["Oui."], messages=history, mode="tools")
    s.ask("Et?")
    assert "Speak French." in s.model.requests[0].system
    assert_every_call_answered(s.model.requests[0].messages)


def test_keys_reach_neither_worker_log_nor_model_and_other_secrets_are_masked(new_session, monkeypatch):
    key = "k3y-0123456789-abcdefghij"
    monkeypatch.setenv("OPENAI_API_KEY", key)

    def settings() -> dict:
        return {"key": key, "url": "postgres://app:hunter2pass@db/prod"}

    live = []
    s = new_session([cell("found = settings()\nprint(found)"), "Seen."], tools=[settings], observers=[live.append])
    s.ask(f"Is {key} my key?")
    assert s.get("found") == {"key": "*" * len(key), "url": "postgres://app:hunter2pass@db/prod"}
    shown = "".join(message.text for message in s.messages) + "".join(getattr(event, "text", "") for event in live)
    assert "postgres://app:" in shown
    assert "hunter2pass" not in shown
    assert key not in shown
    s.close()
    assert not any(key.encode() in path.read_bytes() for path in s.store.path.rglob("*") if path.is_file())
