"""The cost cap of a run."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepwell import ModelSettings
from stepwell.models import Emit, Model, Reply, Request


@dataclass
class CostCap:
    cap: float | None
    spent: float = 0
    unpriced: bool = False

    @property
    def exhausted(self) -> str | None:
        if self.cap is None:
            return None
        if self.unpriced:
            return "the model has no known price, so a cost cap cannot hold; leave it out, and limit tokens instead"
        return f"the cost cap of ${self.cap:g} was reached; raise it to go on" if self.spent >= self.cap else None


class Metered(Model):
    """Stands before the model, where it sees sub-queries and children too.

    Past the cap it calls `stop` and sends nothing more. Requests under way still finish, as they are paid for.
    """

    def __init__(self, model: Model, budget: CostCap, stop: Callable[[], None]) -> None:
        self.name = model.name
        self.secrets = getattr(model, "secrets", ())
        self._model, self._budget, self._stop = model, budget, stop

    async def generate(self, request: Request, emit: Emit) -> Reply:
        if self._budget.exhausted:
            self._stop()
            await asyncio.Event().wait()
        reply = await self._model.generate(request, emit)
        self._budget.spent += reply.usage.cost or 0
        self._budget.unpriced |= reply.usage.cost is None
        return reply

    def check(self, settings: ModelSettings, tools: Any = ()) -> None:
        self._model.check(settings, tools)

    async def window(self) -> int | None:
        return await self._model.window()
