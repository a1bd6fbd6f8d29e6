"""HumanEval: Python functions, judged by their authors' tests."""

import asyncio
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, WithJsonSchema

from stepwell import AsyncSession, Limits, Sandbox, ScriptedModel, ToolError
from stepwell.bench.suites.download import locate
from stepwell.bench.suites.suite import Suite, Task, by_id, read_lines

_ORIGIN = "openai/human-eval/master/data"
SECONDS = 10.0
_PROMPT = """\
Complete this Python function. The answer is its whole source code as a str, with the imports and helpers that it needs.

```python
{prompt}
```"""
_CANDIDATE = """\
def serve():
    space = {{"__name__": "candidate"}}
    for part in {parts!r}:
        exec(part, space)
    args, kwargs = exchange(None)
    while True:
        args, kwargs = exchange([space[{name!r}](*args, **kwargs)])
serve()"""
_JUDGE = """\
def judge():
    space = {{"__name__": "tests"}}
    exec({prompt!r}, space)
    space[{name!r}] = lambda *args, **kwargs: candidate([args, kwargs])[0]
    exec({test!r}, space)
    space["check"](space[{name!r}])
judge()"""


class HumanEval(Suite):
    def __init__(self, path: Path | None) -> None:
        self.answers = locate(path, _ORIGIN, "HumanEval.jsonl.gz")
        rows = read_lines(self.answers, "task_id", "prompt", "entry_point", "test")
        self._rows = by_id(self.answers, rows, "task_id")
        self.ids = list(self._rows)

    def task(self, id: str) -> Task:
        row = self._rows[id]
        prompt = _PROMPT.format(prompt=row["prompt"].strip())
        check, schema = AfterValidator(_Solution(row["entry_point"]).check), WithJsonSchema({"type": "string"})
        return Task(id=id, prompt=prompt, output=Annotated[str, check, schema])

    async def score(self, id: str, answer: Any) -> bool:
        row, code = self._rows[id], str(answer)
        prompt, name = row["prompt"], row["entry_point"]
        parts = [prompt + code] if _is_body(code) else [prompt, code]
        judge = _JUDGE.format(prompt=prompt, name=name, test=row["test"])
        return await _passes(_CANDIDATE.format(parts=parts, name=name), judge)


@dataclass(frozen=True)
class _Solution:
    name: str

    def check(self, text: str) -> str:
        fenced = re.search(r"^```\w*\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
        code = fenced[1] if fenced else text
        if not _is_body(code) and not re.search(rf"^(def +{self.name}\b|{self.name} *=)", code, re.MULTILINE):
            raise ValueError(f"this is not source code that defines {self.name}")
        return code


def _is_body(code: str) -> bool:
    return code.lstrip("\r\n").startswith((" ", "\t"))


async def _passes(program: str, tests: str) -> bool:
    """The code and the tests run in two confined workers, and only arguments and results pass between them.

    So the code cannot see an expected value, end the tests early, or return an object that equals everything.
    """
    calls: asyncio.Queue[Any] = asyncio.Queue()
    results: asyncio.Queue[Any] = asyncio.Queue()

    async def exchange(result: Any) -> Any:
        """Hand in a result, and wait for the next arguments."""
        if result is not None:
            results.put_nowait(result)
        return await calls.get()

    async def candidate(arguments: Any) -> Any:
        """Call the function under test."""
        calls.put_nowait(arguments)
        if (result := await results.get()) is None:
            raise ToolError("the code ended without returning")
        return result

    with tempfile.TemporaryDirectory(prefix="stepwell-score-") as store:
        async with _confined(store, exchange) as box, _confined(store, candidate) as judge:
            serving = asyncio.create_task(box.run(program))
            serving.add_done_callback(lambda _: results.put_nowait(None))
            try:
                return (await judge.run(tests)).ok
            finally:
                box.cancel()
                await serving


def _confined(store: str, tool: Any) -> AsyncSession:
    # With no model of its own, a session would let `llm_query` reach the user's default one.
    limits = Limits(cell_seconds=SECONDS, depth=0, output_chars=10_000)
    return AsyncSession(ScriptedModel([]), store=store, tools=[tool], limits=limits, sandbox=Sandbox(policy=False))
