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


class CappedModel(Model):
    """Wraps a model to count the cost of every request, including sub-queries and children.

    Past the cap it calls `stop` and sends nothing more. Requests under way still finish, as they are paid for.
    """

    def __init__(self, model: Model, cost_cap: CostCap, stop: Callable[[], None]) -> None:
        self.name = model.name
        self.secrets = getattr(model, "secrets", ())
        self._model, self._cost_cap, self._stop = model, cost_cap, stop

    async def generate(self, request: Request, emit: Emit) -> Reply:
        if self._cost_cap.exhausted:
            self._stop()
            await asyncio.Event().wait()
        reply = await self._model.generate(request, emit)
        self._cost_cap.spent += reply.usage.cost or 0
        self._cost_cap.unpriced |= reply.usage.cost is None
        return reply

    def check(self, settings: ModelSettings, tools: Any = ()) -> None:
        self._model.check(settings, tools)

    async def window(self) -> int | None:
        return await self._model.window()
