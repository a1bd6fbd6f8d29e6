"""One `run`, `ask` or `proceed`: its budget, its gate, and what its cells can reach."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from stepwell.agent.children import spawner
from stepwell.agent.parts import Agent
from stepwell.cells.calls import Callee, CellCapabilities, binder, deliver_value
from stepwell.cells.database_calls import database_callees
from stepwell.cells.output_spec import OutputSpec
from stepwell.cells.queries import Queries
from stepwell.errors import InputError, ToolError, TransferError
from stepwell.events import CallFinished, CellStarted
from stepwell.log import CellRecord
from stepwell.loop.gate import CallTarget, Deliver, Gate
from stepwell.loop.guard import Budget
from stepwell.loop.halt import CancelScope
from stepwell.loop.requests import Requests
from stepwell.messages import ToolCall, Usage
from stepwell.schema.state import CellError

_FREE_TO_REPEAT = ("llm_query", "llm_query_batch", "sql.query")


class RunScope:
    def __init__(
        self,
        agent: Agent,
        cancel_scope: CancelScope,
        *,
        output_spec: OutputSpec | None = None,
        spent: Usage | None = None,
        decision: object = None,
    ) -> None:
        self.agent = agent
        self.cancel_scope = cancel_scope
        self.output_spec = output_spec or OutputSpec()
        self.budget = Budget(agent.view.options.limits, spent or Usage(), agent.supervision.budget)
        self.requests = Requests(agent.journal, agent.models.roles, self.budget)
        supervision = agent.supervision
        self.gate = Gate(agent.journal, supervision.hooks, supervision.approver, decision, supervision.effects)

    async def run_cell(self, started: CellStarted, runs: Sequence[CellRecord] = ()) -> CellRecord:
        """`runs` are earlier runs of the same cell, which a pause or the end of the host undid."""
        agent = self.agent
        try:
            await agent.bindings.resolve_for(started.code)
        except (InputError, TransferError) as error:
            return await agent.executor.fail(started, CellError(type="BindingError", message=str(error)))
        recorded = [done for run in runs for done in run.calls if _must_not_repeat(done)]
        waiting = agent.view.turn.waiting.values() if runs and agent.view.turn else ()
        awaited = {paused.key: paused.call.name for paused in waiting if paused.cell}
        capabilities = self.capabilities(may_note=started.author == "model")
        return await agent.executor.run(started, replace(capabilities, recorded=recorded, awaited=awaited))

    def capabilities(self, *, may_note: bool) -> CellCapabilities:
        return CellCapabilities(self.gate, self._callees(), self.output_spec, may_note=may_note)

    def tool_target(self, name: str, deliver: Deliver, others: Sequence[str] = ()) -> CallTarget:
        """`others` are the mode's own tools, which an error for an unknown name lists too."""
        tool = self.agent.tools.get(name)
        if tool is None:
            return CallTarget(partial(self._absent, name, others), deliver)
        timeout = tool.timeout or self.agent.view.options.limits.tool_seconds
        return CallTarget(
            lambda call: tool.run(call.arguments), deliver, tool.approval, timeout, has_effects=not tool.read_only
        )

    async def _absent(self, name: str, others: Sequence[str], call: ToolCall) -> None:
        if any(spec.name == name for spec in self.agent.view.options.tools):
            raise ToolError(f"{name} is not available: it was not passed in tools= when the session was resumed.")
        known = [*self.agent.tools, *others]
        raise ToolError(f"There is no tool named {name}. The tools are: {', '.join(known) or 'none'}.")

    def _callees(self) -> dict[str, Callee]:
        deliver = partial(deliver_value, self.agent.journal)

        def builtin(function: Callable[..., Awaitable[Any]]) -> Callee:
            return Callee(binder(function), lambda: CallTarget(lambda call: function(**call.arguments), deliver))

        def host_tool(name: str) -> Callee:
            tool = self.agent.tools.get(name)
            return Callee(tool.bind if tool else lambda args, kwargs: {}, partial(self.tool_target, name, deliver))

        queries = Queries(self.agent.journal, self.requests)
        return {
            "llm_query": builtin(queries.llm_query),
            "llm_query_batch": builtin(queries.llm_query_batch),
            "spawn": spawner(self.agent, self.budget),
            **database_callees(self.agent.journal, self.agent.executor.inputs),
            **{spec.name: host_tool(spec.name) for spec in self.agent.view.options.tools},
        }


def _must_not_repeat(done: CallFinished) -> bool:
    """A sub-query that was cut short has no effect to fear, and its finished parts are reused."""
    cut_short = done.outcome in ("unknown", "cancelled") and done.call.name in _FREE_TO_REPEAT
    return not (done.reused or done.outcome == "skipped" or cut_short)
