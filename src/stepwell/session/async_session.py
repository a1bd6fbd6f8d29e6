"""`AsyncSession`: the one implementation of a session."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from stepwell.agent import turn
from stepwell.agent.run_scope import RunScope
from stepwell.errors import ConfigError, NotFound, SessionBusy, StepwellError
from stepwell.events import CellStarted, ContextReset, Event, Noticed, Options, Rewound, new_id
from stepwell.loop.approval import Decision
from stepwell.loop.halt import CancelScope, Halt
from stepwell.messages import Message, ToolCall, Usage
from stepwell.models.base import Model
from stepwell.prompt.repair import repair
from stepwell.schema.settings import OnError
from stepwell.schema.state import CellError, Variable
from stepwell.session import input_loading, opening, replaying, rerunning, saving
from stepwell.session.arguments import Arguments, Changes, Paths, StrPath, given
from stepwell.session.children import spawner
from stepwell.session.replaying import ReplayReport
from stepwell.session.results import Cell, Result, cell_of, result_of
from stepwell.session.transcript import Transcript
from stepwell.session.wiring import Runtime
from stepwell.store import Store
from stepwell.util.aio import uninterrupted
from stepwell.util.text import printable

T = TypeVar("T")


class SessionState:
    """What can be read of an open session at any time and from any thread."""

    @property
    def _runtime(self) -> Runtime:
        raise NotImplementedError

    @property
    def _busy(self) -> bool:
        raise NotImplementedError

    @property
    def id(self) -> str:
        return self._runtime.journal.tree.session

    @property
    def head(self) -> str:
        """The current checkpoint."""
        view = self._runtime.view
        cell = view.history.open_cell
        return (cell.started.parent if cell else view.head) or ""

    @property
    def status(self) -> str:
        """`running`, `idle` before the first question, `interrupted`, `failed`, or the latest result's status."""
        turn = self._runtime.view.turn
        if self._busy:
            return "running"
        return "idle" if turn is None else turn.ended.status if turn.ended else "interrupted"

    @property
    def pending(self) -> list[ToolCall]:
        """The calls that await approval."""
        turn = self._runtime.view.turn
        return [decided.call for decided in turn.waiting.values()] if turn and turn.is_open else []

    @property
    def result(self) -> Result | None:
        """That of the latest turn, such as the one that `stream` has just ended."""
        runtime = self._runtime
        return runtime.unasked or result_of(runtime.view, runtime.store.chunks, runtime.expectation())

    @property
    def usage(self) -> Usage:
        """All that the session has spent: on every branch, and through its children."""
        return self._runtime.journal.tree.usage

    @property
    def title(self) -> str:
        return self._runtime.journal.tree.title

    @property
    def messages(self) -> list[Message]:
        """The conversation as the model sees it."""
        return list(self._runtime.view.conversation.messages)

    @property
    def notices(self) -> list[str]:
        """What the runtime has had to say on this path, such as of a variable that it could not restore."""
        return [event.text for event in self._runtime.view.path if isinstance(event, Noticed)]

    @property
    def options(self) -> Options:
        return self._runtime.options

    @property
    def store(self) -> Store:
        return self._runtime.store

    @property
    def confinement(self) -> dict[str, str]:
        """What the kernel enforces on the worker."""
        return dict(self._runtime.notebook.interpreter.confinement)

    def transcript(self, checkpoint: str | None = None) -> Transcript:
        return Transcript(self.id, store=self.store, checkpoint=checkpoint)


