"""The parts of a session that a turn works with. `session/wiring.py` puts them together."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from stepwell.agent.model_set import ModelSet
from stepwell.cells.bindings import Bindings
from stepwell.cells.executor import CellExecutor
from stepwell.cells.output_spec import OutputSpec
from stepwell.log import View
from stepwell.log.journal import Journal
from stepwell.loop.approval import Approver
from stepwell.loop.guard import Budget
from stepwell.loop.hook_runner import HookRunner
from stepwell.loop.shared_effects import AttemptEffects
from stepwell.memory import SessionMemory
from stepwell.tools import Tool
from stepwell.util.aio import cancel_all

log = logging.getLogger("stepwell")
_BACKGROUND_GRACE_SECONDS = 3


@dataclass(frozen=True)
class Supervision:
    """Who may stop or change a session's work. A child session gets this from its parent."""

    hooks: HookRunner
    approver: Approver
    depth: int = 0
    budget: Budget | None = None
    """The parent turn's budget, or that of all attempts together."""
    effects: AttemptEffects | None = None


class BackgroundWork:
    """Work that must neither delay an answer nor fail it, such as a title."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        async def quietly() -> None:
            try:
                await work
            except Exception as error:
                log.info("Background work failed: %s", error)

        task = asyncio.create_task(quietly())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def aclose(self) -> None:
        try:
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_BACKGROUND_GRACE_SECONDS)
        finally:
            await cancel_all(self._tasks)


class ChildSession(Protocol):
    @property
    def journal(self) -> Journal: ...

    async def ask_as_child(self, task: str, output: Any) -> Any:
        """The value that the child submits. Raises `ChildError` or `Halt` if there is none."""


OpenChild = Callable[[Supervision, Mapping[str, Any], Iterable[str] | None], AbstractAsyncContextManager[ChildSession]]
"""Opens a child session with these variables and the tools of these names, and closes it afterwards."""


@dataclass
class Agent:
    """What turns need of their session. Its options are those of `view`."""

    journal: Journal
    executor: CellExecutor
    bindings: Bindings
    models: ModelSet
    tools: Mapping[str, Tool]
    memory: SessionMemory
    supervision: Supervision
    open_child: OpenChild
    output_specs: dict[str, OutputSpec]
    """The type that each question of this process asked for, by the id of its turn."""
    titled: bool
    open_branch: Callable[[Journal, bool], AbstractAsyncContextManager["Agent"]]
    """Gives these parts for a branch of the log, with a worker of its own if the flag is set."""
    clock: Callable[[], datetime] = datetime.now
    background: BackgroundWork = field(default_factory=BackgroundWork)

    @property
    def view(self) -> View:
        return self.journal.view

    def output_spec(self) -> OutputSpec:
        """What the latest turn asked for. A type cannot be logged, so in another process its schema stands in."""
        started = self.view.turn.started if self.view.turn else None
        return (started and self.output_specs.get(started.id)) or OutputSpec(started and started.output_schema)
