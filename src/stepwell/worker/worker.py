"""One live worker, and the snapshot that it holds. Every method blocks, and may raise `WorkerExited`."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell.errors import ConfinementError, InputError
from stepwell.schema.settings import Limits, OnError, Sandbox
from stepwell.schema.state import Chunks, Delta, Entry
from stepwell.worker import bytecode_cache, launch, protocol
from stepwell.worker.capture import Capture
from stepwell.worker.cell_run import GRACE_SECONDS, CellRun
from stepwell.worker.link import Link, WorkerExited
from stepwell.worker.operations import Assign, TargetState
from stepwell.worker.process import Process
from stepwell.worker.protocol import Done, ProtocolError
from stepwell.worker.temp_folder import WorkerFolder
from stepwell.worker.thread import Operation, WakeupPipe

_LEAST_REQUEST_SECONDS = 60
_UNLOADED = Entry(size=-1)
"""Held in place of an entry that did not load, so that it differs from whatever is asked for next."""


@dataclass(frozen=True)
class WorkerConfig:
    limits: Limits
    sandbox: Sandbox
    chunks: Chunks
    seed: int
    checking: bool


class Worker:
    def __init__(self, setup: WorkerConfig, folder: WorkerFolder, bell: WakeupPipe, world: TargetState) -> None:
        self.manifest: dict[str, Entry] = {}
        self.confinement: dict[str, str] = {}
        self.functions: dict[str, str] = {}
        self.alive = True
        self.used = False
        """Whether it has loaded or run anything."""
        self.setup = setup
        self._folder = folder
        self._backend = launch.choose_backend(setup.sandbox.confinement)
        self._granted = set(map(_identity, world.inputs.values()))
        self._libraries = list(world.libraries)
        self._configured: dict[str, Any] | None = None
        folder.reset()
        readable: list[str | Path] = [folder.copies, *world.inputs.values(), *world.libraries, *setup.sandbox.read]
        readable += filter(None, [bytecode_cache.cache_folder()])
        self._read = [str(Path(path).absolute()) for path in readable if Path(path).exists()]
        self._write = [str(folder.workspace), str(folder.scratch)]
        process = Process(self._backend, self._read, self._write, folder.scratch)
        self.link = Link(process, setup.limits, setup.chunks, bell)

    def start(self, operation: Operation) -> None:
        setup = self.setup
        settings = {
            "backend": self._backend,
            "read": self._read,
            "write": self._write,
            "canary": str(self._folder.canary),
            "workspace": str(self._folder.workspace),
            "libraries": [str(Path(path).absolute()) for path in self._libraries],
            "bytecode": str(bytecode_cache.cache_folder() or os.devnull),
            "limits": setup.limits.model_dump(),
            "policy": setup.sandbox.policy,
            "allow_imports": setup.sandbox.allow_imports,
            "seed": setup.seed,
            "checking": setup.checking,
        }
        done, _ = self.request(operation, settings)
        if done.error:
            self.close()
            raise ConfinementError(f"{done.error.message}; {launch.OPT_OUT}")
        self.confinement = done.confinement

    def configure(self, operation: Operation, world: TargetState, *, protect: bool = True) -> bool:
        """Give it the inputs and names of `world`. False if that takes a new worker, with new grants."""
        for name in world.inputs:
            if "/" in name or not protocol.is_safe_path(name):
                raise InputError(f"an input cannot be called {name!r}; give it a plain file name")
        late = {name: path for name, path in world.inputs.items() if _identity(path) not in self._granted}
        copies = self._folder.copy_inputs(late)
        if copies is None or list(world.libraries) != self._libraries:
            return False
        self.functions = {function.name: function.doc for function in world.functions}
        inputs = {**world.inputs, **copies}
        readonly = world.readonly if protect else frozenset()
        wanted = {"readonly": readonly, "inputs": inputs, "functions": self.functions}
        if wanted != self._configured:
            links = {name: str(Path(path).absolute()) for name, path in inputs.items()}
            self.request(operation, {**wanted, "kind": "configure", "readonly": sorted(readonly), "inputs": links})
            self._configured = wanted
        return True

    def restore(self, operation: Operation, manifest: Mapping[str, Entry], *, keep_live: bool = False) -> Done:
        self.used = True
        delta = difference(self.manifest, manifest)
        shown = {key: self.link.show(entry) for key, entry in delta.items()}
        done, _ = self.request(operation, {"kind": "restore", "delta": shown, "keep_live": keep_live})
        apply(self.manifest, delta)
        self.manifest.update(dict.fromkeys(done.failed.keys() & manifest.keys(), _UNLOADED))
        return done

    def assign(self, operation: Operation, step: str, action: Assign) -> Done:
        self.used = True
        values = {name: self.link.show(blob) for name, blob in action.values.items()}
        message = {"kind": "assign", "step": step, "values": values, "removed": list(action.removed)}
        done, _ = self.request(operation, message)
        with self._guarded():
            self._take(done)
        return done

    def differing(self, operation: Operation, entries: Mapping[str, Entry]) -> Done:
        shown = {key: self.link.show(entry) for key, entry in entries.items()}
        return self.request(operation, {"kind": "differing", "entries": shown})[0]

    def run(self, cell: CellRun, capture: Capture, step: str, code: str, on_error: OnError) -> Done:
        self.used = True
        with self._guarded():
            self.link.begin(capture)
            self.link.send({"kind": "run", "step": step, "code": code, "on_error": on_error})
            done = cell.follow()
            self._note_uncompiled(done)
            self._take(done)
        self.manifest.update(dict.fromkeys(done.failed.keys() & self.manifest.keys(), _UNLOADED))
        if done.restart:
            self.close()
        return done

    def request(self, operation: Operation, message: dict[str, Any]) -> tuple[Done, bytearray]:
        """For all but cells. Code from cells can run here too (`__setstate__`), so time is limited."""
        link = self.link
        with self._guarded():
            link.begin(Capture(self.setup.limits))
            link.send(message)
            allowed = max(self.setup.limits.cell_seconds, _LEAST_REQUEST_SECONDS)
            deadline = time.monotonic() - link.host_seconds + allowed
            give_up = None
            while (left := (give_up or deadline + link.host_seconds) - time.monotonic()) > 0:
                if operation.interrupted and not give_up:
                    give_up = time.monotonic() + GRACE_SECONDS / 2
                    continue
                match link.receive(left):
                    case (Done() as done, frame):
                        self._note_uncompiled(done)
                        return done, frame.payload
                    case (protocol.CallRequest(id=number) | protocol.Displayed(id=number), _):
                        link.send({"id": number, "stop": False})
            if give_up:
                raise WorkerExited("Cancelled", "the operation was cancelled")
            raise WorkerExited("TimeoutError", f"the worker did not answer in {allowed:g} seconds")

    def close(self) -> None:
        if self.alive:
            self.alive = False
            self.link.process.close()

    def _note_uncompiled(self, done: Done) -> None:
        if done.uncompiled:
            bytecode_cache.compile_later(done.uncompiled)

    def _take(self, done: Done) -> None:
        if done.delta is not None:
            protocol.check_delta(done.delta, self.link.known, self.setup.limits.workspace_mb << 20)
            apply(self.manifest, done.delta)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """A conversation that breaks off cannot be taken up again."""
        try:
            yield
        except BaseException as error:
            try:
                self.link.kill()
            finally:
                self.close()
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
