"""One class for each mode: how it turns replies into calls, and results into text. `MODES` names them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from stepwell.agent import second_look, withholding
from stepwell.agent.context_window import ContextWindow
from stepwell.agent.run_scope import RunScope
from stepwell.cells import fences, history_items, stray_code
from stepwell.cells.native_values import each
from stepwell.cells.output_spec import Mismatch
from stepwell.cells.transfer import encode, load
from stepwell.errors import ModelError, ToolError
from stepwell.events import CallFinished, CellStarted, Told, new_id
from stepwell.hooks import ToolResult
from stepwell.log import CellRecord, View
from stepwell.loop import guard
from stepwell.loop.gate import CallTarget
from stepwell.loop.steps import NO_MORE_STEPS, Withheld
from stepwell.messages import Message, ToolCall, ToolSpec
from stepwell.models.base import Request
from stepwell.prompt import mending, system
from stepwell.prompt.observation import observe, output_digest
from stepwell.schema.settings import ModeName
from stepwell.schema.state import Blob
from stepwell.tools import as_text
from stepwell.util.text import clip, digest, printable

_IMAGES_SHOWN = 4
_ANSWER_CHARS = 100_000
_CUT_CELL = (
    "Your cell has no closing ```, so it was probably cut off by the token limit, and it did not run. "
    "Write a shorter cell, and split the work over several steps."
)
PYTHON = ToolSpec(
    name="python",
    description="Run a cell of Python in the persistent interpreter, and get its output.",
    parameters={"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)
READ_RESULT = ToolSpec(
    name="read_result",
    description="Read a part of an earlier result that was cut short, from a character offset on.",
    parameters={
        "type": "object",
        "properties": {"handle": {"type": "integer"}, "offset": {"type": "integer"}},
        "required": ["handle"],
    },
)


class BaseMode(ABC):
    """What all modes share of the loop's `Mode` protocol. One object serves one `ask` or `proceed`."""

    answer_with = ""
    """How the model is told to give an answer of the type that was asked for."""
    how_to_call = "Call the tool natively, with its arguments as a valid JSON object."
    last_word = "Nothing more will run. Say in a few words what you have established and what is left to do."

    def __init__(self, scope: RunScope) -> None:
        self._scope = scope
        self._journal = scope.agent.journal
        self._decoded: tuple[Blob, Any] | None = None
        self.context = ContextWindow(self._journal, scope.requests, self, scope.agent.models.most_chars)
        if scope.output_spec.schema is not None:
            self.context.answer_format = f"{self.answer_with} {scope.output_spec.describe()}"
            self.last_word += f" If you have the answer: {self.context.answer_format}"

    @abstractmethod
    def native_tools(self) -> tuple[ToolSpec, ...]: ...

    @abstractmethod
    def where(self, handle: int, field: str = "") -> str: ...

    @abstractmethod
    def target(self, name: str) -> CallTarget: ...

    @abstractmethod
    def judge(self, text: str) -> Blob | str | None: ...

    @property
    def _view(self) -> View:
        return self._journal.view

    @property
    def _was_reminded(self) -> bool:
        return bool(self._view.turn and self._view.turn.told["reminder"])

    async def request(self) -> Request:
        return await self.context.request()

    async def make_room(self, refusal: ModelError) -> None:
        if not await self.context.make_room():
            advice = "Nothing more can be compacted; pass long text as a binding rather than in the question."
            raise ModelError(f"{refusal} {advice}", "overflow") from refusal

    async def enter_frame(self) -> None:
        assert self._view.turn and self._view.turn.frame
        await self.context.enter_frame(self._view.turn.frame.task)

    def system_prompt(self) -> str:
        agent, options = self._scope.agent, self._view.options
        return system.system_prompt(
            options,
            full=self.context.has_full_prompt,
            today=agent.clock().date(),
            functions=[self._spelled(spec) for spec in options.tools],
            can_spawn=agent.supervision.depth < options.limits.depth,
            memory=agent.memory.system_text(),
        )

    def new_date(self) -> str:
        """Today's date, if the model was last told another. The system prompt is not rewritten for that."""
        conversation, line = self._view.conversation, system.date_line(self._scope.agent.clock().date())
        told = [conversation.prefix.system if conversation.prefix else "", *(m.text for m in conversation.messages)]
        return (
            line if "Today is " in told[0] and self.context.has_full_prompt and not any(line in t for t in told) else ""
        )

    def _spelled(self, spec: ToolSpec) -> str:
        tool = self._scope.agent.tools.get(spec.name)
        return tool.signature if tool else f"{spec.name}({', '.join(spec.parameters.get('properties', {}))})"

    def calls_in(self, reply: Message) -> tuple[ToolCall, ...]:
        return reply.calls

    def malformed(self, call: ToolCall) -> str:
        return f"The arguments of {call.name} were not a JSON object, so it did not run. Call it again."

    def result_so_far(self, call: ToolCall) -> ToolResult | None:
        return None

    def held_back(self, call: ToolCall) -> Withheld | None:
        return None

    def second_look(self, answer: Blob) -> Told | None:
        return second_look.second_look(self._value_of(answer), self._view)

    def flaw(self, answer: Blob) -> str:
        missing = second_look.not_a_number(self._value_of(answer))
        return self._journal.masker.mask(printable(missing))

    def _value_of(self, answer: Blob) -> Any:
        """An answer may be a large frame, so it is decoded once for all checks."""
        if self._decoded is None or self._decoded[0] is not answer:
            self._decoded = answer, load(answer, self._journal.chunks)
        return self._decoded[1]

    def text_of(self, answer: Blob) -> str:
        value = self._value_of(answer)
        try:
            text = str(each(value, _python_scalar))
        except ValueError:
            text = f"<a {type(value).__name__} too long to write out>"
        return self._journal.masker.mask(printable(clip(text, _ANSWER_CHARS)))

    def _deliver(self, event: CallFinished, result: ToolResult) -> CallFinished:
        """A result as the model gets it: masked, and cut to its share of the window."""
        text, images = as_text(result.value)
        if result.outcome == "error" and result.error_type not in (None, "ToolError"):
            text = f"{result.error_type}: {text}"
        whole = self._journal.masker.mask(text) or "(no output)"
        if runs := self._view.history.runs.get(event.call.id):
            output = runs[-1].finished.output
            images = output.images if self._view.options.previews == "values" else ()
            mark = output_digest(output)
            text = clip(whole, self.context.result_cap() + 200, self.where(runs[-1].handle))
        else:
            mark = digest(whole, *(image.data for image in images))
            text = clip(whole, self.context.result_cap(whole), self.where(len(self._view.history.items), "text"))
        fields = {"text": text, "whole": None if text == whole else whole, "images": images[-_IMAGES_SHOWN:]}
        return event.model_copy(update=fields | {"digest": mark})


