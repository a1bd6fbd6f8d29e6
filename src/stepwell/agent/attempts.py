"""Several attempts at one question, each on a branch of the log and in a worker of its own, and a vote among them."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from stepwell.agent.attempt_branches import attempt_result, branch_ends
from stepwell.agent.run_scope import RunScope
from stepwell.agent.voting import Ballot
from stepwell.cells.open_effects import close_open_effects
from stepwell.errors import ModelError
from stepwell.events import (
    AttemptChosen,
    AttemptStarted,
    CallFinished,
    Event,
    ModelDelta,
    ModelFinished,
    Rewound,
    TurnEnded,
    TurnResumed,
)
from stepwell.log import TurnState
from stepwell.log.journal import Journal
from stepwell.loop.guard import Budget
from stepwell.loop.halt import CancelScope, Halt
from stepwell.loop.requests import Requests
from stepwell.loop.shared_effects import AttemptEffects, SharedEffects
from stepwell.messages import Usage
from stepwell.prompt.observation import call_text
from stepwell.prompt.render import render
from stepwell.util.aio import uninterrupted
from stepwell.util.text import clip, listed

log = logging.getLogger("stepwell")
MOST_ATTEMPTS = 64
_CACHE_WAIT_SECONDS = 5
_JUDGED_CHARS = 3000
_OUTAGES = ("unavailable", "auth", "quota")
RunTurn = Callable[[RunScope], Awaitable[None]]
"""Takes a turn that has begun to its end, and logs that end."""


@dataclass(eq=False)
class _Branch:
    number: int
    journal: Journal
    effects: AttemptEffects
    is_new: bool
    cancel_scope: CancelScope = field(default_factory=CancelScope)
    task: asyncio.Task[None] | None = None
    error: Exception | None = None
    unpublished: list[Event] = field(default_factory=list)
    end_was_heard: bool = False
    """The view has an event before its observers do, so `status` cannot tell this."""

    @property
    def turn(self) -> TurnState:
        assert self.journal.view.turn is not None
        return self.journal.view.turn

    @property
    def status(self) -> str:
        return self.turn.ended.status if self.turn.ended else "open"


class Attempts:
    """Serves one `ask` or `proceed`. It starts only as many attempts as could decide the vote."""

    def __init__(self, scope: RunScope, run_turn: RunTurn, decision: object = None) -> None:
        assert scope.agent.view.turn is not None
        self._scope, self._agent, self._journal = scope, scope.agent, scope.agent.journal
        self._run_turn, self._decision = run_turn, decision
        self._started = scope.agent.view.turn.started
        self._limits = scope.agent.view.options.limits
        self._ballot = Ballot(self._judge, has_cells=scope.agent.view.options.has_cells)
        self._judging = Requests(self._journal, scope.agent.models.roles, Budget(self._limits, parent=scope.budget))
        self._shared = SharedEffects()
        self._branches: list[_Branch] = []
        self._waiting: list[_Branch] = []
        self._launched: list[_Branch] = []
        self._counted: list[_Branch] = []
        self._model_has_spoken = asyncio.Event()
        self._is_late = False

    async def run(self) -> None:
        """Leave the head at the chosen attempt, or at one that has to go on. Raises what the model raised."""
        await self._open_branches()
        halt = None
        try:
            await self._scope.cancel_scope.run(self._vote())
        except Halt as stop:
            halt = stop
        except asyncio.CancelledError:
            halt = Halt("cancelled", "the caller was cancelled")
            raise
        finally:
            await uninterrupted(self._conclude(halt))

    async def _open_branches(self) -> None:
        """Those that an earlier process began are read from the log, with their spend and their effects."""
        ends = branch_ends(self._journal.tree, self._started)
        at_head = self._agent.view.turn and self._agent.view.turn.attempt
        self._scope.budget.spent = Usage()
        for number in range(1, self._started.attempts + 1):
            journal = self._journal.branch(ends.get(number, self._started.id))
            branch = _Branch(number, journal, AttemptEffects(self._shared), number not in ends)
            await close_open_effects(journal)
            self._scope.budget.spent += branch.turn.usage
            for event in journal.view.path[journal.view.path.index(self._started) :]:
                if isinstance(event, CallFinished) and self._had_effect(event):
                    branch.effects.record(event)
            self._branches.append(branch)
        waiting = [branch for branch in self._branches if branch.status in ("open", "paused", "failed", "cancelled")]
        self._waiting = sorted(waiting, key=lambda branch: branch.number != at_head)

    def _had_effect(self, done: CallFinished) -> bool:
        tool = self._agent.tools.get(done.call.name)
        return bool(tool and not tool.read_only and not done.reused and done.outcome != "skipped")

    # The vote

    @property
    def _running(self) -> list[_Branch]:
        return [branch for branch in self._launched if branch.task and not branch.task.done()]

    @property
    def _is_decided(self) -> bool:
        return self._ballot.margin > len(self._branches) - len(self._counted)

    async def _vote(self) -> None:
        while True:
            await self._count()
            if self._is_decided or any(self._ends_the_vote(branch) for branch in self._ended_here):
                return
            while self._may_launch():
                branch = self._waiting.pop(0)
                self._launched.append(branch)
                branch.task = asyncio.create_task(self._attempt(branch))
            if not self._running:
                return
            await asyncio.wait([b.task for b in self._running if b.task], return_when=asyncio.FIRST_COMPLETED)

    @property
    def _ended_here(self) -> list[_Branch]:
        return [branch for branch in self._launched if branch not in self._running]

    def _uncounted(self) -> list[_Branch]:
        idle = (b for b in self._branches if b not in (*self._waiting, *self._running, *self._counted))
        return [branch for branch in idle if branch.status not in ("open", "paused", "cancelled")]

    async def _count(self) -> None:
        while uncounted := self._uncounted():
            result = attempt_result(uncounted[0].journal.view, self._journal.chunks, self._scope.output_spec)
            await self._ballot.add(uncounted[0].number, result)
            self._counted.append(uncounted[0])

    @staticmethod
    def _ends_the_vote(branch: _Branch) -> bool:
        """The user or a hook said stop, or something other than the model failed."""
        return branch.status in ("cancelled", "aborted") or not isinstance(branch.error, ModelError | None)

    def _may_launch(self) -> bool:
        if not (self._waiting and self._launched):
            return bool(self._waiting)
        if self._scope.budget.exhausted():
            return False
        if any(b.status == "paused" or getattr(b.error, "fault", "") in _OUTAGES for b in self._ended_here):
            return False
        # The user's decision is for the calls of the first attempt, and the others may need their results.
        is_deciding = self._decision is not None and self._launched[0] in self._running
        at_once = self._limits.concurrency if self._scope.requests.model("step").concurrent and not is_deciding else 1
        running = len(self._running)
        return running < at_once and self._ballot.margin + running <= len(self._waiting)

    async def _judge(self, first: str, second: str) -> bool:
        if self._is_late or self._scope.budget.exhausted():
            return False
        texts = {"question": self._started.prompt, "first": first, "second": second}
        prompt = render("vote", **{name: clip(text, _JUDGED_CHARS) for name, text in texts.items()})
        try:
            reply = await self._judging.complete_aside(prompt, "vote")
        except ModelError as error:
            log.warning("Two answers could not be compared, so they count as different: %s", error)
            return False
        return reply.strip(" \n*\"'`").lower().startswith("yes")

    # One attempt

    async def _attempt(self, branch: _Branch) -> None:
        is_first = branch is self._launched[0]
        branch.journal.observers.append(lambda event: self._relay(branch, event))
        supervision = replace(self._agent.supervision, budget=self._scope.budget, effects=branch.effects)
        try:
            if not is_first and self._scope.requests.model("step").caches_prompts:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._model_has_spoken.wait(), _CACHE_WAIT_SECONDS)
            await branch.journal.commit(AttemptStarted(number=branch.number) if branch.is_new else TurnResumed())
            async with self._agent.open_branch(branch.journal, not is_first) as agent:
                scope = RunScope(
                    replace(agent, supervision=supervision),
                    branch.cancel_scope,
                    output_spec=self._scope.output_spec,
                    spent=branch.turn.usage,
                    decision=self._decision if is_first else None,
                )
                scope.requests.variation = branch.number - 1
                await self._run_turn(scope)
        except Exception as error:
            branch.error = error

    def _relay(self, branch: _Branch, event: Event) -> None:
        """Subscribers hear one attempt after another, so that the streams of two replies never mix."""
        if isinstance(event, ModelDelta | ModelFinished | TurnEnded):
            self._model_has_spoken.set()
        branch.unpublished.append(event)
        branch.end_was_heard |= isinstance(event, TurnEnded)
        for other in self._launched:
            self._publish(other)
            if not (other.end_was_heard or other.error):
                break

    def _publish(self, branch: _Branch) -> None:
        events, branch.unpublished = branch.unpublished, []
        for event in events:
            self._journal.publish(event)

    # The outcome

    async def _conclude(self, halt: Halt | None) -> None:
        stopped_by = next(filter(self._ends_the_vote, self._ended_here), None)
        for branch in self._running:
            branch.cancel_scope.cancel(halt or Halt("cancelled", "the vote needed this attempt no longer"))
        await asyncio.gather(*(branch.task for branch in self._launched if branch.task))
        for branch in self._launched:
            self._publish(branch)
        if halt and halt.status == "limit":
            self._is_late = True
            await self._count()
        resting = stopped_by or self._unfinished(halt)
        if resting and resting.status != "aborted":
            await self._move_to(resting)
            if resting.error:
                raise resting.error
        elif resting or (self._counted and not (halt and halt.status == "cancelled")):
            await self._choose(resting)
        else:
            assert halt is not None
            await self._journal.commit(Rewound(parent=self._started.id, left=self._agent.view.head or ""))
            await self._journal.commit(TurnEnded(status=halt.status, reason=halt.reason))

    def _unfinished(self, halt: Halt | None) -> _Branch | None:
        """The attempt at which the session waits for `proceed`, if the vote has to stay open."""
        if halt:
            return next((branch for branch in self._launched if branch.status == "cancelled"), None)
        paused = next((branch for branch in self._launched if branch.status == "paused"), None)
        failed = next((branch for branch in self._launched if branch.error), None)
        return None if self._is_decided else paused or (None if self._ballot.leaders else failed)

    async def _move_to(self, branch: _Branch) -> None:
        await self._journal.commit(Rewound(parent=branch.journal.view.head, left=self._agent.view.head or ""))

    async def _choose(self, aborted: _Branch | None) -> None:
        leaders = {} if aborted else self._ballot.leaders
        counted = sorted(self._counted, key=lambda branch: branch.number)

        def merit(branch: _Branch) -> tuple[float, bool, bool]:
            weight = self._ballot.weight(leaders[branch.number]) if branch.number in leaders else 0
            return weight, branch.status != "failed", not branch.effects.missed()

        chosen = aborted or max(counted, key=merit)
        await self._move_to(chosen)
        if missed := chosen.effects.missed():
            calls = listed([call_text(done) for done in missed])
            await self._agent.executor.notice(f"An attempt that was not chosen made these calls, which stand: {calls}.")
        if self._agent.view.options.has_cells:
            await self._agent.executor.checkout()
        ending = AttemptChosen(
            turn=self._started.id,
            number=chosen.number,
            ends=tuple(branch.turn.ended.id for branch in counted if branch.turn.ended),
            agreement=len(leaders) / max(len(counted), 1),
            usage=sum((branch.turn.usage for branch in self._branches), self._judging.budget.spent),
        )
        await self._journal.commit(ending)
