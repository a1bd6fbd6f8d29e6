"""Every tool call, native or from a cell, passes here: hooks, approval, timeout and log."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from stepwell.errors import StoreError, ToolError, WorkerError
from stepwell.events import CallDecided, CallFinished, CallStarted, new_id
from stepwell.hooks import Deny, Pause, Skip, ToolResult
from stepwell.log.journal import Journal
from stepwell.loop.approval import Approver, interpret, rule_for
from stepwell.loop.halt import Halt
from stepwell.loop.hook_runner import HookRunner
from stepwell.loop.shared_effects import AttemptEffects
from stepwell.messages import ToolCall
from stepwell.util.text import loggable, printable

log = logging.getLogger("stepwell")
Deliver = Callable[[CallFinished, ToolResult], CallFinished]
"""Fills the event with the result, in the form that the caller gets."""


@dataclass(frozen=True)
class CallTarget:
    """Something that can be called."""

    run: Callable[[ToolCall], Awaitable[Any]]
    deliver: Deliver
    approval: bool = False
    timeout: float | None = None
    atomic: bool = False
    """Whether it logs its own start and can safely run again, as a cell does. Such calls of a reply run in order."""
    has_effects: bool = False


@dataclass(frozen=True)
class GatedCall:
    """`key` is a digest of the tool and the arguments as they were asked for, before any hook."""

    call: ToolCall
    key: str
    target: CallTarget
    cell: str | None = None


class Gate:
    """Admits and runs the calls of one `run`, `ask` or `proceed`. `decision` answers those that were waiting."""

    def __init__(
        self,
        journal: Journal,
        hooks: HookRunner,
        approver: Approver,
        decision: object = None,
        effects: AttemptEffects | None = None,
    ) -> None:
        self._effects = effects
        self._journal = journal
        self._hooks = hooks
        self._approver = approver
        self._decision = decision
        self._halt: Halt | None = None

    async def call(self, asked: GatedCall) -> CallFinished:
        """Run a call and log its result. Raises `Halt`; unless the tool had run, the call stays unanswered."""
        try:
            if self._effects and asked.target.has_effects:
                perform, reuse = partial(self._admit_and_perform, asked), partial(self._reuse, asked)
                return await self._effects.call(asked.key, asked.call.name, perform, reuse)
            return await self._admit_and_perform(asked)
        except Halt as halt:
            if halt.status != "paused":
                self._halt = self._halt or halt
            raise

    async def finish(self, asked: GatedCall, result: ToolResult, seconds: float = 0, **fields: Any) -> CallFinished:
        event = CallFinished(
            call=_for_the_log(asked),
            key=asked.key,
            cell=asked.cell,
            outcome=result.outcome,
            error_type=result.error_type,
            seconds=seconds,
        )
        return await self._journal.commit(asked.target.deliver(event, result).model_copy(update=fields))

    async def _admit_and_perform(self, asked: GatedCall) -> CallFinished:
        admitted = await self._admit(asked)
        if isinstance(admitted, ToolResult):
            return await self.finish(asked, admitted)
        return await self._perform(GatedCall(admitted, asked.key, asked.target, asked.cell))

    async def _reuse(self, asked: GatedCall, done: CallFinished) -> CallFinished:
        """Log the result of another attempt's call as that of this one."""
        call = done.call.model_copy(update={"id": asked.call.id})
        fields = {"id": new_id(), "time": datetime.now(UTC), "call": call, "cell": asked.cell, "seconds": 0.0}
        return await self._journal.commit(done.model_copy(update=fields))

    async def _admit(self, asked: GatedCall) -> ToolCall | ToolResult:
        call, actions = await self._hooks.run("before_tool", asked.call, edit=_with_arguments)
        if skip := next((action for action in actions if isinstance(action, Skip)), None):
            return ToolResult(skip.value)
        edited = GatedCall(call, asked.key, asked.target, asked.cell)
        pause = next((action for action in actions if isinstance(action, Pause)), None)
        verdict = await self._decide(edited, pause)
        if self._halt:
            raise self._halt
        if isinstance(verdict, Pause):
            reason = verdict.reason or f"{call.name} awaits approval"
            await self._journal.commit(
                CallDecided(call=_for_the_log(edited), key=asked.key, cell=asked.cell, decision="pause", reason=reason)
            )
            raise Halt("paused", reason)
        if isinstance(verdict, Deny):
            why = f": {verdict.reason}" if verdict.reason else " by the user"
            return ToolResult(f"The call to {call.name} was denied{why}.", "denied", "PermissionError")
        return call

    async def _decide(self, asked: GatedCall, pause: Pause | None) -> Deny | Pause | None:
        view = self._journal.view
        rule = rule_for(asked.call.name, view.options.approval, asked.target.approval)
        if rule == "deny":
            return Deny("a rule forbids it")
        if view.turn and (asked.call.id, asked.key) in view.turn.approved and asked.target.atomic:
            return None
        waiting = view.turn.waiting.get(asked.key) if view.turn else None
        if self._decision is not None and waiting and waiting.call.arguments == _for_the_log(asked).arguments:
            verdict = interpret(self._decision)
        elif pause or rule == "allow":
            return pause
        else:
            async with self._approver.lock:
                if self._halt:
                    raise self._halt
                verdict = await self._approver.ask(asked.call)
        if verdict is None:
            self._journal.note(
                CallDecided(call=_for_the_log(asked), key=asked.key, cell=asked.cell, decision="approve")
            )
        return verdict

    async def _perform(self, asked: GatedCall) -> CallFinished:
        began = time.monotonic()
        try:
            if not asked.target.atomic:
                await self._journal.commit(CallStarted(call=_for_the_log(asked), key=asked.key, cell=asked.cell))
            result = await _run_target(asked)
            result, _ = await self._hooks.run("after_tool", result, asked.call, edit=_with_value)
        except asyncio.CancelledError:
            if not asked.target.atomic:
                text = f"{asked.call.name} was cancelled while it ran; it may have had its effect."
                await self.finish(asked, ToolResult(text, "cancelled"), time.monotonic() - began)
            raise
        except _Interrupted as interrupted:
            if not asked.target.atomic:
                text = f"{asked.call.name} was stopped: {interrupted.halt.reason}"
                await self.finish(asked, ToolResult(text, "cancelled"), time.monotonic() - began)
            raise interrupted.halt from None
        except Halt as halt:
            # A hook that failed may have been there to redact, so the result is not delivered.
            text = f"{asked.call.name} ran, but its result was withheld: {halt.reason}"
            await self.finish(asked, ToolResult(text, "error"), time.monotonic() - began, images=())
            raise
        return await self.finish(asked, result, time.monotonic() - began)


