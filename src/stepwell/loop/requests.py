"""Requests to models: the three roles, retries, spend and the log."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from stepwell.errors import ModelError
from stepwell.events import ModelDelta, ModelFinished, ModelStarted, Purpose, Retrying, Spent
from stepwell.log.conversation import size_of
from stepwell.log.journal import Journal
from stepwell.loop import pricing
from stepwell.loop.guard import Budget
from stepwell.loop.halt import Halt
from stepwell.loop.reply_stream import ReplyLoops, ReplyStream
from stepwell.loop.thinking import without_thinking
from stepwell.messages import Message
from stepwell.models.base import Emit, Model, Reply, Request
from stepwell.models.retry import with_retries
from stepwell.util.text import printable

log = logging.getLogger("stepwell")
Review = Callable[[Reply], Awaitable[dict[str, Any]]]
"""Looks at a reply before it is logged, and returns further fields of its event."""


@dataclass(frozen=True)
class Roles:
    main: Model
    cheap: Model
    recovery: Model | None


async def _ignore(delta: ModelDelta) -> None:
    pass


class Requests:
    """Sends the requests of one `run`, `ask` or `proceed`. A recovery model that takes over stays until that ends."""

    def __init__(self, journal: Journal, roles: Callable[[], Roles], budget: Budget) -> None:
        self.budget = budget
        self.variation = 0
        """How far the sampling of steps is varied from the session's settings; 0 for not at all."""
        self._journal = journal
        self._roles = roles
        self._recovering = False
        self._patience = 1
        """It grows with each reply that was stopped as a loop, so one that has to repeat itself gets through."""

    def model(self, purpose: Purpose) -> Model:
        roles = self._roles()
        model = roles.main if purpose == "step" else roles.cheap
        return roles.recovery if roles.recovery and self._recovering and model is roles.main else model

    async def send(
        self, request: Request, purpose: Purpose, emit: Emit = _ignore, review: Review | None = None
    ) -> ModelFinished:
        model = self.model(purpose)
        try:
            return await self._logged(model, request, purpose, emit, review)
        except ModelError as error:
            roles = self._roles()
            if error.fault not in ("unavailable", "quota") or model is not roles.main or not roles.recovery:
                raise
            text = f"{model.name} stays down ({error}); {roles.recovery.name} takes over"
            self._announce(Retrying(error=text, attempt=1, seconds=0))
            self._recovering = True
            return await self._logged(roles.recovery, request, purpose, emit, review)

    async def complete(self, prompt: str, purpose: Purpose, key: str | None = None) -> ModelFinished:
        """One reply of the cheap model to one prompt, with no tools. A whole one can be found by `key`."""

        async def review(reply: Reply) -> dict[str, Any]:
            return {"key": key} if reply.stop == "end" else {}

        return await self.send(self._side_request(prompt, purpose), purpose, review=review)

    async def complete_aside(self, prompt: str, purpose: Purpose) -> str:
        """Get such a reply for background work, whose cost is logged outside any path."""
        model = self.model(purpose)
        reply = await model.generate(self._side_request(prompt, purpose), _ignore)
        cost = pricing.known_cost(model.name, reply.usage, self._journal.view.options.limits)
        usage = reply.usage.model_copy(update={"cost": cost, "requests": 1})
        self.budget.spend(usage)
        await self._journal.commit(Spent(model=model.name, purpose=purpose, usage=usage))
        return _text_of(reply, purpose)

    def _side_request(self, prompt: str, purpose: Purpose) -> Request:
        settings = self._journal.view.options.settings
        if self.model(purpose) is self._roles().main:
            settings = settings.model_copy(update={"tool_choice": None, "stop": None})
        else:
            settings = type(settings)(stream=settings.stream)
        text = self._journal.masker.scrub(printable(prompt))
        return Request(system="", messages=[Message(role="user", text=text)], settings=settings)

    async def _logged(
        self, model: Model, request: Request, purpose: Purpose, emit: Emit, review: Review | None
    ) -> ModelFinished:
        varied = model.varied(request.settings, self.variation) if self.variation and purpose == "step" else None
        request = replace(request, settings=varied or request.settings)
        started = ModelStarted(model=model.name, purpose=purpose, settings=varied)
        fields: dict[str, Any] = {"request": started.id, "model": model.name, "purpose": purpose}
        try:
            await self._journal.commit(started)
            reply = await self._generate(model, request, emit if purpose == "step" else None)
            cost = await self._cost(model, request, reply)
            usage = reply.usage.model_copy(update={"steps": int(purpose == "step"), "requests": 1, "cost": cost})
            self.budget.spend(usage)
            message = reply.message.model_copy(update={"text": _text_of(reply, purpose)})
            fields |= {"message": message, "stop": reply.stop, "usage": usage}
            if reply.stop == "refusal":
                why = printable(reply.reason) or message.text or "it gave no reason"
                raise ModelError(f"{model.name} refused: {why}", "refusal")
            if review:
                fields |= await review(replace(reply, message=message, usage=usage))
        except (Exception, asyncio.CancelledError) as error:
            why = error.reason if isinstance(error, Halt) else str(error)
            await self._journal.commit(ModelFinished(**fields, error=printable(why) or type(error).__name__))
            raise
        return await self._journal.commit(ModelFinished(**fields))

    async def _generate(self, model: Model, request: Request, emit: Emit | None) -> Reply:
        limits = self._journal.view.options.limits
        return await with_retries(
            lambda: self._watched(model, request, emit) if emit else model.generate(request, _ignore),
            retries=limits.retries,
            first_delay=limits.retry_seconds,
            on_retry=self._announce,
        )

    async def _watched(self, model: Model, request: Request, emit: Emit) -> Reply:
        stream = ReplyStream(emit, self._patience)
        try:
            reply = await model.generate(request, stream)
        except ReplyLoops as loop:
            self._patience *= 4
            usage = await model.priced(pricing.estimated_usage(request, loop.chars))
            return Reply(Message(role="assistant", text=loop.text), "length", usage, looped=True)
        await stream.flush()
        return reply

    async def _cost(self, model: Model, request: Request, reply: Reply) -> float | None:
        limits, usage = self._journal.view.options.limits, reply.usage
        if limits.cost is not None and usage.cost is None and not usage.tokens:
            usage = await model.priced(pricing.estimated_usage(request, size_of([reply.message])))
        cost = pricing.known_cost(model.name, usage, limits)
        if cost is None and limits.cost is not None:
            return await pricing.assumed_cost(model.name, usage, self._journal)
        return cost

    def _announce(self, event: Retrying) -> None:
        log.info("Asking again in %.1f s: %s", event.seconds, event.error)
        self._journal.publish(event)


def _text_of(reply: Reply, purpose: Purpose) -> str:
    """A sub-query may have asked for tags such as `<reasoning>`, so it loses only those that models add unasked."""
    text = printable(reply.message.text)
    return without_thinking(text) if purpose != "query" or "think>" in text else text
