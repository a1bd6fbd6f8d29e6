import pandas as pd
import pytest

from stepwell import Session
from stepwell.adapters.dspy import Interpreter

pytestmark = pytest.mark.slow


@pytest.fixture
def dspy(monkeypatch, tmp_path):
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "cache"))
    return pytest.importorskip("dspy")


def test_an_rlm_queries_its_model_calls_tools_and_submits_typed_outputs(dspy):
    from dspy.utils.dummies import DummyLM

    async def double(n: int) -> int:
        """Double a number."""
        return 2 * n

    def step(code):
        return {"plan": "Go on.", "code": f"```python\n{code}\n```"}

    replies = [
        step("mood = llm_query(f'The mood of: {text}'); print(mood); orders.units.sum()"),
        {"mood": "glad"},
        step("mood = None; 1 / 0"),
        step("def ("),
        step("SUBMIT(total='many', mood=mood)"),
        step("SUBMIT(double(int(orders.units.sum())), mood=mood)"),
    ]
    interpreter = Interpreter()
    rlm = dspy.RLM("text, orders -> total: int, mood", tools=[double], interpreter_factory=lambda: interpreter)
    with dspy.context(lm=DummyLM(replies)):
        result = rlm(text="a fine day", orders=pd.DataFrame({"units": [3, 5]}))
    assert result.total == 16 and "glad" in result.mood
    outputs = [entry["output"] for entry in result.trajectory]
    expected = ["glad", "ZeroDivisionError", "SyntaxError", "Type Error", "FINAL"]
    assert [word in output for word, output in zip(expected, outputs, strict=True)] == [True] * 5
    with Session.resume(interpreter.session.id) as session:
        assert session.get("mood") == result.mood


def test_inputs_are_fresh_in_every_step_and_an_unchanged_text_is_copied_once(dspy):
    text, items = "long text", [1]
    with Interpreter() as interpreter:
        for _ in range(2):
            items.append(2)
            assert interpreter.execute("print(text, items)", {"text": text, "items": items}) == f"{text} {items}"
        assigned = [name for e in interpreter.session.transcript().events if e.kind == "assigned" for name in e.values]
        assert assigned == ["text", "items", "items"]
        interpreter.execute("text = 'other'", {"text": text})
        assert interpreter.execute("SUBMIT(text)", {"text": text}) == dspy.FinalOutput({"output": text})
