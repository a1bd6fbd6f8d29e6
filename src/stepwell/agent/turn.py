"""Beginning, resuming and ending turns."""

import asyncio
import contextlib
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from stepwell.agent.modes import SessionDialect
from stepwell.agent.run_scope import RunScope, Spawner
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
from stepwell.session.results import Result, result_of
from stepwell.session.wiring import Runtime
from stepwell.util.aio import uninterrupted
from stepwell.util.text import clip, printable


class Turns:
    """Serves one `ask` or `proceed`."""

    def __init__(self, activity: RunScope) -> None:
        self._activity = activity
        self._runtime = runtime = activity.runtime
        self._journal = runtime.journal
        self._dialect = SessionDialect(activity)
        self._turn = Turn(runtime.journal, self._dialect, activity.requests, activity.gate, runtime.hooks)

    async def ask(self, prompt: str, bindings: Mapping[str, Any]) -> Result:
        if not isinstance(prompt, str) or not prompt.strip():
            raise ConfigError("the question must be text that is not empty")
        if bindings and self._runtime.options.mode == "tools":
            raise ConfigError('mode="tools" has no interpreter, so it takes no bindings')
        self._check_models()
        try:
            await self._activity.brake.run(self._begin(prompt, bindings))
        except Halt as halt:
            result = Result(status=halt.status, reason=halt.reason, checkpoint=self._journal.view.head or "")
            self._runtime.unasked = result
            await self._tell_of_abort(halt)
            return result
        return await self._drive()

    async def proceed(self) -> Result:
        self._check_models()
        await self._dialect.context.prepare()
        self._journal.note(TurnResumed())
        assert self._runtime.view.turn is not None
        self._runtime.expectations[self._runtime.view.turn.started.id] = self._activity.expectation
        return await self._drive()

    async def supersede(self, reason: str) -> None:
        """End a turn that is paused or was interrupted, so that something else can begin."""
        turn = self._runtime.view.turn
        if turn and turn.is_open:
            self._journal.note(TurnResumed())
            await self._end(TurnEnded(status="cancelled", reason=reason))

    def _check_models(self) -> None:
        roles = self._runtime.roles()
        for model in filter(None, (roles.main, roles.recovery)):
            model.check(self._runtime.options.settings, self._dialect.context.native_tools())

    async def _begin(self, prompt: str, bindings: Mapping[str, Any]) -> None:
        runtime, context = self._runtime, self._dialect.context
        runtime.bindings.check(bindings, "turn")
        prompt, actions = await runtime.hooks.run("prompt", prompt, edit=lambda _, edited: str(edited))
        for action in actions:
            if isinstance(action, Cancel):
                raise Halt("cancelled", action.reason or "a prompt hook cancelled the question")
        prompt = self._journal.masker.scrub(printable(prompt))
        batch = await runtime.bindings.prepare(bindings, "turn")
        await self.supersede("the user asked a new question")
        await runtime.bindings.release_turn()
        await runtime.bindings.apply(batch, "turn")
        if runtime.options.mode != "tools":
            await runtime.notebook.checkout()
        await context.prepare()
        recalled = await runtime.knowledge.turn_text(prompt, first=runtime.view.turn is None)
        text = paragraphs(context.news(), recalled, prompt, context.demand)
        expectation = self._activity.expectation
        started = self._journal.note(TurnStarted(prompt=prompt, text=text, output_schema=expectation.schema))
        runtime.expectations[started.id] = expectation

    async def _drive(self) -> Result:
        self._runtime.unasked = None
        brake, seconds = self._activity.brake, self._runtime.options.limits.turn_seconds
        late = Halt("limit", f"the time limit of {seconds or 0:g} s was reached")
        timer = asyncio.get_running_loop().call_later(seconds, brake.pull, late) if seconds else None
        try:
            ending = await brake.run(self._turn.run())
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
        finally:
            if timer:
                timer.cancel()
        if ending.status != "paused":
            await self._look_back()
        return _result(self._runtime, self._activity.expectation)

    async def _end(self, ending: TurnEnded) -> None:
        if ending.status not in ("paused", "failed"):
            await self._turn.abandon_calls(ending.reason)
        if ending.status not in ("paused", "failed", "cancelled"):
            # A turn that can go on keeps its bindings until the next question.
            await self._runtime.bindings.release_turn()
        await self._journal.commit(ending.model_copy(update={"time": datetime.now(UTC)}))

    async def _tell_of_abort(self, halt: Halt) -> None:
        if halt.status == "aborted":
            with contextlib.suppress(Halt):
                await self._runtime.hooks.run("abort", halt.reason)

    async def _look_back(self) -> None:
        """Titles and reflection, which must neither delay the answer nor fail it."""
        runtime = self._runtime
        requests = Requests(self._journal, runtime.roles, Budget(runtime.options.limits))
        if runtime.options.cheap_model and not runtime.depth and not runtime.titled:
            runtime.titled = True
            runtime.in_background(self._title(requests))
        if runtime.options.profile and not runtime.depth and (turn := runtime.view.turn):
            items = reversed(runtime.view.history.items)
            new_messages = next(count for count, item in enumerate(items, 1) if item is turn.started)
            await runtime.knowledge.turn_ended(runtime.view.conversation.messages, new_messages)
            runtime.in_background(runtime.knowledge.reflect(partial(requests.complete_aside, purpose="reflection")))

    async def _title(self, requests: Requests) -> None:
        question = next(event.prompt for event in self._runtime.view.path if isinstance(event, TurnStarted))
        reply = await requests.complete_aside(render("title", question=clip(question, 2000)), "title")
        if title := reply.strip().partition("\n")[0].strip("\"'#*. ")[:80]:
            await self._journal.commit(Titled(title=title))


def _result(runtime: Runtime, expectation: OutputSpec) -> Result:
    result = result_of(runtime.view, runtime.journal.chunks, expectation)
    assert result is not None
    return result


async def ask(
    runtime: Runtime, brake: CancelScope, spawner: Spawner, prompt: str, output: Any, bindings: Mapping[str, Any]
) -> Result:
    return await Turns(RunScope(runtime, brake, spawner, expectation=OutputSpec(output))).ask(prompt, bindings)


async def proceed(runtime: Runtime, brake: CancelScope, spawner: Spawner, output: Any, decision: object) -> Result:
    turn = runtime.view.turn
    if runtime.unasked and not (turn and turn.is_open):
        return runtime.unasked
    if turn is None:
        raise ConfigError("there is no turn to go on with; ask a question first")
    expectation = OutputSpec(output) if output is not None else runtime.expectation()
    if not turn.is_open and turn.ended and turn.ended.status != "cancelled":
        return _result(runtime, expectation)
    if decision is not None and decision != "quit":
        try:
            interpret(decision)
        except Halt:
            raise ConfigError(f"approve={decision!r} is no decision; use approve, deny, pause or quit") from None
    activity = RunScope(runtime, brake, spawner, expectation=expectation, spent=turn.usage, decision=decision)
    return await Turns(activity).proceed()