class _Interrupted(Exception):
    """Wraps a `Halt` that a tool raised, to tell it from one that an `after_tool` hook raised."""

    def __init__(self, halt: Halt) -> None:
        self.halt = halt


async def _run_target(asked: GatedCall) -> ToolResult:
    name, clock = asked.call.name, asyncio.timeout(asked.target.timeout)
    try:
        async with clock:
            value = await asked.target.run(asked.call)
    except Halt as halt:
        raise _Interrupted(halt) from None
    except ToolError as error:
        return ToolResult(str(error), "error", type(error).__name__)
    except Exception as error:
        if asked.target.atomic and isinstance(error, StoreError | WorkerError):
            raise
        if clock.expired():
            text = f"{name} did not finish in {asked.target.timeout:g} s; it may still have its effect."
            return ToolResult(text, "error", "TimeoutError")
        log.debug("The tool %s failed", name, exc_info=True)
        return ToolResult(str(error) or "no message", "error", type(error).__name__)
    return value if isinstance(value, ToolResult) else ToolResult(value)


def _with_arguments(call: ToolCall, arguments: Any) -> ToolCall:
    if not isinstance(arguments, Mapping):
        raise TypeError(f"Edit takes the new arguments as a dict, not {type(arguments).__name__}")
    return call.model_copy(update={"arguments": dict(arguments)})


def _with_value(result: ToolResult, value: Any) -> ToolResult:
    return ToolResult(value if result.ok else printable(str(value)), result.outcome, result.error_type)


def _for_the_log(asked: GatedCall) -> ToolCall:
    """Reduce the arguments to bounded JSON, since a cell can pass any value. The key still identifies the call."""
    return asked.call.model_copy(update={"arguments": loggable(asked.call.arguments)})
