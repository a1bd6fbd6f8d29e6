"""Beginning, resuming and ending turns."""

import asyncio
import contextlib
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from stepwell.agent.attempt_branches import latest_result, vote_is_open
from stepwell.agent.attempts import MOST_ATTEMPTS, Attempts
from stepwell.agent.modes import MODES
from stepwell.agent.parts import Agent
from stepwell.agent.results import Result
from stepwell.agent.run_scope import RunScope
from stepwell.cells.output_spec import OutputSpec
from stepwell.errors import ConfigError, StoreError
from stepwell.events import Titled, TurnEnded, TurnResumed, TurnStarted
from stepwell.hooks import Cancel
from stepwell.loop.approval import interpret
from stepwell.loop.guard import Budget
from stepwell.loop.halt import CancelScope, Halt
from stepwell.loop.requests import Requests
from stepwell.loop.steps import Turn
from stepwell.prompt.render import paragraphs, render
from stepwell.util.aio import uninterrupted
from stepwell.util.text import clip, printable


class TurnDriver:
    """Serves one `ask` or `proceed`: it begins the turn, has the loop run it, and logs how it ended."""

    def __init__(self, scope: RunScope) -> None:
        self._scope = scope
        self._agent = agent = scope.agent
        self._journal = agent.journal
        self._mode = MODES[agent.view.options.mode](scope)
        self._turn = Turn(agent.journal, self._mode, scope.requests, scope.gate, agent.supervision.hooks)

    async def ask(self, prompt: str, bindings: Mapping[str, Any], attempts: int) -> Result:
        if not isinstance(prompt, str) or not prompt.strip():
            raise ConfigError("the question must be text that is not empty")
        if type(attempts) is not int or not 1 <= attempts <= MOST_ATTEMPTS:
            raise ConfigError(f"attempts must be a whole number from 1 to {MOST_ATTEMPTS}, not {attempts!r}")
        if bindings and not self._agent.view.options.has_cells:
            raise ConfigError('mode="tools" has no interpreter, so it takes no bindings')
        self._check_models()
        try:
            await self._scope.cancel_scope.run(self._begin(prompt, bindings, attempts))
        except Halt as halt:
            result = Result(status=halt.status, reason=halt.reason, checkpoint=self._journal.view.head or "")
            await self._tell_of_abort(halt)
            return result
        return await self._drive()

    async def proceed(self, decision: object) -> Result:
        self._check_models()
        if not vote_is_open(self._journal):
            await self._mode.context.prepare()
            self._journal.note(TurnResumed())
        assert self._agent.view.turn is not None
        self._agent.output_specs[self._agent.view.turn.started.id] = self._scope.output_spec
        return await self._drive(decision)

    async def supersede(self, reason: str) -> None:
        """End a turn that is paused or was interrupted, so that something else can begin."""
        turn = self._agent.view.turn
        if turn and turn.is_open:
            self._journal.note(TurnResumed())
            await self._end(TurnEnded(status="cancelled", reason=reason))

    def _check_models(self) -> None:
        roles = self._agent.models.roles()
        for model in filter(None, (roles.main, roles.recovery)):
            model.check(self._agent.view.options.settings, self._mode.native_tools())

    async def _begin(self, prompt: str, bindings: Mapping[str, Any], attempts: int) -> None:
        agent, context = self._agent, self._mode.context
        agent.bindings.check(bindings, "turn")
        prompt, actions = await agent.supervision.hooks.run("prompt", prompt, edit=lambda _, edited: str(edited))
        for action in actions:
            if isinstance(action, Cancel):
                raise Halt("cancelled", action.reason or "a prompt hook cancelled the question")
        prompt = self._journal.masker.scrub(printable(prompt))
        batch = await agent.bindings.prepare(bindings, "turn")
        await self.supersede("the user asked a new question")
        await agent.bindings.release_turn()
        await agent.bindings.apply(batch, "turn")
        if agent.view.options.has_cells:
            await agent.executor.checkout()
        await context.prepare()
        recalled = await agent.memory.turn_text(prompt, first=agent.view.turn is None)
        text = paragraphs(self._mode.new_date(), context.news(), recalled, prompt, context.answer_format)
        output_spec = self._scope.output_spec
        started = self._journal.note(
            TurnStarted(prompt=prompt, text=text, output_schema=output_spec.schema, attempts=attempts)
        )
        agent.output_specs[started.id] = output_spec

    async def _drive(self, decision: object = None) -> Result:
        cancel_scope, seconds = self._scope.cancel_scope, self._agent.view.options.limits.turn_seconds
        late = Halt("limit", f"the time limit of {seconds or 0:g} s was reached")
        timer = asyncio.get_running_loop().call_later(seconds, cancel_scope.cancel, late) if seconds else None
        try:
            if vote_is_open(self._journal):
                await Attempts(self._scope, _run_attempt, decision).run()
            else:
                await self.run_to_end()
        finally:
            if timer:
                timer.cancel()
        result = _result(self._agent, self._scope.output_spec)
        if result.status != "paused":
            await self._look_back()
        return result

    async def run_to_end(self) -> None:
        try:
            await self._scope.cancel_scope.run(self._mode.context.prepare())
            ending = await self._scope.cancel_scope.run(self._turn.run())
        except Halt as halt:
            ending = TurnEnded(status=halt.status, reason=printable(halt.reason), text=halt.text)
            await uninterrupted(self._end(ending))
            await self._tell_of_abort(halt)
        except asyncio.CancelledError:
            await uninterrupted(self._end(TurnEnded(status="cancelled", reason="the caller was cancelled")))
            raise
        except Exception as error:
            with contextlib.suppress(StoreError):
                await uninterrupted(self._end(TurnEnded(status="failed", reason=printable(str(error)))))
            raise
        else:
            await uninterrupted(self._end(ending))

    async def _end(self, ending: TurnEnded) -> None:
        if ending.status not in ("paused", "failed"):
            await self._turn.abandon_calls(ending.reason)
        if ending.status not in ("paused", "failed", "cancelled"):
            # A turn that can go on keeps its bindings until the next question.
            await self._agent.bindings.release_turn()
        await self._journal.commit(ending.model_copy(update={"time": datetime.now(UTC)}))

    async def _tell_of_abort(self, halt: Halt) -> None:
        if halt.status == "aborted":
            with contextlib.suppress(Halt):
                await self._agent.supervision.hooks.run("abort", halt.reason)

    async def _look_back(self) -> None:
        """Titles and reflection, which must neither delay the answer nor fail it."""
        agent = self._agent
        requests = Requests(self._journal, agent.models.roles, Budget(agent.view.options.limits))
        if agent.view.options.cheap_model and not agent.supervision.depth and not agent.titled:
            agent.titled = True
            agent.background.start(self._title(requests))
        if agent.view.options.profile and not agent.supervision.depth and (turn := agent.view.turn):
            items = reversed(agent.view.history.items)
            new_messages = next(count for count, item in enumerate(items, 1) if item is turn.started)
            await agent.memory.turn_ended(agent.view.conversation.messages, new_messages)
            agent.background.start(agent.memory.reflect(partial(requests.complete_aside, purpose="reflection")))

    async def _title(self, requests: Requests) -> None:
        question = next(event.prompt for event in self._agent.view.path if isinstance(event, TurnStarted))
        reply = await requests.complete_aside(render("title", question=clip(question, 2000)), "title")
        if title := reply.strip().partition("\n")[0].strip("\"'#*. ")[:80]:
            await self._journal.commit(Titled(title=title))


