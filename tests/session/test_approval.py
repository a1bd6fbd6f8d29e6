import pytest

from stepwell import ConfigError, Hooks, tool
from stepwell.hooks import Deny, Pause
from support.script import assert_append_only, assert_every_call_answered, call, cell, in_new_process, told


@pytest.fixture
def bank():
    class Bank(list):
        def look(self, account: str) -> int:
            self.append(("look", account))
            return len(self)

        def pay(self, amount: int) -> str:
            self.append(("pay", amount))
            return "paid"

    effects = Bank()
    effects.tools = [effects.look, tool(effects.pay, approval=True)]
    return effects


@pytest.mark.parametrize(
    ("arguments", "ran", "said"),
    [
        ({}, ["look"], "no approve callback"),
        ({"approve": lambda call: "approve"}, ["look", "pay"], "paid"),
        ({"approve": lambda call: Deny("too much")}, ["look"], "too much"),
        ({"approve": lambda call: "deny", "approval": "all"}, [], "denied"),
        ({"approval": {"pay": "allow", "*": "deny"}}, ["pay"], "paid"),
    ],
)
def test_rules_and_the_callback_decide_what_runs(new_session, bank, arguments, ran, said):
    replies = [call("look", account="a"), call("pay", amount=5), "Done."]
    s = new_session(replies, tools=bank.tools, mode="tools", **arguments)
    assert s.ask("Go.").status == "finished"
    assert [name for name, _ in bank] == ran
    assert said in told(s)


@pytest.mark.parametrize(("decision", "status"), [("quit", "cancelled"), ("yes", "aborted"), (None, "aborted")])
def test_only_a_clear_approval_lets_a_call_run(new_session, bank, decision, status):
    s = new_session([call("pay", amount=5)], tools=bank.tools, approve=lambda call: decision, mode="tools")
    assert (s.ask("Go.").status, bank) == (status, [])
    assert_every_call_answered(s.messages)


def test_a_pause_in_the_middle_of_a_cell_survives_the_process(new_session, bank):
    code = "before = [look('a'), look('a')]\nsubmit([before, pay(5), look('b')])"
    s = new_session([cell(code)], tools=bank.tools, approve=lambda call: "pause")
    assert s.ask("Go.").status == "paused"
    assert [(call.name, call.arguments) for call in s.pending] == [("pay", {"amount": 5})]
    assert s.variables() == {}
    s.close()
    program = """
        import sys
        from stepwell import ScriptedModel, Session, tool
        def look(account: str) -> int:
            print("look", account)
            return 99
        @tool(approval=True)
        def pay(amount: int) -> str:
            print("pay", amount)
            return "paid"
        with Session.resume(sys.argv[1], model=ScriptedModel([]), tools=[look, pay], approve=lambda c: "approve") as s:
            print(s.status, len(s.pending))
            print(s.proceed().value, s.replay().ok)
    """
    assert in_new_process(program, s.id).splitlines() == ["paused 1", "pay 5", "look b", "[[1, 2], 'paid', 99] True"]


def test_each_call_is_approved_by_itself_and_none_repeats(new_session, bank):
    s = new_session([cell("submit([pay(5), pay(5), pay(6)])")], tools=bank.tools, approve=lambda call: "pause")
    s.ask("Go.")
    for paid in (1, 2):
        assert (s.proceed(approve="approve").status, len(bank)) == ("paused", paid)
    assert s.proceed(approve="approve").value == ["paid"] * 3
    assert bank == [("pay", 5), ("pay", 5), ("pay", 6)]


def test_an_approval_covers_only_the_arguments_that_were_shown(new_session, bank):
    s = new_session([cell("import time\npay(time.time_ns())")], tools=bank.tools, approve=lambda call: "pause")
    s.ask("Go.")
    result = s.proceed(approve="approve")
    assert (result.status, bank) == ("aborted", [])
    assert "another path" in result.reason


@pytest.mark.parametrize(
    "rest", ["look(str(time.time_ns()))\npay(1)", "if time.time_ns() < deadline(): look('a'); pay(1)"]
)
def test_a_second_run_that_leaves_the_recorded_path_is_stopped(new_session, bank, tmp_path, rest):
    marker = tmp_path / "marker"
    marker.write_text(str(2**63))
    code = f"import time\ndeadline = lambda: int(open('marker').read())\nx = 1\n{rest}"
    s = new_session([cell(code)], tools=bank.tools, approve=lambda call: "pause", files=[marker])
    s.ask("Go.")
    marker.write_text("0")
    result = s.proceed(approve="approve")
    assert (result.status, len(bank), s.run("x").error.type) == ("aborted", 1, "NameError")
    assert "another path" in result.reason


def test_calls_from_threads_survive_a_pause(new_session, bank):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: pay(n) if n == 3 else look(str(n)), range(10)))
        submit('done')
    """
    s = new_session([cell(code)], tools=bank.tools, approve=lambda call: "pause")
    assert s.ask("Go.").status == "paused"
    assert s.proceed(approve="approve").value == "done"
    assert sorted(int(n) for _, n in bank) == list(range(10))


def test_a_new_question_cancels_pending_calls(new_session, bank):
    replies = [[call("look", account="a"), call("pay", amount=5)], "Fine."]
    s = new_session(replies, tools=bank.tools, approve=lambda call: "pause", mode="native")
    s.ask("Go.")
    s.run("aside = 1")
    assert s.ask("Never mind.").value == "Fine."
    assert (bank, s.pending) == ([("look", "a")], [])
    assert_every_call_answered(s.model.requests[-1].messages)
    assert_append_only(s.model.requests)


def test_a_hook_pauses_until_it_or_the_user_relents(new_session, bank):
    hooks = Hooks(before_tool=lambda call: Pause("after hours"))
    s = new_session([call("look", account="a"), "Seen."], tools=bank.tools, hooks=hooks, mode="tools")
    assert s.ask("Go.").reason == s.proceed().reason == "after hours"
    with pytest.raises(ConfigError, match="no decision"):
        s.proceed(approve="sure")
    assert s.proceed(approve="approve").value == "Seen."


def test_a_turns_bindings_and_output_type_survive_a_pause(new_session, bank):
    s = new_session([cell("pay(1)\nsubmit('many')")], tools=bank.tools, approve=lambda call: "pause")
    s.ask("Go.", bindings={"limit": 7}, output=int)
    s.close()
    again = new_session([cell("submit(limit)")], resume=s.id, tools=bank.tools)
    assert again.proceed(approve="approve").value == 7
    assert "integer" in told(again)
    assert again.run("limit").error.type == "NameError"
