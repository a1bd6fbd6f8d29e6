"""The worker process of one interpreter, and the snapshot that it holds."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from stepwell.errors import ConfinementError, InputError, WorkerError
from stepwell.events import OutputDelta
from stepwell.schema.settings import Limits, Sandbox
from stepwell.schema.state import CellError, Chunks, Commit, Delta, Entry
from stepwell.worker import bytecode_cache, fonts, launch, validation
from stepwell.worker.capture import Capture
from stepwell.worker.cell_run import GRACE_SECONDS, CellRun, cell_error
from stepwell.worker.link import Link, WorkerExited
from stepwell.worker.operations import Assign, LinkFolder, Outcome, RunCell, Step, TargetState
from stepwell.worker.process import Process
from stepwell.worker.shared_folders import SharedFolders
from stepwell.worker.store_chunks import ChunkLinkFolder, StoreChunks
from stepwell.worker.temp_folder import WorkerFolder
from stepwell.worker.thread import Operation, WorkerThread
from stepwell.worker.validation import ProtocolError
from stepwell_sandbox.wire import protocol
from stepwell_sandbox.wire.protocol import ReplyT

P = ParamSpec("P")
T = TypeVar("T")
UNKNOWN_POSITION = "(no event)"
_LEAST_REQUEST_SECONDS = 60
_EXIT_SECONDS = 5
_UNLOADED = Entry(size=-1)
"""Held in place of an entry that did not load, so that it differs from whatever is asked for next."""


@dataclass(frozen=True)
class WorkerConfig:
    limits: Limits
    sandbox: Sandbox
    chunks: Chunks
    seed: int
    checking: bool


class RequestFailed(Exception):
    """The worker could not do what was asked, and is as it was before."""


def _on_thread(method: Callable[Concatenate["Worker", P], T]) -> Callable[Concatenate["Worker", P], Awaitable[T]]:
    """Make a blocking method awaitable, by running it in the worker's thread as part of the current operation."""

    def hand_over(worker: "Worker", /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[T]:
        worker.thread = worker.thread or WorkerThread()
        return worker.operation.perform(worker.thread, functools.partial(method, worker, *args, **kwargs))

    return hand_over


class Worker:
    """Its caller sets `operation`, and awaits one method at a time. Each may raise `WorkerExited`."""

    operation: Operation
    link: Link

    def __init__(self, config: WorkerConfig) -> None:
        self.config = config
        self.thread: WorkerThread | None = None
        self.alive = False
        self.used = False
        """Whether this process has loaded or run anything."""
        self.position: str | None = UNKNOWN_POSITION
        """The id of the `TargetState` that it is at."""
        self.manifest: dict[str, Entry] = {}
        self.confinement: dict[str, str] = {}
        self._folder: WorkerFolder | None = None
        self._links: ChunkLinkFolder | None = None
        self.partial = False
        """Whether only some entries of that state have been loaded so far."""

    @_on_thread
    def start(self, target: TargetState) -> None:
        """Replace the process with an empty one that may read the inputs of `target`."""
        self._kill()
        assert self.thread
        config, cache = self.config, bytecode_cache.cache_folder()
        backend = launch.choose_backend(config.sandbox.confinement)
        self._libraries, self.manifest = list(target.libraries), {}
        self._configured: protocol.ConfigureRequest | None = None
        try:
            folder = self._folder = self._folder or WorkerFolder()
            folder.reset()
            self._shared = SharedFolders(config.sandbox.folders, folder.copies)
            self._granted = set(map(_identity, (self._shared.links() | dict(target.inputs)).values()))
            readable = [folder.copies, *target.inputs.values(), *target.libraries, *config.sandbox.read, cache]
            readable += [*fonts.folders(), *self._shared.grants]
            for links in target.inputs.values():
                readable += links.targets() if isinstance(links, LinkFolder) else ()
            if isinstance(config.chunks, StoreChunks):
                self._links = self._links or config.chunks.new_links()
                readable.append(self._links.path)
            read = [str(Path(path).absolute()) for path in map(str, filter(None, readable)) if Path(path).exists()]
            write = [str(folder.workspace), str(folder.scratch)]
            process = Process(backend, read, write, folder.scratch)
        except OSError as error:
            raise WorkerError(f"the worker cannot start: {error}") from error
        self.link = Link(process, config.limits, config.chunks, self.thread.wakeup, self._links)
        self.alive, self.used, self.position = True, False, UNKNOWN_POSITION
        request = protocol.StartRequest(
            backend=backend,
            read=read,
            write=write,
            canary=str(folder.canary),
            workspace=str(folder.workspace),
            libraries=[str(Path(path).absolute()) for path in self._libraries],
            bytecode=str(cache or os.devnull),
            limits=config.limits.model_dump(),
            sandbox=config.sandbox.model_dump(),
            seed=config.seed,
            checking=config.checking,
        )
        try:
            self.confinement = self._ask(request).confinement
        except RequestFailed as error:
            self._kill()
            raise ConfinementError(f"{error}; {launch.OPT_OUT}") from None
        self._configure(target)

    def _configure(self, target: TargetState, *, protect: bool = True, ping: bool = False) -> bool:
        """Give the worker the inputs and names of `target`. False if that takes a new process, with new grants."""
        assert self._folder
        for name in target.inputs:
            if "/" in name or not validation.is_safe_path(name):
                raise InputError(f"an input cannot be called {name!r}; give it a plain file name")
        inputs = self._shared.links(self.manifest, target.manifest) | dict(target.inputs)
        late = {name: path for name, path in inputs.items() if _identity(path) not in self._granted}
        copies = self._folder.copy_inputs(late)
        if copies is None or list(target.libraries) != self._libraries:
            return False
        request = protocol.ConfigureRequest(
            readonly=sorted(target.readonly) if protect else [],
            inputs={name: str(Path(path).absolute()) for name, path in (inputs | copies).items()},
            functions={function.name: function.doc for function in target.functions},
            describe_variables=target.describe_variables,
        )
        if self._configured is None or vars(request) != vars(self._configured):
            self._ask(request)
            self._configured = request
        elif ping:
            self._ask(protocol.PingRequest())
        return True

    configure = _on_thread(_configure)

    @_on_thread
    def restore(self, manifest: Mapping[str, Entry], *, keep_live: bool = False) -> protocol.RestoreReply:
        self.used, self.position = True, UNKNOWN_POSITION
        delta = difference(self.manifest, manifest)
        entries = {key: self.link.grant(entry) if entry else None for key, entry in delta.items()}
        reply = self._ask(protocol.RestoreRequest(entries, keep_live))
        apply(self.manifest, delta)
        self.manifest.update(dict.fromkeys(reply.failed.keys() & manifest.keys(), _UNLOADED))
        return reply

    @_on_thread
    def assign(self, step: str, action: Assign, position: str = UNKNOWN_POSITION) -> Outcome:
        self.used, started = True, time.monotonic()
        values = {name: self.link.grant(blob) for name, blob in action.values.items()}
        reply = self._ask(protocol.AssignRequest(step, values, list(action.removed)))
        with self._guarded():
            commit = self._take(reply, position)
        return Outcome(commit=commit, notices=tuple(reply.notices), seconds=time.monotonic() - started)

    @_on_thread
    def salvage(self, step: str, entries: Mapping[str, Entry]) -> list[str]:
        """Give those variables in `entries` that load their stored values, and name them."""
        reply = self._ask(protocol.SalvageRequest(step, {key: self.link.grant(it) for key, it in entries.items()}))
        with self._guarded():
            return list(self._take(reply, UNKNOWN_POSITION).variables)

    @_on_thread
    def differing(self, entries: Mapping[str, Entry]) -> list[str]:
        granted = {key: self.link.grant(entry) for key, entry in entries.items()}
        return self._ask(protocol.CompareRequest(granted)).differing

    @_on_thread
    def run_cell(
        self,
        step: str,
        action: RunCell,
        position: str = UNKNOWN_POSITION,
        on_output: Callable[[OutputDelta], None] | None = None,
        last_value: Step | None = None,
    ) -> Outcome:
        """Raises what the cell's host raised, and `WorkerExited` only if the process died before the cell began."""
        assert self._configured
        self.used, limits = True, self.config.limits
        cell = CellRun(self.link, self.operation, limits, action.recorded(), self._configured.functions)
        try:
            with self._guarded():
                self.link.begin(Capture(limits, on_output and functools.partial(self.operation.on_loop, on_output)))
                self.link.send(
                    protocol.RunRequest(
                        step, action.code, action.on_error == "keep", last_value.id if last_value else None
                    )
                )
                outcome = self._conclude(cell, cell.follow(), position)
        except WorkerExited as exited:
            if not (cell.started or cell.abort):
                raise
            outcome = cell.outcome(error=cell_error(exited.type, str(exited)))
        finally:
            self.link.release_chunks(self.manifest.values())
        if cell.failure:
            raise cell.failure
        return outcome

    def _conclude(self, cell: CellRun, reply: protocol.RunReply, position: str) -> Outcome:
        result = reply.result
        if reply.restart:
            self._kill()
        if isinstance(result, protocol.CommitReply):
            commit = self._take(result, position if cell.may_commit else UNKNOWN_POSITION)
            return cell.outcome(commit, tuple(commit.variables), result.notices)
        if result.missing or result.failed:
            self.position = UNKNOWN_POSITION
            self.manifest.update(dict.fromkeys(result.failed.keys() & self.manifest.keys(), _UNLOADED))
        return cell.outcome(None, result.names, result.notices, validation.optional(CellError, result.refusal))

    def _ask(self, request: protocol.WireRequest[ReplyT], payload: bytes = b"") -> ReplyT:
        """Send any request but a cell. Code from cells can run here too (`__setstate__`), so time is limited."""
        link = self.link
        with self._guarded():
            link.begin(Capture(self.config.limits))
            link.send(request, payload)
            allowed = max(self.config.limits.cell_seconds, _LEAST_REQUEST_SECONDS)
            deadline = time.monotonic() - link.host_seconds + allowed
            give_up = None
            while (left := (give_up or deadline + link.host_seconds) - time.monotonic()) > 0:
                if self.operation.interrupted and not give_up:
                    give_up = time.monotonic() + GRACE_SECONDS / 2
                    continue
                match message := link.receive(left):
                    case protocol.FailureReply():
                        raise RequestFailed(message.reason)
                    case protocol.CallRequest():
                        link.send(protocol.CallReply(stop=False, id=message.id))
                    case protocol.WireRequest():
                        link.send(protocol.Acknowledged(id=message.id))
                    case _ if isinstance(message, request.reply_type()):
                        return message
            if give_up:
                raise WorkerExited("Cancelled", "the operation was cancelled")
            raise WorkerExited("TimeoutError", f"the worker did not answer in {allowed:g} seconds")

    ask = _on_thread(_ask)

    def _close(self) -> None:
        """End the process and the thread, and remove the folder."""
        thread, folder, self.thread, self._folder = self.thread, self._folder, None, None
        assert thread
        try:
            self._kill()
            if links := self._links:
                self._links = None
                links.close()
            if folder:
                folder.remove()
        finally:
            thread.finish()

    close = _on_thread(_close)

    def abandon(self, host_pid: int) -> None:
        """Clean up after an interpreter that was collected, or is still open when its host exits."""
        if os.getpid() == host_pid and (thread := self.thread):
            if operation := getattr(self, "operation", None):
                operation.interrupt()
            thread.submit(self._close)
            if not threading.main_thread().is_alive():
                thread.join(_EXIT_SECONDS)

    def _kill(self) -> None:
        if self.alive:
            self.alive = False
            self.link.process.close()

    def _take(self, reply: protocol.CommitReply, position: str) -> Commit:
        commit = validation.commit(reply, self.manifest)
        validation.check_delta(commit.delta, self.link.known, self.config.limits.workspace_mb << 20)
        apply(self.manifest, commit.delta)
        self.position = position
        return commit

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Kill the process if an exchange breaks off, since the next message could belong to it."""
        try:
            yield
        except RequestFailed:
            raise
        except BaseException as error:
            try:
                if self.alive:
                    self.link.kill()
            finally:
                self._kill()
            if isinstance(error, ProtocolError):
                raise WorkerExited("WorkerDied", f"the worker was ended, because it sent {error}") from None
            raise


def _identity(path: Path) -> tuple[Path, int | None]:
    """A grant holds for a file, not for its name: one that an editor has replaced needs a new grant."""
    try:
        return path, os.stat(path).st_ino
    except OSError:
        return path, None


def difference(old: Mapping[str, Entry], new: Mapping[str, Entry]) -> Delta:
    delta: Delta = dict.fromkeys(key for key in old if key not in new)
    delta.update({key: entry for key, entry in new.items() if old.get(key) is not entry and old.get(key) != entry})
    return delta


def apply(manifest: dict[str, Entry], delta: Delta) -> None:
    for key, entry in delta.items():
        if entry is None:
            manifest.pop(key, None)
        else:
            manifest[key] = entry
