"""A toolset for the agents of pydantic-ai."""

import asyncio
import contextvars
import json
from collections.abc import Sequence
from typing import Any

from pydantic_ai import BinaryContent, FunctionToolset, RunContext, ToolDenied, ToolReturn
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
from pydantic_ai.messages import ToolCallPart

from stepwell import Session, ToolError
from stepwell.adapters.session_adapter import SessionAdapter, as_tool
from stepwell.display.json_values import jsonable
from stepwell.interactive.remote_model import CELL_GUIDE, describe_variables, images_for_model, run_cancellably
from stepwell.util.text import clip
from stepwell.util.tool_names import is_tool_name

__all__ = ["Toolset"]

_DATA_CHARS = 4000
_DESCRIPTION = (
    f"{CELL_GUIDE} Your other tools are also functions in the code, and return Python values. "
    "When the code has computed your final result, call submit(value) in it, so that you need not type the value."
)


class Toolset(SessionAdapter, FunctionToolset[Any]):  # type: ignore[misc]
    """Gives an agent the tool `python`: `Agent(model, toolsets=[Toolset(data=["sales.csv"])])`.

    It takes an open `Session`, or the arguments for a new one. `tools` are further tools of pydantic-ai. They and the
    agent's other tools are also functions in cells.
    """

    def __init__(self, session: Session | None = None, *, tools: Sequence[Any] = (), **arguments: Any) -> None:
        SessionAdapter.__init__(self, session, **arguments)
        FunctionToolset.__init__(self, tools, instructions=self._describe_data)
        self.add_function(self._python, name="python", description=_DESCRIPTION, sequential=True)
        self._one_at_a_time = asyncio.Lock()
        self._data: str | None = None
        self._offered: object = []
        self._caller: tuple[RunContext[Any], asyncio.AbstractEventLoop, contextvars.Context]

    async def _describe_data(self) -> str:
        """Described once, so that the instructions stay the same and a provider's cache keeps hitting."""
        if self._data is None:
            variables = await asyncio.to_thread(lambda: describe_variables(self.session, _DATA_CHARS))
            self._data = variables and f"The `python` tool began with these variables; use them by name:\n{variables}"
        return self._data

    async def _python(self, ctx: RunContext[Any], code: str) -> ToolReturn:
        async with self._one_at_a_time:
            self._caller = (ctx, asyncio.get_running_loop(), contextvars.copy_context())
            await asyncio.to_thread(self._offer_tools, ctx)
            with self._submissions() as submitted:
                cell = await run_cancellably(self.session, code)
        text = cell.observation
        if submitted and len(ctx.output_tools) == 1:
            [(name, definition)] = ctx.output_tools.items()
            await ctx.submit_output(name, _output_arguments(definition, jsonable(submitted[0])))
        elif submitted:
            text += f"\nNow give it as your final result: {clip(repr(jsonable(submitted[0])), _DATA_CHARS)}"
        images = [BinaryContent(i.data, media_type=i.media_type) for i in images_for_model(self.session, cell)]
        return ToolReturn(text, content=images or None, metadata={"checkpoint": cell.checkpoint})

    def _offer_tools(self, ctx: RunContext[Any]) -> None:
        definitions = [
            definition
            for name, definition in ctx.tools.items()
            if definition.kind in ("function", "unapproved") and name != ctx.tool_name and is_tool_name(name)
        ]
        if definitions != self._offered:
            self._offer([self._tool(definition) for definition in definitions])
            self._offered = definitions

    def _tool(self, definition: Any) -> Any:
        async def through_agent(arguments: dict[str, Any]) -> Any:
            """The agent's own manager makes the call, so its validation, hooks and approval all apply."""
            request = ToolCallPart(definition.name, arguments)
            try:
                value = await self._caller[0].tool_manager.handle_call(request, wrap_validation_errors=False)
            except (ApprovalRequired, CallDeferred):
                raise ToolError(f"{definition.name} cannot run from code; call it as a tool.") from None
            if isinstance(value, ToolDenied):
                raise ToolError(value.message)
            return value.return_value if isinstance(value, ToolReturn) else value

        async def call(**arguments: Any) -> Any:
            _, loop, context = self._caller
            future = context.copy().run(asyncio.run_coroutine_threadsafe, through_agent(arguments), loop)
            return await asyncio.wrap_future(future)

        return as_tool(
            definition.name, definition.description, definition.parameters_json_schema.get("properties", ()), call
        )


def _output_arguments(definition: Any, answer: Any) -> Any:
    """An output that is not an object, such as a number or plain text, is the one argument of its tool."""
    fields = definition.parameters_json_schema.get("properties", {})
    key = definition.outer_typed_dict_key or (list(fields) == ["response"] and "response")
    if not key or (not definition.outer_typed_dict_key and isinstance(answer, dict) and key in answer):
        return answer
    wants_text = fields[key].get("type") == "string" and not isinstance(answer, str)
    return {key: json.dumps(answer, ensure_ascii=False) if wants_text else answer}
