"""`spawn`: a cell has a child session, with a worker of its own, do a task."""

import asyncio
from dataclasses import replace
from typing import Any

from stepwell.agent.parts import Agent, ChildSession
from stepwell.cells.calls import Callee, binder, deliver_value
from stepwell.cells.native_values import native
from stepwell.cells.output_spec import OutputSpec
from stepwell.errors import ConfigError, ModelError, ToolError, TransferError, WorkerError
from stepwell.events import CallFinished
from stepwell.hooks import ToolResult
from stepwell.loop.gate import CallTarget
from stepwell.loop.guard import Budget


class ChildError(ToolError):
    """A child session gave no answer."""


def spawner(parent: Agent, budget: Budget) -> Callee:
    """`spawn` for one cell. Each cell bounds its own children, so that a waiting parent cannot starve them."""
    slots = asyncio.Semaphore(parent.view.options.limits.concurrency)

    def target() -> CallTarget:
        child = _SpawnCall(parent, budget, slots)
        return CallTarget(lambda call: child.spawn(**call.arguments), child.deliver)

    return Callee(binder(_SpawnCall(parent, budget, slots).spawn), target)


class _SpawnCall:
    def __init__(self, parent: Agent, budget: Budget, slots: asyncio.Semaphore) -> None:
        self._parent = parent
        self._budget = budget
        self._slots = slots
        self._child: ChildSession | None = None

    async def spawn(self, task: Any, variables: Any = None, tools: Any = None, output: Any = None) -> Any:
        parent, ours = self._parent, self._parent.supervision
        limit = parent.view.options.limits.depth
        if ours.depth >= limit:
            raise ChildError(f"children may nest only {limit} deep (Limits.depth); do this task here")
        if unknown := [str(name) for name in tools or () if name not in parent.tools]:
            raise ChildError(f"a child can have only this session's tools, and {', '.join(unknown)} is not one")
        theirs = replace(ours, hooks=ours.hooks.for_child(), depth=ours.depth + 1, budget=self._budget)
        try:
            OutputSpec(output)
            async with self._slots:
                if reason := self._budget.exhausted():
                    raise ChildError(reason)
                async with parent.open_child(theirs, variables or {}, tools) as self._child:
                    answer = await self._child.ask_as_child(task, output)
            # The cell checks the answer against its own type, which would take a frame for its column names.
            return answer if output is None else native(answer)
        except (ConfigError, ModelError, TransferError, WorkerError) as error:
            raise ChildError(f"the child failed: {error}") from error

    def deliver(self, event: CallFinished, result: ToolResult) -> CallFinished:
        """Whatever came of the child, its spend counts and its session can be found."""
        event = deliver_value(self._parent.journal, event, result)
        if self._child is None:
            return event
        tree = self._child.journal.tree
        return event.model_copy(update={"children": (tree.session,), "usage": tree.totals.usage})
