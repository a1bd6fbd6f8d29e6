"""One session as the server holds it: a queue of work, a worker while it has use for one, and its watchers."""

import asyncio
import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from stepwell import AsyncSession, SessionBusy, StepwellError, ToolCall, Transcript, events
from stepwell.hooks import Deny, Pause
from stepwell.serve.web.work_progress import Progress

if TYPE_CHECKING:
    from stepwell.serve.web.pool import SessionPool

log = logging.getLogger("stepwell")
T = TypeVar("T")
Work = Callable[[AsyncSession], Awaitable[T]]
JobKind = Literal["ask", "run", "proceed", "load", "edit", "replay", "other"]
Decision = bool | Deny | Pause
MOST_JOBS = 200
_MOST_UNREAD_EVENTS = 10_000


class WorkStopped(StepwellError):
    """The session was told to stop before this work had a result."""


@dataclass(eq=False)
class Job:
    """Work that waits or runs. `text` is its question or code, or else says what it does."""

    kind: JobKind
    text: str
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    running: bool = False
    stopped: bool = False
    origin: str | None = None
    """The head of the session when the work began."""
    task: "asyncio.Task[Any]" = field(init=False)


@dataclass(frozen=True)
class WaitingCall:
    """A call that waits for approval. `id` names this wait, since a model may use a call's own id again."""

    id: str
    call: ToolCall
    decision: "asyncio.Future[Decision]"


