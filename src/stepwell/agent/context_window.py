"""Keeping the conversation up to date and inside the window."""

import logging
from collections.abc import Sequence
from typing import Protocol

from stepwell.errors import ModelError
from stepwell.events import ContextReset, PrefixSet, Told
from stepwell.log.conversation import size_of
from stepwell.log.journal import Journal
from stepwell.loop.requests import Requests
from stepwell.messages import Message, ToolSpec
from stepwell.models.base import Request
from stepwell.prompt import compaction, fresh_start, observation, variables
from stepwell.prompt.budget import COMPACT_FROM, COMPACT_TO, WindowUsage
from stepwell.prompt.compaction import Line
from stepwell.prompt.render import paragraphs, render
from stepwell.prompt.system import is_small
from stepwell.util.text import clip

log = logging.getLogger("stepwell")
_TABLE_CHARS = 16_000
_SUMMARY_CHARS = 6_000
_RECORD_CHARS = 200_000
_LEAST_RECORD_CHARS = 1_000


class Prefix(Protocol):
    """What a mode adds to each request."""

    def system_prompt(self) -> str: ...

    def native_tools(self) -> tuple[ToolSpec, ...]: ...

    def where(self, handle: int) -> str:
        """How the model reads the whole of a result that was cut short."""


class ContextWindow:
    def __init__(self, journal: Journal, requests: Requests, mode: Prefix, most_chars: dict[str, int]) -> None:
        self.answer_format = ""
        """What the turn's question says of the answer's type; it outlasts any reset."""
        self._journal = journal
        self._mode = mode
        self._most_chars = most_chars
        self._requests = requests
        self._window: int | None = None

    @property
    def usage(self) -> WindowUsage:
        return WindowUsage(self._journal.view.conversation, self._window)

    @property
    def has_full_prompt(self) -> bool:
        options = self._journal.view.options
        if options.prompt != "auto":
            return options.prompt == "full"
        room = min(filter(None, (self._window, options.limits.tokens)), default=None)
        return not is_small(self._requests.model("step").name, room)

    def result_cap(self, text: str = "") -> int:
        return self.usage.result_cap(self._journal.view.options.limits.result_chars, text)

    async def prepare(self) -> None:
        """Learn the window, and log the prefix if it is new."""
        view, model = self._journal.view, self._requests.model("step")
        stated = view.options.limits.context_tokens or await model.window()
        if stated and (reply := view.options.settings.max_tokens):
            stated = max(min(stated, int((stated - reply) / COMPACT_FROM)), stated // 2)
        most_chars = self._most_chars.get(model.name)
        self._window = min(filter(None, (stated, most_chars and self._in_tokens(most_chars))), default=None)
        if view.conversation.prefix_outdated:
            self._journal.note(PrefixSet(system=self._mode.system_prompt(), tools=self._mode.native_tools()))

    def news(self) -> str:
        return observation.news(self._journal.view, self._table_cap())

    async def request(self) -> Request:
        await self.prepare()
        journal = self._journal
        if news := self.news():
            journal.note(Told(text=news, cause="news"))
        if self.usage.fullness >= COMPACT_FROM:
            await self._compact()
        elif notice := self.usage.notice():
            journal.note(Told(text=notice, cause="fullness"))
        conversation = journal.view.conversation
        prefix = conversation.prefix
        assert prefix is not None
        settings = self._journal.view.options.settings
        return Request(prefix.system, tuple(conversation.messages), prefix.tools, settings, prefix.id)

    async def make_room(self) -> bool:
        """The provider knows better than the estimate, so from now on requests stay under what did not fit.

        That is kept in characters: in estimated tokens, it would be far too low once the estimate is corrected.
        """
        name, before = self._requests.model("step").name, self._window
        most_chars = int(self.usage.size * 0.9)
        refused = self._in_tokens(most_chars)
        self._window = min(refused, before or refused)
        if not await self._compact():
            self._window = before
            return False
        self._most_chars[name] = most_chars
        return True

    def _in_tokens(self, chars: int) -> int:
        return max(chars * self.usage.tokens // max(self.usage.size, 1), 1)

    async def enter_frame(self, task: str) -> None:
        opening = Message(role="user", text=paragraphs(self._standing(), task, self.answer_format))
        await self._journal.commit(ContextReset(cause="continue_as", messages=(opening,)))

    def drop_repetition(self) -> None:
        view = self._journal.view
        if lines := fresh_start.without_repetition(view, self.result_cap(), self.answer_format):
            messages, handles = zip(*lines, strict=True)
            summary = view.conversation.summary
            self._journal.note(ContextReset(cause="repetition", messages=messages, handles=handles, summary=summary))

    def _table_cap(self, share: float = 0.2) -> int:
        return min(_TABLE_CHARS, self.usage.chars(share) or _TABLE_CHARS)

    def _standing(self) -> str:
        """The notes, files and variables, which every shortened conversation keeps."""
        view, cap = self._journal.view, self._table_cap(0.12)
        table = variables.describe(view.namespace, view.options.previews, cap)
        return paragraphs(observation.notes(view, cap), observation.files(view, cap // 4), table)

    async def _compact(self) -> bool:
        """One logged step. Returns whether the conversation has become shorter."""
        conversation = self._journal.view.conversation
        lines, summary = self._with_handles(), conversation.summary
        if not self.usage.fits([line.message for line in lines], COMPACT_TO):
            lines, summary = await self._with_summary()
        messages = tuple(line.message for line in lines)
        if size_of(messages) >= conversation.chars and not any(message.native for message in conversation.messages):
            return False
        handles = tuple(line.handle for line in lines)
        await self._journal.commit(
            ContextReset(cause="compaction", messages=messages, handles=handles, summary=summary)
        )
        return True

    def _with_handles(self) -> list[Line]:
        older, latest = compaction.split(self._journal.view.conversation, compaction.LATEST_STEPS)
        shortened = compaction.as_handles(compaction.lasting(older), self._mode.where)
        return [*shortened, *compaction.lasting(latest), *self._tail()]

    def _tail(self) -> list[Line]:
        standing = self._standing()
        return [compaction.passing(standing)] if standing else []

    async def _with_summary(self) -> tuple[list[Line], str]:
        view = self._journal.view
        assert view.turn is not None
        question, tail = paragraphs(view.turn.task, self.answer_format), self._tail()
        summary_room = min(_SUMMARY_CHARS, self.usage.chars(0.1) or _SUMMARY_CHARS)
        fixed = view.conversation.prefix_chars + len(question) + summary_room + size_of(ln.message for ln in tail)
        room = (self.usage.chars(COMPACT_TO + 0.1) or 0) - fixed
        # Steps of earlier turns would stand after this turn's question, so they are summarised too.
        for steps in range(min(compaction.LATEST_STEPS, view.turn.steps), -1, -1):
            older, latest = map(compaction.lasting, compaction.split(view.conversation, steps))
            if steps <= 1 or size_of(line.message for line in latest) <= room:
                break
        if size_of(line.message for line in latest) > room:
            latest = compaction.squeezed(latest, max(room, self.result_cap() // 2), self._mode.where)
        worked = any(line.message.role == "assistant" for line in older)
        summary = await self._summarise(older, summary_room) if worked else view.conversation.summary
        lead = f"Earlier steps were shortened to this summary:\n{summary}" if summary else ""
        opening = Message(role="user", text=paragraphs(lead, f"The current question:\n{question}"))
        return [Line(opening, None), *latest, *tail], summary

    async def _summarise(self, lines: Sequence[Line], room: int) -> str:
        earlier = self._journal.view.conversation.summary
        model = self._requests.model("summary")
        window = self._window if model is self._requests.model("step") else await model.window() or self._window
        record_room = min(
            _RECORD_CHARS, WindowUsage(self._journal.view.conversation, window).chars(0.6) or _RECORD_CHARS
        )
        try:
            reply = await self._summary_of(lines, room, record_room)
        except ModelError as error:
            log.warning("Old steps were dropped without a summary: %s", error)
            reply = None
        if reply and reply.text.strip():
            return clip(reply.text.strip(), room)
        gap = "(Some steps could not be summarised; history has them.)"
        return earlier if gap in earlier else paragraphs(earlier, gap)

    async def _summary_of(self, lines: Sequence[Line], room: int, record_room: int) -> Message | None:
        record = compaction.record(lines, record_room)
        prompt = render("summary", words=room // 8, record=record)
        try:
            return (await self._requests.complete(prompt, "summary")).message
        except ModelError as error:
            if error.fault != "overflow" or len(record) < _LEAST_RECORD_CHARS:
                raise
        return await self._summary_of(lines, room, len(record) // 2)
