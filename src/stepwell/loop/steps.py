"""One turn: ask the model, answer its calls, and go on until there is an outcome."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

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
NO_MORE_STEPS = "Not run: the step limit was reached."
_OVERFLOW_RETRIES = 4
_CONTINUE = "Your reply was cut off by the token limit. Continue exactly where it stopped, repeating nothing."
_CUT_CALL = "Your last call was cut off by the token limit and did not run. Write a shorter one."
_LOOPED = "Your reply began to repeat itself, so it was stopped. Do not write that again; take a short next step."
_UNSETTLED = "the model reached a limit before it had settled a warning about the data"
_BAD_CALL = "The server could not parse the call in your last reply, so it did not run."


class Withheld(NamedTuple):
    """The result of a call that does not run. With a `digest`, it counts as a repetition of that result."""

    text: str
    outcome: CallOutcome = "skipped"
    digest: str | None = None


class Mode(Protocol):
    """All that differs between the modes, and all that has to do with the prompt."""

    how_to_call: str
    """A sentence that tells the model how to write a call."""
    last_word: str
    """What to ask of the model's last reply in a turn that has run out of steps."""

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

    def held_back(self, call: ToolCall) -> Withheld | None:
        """Why a well-formed call should not run."""

    def second_look(self, answer: Blob) -> Told | None:
        """What to tell the model of its answer before that is accepted."""

    def flaw(self, answer: Blob) -> str:
        """Why an accepted answer does not count as computed, if its value shows that."""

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
        self._variation = requests.variation

    @property
    def _state(self) -> TurnState:
        assert self._journal.view.turn is not None
        return self._journal.view.turn

    async def run(self) -> TurnEnded:
        """Raises `Halt` for any outcome but an answer."""
        try:
            while True:
                await self._answer_pending_calls()
                if ending := await self._conclude():
                    return ending
                self._check_limits()
                await self._ask_model()
        except Halt as halt:
            answer = self._state.questioned
            if halt.status in ("limit", "stalled") and answer and not self._state.told["hook"]:
                await self.abandon_calls(halt.reason)
                if ending := await self._finish(self._mode.text_of(answer), answer):
                    return ending.model_copy(update={"reason": ending.reason or _UNSETTLED})
            raise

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
            if withheld := self._withheld(asked):
                fields: dict[str, Any] = {"digest": withheld.digest} if withheld.digest else {}
                await self._gate.finish(asked, ToolResult(withheld.text, withheld.outcome), **fields)
            else:
                await self._gate.call(asked)

    def _withheld(self, asked: GatedCall) -> Withheld | None:
        state, view = self._state, self._journal.view
        if asked.call.id in view.history.runs:
            return None
        if state.last_word is not None and not asked.target.atomic:
            return Withheld(NO_MORE_STEPS)
        if asked.call.malformed is not None:
            return Withheld(self._mode.malformed(asked.call), "error")
        if asked.target.atomic:
            if state.answer or state.frame:
                return Withheld("Skipped: an earlier cell of this reply had already ended the work.")
            results = view.conversation.results.values()
            if any(done.outcome != "ok" and self._mode.target(done.call.name).atomic for done in results):
                return Withheld("Skipped: an earlier cell of this reply failed or did not run, so this one did not.")
        if (repeated := guard.blocked(state, asked.key)) is not None:
            text = f"Blocked: this same call gave the same result {guard.BLOCK_AT - 1} times. Try another way."
            return Withheld(text, "error", repeated)
        return self._mode.held_back(asked.call) if asked.target.atomic else None

    def _addressed(self, call: ToolCall) -> GatedCall:
        key = digest(call.name, call.malformed or json.dumps(call.arguments, sort_keys=True))
        return GatedCall(call, key, self._mode.target(call.name))

    # What a reply leads to

    async def _conclude(self) -> TurnEnded | None:
        state = self._state
        if state.answer and state.last_word is None and (told := self._mode.second_look(state.answer)):
            self._journal.note(told)
        elif state.answer:
            return await self._finish(self._mode.text_of(state.answer), state.answer)
        elif state.frame:
            await self._mode.enter_frame()
        elif reply := state.reply:
            return await self._respond(reply, reply.message.text if reply.message else "")
        return None

    async def _respond(self, reply: ModelFinished, text: str) -> TurnEnded | None:
        state = self._state
        if state.last_word is not None:
            if not reply.calls and isinstance(answer := self._mode.judge(text), Blob):
                return await self._finish(text, answer)
            raise self._out_of_steps(text)
        if reply.stop == "cut_call":
            self._tell(_CUT_CALL, "cut")
        elif reply.stop == "bad_call":
            self._tell(f"{_BAD_CALL} {self._mode.how_to_call}", "bad_call")
        elif reply.stop == "loop":
            self._tell(_LOOPED, "loop")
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
        flaw = self._mode.flaw(answer) if answer else ""
        return None if actions else TurnEnded(status="finished", reason=flaw, text=text, answer=answer)

    def _tell(self, text: str, cause: str) -> None:
        self._journal.note(Told(text=printable(text), cause=cause))

    # The model

    def _check_limits(self) -> None:
        """Raise `Halt` if the turn can take no further step. Before the last one, tell the model so."""
        state, options = self._state, self._journal.view.options
        if reason := self._requests.budget.exhausted():
            raise Halt("limit", reason)
        if state.last_word is not None:
            if state.steps > state.last_word:
                raise self._out_of_steps()
        elif stall := guard.stall(state, has_cells=options.has_cells):
            if not options.has_cells:
                raise Halt("stalled", stall)
            self._tell(f"The work has stalled: {stall}. {self._mode.last_word}", "stalled")
        elif state.steps >= options.limits.steps:
            self._tell(f"You have reached the step limit. {self._mode.last_word}", "last_word")

    def _out_of_steps(self, text: str = "") -> Halt:
        if self._state.told["stalled"]:
            return Halt("stalled", "the model's steps gave nothing new, and it submitted nothing when asked to", text)
        return Halt("limit", f"the limit of {self._journal.view.options.limits.steps} steps was reached", text)

    async def _ask_model(self) -> None:
        self._requests.variation = self._variation + guard.repetitions(self._state)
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
        if reply.looped:
            calls = tuple(call for call in calls if call.malformed is None)
        faults = {"loop": reply.looped, "bad_call": reply.bad_call, "cut_call": reply.cut_call}
        faults["empty"] = not (calls or message.text.strip())
        stop = next((fault for fault, found in faults.items() if found), reply.stop)
        return {"message": message, "calls": calls, "stop": stop}


def _with_distinct_ids(message: Message) -> Message:
    """Results are matched by id, and a user's own model may repeat one."""
    if len({call.id for call in message.calls}) == len(message.calls):
        return message
    calls = tuple(call.model_copy(update={"id": f"{call.id}_{n}"}) for n, call in enumerate(message.calls))
    return message.model_copy(update={"calls": calls, "native": None})