class ToolsMode(BaseMode):
    """Native tool calls, with no interpreter."""

    answer_with = "Reply with JSON alone:"

    def native_tools(self) -> tuple[ToolSpec, ...]:
        tools = self._view.options.tools
        return (*tools, READ_RESULT) if tools else ()

    def where(self, handle: int, field: str = "") -> str:
        return f"read_result(handle={handle})"

    def target(self, name: str) -> CallTarget:
        if name == READ_RESULT.name and name not in self._scope.agent.tools:
            return CallTarget(self._read_result, self._deliver)
        return self._scope.tool_target(name, self._deliver)

    def judge(self, text: str) -> Blob | str | None:
        output_spec = self._scope.output_spec
        if stray_code.has_call_as_text(text, self._scope.agent.tools) and not self._was_reminded:
            return f"That reply spelled a call as text, so nothing ran. {self.how_to_call}"
        if output_spec.schema is None:
            return None
        try:
            return Blob.of(encode(output_spec.parse(text), "the answer"), self._journal.chunks)
        except Mismatch as mismatch:
            return f"That is not what was asked for:\n{mismatch}\n{self.context.answer_format}"

    async def _read_result(self, call: ToolCall) -> str:
        items = self._view.history.items
        handle, offset = call.arguments.get("handle"), call.arguments.get("offset") or 0
        if not (isinstance(handle, int) and 0 <= handle < len(items) and isinstance(offset, int) and offset >= 0):
            raise ToolError("read_result takes the handle that a cut result names, and an offset of 0 or more.")
        text = history_items.as_dict(items[handle])["text"]
        # Sized for the densest character, so that no part is cut again on its way to the model.
        room = self.context.result_cap(max(text[offset : offset + self.context.result_cap()], default=""))
        end = min(offset + max(room - 100, 100), len(text))
        return f"{text[offset:end]}\n[characters {min(offset, end)} to {end} of {len(text)}]"


