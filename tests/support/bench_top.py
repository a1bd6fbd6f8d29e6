"""Drives an interpreter without a session: outcomes are folded into worlds, and chunks stay in memory."""

import dataclasses
import hashlib
import inspect
import itertools

from stepwell.cells.interpreter import Interpreter
from stepwell.errors import ChunkError
from stepwell.schema.settings import Limits, Sandbox
from stepwell.schema.state import Blob
from stepwell.worker.operations import Assign, HostFunction, Raise, Return, RunCell, Step, Stop, TargetState
from stepwell_sandbox.wire.values import pack, unpack

_steps = itertools.count(1)


class MemoryChunks:
    def __init__(self):
        self.data = {}

    def put(self, data):
        key = hashlib.sha256(data).hexdigest()
        self.data[key] = bytes(data)
        return key

    def get(self, key):
        if key not in self.data:
            raise ChunkError(f"the chunk {key[:8]} is missing")
        return self.data[key]


class BenchTop:
    """`target` is the head: set it to an earlier one to rewind. `calls` lists what reached the functions."""

    def __init__(self, *, limits=None, sandbox=None, chunks=None, seed=0, checking=False, functions=None):
        self.chunks = chunks or MemoryChunks()
        self.interpreter = Interpreter(
            limits=limits or Limits(),
            sandbox=sandbox or Sandbox(),
            chunks=self.chunks,
            seed=seed,
            checking=checking,
        )
        self.reset(functions)

    def reset(self, functions=None):
        """Go back to an empty target. A function may be async, and may return a `Stop` or a `Raise`."""
        self.calls = []
        self.functions = functions or {}
        self.target = TargetState(functions=[HostFunction(name) for name in self.functions])

    def change(self, **fields):
        self.target = dataclasses.replace(self.target, **fields)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.interpreter.aclose()

    async def run(self, code, *, on_error="undo", on_output=None):
        answers = []

        async def host(name, packed):
            args, kwargs = unpack(packed)
            self.calls.append((name, tuple(args), kwargs))
            value = self.functions[name](*args, **kwargs)
            value = await value if inspect.isawaitable(value) else value
            answers.append(value if isinstance(value, Stop | Raise) else Return(pack(value)))
            return answers[-1]

        def recorded():
            remaining = iter(answers)

            async def replay(name, packed):
                return next(remaining)

            return replay

        step = f"step{next(_steps)}"
        outcome = await self.interpreter.run(self.target, step, code, host, on_error=on_error, on_output=on_output)
        return self._fold(step, RunCell(code, on_error, recorded), outcome)

    async def ok(self, *cells):
        """Run cells that must succeed, and give the value of the last."""
        for code in cells:
            outcome = await self.run(code)
            assert outcome.output.error is None, outcome.output.error.traceback
        return outcome.output.value

    async def assign(self, removed=(), **values):
        step = f"step{next(_steps)}"
        action = Assign({name: Blob.of(pack(value), self.chunks) for name, value in values.items()}, removed)
        return self._fold(step, action, await self.interpreter.assign(self.target, step, action))

    async def get(self, name):
        return unpack(await self.interpreter.get(self.target, name))

    async def restart(self):
        """As a resume does: a new worker, brought to the head."""
        await self.interpreter.aclose()
        return await self.interpreter.checkout(self.target)

    def _fold(self, step, action, outcome):
        if outcome.commit is not None:
            merged = {**self.target.manifest, **outcome.commit.delta}
            steps = (*self.target.steps(), Step(step, action, outcome.commit.delta, value=outcome.output.value))
            manifest = {key: entry for key, entry in merged.items() if entry is not None}
            self.change(id=step, manifest=manifest, steps=lambda: steps)
        return outcome