class ServedSession:
    """Work belongs to the server, not to the request that brought it, so it outlives a closed connection."""

    def __init__(self, id: str, pool: "SessionPool") -> None:
        self.id = id
        self.session: AsyncSession | None = None
        self.jobs: list[Job] = []
        self.progress = Progress()
        self.approval: WaitingCall | None = None
        self.last_used = time.monotonic()
        self.last_job: Job | None = None
        """The latest work that has ended and was not of the kind `other`."""
        self.database_urls: dict[str, str] = {}
        """By the id of the event that added each. The log holds no password, so a resume passes them again."""
        self.instance = secrets.token_hex(6)
        """Tells the counts below from those of an earlier server."""
        self.tick = 0
        """Counts the changes that a watcher could show."""
        self.revision = 0
        """Counts the times that `read` has found the log changed."""
        self._pool = pool
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()
        self._listeners: set[asyncio.Queue[events.Event | None]] = set()
        self._reading = threading.Lock()
        self._transcript: Transcript | None = None
        self._has_unread_events = True

    # Work

    def submit(self, kind: JobKind, text: str, work: Work[Any]) -> Job:
        """Queue work. It runs after all that was queued before it."""
        if self._pool.closing:
            raise WorkStopped("The server is stopping.")
        if len(self.jobs) >= MOST_JOBS:
            raise SessionBusy(f"{MOST_JOBS} requests already wait for this session; wait for them, or cancel them.")
        job = Job(kind, text)
        job.task = asyncio.create_task(self._perform(job, work))
        job.task.add_done_callback(lambda _: self._finish(job))
        self.jobs.append(job)
        self.notify()
        return job

    async def use(self, work: Work[T]) -> T:
        """Queue a short piece of work that watchers need not be shown, and wait for it."""
        result: T = await asyncio.shield(self.submit("other", "", work).task)
        return result

    async def use_now(self, work: Work[T]) -> T:
        """Do work that a busy session allows, such as renaming it, without waiting for the queue."""
        return await (work(self.session) if self.session else self.use(work))

    def cancel(self) -> None:
        """Stop what runs, and drop what waits."""
        for job in self.jobs:
            job.stopped = True
        if self.session:
            self.session.cancel()
        self.notify()

    async def release(self) -> None:
        """Give up the worker, once the queued work is done. The next work brings the session back."""
        async with self._queue:
            session, self.session = self.session, None
            if session:
                try:
                    await session.close()
                finally:
                    self._has_unread_events = True
                    self._pool.workers.release()
                    self.notify()

    def adopt(self, session: AsyncSession) -> None:
        """Take over an open session, for which a worker has been counted."""
        self.session, self._has_unread_events = session, True
        session.subscribe(self._observe)

    async def _perform(self, job: Job, work: Work[T]) -> T:
        async with self._queue:
            job.running = True
            self.notify()
            if not self.session and not job.stopped:
                self.adopt(await self._pool.resume(self))
            if job.stopped or not self.session:
                raise WorkStopped("It was stopped before it began.")
            job.origin = self.session.head
            try:
                return await work(self.session)
            except StepwellError as error:
                raise WorkStopped("It was stopped.") if job.stopped else error from None
            finally:
                self.progress = Progress()

    def _finish(self, job: Job) -> None:
        self.jobs.remove(job)
        self.last_used = time.monotonic()
        if job.kind != "other":
            self.last_job = job
        error = None if job.task.cancelled() else job.task.exception()
        if error and not isinstance(error, StepwellError):
            log.error("Work in session %s failed", self.id[:8], exc_info=error)
        self._pool.work_ended()
        self.notify()

    # Approval

    async def ask_approval(self, call: ToolCall) -> Decision:
        """Wait for a user's decision. With none in the idle time, pause the turn, which frees its worker."""
        decision: asyncio.Future[Decision] = asyncio.get_running_loop().create_future()
        self.approval = WaitingCall(secrets.token_hex(6), call, decision)
        self.notify()
        try:
            return await asyncio.wait_for(decision, self._pool.idle_seconds)
        except TimeoutError:
            return Pause()
        finally:
            self.approval = None
            self.notify()

    def decide(self, decision: Decision) -> None:
        approval, self.approval = self.approval, None
        if approval and not approval.decision.done():
            approval.decision.set_result(decision)

    # Watching

    def notify(self, event: events.Event | None = None) -> None:
        self.tick += 1
        self._changed.set()
        self._changed = asyncio.Event()
        for listener in self._listeners:
            with contextlib.suppress(asyncio.QueueFull):  # A slow reader misses deltas; the store has the rest.
                listener.put_nowait(event)

    async def changed(self, seconds: float | None = None) -> None:
        """Wait for the next change, or for `seconds`."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), seconds)

    @contextlib.contextmanager
    def listening(self) -> Iterator["asyncio.Queue[events.Event | None]"]:
        """A queue of the session's events. `None` stands for a change in its queue or approval."""
        listener: asyncio.Queue[events.Event | None] = asyncio.Queue(_MOST_UNREAD_EVENTS)
        self._listeners.add(listener)
        try:
            yield listener
        finally:
            self._listeners.remove(listener)

    @property
    def is_unused(self) -> bool:
        return not (self.session or self.jobs or self._listeners or self.database_urls)

    def _observe(self, event: events.Event) -> None:
        self.progress = self.progress.after(event)
        if isinstance(event, events.Logged):
            self._has_unread_events = True
        self.notify(event)

    async def read(self, reader: Callable[[Transcript], T], checkpoint: str | None = None) -> T:
        """Call `reader` in a thread with the session as the store has it, whichever process wrote to it last."""
        if checkpoint:
            return await asyncio.to_thread(reader, await self.own_transcript(checkpoint))

        def refresh_and_read() -> T:
            with self._reading:
                if may_be_behind := self._has_unread_events or not self.session:
                    self._has_unread_events = False
                if self._transcript is None:
                    self._transcript = Transcript(self.id, store=self._pool.store)
                elif may_be_behind and self._transcript.refresh():
                    self.revision += 1
                return reader(self._transcript)

        return await asyncio.to_thread(refresh_and_read)

    async def own_transcript(self, checkpoint: str | None = None) -> Transcript:
        """A transcript that nobody else reads or refreshes, for long work."""
        return await asyncio.to_thread(Transcript, self.id, store=self._pool.store, checkpoint=checkpoint)
