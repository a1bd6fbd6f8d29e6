"""`llm_query` and `llm_query_batch`."""

import asyncio
import contextlib
from collections import Counter
from typing import Any

from stepwell.cells.output_spec import Mismatch, OutputSpec
from stepwell.errors import ModelError, ToolError
from stepwell.log.journal import Journal
from stepwell.loop.requests import Requests
from stepwell.util.text import clip, digest


class QueryError(ToolError):
    """A sub-query gave no usable reply."""


class Queries:
    """The sub-queries of one cell."""

    def __init__(self, journal: Journal, requests: Requests) -> None:
        self._journal = journal
        self._requests = requests
        self._reused: Counter[str] = Counter()
        self._slots = asyncio.Semaphore(journal.view.options.limits.concurrency)

    async def llm_query(self, prompt: Any, output: Any = None) -> Any:
        return await self._ask(prompt, OutputSpec(output))

    async def llm_query_batch(self, prompts: Any, output: Any = None, concurrency: Any = None) -> list[dict[str, Any]]:
        if not isinstance(prompts, list | tuple):
            raise TypeError("llm_query_batch takes a list of prompts")
        if concurrency is not None and (not isinstance(concurrency, int) or concurrency < 1):
            raise ValueError("concurrency must be a whole number, 1 or more")
        limits, expectation = self._journal.view.options.limits, OutputSpec(output)
        if len(prompts) > limits.calls_per_cell:
            raise ValueError(f"a batch holds at most {limits.calls_per_cell:,} prompts (Limits.calls_per_cell)")
        results: list[dict[str, Any]] = [{} for _ in prompts]
        queue = iter(enumerate(prompts))

        async def work() -> None:
            for at, prompt in queue:
                try:
                    results[at] = {"value": await self._ask(prompt, expectation)}
                except (QueryError, TypeError) as error:
                    results[at] = {"error": str(error)}

        lanes = (work() for _ in range(min(concurrency or limits.concurrency, limits.concurrency)))
        for failure in await asyncio.gather(*lanes, return_exceptions=True):
            if failure:
                raise failure
        return results

    async def _ask(self, prompt: Any, expectation: OutputSpec) -> Any:
        if not isinstance(prompt, str) or not prompt.strip():
            raise TypeError(f"a prompt must be text that is not empty, not {clip(repr(prompt), 60)}")
        if expectation.schema is not None:
            prompt += f"\n\nReply with JSON alone: {expectation.describe()}"
        key = digest(prompt)
        spare = self._journal.view.history.spare_replies.get(key, ())
        while self._reused[key] < len(spare):
            self._reused[key] += 1
            with contextlib.suppress(QueryError):
                return _read(spare[self._reused[key] - 1], expectation)
        async with self._slots:
            return _read(await self._complete(prompt, key), expectation)

    async def _complete(self, prompt: str, key: str) -> str:
        if reason := self._requests.budget.exhausted():
            raise QueryError(reason)
        try:
            finished = await self._requests.complete(prompt, "query", key)
        except ModelError as error:
            if error.fault != "overflow":
                raise QueryError(str(error)) from error
            window = await self._requests.model("query").window()
            advice = f"parts of at most {window * 2:,} characters" if window else "shorter parts"
            raise QueryError(f"a prompt of {len(prompt):,} characters is too long; send {advice}") from error
        if finished.stop == "length":
            raise QueryError("the reply was cut off by the token limit; ask for a shorter one")
        return finished.message.text if finished.message else ""


def _read(text: str, expectation: OutputSpec) -> Any:
    if not text.strip():
        raise QueryError("the reply was empty")
    try:
        return text if expectation.schema is None else expectation.parse(text)
    except Mismatch as mismatch:
        raise QueryError(f"the reply {clip(text, 200)!r} is not {expectation.describe()}\n{mismatch}") from None