class AsyncSession(SessionState):
    """A conversation, a namespace and their log. It opens when it is awaited, entered or first used."""

    def __init__(self, model: str | Model | None = None, **arguments: Unpack[Arguments]) -> None:
        passed = given(model, arguments, Arguments.__annotations__)
        self._opener: Callable[[], Awaitable[Runtime]] = lambda: opening.start(new_id(), passed)
        self._opened: Runtime | None = None
        self._opening = asyncio.Lock()
        self._closing: asyncio.Task[None] | None = None
        self._brake: CancelScope | None = None
        self._stream: weakref.ref[AsyncGenerator[Event, None]] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._idle = asyncio.Event()

    @classmethod
    def resume(cls, id: str | None = None, *, model: str | Model | None = None, **arguments: Unpack[Arguments]) -> Self:
        """Go on with a session, by id or prefix, or with the latest. Pass callables and secrets again."""
        passed = given(model, arguments, Arguments.__annotations__)
        return cls._opened_by(lambda: opening.resume(id, passed))

    @classmethod
    def _opened_by(cls, opener: Callable[[], Awaitable[Runtime]]) -> Self:
        session = cls()
        session._opener = opener
        return session

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if self._closing:
            raise StepwellError("the session is closed; Session.resume(id) opens it again")
        async with self._opening:
            self._opened = self._opened or await self._opener()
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
        return self._brake is not None

    @contextlib.asynccontextmanager
    async def _working(
        self, *, changes: bool = True, cells: bool = False
    ) -> AsyncIterator[tuple[Runtime, CancelScope]]:
        """One piece of work at a time, on a log that has no loose ends."""
        if self._stream and self._stream() is None:
            # asyncio closes a generator only some time after `break` has left it.
            await self._idle.wait()
        if self._brake:
            raise SessionBusy("the session is already working; wait for it, cancel() it, or use a fork()")
        self._brake, self._loop = CancelScope(), asyncio.get_running_loop()
        self._idle.clear()
        try:
            runtime = (await self)._runtime
            if cells and runtime.options.mode == "tools":
                raise ConfigError('mode="tools" has no interpreter; use the mode "fenced" or "native"')
            runtime.journal.mend()
            await opening.close_open_effects(runtime.journal)
            if changes:
                await runtime.log_options()
            yield runtime, self._brake
        finally:
            if self._opened:
                self._opened.journal.mend()
            self._brake = self._stream = None
            self._idle.set()

    # Turns

    async def ask(self, prompt: str, *, output: Any = None, bindings: Mapping[str, Any] | None = None) -> Result:
        """Let the model work on a question. `output` is a type or JSON Schema; `bindings` last for this turn."""
        async with self._working() as (runtime, brake):
            return await turn.ask(runtime, brake, spawner, prompt, output, bindings or {})

    async def proceed(self, *, output: Any = None, approve: Decision | None = None) -> Result:
        """Go on with a turn that was paused, cancelled or interrupted. `approve` decides the pending calls."""
        async with self._working() as (runtime, brake):
            return await turn.proceed(runtime, brake, spawner, output, approve)

    def stream(
        self, prompt: str, *, output: Any = None, bindings: Mapping[str, Any] | None = None
    ) -> AsyncGenerator[Event, None]:
        """`ask`, as events. `result` then holds the outcome. Leaving early cancels the turn."""
        stream = self._events(prompt, output, bindings, lambda: reference)
        reference = weakref.ref(stream)
        return stream

    async def _events(
        self,
        prompt: str,
        output: Any,
        bindings: Mapping[str, Any] | None,
        itself: Callable[[], weakref.ref[AsyncGenerator[Event, None]]],
    ) -> AsyncGenerator[Event, None]:
        events: asyncio.Queue[Event | None] = asyncio.Queue()

        async def work() -> None:
            async with self._working() as (runtime, brake):
                self._stream = itself()
                runtime.journal.observers.append(events.put_nowait)
                try:
                    await turn.ask(runtime, brake, spawner, prompt, output, bindings or {})
                finally:
                    runtime.journal.observers.remove(events.put_nowait)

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

    def cancel(self) -> None:
        """Stop the turn or cell that is running, from any thread. Finished results are kept."""
        brake, loop = self._brake, self._loop
        if brake and loop:
            loop.call_soon_threadsafe(brake.pull, Halt("cancelled", "the user cancelled"))

    # The namespace

    async def run(self, code: str, *, on_error: OnError | None = None) -> Cell:
        """Run your own cell. One that fails does not raise; it is undone, unless `on_error` is `keep`."""
        if not isinstance(code, str) or on_error not in (None, "undo", "keep"):
            raise ConfigError('run takes code as text, and on_error as "undo" or "keep"')
        async with self._working(cells=True) as (runtime, brake):
            started = CellStarted(code=printable(code), on_error=on_error or runtime.options.on_error)
            try:
                await brake.run(RunScope(runtime, brake, spawner).run_cell(started))
            except Halt as halt:
                if started.id not in runtime.view.history.cells:
                    await runtime.notebook.fail(started, CellError(type="Cancelled", message=halt.reason))
            return cell_of(runtime.view.history.cells[started.id])

    async def get(self, name: str) -> Any:
        """A copy of a variable's value."""
        async with self._working(changes=False, cells=True) as (runtime, brake):
            await _stoppable(brake, runtime.bindings.resolve_for(name))
            return await runtime.notebook.get(name)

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
        async with self._working(cells=True) as (runtime, brake):
            return cell_of(
                (await _stoppable(brake, input_loading.load(runtime, [input_loading.table(path, name, options)])))[0]
            )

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
            runtime.unasked = None
            if runtime.options.mode != "tools":
                await runtime.notebook.checkout()

    def fork(self, checkpoint: str | None = None) -> Self:
        """A new session that goes on from a checkpoint, by default the head. Await it, or enter it."""
        parent, target = self._runtime, checkpoint or (None if self._busy else self.head)
        return self._opened_by(lambda: opening.fork(parent, new_id(), target))

    async def replay(self, *, data: Paths | Mapping[str, StrPath] | None = None) -> ReplayReport:
        """Run this path again in a fresh worker, with no model and no tool, and report what differs.

        With `data`, run its committed cells on those files instead, into a new session.
        """
        runtime = self._opened or (await self)._runtime
        return await (replaying.replay(runtime) if data is None else rerunning.rerun(runtime, data))

    async def configure(self, *, model: str | Model | None = None, **changes: Unpack[Changes]) -> None:
        """Change the model, instructions, tools or other options from here on, as a logged step."""
        passed = given(model, changes, Changes.__annotations__)
        async with self._working(changes=False) as (runtime, _):
            await runtime.configure(passed)

    async def edit_messages(self, messages: Iterable[Message | Mapping[str, Any]]) -> None:
        """Replace the conversation that the model sees, as a logged step. The variables stay."""
        repaired = tuple(repair(messages))
        async with self._working() as (runtime, brake):
            await turn.Turns(RunScope(runtime, brake, spawner)).supersede("the messages were edited")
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


async def _stoppable(brake: CancelScope, work: Coroutine[Any, Any, T]) -> T:
    """For work that has no result in which to report a cancel."""
    try:
        return await brake.run(work)
    except Halt as halt:
        raise StepwellError(halt.reason) from None
