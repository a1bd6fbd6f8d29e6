import asyncio
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell import AsyncSession, ConfigError, Lazy, ScriptedModel, Session, StepwellError, TransferError, tool
from stepwell.hooks import Abort, Cancel, Hooks
from support.script import call, cancel_once_set, cell, in_new_process


def silent(waiting):
    async def reply(request):
        waiting.set()
        await asyncio.sleep(60)

    return reply


def test_a_process_ends_while_its_unclosed_session_runs_a_cell(new_session):
    program = """
        from stepwell import ScriptedModel, Session
        s = Session(ScriptedModel(["```python\\nimport time\\nprint('go', flush=True)\\ntime.sleep(200)\\n```"]))
        events = s.stream("Go.")
        next(event for event in events if event.kind == "output_delta")
        print(s.id)
    """
    assert new_session(resume=in_new_process(program)).status == "cancelled"


def test_a_session_serves_a_thread_that_outlives_the_main_one_and_refuses_a_forked_process():
    program = """
        import os, threading
        from stepwell import ScriptedModel, Session, StepwellError
        s = Session(ScriptedModel(["Still here."]), mode="tools")
        if not os.fork():
            try:
                s.ask("Go.")
            except StepwellError as error:
                print("forked" in str(error), flush=True)
            os._exit(0)
        os.wait()
        threading.Thread(target=lambda: threading.main_thread().join() or print(s.ask("Go.").value)).start()
    """
    assert in_new_process(program) == "True\nStill here."


def test_threads_can_close_a_working_session_at_once(new_session):
    waiting = threading.Event()
    s = new_session(silent(waiting), mode="tools")
    with ThreadPoolExecutor(5) as pool:
        asked = pool.submit(s.ask, "Go.")
        waiting.wait(30)
        for closed in [pool.submit(s.close) for _ in range(4)]:
            closed.result(30)
        assert asked.result(30).status == "cancelled"
    assert new_session(resume=s.id).status == "cancelled"


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
def test_what_a_signal_handler_raises_cancels_the_turn(new_session, kind):
    def handler(*_):
        raise kind

    async def reply(request):
        await asyncio.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        await asyncio.sleep(60)

    s = new_session(reply, mode="tools")
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(kind):
            s.ask("Go.")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert s.status == "cancelled"


async def test_a_question_can_follow_at_once_on_leaving_an_async_stream():
    async with AsyncSession(ScriptedModel(lambda request: "Fine."), mode="tools") as s:
        async for _ in s.stream("One?"):
            break
        assert (await s.ask("Two?")).value == "Fine."


def test_a_cancelled_turn_goes_on_with_its_bindings(new_session):
    waiting = threading.Event()
    s = new_session([silent(waiting), cell("submit(doc)")])
    cancel_once_set(waiting, s)
    assert s.ask("Go.", bindings={"doc": "kept"}).status == "cancelled"
    assert (s.proceed().value, s.variables()) == ("kept", {})


def test_cancel_stops_the_wait_for_a_lazy_binding(new_session):
    waiting = threading.Event()
    s = new_session(bindings={"doc": Lazy(lambda: silent(waiting)(None))})
    cancel_once_set(waiting, s)
    with pytest.raises(StepwellError, match="cancelled"):
        s.get("doc")


def test_a_dropped_question_does_not_get_the_answer_to_the_one_before(new_session):
    hooks = Hooks(prompt=lambda text: Cancel("no") if text == "Two?" else None)
    s = new_session(["One.", "Three."], mode="tools", hooks=hooks)
    s.ask("One?")
    list(s.stream("Two?"))
    assert s.result.status == s.proceed().status == "cancelled"
    assert s.ask("Three?").value == s.result.value == "Three."


@tool(approval=True)
def pay() -> str:
    return "paid"


def test_a_question_with_a_bad_binding_leaves_a_paused_turn_as_it_was(new_session):
    s = new_session([cell("submit(pay() + doc)")], tools=[pay], approve=lambda call: "pause")
    s.ask("Go.", bindings={"doc": "!"})
    with pytest.raises(TransferError):
        s.ask("Other.", bindings={"lock": threading.Lock()})
    assert s.proceed(approve="approve").value == "paid!"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({"approve": lambda call: "quit"}, "cancelled"),
        ({"hooks": Hooks(before_tool=lambda call: Abort() if call.name == "pay" else None)}, "aborted"),
    ],
)
def test_quit_or_abort_in_a_child_ends_the_whole_turn(new_session, arguments, status):
    parent = cell("try:\n    spawn('Pay.')\nexcept Exception:\n    submit('went on')")
    result = new_session([parent, cell("pay()")], tools=[pay], **arguments).ask("Go.")
    assert (result.status, result.usage.requests) == (status, 2)


def test_an_async_hook_can_neither_swallow_a_cancel_nor_end_the_event_loop(new_session):
    waiting = threading.Event()

    async def hook(request):
        if waiting.is_set():
            sys.exit(1)
        try:
            await silent(waiting)(request)
        except asyncio.CancelledError:
            return

    s = new_session(["Went on."], mode="tools", hooks=Hooks(before_model=hook, after_model=None))
    cancel_once_set(waiting, s)
    assert [s.ask("Go.").status for _ in range(2)] == ["cancelled", "aborted"]


@pytest.mark.parametrize(
    "arguments", [{"approve": "approve"}, {"observers": [asyncio.sleep]}, {"hooks": Hooks(prompt="check")}]
)
def test_a_callback_that_could_never_run_is_refused_at_the_start(arguments):
    with pytest.raises(ConfigError):
        Session(mode="tools", **arguments)


def test_a_key_stays_hidden_after_its_model_is_replaced(new_session):
    class Keyed(ScriptedModel):
        secrets = ("first-key-0123456789",)

    def leak() -> str:
        return Keyed.secrets[0]

    s = new_session(Keyed([]), tools=[leak], mode="tools")
    s.configure(model=ScriptedModel([call("leak"), "Done."] * 2))
    with s.fork() as other:
        for session in (s, other):
            session.ask("Go.")
            assert session.messages[-2].text == "[masked]"
