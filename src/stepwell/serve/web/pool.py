"""The sessions that the server holds, and the bound on their workers."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

from stepwell import AsyncSession, InputError, NotFound, Store, ToolCall
from stepwell.hooks import Pause
from stepwell.serve.web.served_session import Decision, ServedSession
from stepwell.serve.web.uploads import Uploads

SessionArguments = Callable[[str | None], dict[str, Any]]
"""Gives the arguments of a new session or, given an id, those with which to resume it."""
_FORGET_SECONDS = 3600
_CLOSING_SECONDS = 20


class SessionPool:
    def __init__(self, store: Store, arguments: SessionArguments, *, most_workers: int, idle_seconds: float) -> None:
        self.store = store
        self.arguments = arguments
        self.uploads = Uploads(store)
        self.idle_seconds = idle_seconds
        self.workers = asyncio.Semaphore(most_workers)
        self.closing = False
        self._sessions: dict[str, ServedSession] = {}
        self._wanting_workers = 0
        self._tasks: set[asyncio.Task[None]] = set()

    async def find(self, prefix: str) -> ServedSession:
        """The session with this id or prefix. Finding it starts no worker."""
        id = prefix if prefix in self._sessions else await asyncio.to_thread(self.store.find_session, prefix)
        served = self._sessions.setdefault(id, ServedSession(id, self))
        if not served.session:
            served.last_used = time.monotonic()
        return served

    def held(self, id: str) -> ServedSession | None:
        return self._sessions.get(id)

    async def create(self, **more: Any) -> ServedSession:
        async def approve(call: ToolCall) -> Decision:
            return await served.ask_approval(call)

        arguments = await asyncio.to_thread(self.arguments, None)
        arguments.update(more, store=self.store, approve=approve)
        session = await self._with_worker(AsyncSession(**arguments))
        served = self._sessions.setdefault(session.id, ServedSession(session.id, self))
        served.adopt(session)
        return served

    async def resume(self, served: ServedSession) -> AsyncSession:
        arguments = await asyncio.to_thread(self.arguments, served.id)
        arguments.update(id=served.id, store=self.store, approve=served.ask_approval)
        arguments.pop("data", None)
        path = await served.read(lambda transcript: transcript.events) if served.database_urls else ()
        if urls := [served.database_urls[event.id] for event in path if event.id in served.database_urls]:
            with contextlib.suppress(InputError):  # A database that is down fails its queries, not the session.
                return await self._with_worker(AsyncSession.resume(data=urls, **arguments))
        return await self._with_worker(AsyncSession.resume(**arguments))

    async def fork(self, parent: ServedSession, checkpoint: str | None) -> ServedSession:
        """The fork is closed at once. It then comes back like any session, with an approval callback of its own."""

        async def fork(session: AsyncSession) -> str:
            async with session.fork(checkpoint) as forked:
                return forked.id

        served = await self.find(await parent.use(fork))
        served.database_urls = dict(parent.database_urls)
        return served

    async def remove(self, served: ServedSession) -> None:
        served.cancel()
        await served.release()
        with contextlib.suppress(NotFound):
            await asyncio.to_thread(self.uploads.remove_sessions_and_files, served.id)
        self._sessions.pop(served.id, None)
        served.notify()

    def work_ended(self) -> None:
        if self._wanting_workers:
            self._release_least_used()

    async def release_idle_workers(self) -> None:
        """Run until cancelled."""
        await asyncio.to_thread(self.uploads.sweep, set())
        while True:
            await asyncio.sleep(min(self.idle_seconds / 2, 10))
            for served in list(self._sessions.values()):
                idle = time.monotonic() - served.last_used
                if served.session and not served.jobs and idle > self.idle_seconds:
                    self._in_background(served)
                elif served.is_unused and idle > _FORGET_SECONDS:
                    del self._sessions[served.id]

    async def close(self) -> None:
        """Stop all work so that it can go on after a restart, and end every stream."""
        self.closing = True
        for served in self._sessions.values():
            for job in served.jobs:
                job.stopped = True
            if served.approval:
                served.decide(Pause())
            else:
                served.cancel()
            self._in_background(served)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS)

    async def _with_worker(self, opening: Awaitable[AsyncSession]) -> AsyncSession:
        self._wanting_workers += 1
        try:
            if self.workers.locked():
                self._release_least_used()
            await self.workers.acquire()
        finally:
            self._wanting_workers -= 1
        try:
            return await opening
        except BaseException:
            self.workers.release()
            raise
        finally:
            # A new session has no work yet, so no end of work would offer its worker to those who wait.
            asyncio.get_running_loop().call_later(1, self.work_ended)

    def _release_least_used(self) -> None:
        releasing = {task.get_name() for task in self._tasks}
        idle = [it for it in self._sessions.values() if it.session and not it.jobs and it.id not in releasing]
        if idle:
            self._in_background(min(idle, key=lambda served: served.last_used))

    def _in_background(self, served: ServedSession) -> None:
        task = asyncio.create_task(served.release(), name=served.id)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
