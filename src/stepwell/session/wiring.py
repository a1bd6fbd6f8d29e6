"""The live parts of an open session."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine, Mapping
from typing import Any

from stepwell.cells.bindings import Bindings, Lazy
from stepwell.cells.executor import CellExecutor
from stepwell.cells.inputs import Inputs
from stepwell.cells.output_spec import OutputSpec
from stepwell.errors import ConfigError
from stepwell.events import Options, OptionsChanged, Titled
from stepwell.log import View
from stepwell.log.journal import Journal
from stepwell.loop.approval import Approver
from stepwell.loop.guard import Budget
from stepwell.loop.hook_runner import HookRunner
from stepwell.loop.requests import Roles
from stepwell.memory import SessionMemory
from stepwell.models import Model, resolve_model
from stepwell.models.providers import configured_keys
from stepwell.session.arguments import ROLES, options_from
from stepwell.session.results import Result
from stepwell.store import Store
from stepwell.tools import Tool, Toolbox
from stepwell.util.aio import cancel_all
from stepwell.util.masking import Masker
from stepwell.worker import Interpreter

log = logging.getLogger("stepwell")
_BACKGROUND_GRACE_SECONDS = 3


def keys_in(passed: Mapping[str, Any]) -> set[str]:
    holders = (*(passed.get(role) for role in ROLES), *passed.get("tools", ()))
    return {*configured_keys(), *(key for holder in holders for key in getattr(holder, "secrets", ()))}


class Runtime:
    """`passed` holds the arguments as they were given, callables and all; `options` is their logged part."""

    def __init__(self, store: Store, journal: Journal, options: Options, passed: dict[str, Any], seed: int) -> None:
        self.store = store
        self.journal = journal
        self.options = options
        self.passed = passed
        self.hooks = HookRunner(passed.get("hooks", ()))
        self.approver = Approver(passed.get("approve"))
        self.loaders: dict[str, Lazy] = {}
        self.user_tools: dict[str, Tool] = {}
        self.depth = 0
        self.budget: Budget | None = None
        """That of the turn which spawned this session."""
        self.most_chars: dict[str, int] = {}
        """For each model that has refused a request as too long, the size that requests stay under."""
        self.unasked: Result | None = None
        """The result of the latest question, if that was stopped before its turn began."""
        self.keys: set[str] = set()
        self.hide(keys_in(passed))
        self.expectations: dict[str, OutputSpec] = {}
        self.titled = any(isinstance(event, Titled) for event in journal.tree.events.values())
        clock = {"clock": passed["clock"]} if "clock" in passed else {}
        self.knowledge = SessionMemory(
            store=store, session=journal.tree.session, profile=options.profile, skills=options.skills, **clock
        )
        self._seed = seed
        self.notebook = CellExecutor(journal, self._interpreter(), Inputs(store.id, journal.chunks), ())
        self.bindings = Bindings(self.notebook, self.loaders)
        self._toolbox = Toolbox(())
        self._resolved: dict[str | None, Model] = {}
        self._background: set[asyncio.Task[None]] = set()
        journal.observers.extend(passed.get("observers", ()))

    @property
    def view(self) -> View:
        return self.journal.view

    @property
    def tools(self) -> dict[str, Tool]:
        return self.user_tools | {tool.name: tool for tool in self.knowledge.tools}

    def hide(self, keys: set[str]) -> None:
        """A key stays secret after its model or tool has been replaced."""
        self.keys |= keys
        self.journal.masker = Masker(self.keys)

    def expectation(self) -> OutputSpec:
        """That of the latest turn. A type cannot be logged, so in another process its schema stands in."""
        started = self.view.turn.started if self.view.turn else None
        return (started and self.expectations.get(started.id)) or OutputSpec(started and started.output_schema)

    def roles(self) -> Roles:
        """Models are looked up when they are first needed, since cells need none."""
        main = self._model("model")
        return Roles(
            main=main,
            cheap=self._model("cheap_model") if self.options.cheap_model else main,
            recovery=self._model("recovery_model") if self.options.recovery_model else None,
        )

    def _model(self, role: str) -> Model:
        name = getattr(self.options, role)
        if isinstance(model := self.passed.get(role), Model):
            return model
        if name not in self._resolved:
            if name and ":" not in name and role not in self.passed:
                raise ConfigError(f"this session used the model object {name!r}; pass {role}= again")
            self._resolved[name] = resolve_model(name)
        return self._resolved[name]

    async def open_tools(self, *, keep_absent: bool) -> None:
        """With `keep_absent`, a logged tool that was not passed again stays in the prefix, and fails if called."""
        toolbox = Toolbox([*self.passed.get("tools", ()), *self.knowledge.tools])
        tools = await toolbox.open()
        await self._toolbox.aclose()
        self._toolbox = toolbox
        self.user_tools = {name: tool for name, tool in tools.items() if tool not in self.knowledge.tools}
        specs = {spec.name: spec for spec in self.options.tools if keep_absent}
        specs |= {name: tool.spec for name, tool in tools.items()}
        self.options = self.options.model_copy(update={"tools": tuple(specs.values())})

    async def configure(self, changes: Mapping[str, Any]) -> None:
        before, passed = self.options, self.passed
        self.options, self.passed = options_from(before, changes), passed | dict(changes)
        try:
            if changes.keys() & {*ROLES, "settings"}:
                self.roles().main.check(self.options.settings)
            if "tools" in changes:
                await self.open_tools(keep_absent=False)
        except BaseException:
            self.options, self.passed = before, passed
            raise
        self.hide(keys_in(self.passed))
        if (before.limits, before.sandbox) != (self.options.limits, self.options.sandbox):
            await self.notebook.interpreter.aclose()
            self.notebook.interpreter = self._interpreter()
        await self.log_options()

    async def log_options(self) -> None:
        """Options belong to the session rather than to a branch, so after a rewind they are logged again."""
        if self.options != self.view.options:
            await self.journal.commit(OptionsChanged(options=self.options, store=self.store.id))

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        async def quietly() -> None:
            try:
                await work
            except Exception as error:
                log.info("Background work failed: %s", error)

        task = asyncio.create_task(quietly())
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def aclose(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self.journal.writer.close)
            stack.callback(self.notebook.inputs.close)
            stack.push_async_callback(self.notebook.interpreter.aclose)
            stack.push_async_callback(self._toolbox.aclose)
            for model in self._resolved.values():
                stack.push_async_callback(model.aclose)
            stack.push_async_callback(cancel_all, self._background)
            if self._background:
                await asyncio.wait(self._background, timeout=_BACKGROUND_GRACE_SECONDS)

    def _interpreter(self) -> Interpreter:
        options = self.options
        return Interpreter(limits=options.limits, sandbox=options.sandbox, chunks=self.journal.chunks, seed=self._seed)
