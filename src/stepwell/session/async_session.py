"""`AsyncSession`: the one implementation of a session."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Never, Self, TypeVar

from stepwell.agent import turn
from stepwell.agent.results import Cell, Result, cell_of
from stepwell.agent.run_scope import RunScope
from stepwell.cells import editor_help
from stepwell.cells.editor_help import Completions
from stepwell.cells.executor import CellExecutor
from stepwell.cells.open_effects import close_open_effects
from stepwell.errors import ConfigError, NotFound, SessionBusy, StepwellError, StoreError
from stepwell.events import CellStarted, ContextReset, Event, Rewound, Titled
from stepwell.log.journal import Observer
from stepwell.loop.approval import Decision, Rules
from stepwell.loop.halt import CancelScope, Halt
from stepwell.messages import Message
from stepwell.models.base import Model
from stepwell.prompt.repair import repair
from stepwell.schema.settings import Limits, ModelSettings, OnError, Previews, PromptName, Sandbox
from stepwell.schema.state import CellError, Variable
from stepwell.session import browsing, comparing, input_loading, opening, provenance, saving
from stepwell.session.arguments import Data, Paths, StrPath, checked_observer, sort_arguments
from stepwell.session.base_session import BaseSession, Opener
from stepwell.session.provenance import Lineage
from stepwell.session.replay import starting, verifying
from stepwell.session.replay.replay_report import ReplayReport
from stepwell.session.transcript import Transcript
from stepwell.session.wiring import Runtime
from stepwell.util.aio import uninterrupted
from stepwell.util.text import printable

T = TypeVar("T")
_TITLE_CHARS = 200


class AsyncSession(BaseSession):
    """A conversation, a namespace and their log. It opens when it is awaited, entered or first used."""

    def _open_with(self, opener: Opener) -> Self:
        self._opener = opener
        self._subscribers: list[Observer] = []
        self._opened: Runtime | None = None
        self._opening = asyncio.Lock()
        self._closing: asyncio.Task[None] | None = None
        self._cancel_scope: CancelScope | None = None
        self._stream: weakref.ref[AsyncGenerator[Event, None]] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._idle = asyncio.Event()
        self._replays: set[CancelScope] = set()
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._closing:
            raise StepwellError("the session is closed; Session.resume(id) opens it again")
        async with self._opening:
            if self._opened is None:
                self._opened = await self._opener()
                self._opened.journal.observers += self._subscribers
                self._subscribers = self._opened.journal.observers
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @property
    def _runtime(self) -> Runtime:
        if self._opened is None:
            raise StepwellError("the session is not open yet; await it, or use `async with`")
        return self._opened

    @property
    def _busy(self) -> bool:
        return self._cancel_scope is not None

    @contextlib.asynccontextmanager
    async def _working(
        self, *, changes: bool = True, cells: bool = False
    ) -> AsyncIterator[tuple[Runtime, CancelScope]]:
        """Hold the session for one piece of work, after closing whatever the log left unfinished."""
        if self._stream and self._stream() is None:
            # asyncio closes a generator only some time after `break` has left it.
            await self._idle.wait()
        if self._cancel_scope:
            raise SessionBusy("the session is already working; wait for it, cancel() it, or use a fork()")
        self._cancel_scope, self._loop = CancelScope(), asyncio.get_running_loop()
        self._idle.clear()
        try:
            runtime = (await self)._runtime
            if cells and not runtime.options.has_cells:
                raise ConfigError('mode="tools" has no interpreter; use the mode "fenced" or "native"')
            runtime.journal.mend()
            await close_open_effects(runtime.journal)
            if changes:
                await runtime.log_options()
            yield runtime, self._cancel_scope
        finally:
            if self._opened:
                with contextlib.suppress(StoreError):  # It may have to read the store. The next work tries again.
                    self._opened.journal.mend()
            self._cancel_scope = self._stream = None
            self._idle.set()

    # Turns

    async def ask(
        self, prompt: str, *, output: Any = None, bindings: Mapping[str, Any] | None = None, attempts: int = 1
    ) -> Result:
        """Let the model work on a question. `output` is a type or JSON Schema; `bindings` last for this turn.

        With `attempts`, the question is tried on up to that many branches, and their answers are put to a vote.
        """
        async with self._working() as (runtime, cancel_scope):
            return await runtime.ask(cancel_scope, prompt, output, bindings or {}, attempts)

    async def proceed(self, *, output: Any = None, approve: Decision | None = None) -> Result:
        """Go on with a turn that was paused, cancelled or interrupted. `approve` decides the pending calls."""
        async with self._working() as (runtime, cancel_scope):
            return await runtime.proceed(cancel_scope, output, approve)

    def stream(
        self, prompt: str, *, output: Any = None, bindings: Mapping[str, Any] | None = None, attempts: int = 1
    ) -> AsyncGenerator[Event, None]:
        """`ask`, as events. `result` then holds the outcome. Leaving early cancels the turn."""
        stream = self._events(prompt, output, bindings, attempts, lambda: reference)
        reference = weakref.ref(stream)
        return stream

    async def _events(
        self,
        prompt: str,
        output: Any,
        bindings: Mapping[str, Any] | None,
        attempts: int,
        itself: Callable[[], weakref.ref[AsyncGenerator[Event, None]]],
    ) -> AsyncGenerator[Event, None]:
        events: asyncio.Queue[Event | None] = asyncio.Queue()

        async def work() -> None:
            async with self._working() as (runtime, cancel_scope):
                self._stream = itself()
                unsubscribe = self.subscribe(events.put_nowait)
                try:
                    await runtime.ask(cancel_scope, prompt, output, bindings or {}, attempts)
                finally:
                    unsubscribe()

        task = asyncio.create_task(work())
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
        finally:
            if self._stream is itself():
                self.cancel()
            elif not task.done():
                task.cancel()
            await uninterrupted(task)

    def subscribe(self, callback: Callable[[Event], object]) -> Callable[[], None]:
        """Have `callback` called with every event from now on, on the session's loop. Returns what ends that."""
        subscriber = partial(checked_observer(callback))  # One object for each subscription.
        self._subscribers.append(subscriber)

        def unsubscribe() -> None:
            with contextlib.suppress(ValueError):
                self._subscribers.remove(subscriber)

        return unsubscribe

    def cancel(self) -> None:
        """Stop the turn, cell, edit or replay that is running, from any thread. Finished results are kept."""
        for cancel_scope in filter(None, (self._cancel_scope, *tuple(self._replays))):
            if self._loop:
                self._loop.call_soon_threadsafe(cancel_scope.cancel, Halt("cancelled", "the user cancelled"))

    # The namespace

    async def run(self, code: str, *, on_error: OnError | None = None) -> Cell:
        """Run your own cell. One that fails does not raise; it is undone, unless `on_error` is `keep`."""
        if not isinstance(code, str) or on_error not in (None, "undo", "keep"):
            raise ConfigError('run takes code as text, and on_error as "undo" or "keep"')
        async with self._working(cells=True) as (runtime, cancel_scope):
            started = CellStarted(code=printable(code), on_error=on_error or runtime.options.on_error)
            try:
                await cancel_scope.run(RunScope(runtime.agent, cancel_scope).run_cell(started))
            except Halt as halt:
                if started.id not in runtime.view.recent.history.cells:
                    await runtime.executor.fail(started, CellError(type="Cancelled", message=halt.reason))
            view = runtime.view.recent
            return cell_of(view.history.cells[started.id], view)

    async def get(self, name: str) -> Any:
        """A copy of a variable's value."""
        async with self._working(changes=False, cells=True) as (runtime, cancel_scope):
            await _stoppable(cancel_scope, runtime.bindings.resolve_for(name))
            return await runtime.executor.get(name)

    async def complete(self, code: str, cursor: int | None = None) -> Completions:
        """What could follow the cursor, which is by default at the end of `code`. A busy session has no matches."""
        return await editor_help.complete(await self._idle_executor(), code, cursor)

    async def inspect(self, code: str, cursor: int | None = None) -> str:
        """The signature and documentation of the name at the cursor, or of the call around it; else `""`."""
        return await editor_help.inspect(await self._idle_executor(), code, cursor)

    async def _idle_executor(self) -> CellExecutor | None:
        """Completion does not count as work, so a cell that comes meanwhile waits for it and is not refused."""
        runtime = (await self)._runtime
        return runtime.executor if runtime.options.has_cells and not self._busy else None

    async def rows(
        self,
        name: str,
        *,
        start: int = 0,
        count: int | None = 100,
        sort: browsing.Sort = (),
        where: browsing.Where = (),
    ) -> browsing.Rows:
        """Some rows of a table, chosen in the worker: `sort=[("price", "desc")]`, `where=[("region", "=", "West")]`."""
        async with self._working(changes=False, cells=True) as (runtime, cancel_scope):
            return await _stoppable(cancel_scope, browsing.rows(runtime.executor, name, start, count, sort, where))

    async def summarize(self, name: str) -> list[browsing.ColumnSummary]:
        """What each column of a table holds, worked out in the worker."""
        async with self._working(changes=False, cells=True) as (runtime, cancel_scope):
            return await _stoppable(cancel_scope, browsing.summarize(runtime.executor, name))

    async def set(self, name: str, value: Any) -> None:
        """Assign a variable, as a logged step."""
        async with self._working(cells=True) as (runtime, _):
            await runtime.bindings.set({name: value})

    async def set_defaults(self, /, **values: Any) -> None:
        """Assign those of these variables that do not exist."""
        async with self._working(cells=True) as (runtime, _):
            await runtime.bindings.set_defaults(values)

    async def bind(self, /, **values: Any) -> None:
        """Add read-only variables, as values or as `Lazy`: all of them, or none."""
        async with self._working(cells=True) as (runtime, _):
            await runtime.bindings.bind(values)

    async def load(self, /, path: StrPath, name: str | None = None, **options: Any) -> Cell:
        """Load a table file into a variable, with options of `load_table`. The cell tells what was inferred."""
        async with self._working(cells=True) as (runtime, cancel_scope):
            loading = input_loading.load(runtime, [input_loading.table(path, name, options)])
            return cell_of((await _stoppable(cancel_scope, loading))[0], runtime.view.recent)

    async def add_files(self, files: Paths) -> None:
        """Let cells read these files or folders under their own names."""
        async with self._working(cells=True) as (runtime, _):
            await input_loading.load(runtime, input_loading.sources(None, files))

    async def variables(self) -> dict[str, Variable]:
        """A summary of each variable and binding."""
        namespace = (self._opened or (await self)._runtime).view.namespace
        lazy = {name: Variable(type="Lazy", shape=description) for name, description in namespace.lazy.items()}
        return namespace.variables | lazy

    async def files(self) -> list[str]:
        """The files that cells have written, by their paths in the workspace."""
        return list((self._opened or (await self)._runtime).view.namespace.files())

    async def save(self, name: str, path: StrPath) -> Path:
        """Copy a file that a cell wrote to `path`, which may be a folder."""
        runtime = self._opened or (await self)._runtime
        entry = runtime.view.namespace.files().get(os.path.normpath(name))
        if entry is None:
            raise NotFound(f"the workspace has no ordinary file {name!r}; files() lists those that can be saved")
        return await asyncio.to_thread(saving.save, entry, runtime.store.chunks, name, Path(path))

    # The log

    async def rewind(self, checkpoint: str) -> None:
        """Go back, or across, to a checkpoint. The branch that is left stays in the log."""
        async with self._working(changes=False) as (runtime, _):
            target = opening.checkpoint_in(runtime.journal.tree, checkpoint)
            await runtime.journal.commit(Rewound(parent=target, left=self.head))
            runtime.stopped_early = None
            if runtime.options.has_cells:
                await runtime.executor.checkout()

    async def replay(self, *, data: Data | None = None, live: bool = False, ask: bool = False) -> ReplayReport:
        """Run this path again in a fresh worker, with no model and no tool, and report what differs.

        With any argument, the questions are carried into a new session instead, and the report has their old and new
        answers: `data` replaces inputs, `live` makes calls again, and `ask` lets the model redo the stale turns.
        """
        runtime, cancel_scope = (await self)._runtime, CancelScope()
        anew = data is not None or live or ask
        work = starting.replay_anew(runtime, data, live=live, ask=ask) if anew else verifying.verify(runtime)
        self._replays.add(cancel_scope)
        self._loop = asyncio.get_running_loop()
        try:
            return await _stoppable(cancel_scope, work)
        finally:
            self._replays.discard(cancel_scope)

    async def edit(self, checkpoint: str, code: str, *, ask: bool = False) -> ReplayReport:
        """Replace the cell that ended at `checkpoint`, on a new branch, and run again what that affects.

        At the checkpoint of a question, `code` is asked in its place. `ask` lets the model redo the stale turns.
        """
        async with self._working(changes=False) as (runtime, cancel_scope):
            return await _stoppable(cancel_scope, starting.edit(runtime, checkpoint, code, ask=ask))

    async def why(self, name: str | None = None) -> Lineage:
        """The cells, inputs and calls behind a variable or a workspace file or, with no name, the latest answer."""
        runtime = self._opened or (await self)._runtime
        return provenance.why(runtime.view, runtime.store, name)

    async def stale(self) -> dict[str, str]:
        """Each variable that was computed from something that has since changed, with the reason."""
        return (self._opened or (await self)._runtime).view.recent.graph.stale()

    async def rename(self, title: str) -> None:
        """Set the session's title, also while it works."""
        if not isinstance(title, str) or not 0 < len(title := " ".join(printable(title).split())) <= _TITLE_CHARS:
            raise ConfigError(f"a title is text of 1 to {_TITLE_CHARS} characters")
        runtime = (await self)._runtime
        runtime.agent.titled = True
        await runtime.journal.commit(Titled(title=title))

    async def compare(
        self, before: Transcript, after: Transcript | None = None
    ) -> dict[str, comparing.VariableDifference]:
        """The variables that differ between the ends of two paths, of any sessions. `after` is by default the head."""
        async with self._working(changes=False, cells=True) as (runtime, cancel_scope):
            return await _stoppable(cancel_scope, comparing.compare(runtime, before, after))

    async def configure(
        self,
        /,
        *,
        model: str | Model | None = None,
        cheap_model: str | Model | None = None,
        recovery_model: str | Model | None = None,
        settings: ModelSettings | None = None,
        instructions: str | None = None,
        tools: Iterable[Any] | None = None,
        approval: Rules | None = None,
        prompt: PromptName | None = None,
        previews: Previews | None = None,
        on_error: OnError | None = None,
        limits: Limits | None = None,
        sandbox: Sandbox | str | None = None,
        **unknown: Never,
    ) -> None:
        """Change the model, instructions, tools or other options from here on, as a logged step."""
        changes = sort_arguments(locals())
        async with self._working(changes=False) as (runtime, _):
            await runtime.configure(changes)

    async def edit_messages(self, messages: Iterable[Message | Mapping[str, Any]]) -> None:
        """Replace the conversation that the model sees, as a logged step. The variables stay."""
        repaired = tuple(repair(messages))
        async with self._working() as (runtime, cancel_scope):
            await turn.TurnDriver(RunScope(runtime.agent, cancel_scope)).supersede("the messages were edited")
            await runtime.journal.commit(ContextReset(cause="edit", messages=repaired))

    async def close(self) -> None:
        """Stop what runs and release the worker. All is already in the store."""
        self._closing = self._closing or asyncio.create_task(self._close())
        if not self._closing.done():
            await uninterrupted(self._closing)

    async def _close(self) -> None:
        if self._busy:
            self.cancel()
            await self._idle.wait()
        async with self._opening:
            if self._opened:
                await self._opened.aclose()


async def _stoppable(cancel_scope: CancelScope, work: Coroutine[Any, Any, T]) -> T:
    """For work that has no result in which to report a cancel."""
    try:
        return await cancel_scope.run(work)
    except Halt as halt:
        raise StepwellError(halt.reason) from None