async def _run_attempt(scope: RunScope) -> None:
    await TurnDriver(scope).run_to_end()


def _result(agent: Agent, output_spec: OutputSpec) -> Result:
    result = latest_result(agent, output_spec)
    assert result is not None
    return result


async def ask(
    agent: Agent, cancel_scope: CancelScope, prompt: str, output: Any, bindings: Mapping[str, Any], attempts: int = 1
) -> Result:
    return await TurnDriver(RunScope(agent, cancel_scope, output_spec=OutputSpec(output))).ask(
        prompt, bindings, attempts
    )


async def proceed(agent: Agent, cancel_scope: CancelScope, output: Any, decision: object) -> Result:
    turn = agent.view.turn
    if turn is None:
        raise ConfigError("there is no turn to go on with; ask a question first")
    output_spec = OutputSpec(output) if output is not None else agent.output_spec()
    if not turn.is_open and turn.ended and turn.ended.status != "cancelled" and not vote_is_open(agent.journal):
        return _result(agent, output_spec)
    if decision is not None and decision != "quit":
        try:
            interpret(decision)
        except Halt:
            raise ConfigError(f"approve={decision!r} is no decision; use approve, deny, pause or quit") from None
    scope = RunScope(agent, cancel_scope, output_spec=output_spec, spent=turn.usage, decision=decision)
    return await TurnDriver(scope).proceed(decision)