class NativeMode(BaseMode):
    """Cells arrive as native calls of the tool `python`."""

    answer_with = "End with submit(value), where value is"
    how_to_call = "To run code, call the `python` tool natively, with a valid JSON object as its arguments."
    last_word = (
        "This reply is your last. Write one short cell that calls submit(...) with the answer; no other cell will "
        "run. If you have no answer, say in a few words what you have established and what is left to do."
    )

    def native_tools(self) -> tuple[ToolSpec, ...]:
        return (PYTHON, *self._view.options.tools)

    async def request(self) -> Request:
        if (turn := self._view.turn) and not turn.loops and guard.repetitions(turn):
            await self.context.prepare()
            self.context.drop_repetition()
        return await super().request()

    def where(self, handle: int, field: str = "") -> str:
        return f"history[{handle}]" + (field and f".{field}")

    def target(self, name: str) -> CallTarget:
        if name == PYTHON.name:
            return CallTarget(self._run_cell, self._deliver, atomic=True)
        return self._scope.tool_target(name, self._deliver, [spec.name for spec in self.native_tools()[:1]])

    def judge(self, text: str) -> Blob | str | None:
        if self._scope.output_spec.schema is None and not self._meant_to_run_code(text):
            return None
        return (
            f"That reply ran no code, so nothing was submitted. {self.how_to_call} {self.context.answer_format}".strip()
        )

    def _meant_to_run_code(self, text: str) -> bool:
        """Code amid prose may be an example, so it earns one reminder, and none if it quotes a cell that ran."""
        view = self._view
        variables, tools = view.namespace.variables, [PYTHON.name, *self._scope.agent.tools]
        if stray_code.is_code(text, variables) or stray_code.has_call_as_text(text, tools):
            return True
        ran = "\n".join(cell.started.code for cell in view.history.cells.values())
        unrun = [code for code in stray_code.code_in_prose(text, variables) if code.strip() not in ran]
        return fences.mentions_submit(stray_code.without_examples(text)) or bool(unrun and not self._was_reminded)

    def held_back(self, call: ToolCall) -> Withheld | None:
        view = self._view
        codes = (str(other.arguments.get("code")) for other in view.conversation.calls)
        if view.turn and view.turn.last_word is not None:
            return None if any("submit(" in code for code in codes) else Withheld(NO_MORE_STEPS)
        try:
            code = self._code_of(call)
        except ToolError as error:
            return Withheld(str(error), "error")
        cap = self.context.result_cap() // 2
        return withholding.as_guess(call, code, view) or withholding.as_repetition(call, code, view, cap)

    def _code_of(self, call: ToolCall) -> str:
        code = call.arguments.get("code")
        if not isinstance(code, str):
            raise ToolError("python takes one argument, code, as a string.")
        cells = self._view.turn.cells if self._view.turn else ()
        return mending.mended(code, next((cell for cell in reversed(cells) if cell.started.call != call.id), None))

    def result_so_far(self, call: ToolCall) -> ToolResult | None:
        runs = self._view.history.runs.get(call.id)
        if not runs:
            return None
        result = self._observed(runs[-1])
        return result if runs[-1].finished.commit else ToolResult(result.value, "cancelled")

    async def _run_cell(self, call: ToolCall) -> ToolResult:
        runs = self._view.history.runs.get(call.id, [])
        if runs and not runs[-1].finished.suspended:
            return self._observed(runs[-1])
        on_error = self._view.options.on_error
        started = CellStarted(code=self._code_of(call), author="model", call=call.id, on_error=on_error)
        return self._observed(await self._scope.run_cell(started, runs))

    def _observed(self, cell: CellRecord) -> ToolResult:
        # A small model takes the offer to keep lines as a cue to copy its whole cell, with the fault.
        within = partial(observe, cell, self._view, offer_mending=self.context.has_full_prompt)
        text = within(self.context.result_cap())
        if not text.isascii():
            text = within(self.context.result_cap(text))
        return ToolResult(text, "error" if cell.finished.output.error else "ok")


class FencedMode(NativeMode):
    """Cells arrive as ```python blocks in the text, so the model needs no tool calling."""

    how_to_call = "To run code, write it in a ```python block; to only show it, use a ```text block."

    def native_tools(self) -> tuple[ToolSpec, ...]:
        return ()

    async def request(self) -> Request:
        return replace(await super().request(), is_whole=fences.has_closed_a_cell)

    def _spelled(self, spec: ToolSpec) -> str:
        """With its description, since the request holds no tool list."""
        fields = spec.parameters.get("properties", {})
        explained = [f"{name}: {field['description']}" for name, field in fields.items() if "description" in field]
        text = " ".join(" ".join((spec.description, *explained)).split())
        return super()._spelled(spec) + (text and f": {text}")

    def calls_in(self, reply: Message) -> tuple[ToolCall, ...]:
        if reply.calls:
            return reply.calls
        blocks = fences.find_cells(reply.text)
        if not blocks and (code := fences.bare_cell(reply.text)):
            blocks = [fences.Block(code, closed=True)]
        return tuple(
            ToolCall(id=new_id(), name=PYTHON.name, arguments={"code": block.code})
            if block.closed
            else ToolCall(id=new_id(), name=PYTHON.name, malformed=block.code)
            for block in blocks
        )

    def malformed(self, call: ToolCall) -> str:
        return _CUT_CELL


MODES: dict[ModeName, Callable[[RunScope], BaseMode]] = {"fenced": FencedMode, "native": NativeMode, "tools": ToolsMode}


def _python_scalar(value: Any) -> Any:
    """A dict or list spells its items with `repr`, which would show a number as `np.float64(1.5)`."""
    kind = getattr(getattr(value, "dtype", None), "kind", "?")
    return value.item() if kind in "biufU" and getattr(value, "ndim", None) == 0 else value
