"""`spawn`: a child session with a worker of its own."""

import asyncio
from collections.abc import Mapping
from typing import Any

from stepwell.agent import turn
from stepwell.agent.run_scope import RunScope
from stepwell.cells.calls import Callee, binder, deliver_value
from stepwell.cells.output_spec import OutputSpec
from stepwell.errors import ConfigError, ModelError, ToolError, TransferError, WorkerError
from stepwell.events import CallFinished, new_id
from stepwell.hooks import ToolResult
from stepwell.loop.gate import CallTarget
from stepwell.loop.halt import CancelScope, Halt
from stepwell.session import opening
from stepwell.session.wiring import Runtime
from stepwell.util.aio import uninterrupted


class ChildError(ToolError):
    """A child session gave no answer."""


def spawner(activity: RunScope) -> Callee:
    """For one cell. Each cell bounds its own children, so that a waiting parent cannot starve them."""
    slots = asyncio.Semaphore(activity.runtime.options.limits.concurrency)

    def target() -> CallTarget:
        child = _Child(activity, slots)
        return CallTarget(lambda call: child.spawn(**call.arguments), child.deliver)

    return Callee(binder(_Child(activity, slots).spawn), target)


class _Child:
    def __init__(self, activity: RunScope, slots: asyncio.Semaphore) -> None:
        self._activity = activity
        self._parent = activity.runtime
        self._slots = slots
        self._runtime: Runtime | None = None

    async def spawn(self, task: Any, variables: Any = None, tools: Any = None, output: Any = None) -> Any:
        limit = self._parent.options.limits.depth
        if self._parent.depth >= limit:
            raise ChildError(f"children may nest only {limit} deep (Limits.depth); do this task here")
        try:
            OutputSpec(output)
            async with self._slots:
                if reason := self._activity.budget.exhausted():
                    raise ChildError(reason)
                return await self._run(task, variables or {}, tools, output)
        except (ConfigError, ModelError, TransferError, WorkerError) as error:
            raise ChildError(f"the child failed: {error}") from error

    def deliver(self, event: CallFinished, result: ToolResult) -> CallFinished:
        """Whatever came of the child, its spend counts and its session can be found."""
        event = deliver_value(self._parent.journal, event, result)
        if self._runtime is None:
            return event
        tree = self._runtime.journal.tree
        return event.model_copy(update={"children": (tree.session,), "usage": tree.usage})

    async def _run(self, task: Any, variables: Mapping[str, Any], tools: Any, output: Any) -> Any:
        parent = self._parent
        origin = opening.Origin(parent.options, spawned_by=parent.journal.tree.session)
        child = self._runtime = await opening.start(new_id(), self._arguments(variables, tools), origin)
        try:
            child.depth, child.budget = parent.depth + 1, self._activity.budget
            child.hooks, child.approver = parent.hooks.for_child(), parent.approver
            child.hide(parent.keys)
            result = await turn.ask(child, CancelScope(), spawner, task, output, {})
        finally:
            await uninterrupted(child.aclose())
        if result.status in ("cancelled", "aborted"):
            # The user's own callback or hook said stop, and that is no error for a cell to catch.
            raise Halt(result.status, result.reason)
        if result.status != "finished":
            raise ChildError(f"the child ended as {result.status}: {result.reason}")
        return result.value

    def _arguments(self, variables: Mapping[str, Any], names: Any) -> dict[str, Any]:
        parent, roles = self._parent, self._parent.roles()
        if unknown := [str(name) for name in names or () if name not in parent.tools]:
            raise ChildError(f"a child can have only this session's tools, and {', '.join(unknown)} is not one")
        arguments = {
            "model": roles.main,
            "cheap_model": roles.cheap if parent.options.cheap_model else None,
            "recovery_model": roles.recovery,
            "store": parent.store,
            "variables": variables,
            "tools": [tool for name, tool in parent.user_tools.items() if names is None or name in names],
            "clock": parent.passed.get("clock"),
        }
        return {name: value for name, value in arguments.items() if value is not None}
