import pandas as pd
import pytest

from stepwell import Session
from stepwell.adapters.smolagents import Executor

pytestmark = pytest.mark.slow


@pytest.fixture
def smolagents():
    return pytest.importorskip("smolagents")


def agent_of(smolagents, steps, **options):
    steps = iter(steps)

    class Scripted(smolagents.Model):
        def generate(self, messages, **_):
            return smolagents.ChatMessage(role="assistant", content=f"Thought: go on.\n<code>\n{next(steps)}\n</code>")

    return smolagents.CodeAgent(model=Scripted(), verbosity_level=-1, **{"tools": [], **options})


def test_an_agent_calls_its_tools_returns_a_frame_and_its_session_resumes(smolagents, tmp_path):
    @smolagents.tool
    def rate(currency: str, markup: float = 0) -> float:
        """Look up an exchange rate.

        Args:
            currency: Its code.
            markup: Added to the rate.
        """
        return {"EUR": 2}[currency] + markup

    (tmp_path / "canary").write_text("secret")
    helper = agent_of(smolagents, ["final_answer('helped')"], name="helper", description="Helps.")
    steps = [
        "priced = orders.assign(usd=orders.eur * rate('EUR', markup=1)); print('priced'); len(priced)",
        "priced = None; print('before'); rate('XXX')",
        f"open({str(tmp_path / 'canary')!r}).read()",
        "print(helper(task='Help.'))",
        "try:\n    final_answer(priced)\nexcept BaseException:\n    priced = None",
    ]
    executor = Executor()
    with agent_of(smolagents, steps, tools=[rate], managed_agents=[helper], executor=executor) as agent:
        answer = agent.run("Convert.", additional_args={"orders": pd.DataFrame({"eur": [1, 2]})})
    assert answer.to_dict("list") == {"eur": [1, 2], "usd": [3, 6]}
    first, second, third, fourth = agent.memory.steps[1:5]
    assert "priced\n" in first.observations and first.action_output == 2
    assert all(word in str(second.error) for word in ("before", "KeyError", "undone"))
    assert "PermissionError" in str(third.error) and "helped" in fourth.observations

    calls = executor.session.store.sql("SELECT tool, arguments::VARCHAR FROM calls ORDER BY seq").rows
    assert calls[0] == ("rate", '{"currency":"EUR","markup":1}')
    with Session.resume(executor.session.id) as session:
        with agent_of(smolagents, ["final_answer(int(priced.usd.sum()))"], executor=Executor(session)) as agent:
            assert agent.run("And the total?") == 9
        assert session.run("len(orders)").value == "2"


def test_a_custom_final_answer_tool_gets_its_arguments(smolagents):
    class Checked(smolagents.FinalAnswerTool):
        inputs = {  # noqa: RUF012
            "answer": {"type": "any", "description": "The answer."},
            "unit": {"type": "string", "description": "Its unit.", "nullable": True},
        }

        def forward(self, answer, unit="kg"):
            return f"{answer} {unit}"

    steps = ["final_answer(3, unit='t')", "final_answer(answer=4)"]
    with agent_of(smolagents, steps, tools=[Checked()], executor=Executor()) as agent:
        assert [agent.run("Weigh."), agent.run("Again.")] == ["3 t", "4 kg"]
