import pandas as pd
import pytest
from pydantic import BaseModel

from stepwell import Session

pytestmark = pytest.mark.slow


class Best(BaseModel):
    region: str
    revenue: float


@pytest.fixture
def ai():
    return pytest.importorskip("pydantic_ai")


def scripted(ai, *replies):
    """Each reply is the cells of one response. The model's `seen` collects what each request said."""
    from pydantic_ai.models.function import FunctionModel

    waiting = iter(replies)

    def respond(messages, info):
        model.seen.append(f"{info.instructions} {messages[-1].parts}")
        return ai.ModelResponse([ai.ToolCallPart("python", {"code": code}) for code in next(waiting)])

    model = FunctionModel(respond)
    model.seen = []
    return model


def test_cells_call_the_agents_tools_and_submit_its_output(ai):
    from stepwell.adapters.pydantic_ai import Toolset

    def rate(ctx: ai.RunContext[dict], currency: str) -> float:
        return ctx.deps[currency]

    def note(text: str) -> str:
        return text.upper()

    def drop() -> None:
        pytest.fail("A tool that needs approval ran without it.")

    model = scripted(
        ai,
        ["by = sales.groupby('region').revenue.sum() * rate('EUR')", "print(note('done')); by.plot();"],
        ["drop()", "rate(currency=[1])"],
        ["submit({'region': 5})"],
        ["submit({'region': by.idxmax(), 'revenue': by.max()})"],
    )
    sales = pd.DataFrame({"region": ["north", "south"], "revenue": [3, 5]})
    with Toolset(variables={"sales": sales}, tools=[note]) as toolset:
        tools = [rate, ai.Tool(drop, requires_approval=True)]
        agent = ai.Agent(
            model, tools=tools, toolsets=[toolset], output_type=[Best, ai.DeferredToolRequests], deps_type=dict
        )
        assert agent.run_sync("Which is best?", deps={"EUR": 2}).output == Best(region="south", revenue=10)
    assert "sales: DataFrame" in model.seen[0]
    assert "DONE" in model.seen[1] and "image/png" in model.seen[1]
    assert "call it as a tool" in model.seen[2] and "valid string" in model.seen[2]
    assert "revenue" in model.seen[3]

    with Session.resume(toolset.session.id) as session:
        agent = ai.Agent(scripted(ai, ["submit(by.sum())"], ["submit(by.sum())"]), toolsets=[Toolset(session)])
        assert agent.run_sync("And in all?").output == "16"
        assert agent.run_sync("As a number?", output_type=float).output == 16
