"""Putting the parts of an open session together, changing them, and closing them."""

import contextlib
import copy
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, Protocol

from stepwell.agent import turn
from stepwell.agent.attempt_branches import latest_result
from stepwell.agent.children import ChildError
from stepwell.agent.model_set import ROLES, ModelSet
from stepwell.agent.parts import Agent, Supervision
from stepwell.agent.results import Result
from stepwell.cells.bindings import Bindings, Lazy
from stepwell.cells.executor import CellExecutor
from stepwell.cells.inputs import Inputs
from stepwell.cells.interpreter import Interpreter
from stepwell.cells.output_spec import OutputSpec
from stepwell.events import Options, OptionsChanged
from stepwell.log import View
from stepwell.log.journal import Journal
from stepwell.loop.approval import Approver
from stepwell.loop.halt import CancelScope, Halt
from stepwell.loop.hook_runner import HookRunner
from stepwell.memory import SessionMemory
from stepwell.models.providers import configured_keys
from stepwell.session.arguments import Arguments, Attachments, options_from
from stepwell.store import Store
from stepwell.tools import Tool, Toolbox
from stepwell.util.aio import uninterrupted
from stepwell.util.masking import Masker


@dataclass(frozen=True)
class Inherited:
    """What a session takes over from the one that forked or spawned it, beyond the log."""

    secrets: frozenset[str] = frozenset()
    """Keys to mask. A key stays secret after its model or tool has been replaced."""
    loaders: Mapping[str, Lazy] = field(default_factory=dict)
    output_specs: Mapping[str, OutputSpec] = field(default_factory=dict)
    supervision: Supervision | None = None
    urls: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Those of its databases, with their passwords."""


class ChildOpener(Protocol):
    def __call__(
        self, parent: "Runtime", supervision: Supervision, variables: Mapping[str, Any], tools: Iterable[str] | None
    ) -> contextlib.AbstractAsyncContextManager["Runtime"]: ...


class Runtime:
    """An open session. `options` are its own, which after a rewind may be ahead of those on the path."""

    def __init__(
        self,
        store: Store,
        journal: Journal,
        options: Options,
        seed: int,
        attachments: Attachments,
        inherited: Inherited,
        open_child: ChildOpener,
    ) -> None:
        self.store = store
        self.journal = journal
        self.options = options
        self.attachments = replace(attachments, store=store)
        self._seed = seed
        self._secrets = inherited.secrets
        self._mask_secrets()
        self._loaders = dict(inherited.loaders)
        self._toolbox = Toolbox(())
        self._tools: dict[str, Tool] = {}
        self.stopped_early: Result | None = None
        """The result of the latest question, if that was stopped before its turn began."""
        self.executor = CellExecutor(journal, self._interpreter(), Inputs(store.id, journal.chunks, inherited.urls), ())
        self.bindings = Bindings(self.executor, self._loaders)
        clock = {"clock": attachments.clock} if attachments.clock else {}
        self.agent = Agent(
            journal=journal,
            executor=self.executor,
            bindings=self.bindings,
            models=ModelSet(options, attachments.models),
            tools=self._tools,
            memory=SessionMemory(
                store=store, session=journal.tree.session, profile=options.profile, skills=options.skills, **clock
            ),
            supervision=inherited.supervision
            or Supervision(HookRunner(attachments.hooks), Approver(attachments.approve)),
            open_child=partial(open_child, self),
            open_branch=self._open_branch,
            clock=attachments.clock or datetime.now,
            output_specs=dict(inherited.output_specs),
            titled=journal.tree.totals.titled,
        )
        journal.observers.extend(attachments.observers)

    @property
    def view(self) -> View:
        return self.journal.view

    @property
    def inherited(self) -> Inherited:
        """What a fork takes over."""
        return Inherited(self._secrets, self._loaders, self.agent.output_specs, urls=self.executor.inputs.urls)

    @property
    def result(self) -> Result | None:
        return self.stopped_early or latest_result(self.agent, self.agent.output_spec())

    async def ask(
        self, cancel_scope: CancelScope, prompt: str, output: Any, bindings: Mapping[str, Any], attempts: int = 1
    ) -> Result:
        before, self.stopped_early = self.view.turn, None
        result = await turn.ask(self.agent, cancel_scope, prompt, output, bindings, attempts)
        self.stopped_early = result if self.view.turn is before else None
        return result

    async def proceed(self, cancel_scope: CancelScope, output: Any, decision: object) -> Result:
        if self.stopped_early and not (self.view.turn and self.view.turn.is_open):
            return self.stopped_early
        self.stopped_early = None
        return await turn.proceed(self.agent, cancel_scope, output, decision)

    async def ask_as_child(self, task: str, output: Any) -> Any:
        result = await self.ask(CancelScope(), task, output, {})
        if result.status in ("cancelled", "aborted"):
            # The user's own callback or hook said stop, and that is no error for a cell to catch.
            raise Halt(result.status, result.reason)
        if result.status != "finished":
            raise ChildError(f"the child ended as {result.status}: {result.reason}")
        return result.value

    @contextlib.asynccontextmanager
    async def _open_branch(self, journal: Journal, own_worker: bool) -> AsyncIterator[Agent]:
        if self.options != journal.view.options:
            await journal.commit(OptionsChanged(options=self.options, store=self.store.id))
        executor = copy.copy(self.executor)  # The inputs and libraries are shared.
        executor.journal = journal
        if own_worker:
            executor.interpreter = self._interpreter()
        try:
            yield replace(self.agent, journal=journal, executor=executor, bindings=Bindings(executor, self._loaders))
        finally:
            if own_worker:
                await uninterrupted(executor.interpreter.aclose())

    async def open_tools(self, *, keep_absent: bool) -> None:
        """With `keep_absent`, a logged tool that was not passed again stays in the prefix, and fails if called."""
        toolbox = Toolbox([*self.attachments.tools, *self.agent.memory.tools])
        tools = await toolbox.open()
        await self._toolbox.aclose()
        self._toolbox = toolbox
        self._tools.clear()
        self._tools.update(tools)
        specs = {spec.name: spec for spec in self.options.tools if keep_absent}
        specs |= {name: tool.spec for name, tool in tools.items()}
        self.options = self.options.model_copy(update={"tools": tuple(specs.values())})

    async def start_worker(self, *, new: bool) -> None:
        """Open the session's skills and memories, and bring a worker to the head of the log."""
        for notice in await self.agent.memory.open(new=new):
            await self.executor.notice(notice)
        self.executor.libraries = self.agent.memory.libraries
        if self.options.tools != self.view.options.tools:
            await self.log_options()
        if self.options.has_cells:
            await self.executor.checkout(code="")

    async def configure(self, changes: Arguments) -> None:
        before, attached = self.options, self.attachments
        self.options = options_from(before, changes.options)
        tools = changes.attachments.tools if "tools" in changes.options else attached.tools
        self.attachments = replace(attached, models={**attached.models, **changes.attachments.models}, tools=tools)
        try:
            self.agent.models.choose(self.options, self.attachments.models)
            if changes.options.keys() & {*ROLES, "settings"}:
                self.agent.models.roles().main.check(self.options.settings)
            if "tools" in changes.options:
                await self.open_tools(keep_absent=False)
        except BaseException:
            self.options, self.attachments = before, attached
            self.agent.models.choose(before, attached.models)
            raise
        self._mask_secrets()
        if (before.limits, before.sandbox) != (self.options.limits, self.options.sandbox):
            await self.executor.interpreter.aclose()
            self.executor.interpreter = self._interpreter()
        await self.log_options()

    async def log_options(self) -> None:
        """Options belong to the session rather than to a branch, so after a rewind they are logged again."""
        if self.options != self.view.options:
            await self.journal.commit(OptionsChanged(options=self.options, store=self.store.id))

    async def aclose(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self.journal.writer.close)
            stack.callback(self.executor.inputs.close)
            stack.push_async_callback(self.executor.interpreter.aclose)
            stack.push_async_callback(self._toolbox.aclose)
            stack.push_async_callback(self.agent.models.aclose)
            stack.push_async_callback(self.agent.background.aclose)

    def _mask_secrets(self) -> None:
        holders = (*self.attachments.models.values(), *self.attachments.tools)
        self._secrets |= {*configured_keys(), *(key for holder in holders for key in getattr(holder, "secrets", ()))}
        self.journal.masker = Masker(self._secrets)

    def _interpreter(self) -> Interpreter:
        options = self.options
        return Interpreter(limits=options.limits, sandbox=options.sandbox, chunks=self.journal.chunks, seed=self._seed)
