"""One turn: ask the model, answer its calls, and go on until there is an outcome."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any, Protocol

from stepwell.errors import ModelError
from stepwell.events import CallDelta, CallOutcome, ModelDelta, ModelFinished, TextDelta, Told, TurnEnded
from stepwell.hooks import Append, Pause, ToolResult
from stepwell.log import TurnState
from stepwell.log.journal import Journal
from stepwell.loop import guard
from stepwell.loop.gate import CallTarget, Gate, GatedCall
from stepwell.loop.halt import Halt
from stepwell.loop.hook_runner import HookRunner
from stepwell.loop.requests import Requests
from stepwell.messages import Message, ToolCall
from stepwell.models.base import Reply, Request
from stepwell.schema.state import Blob
from stepwell.util.text import digest, printable

CONTINUATIONS = 5
_OVERFLOW_RETRIES = 4
_CONTINUE = "Your reply was cut off by the token limit. Continue exactly where it stopped, repeating nothing."
_CUT_CALL = "Your last call was cut off by the token limit and did not run. Write a shorter one."
_LAST_WORD = (
    "You have reached the step limit, and nothing more will run. "
    "Say in a few words what you have established and what is left to do."
)


class Mode(Protocol):
    """All that differs between the modes, and all that has to do with the prompt."""

    async def request(self) -> Request:
        """Bring the conversation up to date and within the window."""

    async def make_room(self, refusal: ModelError) -> None:
        """Shrink a conversation that the provider found too long, or raise if nothing can go."""

    def calls_in(self, reply: Message) -> tuple[ToolCall, ...]: ...

    def target(self, name: str) -> CallTarget: ...

    def result_so_far(self, call: ToolCall) -> ToolResult | None:
        """For an unanswered call that has nonetheless run, in whole or in part, what came of it."""

    def malformed(self, call: ToolCall) -> str:
        """What to tell the model of a call that cannot be read."""

    def judge(self, text: str) -> Blob | str | None:
        """Of a reply with no calls: the answer in it, what to tell the model instead, or `None` to accept it."""

    def text_of(self, answer: Blob) -> str: ...

    async def enter_frame(self) -> None: ...


class Turn:
    """Goes on from wherever the log says that the turn stands."""

    def __init__(self, journal: Journal, mode: Mode, requests: Requests, gate: Gate, hooks: HookRunner) -> None:
        self._journal = journal
        self._mode = mode
        self._requests = requests
        self._gate = gate
        self._hooks = hooks

    @property
    def _state(self) -> TurnState:
        assert self._journal.view.turn is not None
        return self._journal.view.turn

    async def run(self) -> TurnEnded:
        """Raises `Halt` for any outcome but an answer."""
        while True:
            await self._answer_pending_calls()
            if ending := await self._conclude():
                return ending
            if halt := guard.verdict(self._state, self._requests.budget):
                raise halt
            await self._ask_model()

    async def abandon_calls(self, reason: str) -> None:
        """Give every call a result, so that the next request is valid."""
        for call in self._journal.view.conversation.unanswered:
            fallback = ToolResult(f"Not run: {reason}.", "cancelled")
            await self._gate.finish(self._addressed(call), self._mode.result_so_far(call) or fallback)

    # Calls

    async def _answer_pending_calls(self) -> None:
        pending = [self._addressed(call) for call in self._journal.view.conversation.unanswered]
        ordered = [call for call in pending if call.target.atomic]
        lanes = [ordered, *([call] for call in pending if not call.target.atomic)]
        failures = await asyncio.gather(*map(self._answer_in_order, lanes), return_exceptions=True)
        errors = [failure for failure in failures if failure is not None]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, Halt) and error.status == "paused")

    async def _answer_in_order(self, calls: Sequence[GatedCall]) -> None:
        for asked in calls:
            if refusal := self._refusal(asked):
                await self._gate.finish(asked, ToolResult(*refusal))
            elif (repeated := guard.blocked(self._state, asked.key)) is not None:
                text = f"Blocked: this same call gave the same result {guard.BLOCK_AT - 1} times. Try another way."
                await self._gate.finish(asked, ToolResult(text, "error"), digest=repeated)
            else:
                await self._gate.call(asked)

    def _refusal(self, asked: GatedCall) -> tuple[str, CallOutcome] | None:
        state, view = self._state, self._journal.view
        if state.last_word:
            return "Not run: the step limit was reached.", "skipped"
        if asked.call.malformed is not None:
            return self._mode.malformed(asked.call), "error"
        if not asked.target.atomic or asked.call.id in view.history.attempts:
            return None
        if state.answer or state.frame:
            return "Skipped: an earlier cell of this reply had already ended the work.", "skipped"
        results = view.conversation.results.values()
        if any(done.outcome != "ok" and self._mode.target(done.call.name).atomic for done in results):
            return "Skipped: an earlier cell of this reply failed, so this one did not run.", "skipped"
        return None

    def _addressed(self, call: ToolCall) -> GatedCall:
        key = digest(call.name, call.malformed or json.dumps(call.arguments, sort_keys=True))
        return GatedCall(call, key, self._mode.target(call.name))

    # What a reply leads to

    async def _conclude(self) -> TurnEnded | None:
        state = self._state
        if state.answer:
            return await self._finish(self._mode.text_of(state.answer), state.answer)
        if state.frame:
            await self._mode.enter_frame()
        elif reply := state.reply:
            return await self._respond(reply, reply.message.text if reply.message else "")
        return None

    async def _respond(self, reply: ModelFinished, text: str) -> TurnEnded | None:
        state = self._state
        if state.last_word:
            raise Halt("limit", f"the limit of {self._journal.view.options.limits.steps} steps was reached", text)
        if reply.stop == "cut_call":
            self._tell(_CUT_CALL, "cut")
        elif reply.calls:
            if warning := guard.warning(state):
                self._tell(warning, "repeat")
        elif reply.stop == "empty":
            if state.empty_replies > 1:
                raise ModelError(f"{reply.model} gave an empty reply twice; try again or raise max_tokens", "empty")
        elif reply.stop != "length":
            return await self._judge("".join((*state.pieces, text)))
        elif len(state.pieces) < CONTINUATIONS:
            self._tell(_CONTINUE, "continue")
        else:
            raise Halt("limit", "the reply was still cut off by the token limit", "".join((*state.pieces, text)))
        return None

    async def _judge(self, text: str) -> TurnEnded | None:
        judgement = self._mode.judge(text)
        if isinstance(judgement, str):
            self._tell(judgement, "reminder")
            return None
        return await self._finish(text, judgement)

    async def _finish(self, text: str, answer: Blob | None) -> TurnEnded | None:
        _, actions = await self._hooks.run("turn_end", text)
        for action in actions:
            if isinstance(action, Append):
                self._tell(action.text, "hook")
        for action in actions:
            if isinstance(action, Pause):
                raise Halt("paused", action.reason or "a turn_end hook paused", text)
        return None if actions else TurnEnded(status="finished", text=text, answer=answer)

    def _tell(self, text: str, cause: str) -> None:
        self._journal.note(Told(text=printable(text), cause=cause))

    # The model

    async def _ask_model(self) -> None:
        if self._state.steps >= self._journal.view.options.limits.steps and not self._state.last_word:
            self._tell(_LAST_WORD, "last_word")
        request, actions = await self._hooks.run("before_model", await self._mode.request())
        for action in actions:
            if isinstance(action, Append):
                self._tell(action.text, "before_model")
        if actions:
            request = await self._mode.request()
        for retries_left in range(_OVERFLOW_RETRIES, -1, -1):
            try:
                await self._requests.send(request, "step", self._emit, self._review)
            except ModelError as error:
                if error.fault != "overflow" or not retries_left:
                    raise
                await self._mode.make_room(error)
                request = await self._mode.request()
            else:
                return

    async def _emit(self, delta: ModelDelta) -> None:
        await self._hooks.run("stream_chunk", delta)
        if isinstance(delta, TextDelta):
            await self._hooks.run("text_delta", delta.text)
        elif isinstance(delta, CallDelta):
            await self._hooks.run("call_delta", delta)
        self._journal.publish(delta)

    async def _review(self, reply: Reply) -> dict[str, Any]:
        await self._hooks.run("stream_complete", reply)
        await self._hooks.run("after_model", reply)
        message = _with_distinct_ids(reply.message)
        calls = self._mode.calls_in(message)
        empty = not (calls or message.text.strip())
        stop = "cut_call" if reply.cut_call else "empty" if empty else reply.stop
        return {"message": message, "calls": calls, "stop": stop}


def _with_distinct_ids(message: Message) -> Message:
    """Results are matched by id, and a user's own model may repeat one."""
    if len({call.id for call in message.calls}) == len(message.calls):
        return message
    calls = tuple(call.model_copy(update={"id": f"{call.id}_{n}"}) for n, call in enumerate(message.calls))
    return message.model_copy(update={"calls": calls, "native": None})
