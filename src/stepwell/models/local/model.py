"""The asynchronous interface of a local model, and the thread that runs it."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from stepwell.errors import ConfigError, ModelError, StepwellError
from stepwell.events import ModelDelta
from stepwell.messages import ToolSpec
from stepwell.models.base import Emit, Model, Reply, Request
from stepwell.models.local import engine_choice
from stepwell.models.local.model_source import first_line, locate
from stepwell.schema.settings import ModelSettings

if TYPE_CHECKING:
    from stepwell.models.local.loaded_model import LoadedModel

T = TypeVar("T")


class LocalModel(Model):
    """A model on this machine. All objects of one name share its weights, its cache and its queue."""

    concurrent = False

    def __init__(self, name: str) -> None:
        self._model = name.removeprefix("local:")
        self.name = f"local:{self._model}"

    def check(self, settings: ModelSettings, tools: Sequence[ToolSpec] = ()) -> None:
        if tools or settings.tool_choice not in (None, "auto", "none"):
            raise ConfigError(f"{self.name} makes no native tool calls; use mode='fenced'.")
        if (settings.top_k or 0) < 0:
            raise ConfigError("top_k cannot be negative; use 0 to switch it off.")
        if not 0 <= (settings.top_p or 0) <= 1:
            raise ConfigError(f"top_p is {settings.top_p}; give a number from 0 to 1.")
        engine_choice.engines()
        engine_choice.threads()
        engine_choice.largest_window()

    def varied(self, settings: ModelSettings, level: int) -> ModelSettings:
        # The long tail of a small model's distribution holds tokens that break code.
        return super().varied(settings.model_copy(update={"top_p": settings.top_p or 0.95}), level)

    async def window(self) -> int:
        thread = _thread_for(self._model)
        if thread.window is None:
            engine_choice.engines()
            thread.window = await asyncio.wrap_future(thread.submit(thread.find_window))
        return thread.window

    async def generate(self, request: Request, emit: Emit) -> Reply:
        self.check(request.settings, request.tools)
        thread, loop, abandoned = _thread_for(self._model), asyncio.get_running_loop(), threading.Event()
        deltas: asyncio.Queue[ModelDelta | None] = asyncio.Queue()

        def send(delta: ModelDelta | None) -> None:
            with suppress(RuntimeError):  # the loop may close once the request is cancelled
                loop.call_soon_threadsafe(deltas.put_nowait, delta)

        future = thread.submit(
            lambda: thread.runner().reply(request, send, lambda: abandoned.is_set() or thread.exiting)
        )
        future.add_done_callback(lambda _: send(None))
        try:
            while (delta := await deltas.get()) is not None:
                await emit(delta)
            return future.result()
        finally:
            abandoned.set()
            future.cancel()


class _ModelThread:
    """Does all the work of one model, in order. It is a daemon so that a download never holds up an exit."""

    def __init__(self, name: str) -> None:
        self.window: int | None = None
        self.exiting = False
        self._name = name
        self._runner: LoadedModel | None = None
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._busy = threading.Lock()
        threading.Thread(target=self._serve, name=f"stepwell local:{name}", daemon=True).start()
        atexit.register(self._stop_at_exit)

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future

    def runner(self) -> "LoadedModel":
        if self._runner is None:
            from stepwell.models.local.loaded_model import LoadedModel

            self._runner = LoadedModel(engine_choice.load(self._name))
            self.window = self._runner.engine.window
        return self._runner

    def find_window(self) -> int:
        source = locate(self._name)
        return self.runner().engine.window if source.is_gguf else engine_choice.stated_window(source)

    def _serve(self) -> None:
        while True:
            job, future = self._jobs.get()
            if future.set_running_or_notify_cancel():
                with self._busy:
                    self._run(job, future)

    def _run(self, job: Callable[[], T], future: Future[T]) -> None:
        try:
            future.set_result(job())
        except StepwellError as error:
            future.set_exception(error)
        except BaseException as error:  # a panic in a Rust extension is no Exception
            failure = ModelError(
                f"local:{self._name} failed ({first_line(error)}); "
                "check its files and the free memory and disk space, or choose another model."
            )
            failure.__cause__ = error
            future.set_exception(failure)

    def _stop_at_exit(self) -> None:
        """An engine that is still computing while its library is unloaded crashes the process."""
        self.exiting = True
        if self._runner is not None and self._busy.acquire(timeout=5):
            self._busy.release()


_threads: dict[tuple[int, str], _ModelThread] = {}
_threads_lock = threading.Lock()


def _thread_for(name: str) -> _ModelThread:
    key = (os.getpid(), name)  # a forked child has none of its parent's threads
    with _threads_lock:
        if key not in _threads:
            _threads[key] = _ModelThread(name)
        return _threads[key]
