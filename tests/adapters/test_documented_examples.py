"""The examples of docs/adapters.md, each with its real framework and a scripted model."""

import os
import re
import sys
from pathlib import Path

import pandas as pd
import pytest

from support.loopback import Response, chat_server

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


@pytest.fixture
def printed_by(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path))

    def run(heading, model):
        section = (ROOT / "docs" / "adapters.md").read_text().partition(f"## {heading}\n")[2]
        exec(re.search(r"(?s)```python\n(.*?)```", section)[1], {"model": model})
        return capfd.readouterr().out

    return run


@pytest.fixture
def total():
    return str(pd.read_csv(ROOT / "examples" / "sales.csv").revenue.sum())


def test_smolagents(printed_by, total):
    smolagents = pytest.importorskip("smolagents")

    class Scripted(smolagents.Model):
        def generate(self, messages, **_):
            return smolagents.ChatMessage("assistant", "<code>final_answer(sales.revenue.sum())</code>")

    assert printed_by("smolagents", Scripted()).splitlines()[-1].startswith(total)


def test_dspy(printed_by, total):
    dummies = pytest.importorskip("dspy.utils.dummies")
    assert (
        printed_by("DSPy", dummies.DummyLM([{"plan": "Add.", "code": "SUBMIT(sales.revenue.sum())"}])) == f"{total}.0\n"
    )


def test_pydantic_ai(printed_by, total):
    ai, function = map(pytest.importorskip, ("pydantic_ai", "pydantic_ai.models.function"))
    call = ai.ToolCallPart("python", {"code": "submit(sales.revenue.sum())"})
    assert printed_by("pydantic-ai", function.FunctionModel(lambda *_: ai.ModelResponse([call]))) == f"{total}.0\n"


def test_a_framework_with_an_mcp_client(printed_by, total, monkeypatch, tmp_path):
    agents, openai = map(pytest.importorskip, ("agents", "openai"))
    # The client hands its server only a few variables, such as PATH.
    command = tmp_path / "stepwell"
    command.write_text(f'#!/bin/sh\nSTEPWELL_STORE={tmp_path}/store exec {sys.executable} -m stepwell "$@"\n')
    command.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    function = {"name": "python", "arguments": '{"code": "print(sales.revenue.sum())"}'}
    message = {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": function}]}
    with chat_server([Response({"choices": [{"index": 0, "message": message}]}), "Done."]) as server:
        model = agents.OpenAIChatCompletionsModel("scripted", openai.AsyncOpenAI(base_url=server.url, api_key="none"))
        assert printed_by("Other frameworks", model) == "Done.\n"
    assert total in str(server.bodies[-1]["messages"][-1])
