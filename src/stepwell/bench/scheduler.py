"""Running the attempts that a run still lacks."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from stepwell import Store, Transcript
from stepwell.bench.attempt import AttemptEnding, AttemptJob, explain
from stepwell.bench.cost_cap import CostCap
from stepwell.bench.run_records import Attempt, Run
from stepwell.bench.suites.suite import Suite
from stepwell.models import Model

T = TypeVar("T")
Key = tuple[str, int]
MOST_FAULTS_IN_A_ROW = 10


@dataclass
class Scheduler:
    run: Run
    suite: Suite
    model: Model
    store: Store
    cost_cap: CostCap
    work: Callable[[AttemptJob, Model, Store, CostCap], Awaitable[AttemptEnding]]
    announce: Callable[[Attempt], object]
    stopped: str | None = None
    _faults: int = 0

    async def finish(self, todo: list[Key], concurrency: int) -> None:
        begun = await asyncio.to_thread(self._begun, set(todo))
        try:
            await each(todo, lambda key: self._do(*key, begun.get(key)), concurrency)
        finally:
            await self.model.aclose()

    def _begun(self, todo: set[Key]) -> dict[Key, str]:
        """The sessions to go on with. What the run has spent so far counts toward the cost cap."""
        begun = {}
        for info in self.store.sessions(labels={"bench": self.run.id}):
            key = (info.labels.get("task", ""), int(info.labels.get("repeat", 0)))
            if key in todo and not info.spawned_by and not info.forked_from:
                if info.turns:
                    begun[key] = info.id
                else:
                    self.store.remove(info.id)  # It may be half set up, and it has cost nothing.
        done = [made.usage for made in self.run.attempts(self.store) if (made.task, made.repeat) not in begun]
        unfinished = [Transcript(session, store=self.store).usage for session in begun.values()]
        self.cost_cap.spent = sum(usage.cost or 0 for usage in (*done, *unfinished))
        return begun

    async def _do(self, id: str, repeat: int, earlier: str | None) -> None:
        self.stopped = self.stopped or self.cost_cap.exhausted
        if self.stopped:
            return
        job = AttemptJob(self.run.id, await asyncio.to_thread(self.suite.task, id), repeat, self.run.setup, earlier)
        ending = await self.work(job, self.model, self.store, self.cost_cap)
        if ending.paused:
            self.stopped = self.stopped or self.cost_cap.exhausted or "a task was cancelled"
            return
        attempt = await scored(self.suite, ending.attempt)
        await asyncio.to_thread(self.run.keep, self.store, attempt)
        self.announce(attempt)
        self._faults = self._faults + 1 if attempt.outcome == "fault" else 0
        if ending.stops_run:
            self.stopped = attempt.reason
        elif self._faults >= MOST_FAULTS_IN_A_ROW:
            self.stopped = f"{self._faults} tasks in a row met a fault; the last was {attempt.reason}"


async def scored(suite: Suite, attempt: Attempt) -> Attempt:
    if not attempt.answered:
        return attempt
    try:
        verdict = {"outcome": "correct" if await suite.score(attempt.task, attempt.answer) else "wrong", "reason": ""}
    except Exception as error:
        verdict = {"outcome": "fault", "reason": f"the scorer failed: {explain(error)}"}
    return attempt.model_copy(update=verdict)


async def each(items: Iterable[T], do: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    """Call `do` on the items, a few at a time. The first error cancels the rest, and is raised as it is."""
    waiting = iter(items)

    async def consume() -> None:
        for item in waiting:
            await do(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(consume())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
