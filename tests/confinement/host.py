"""A host of its own, which aims real cells at an arena with each backend named, and reports as JSON."""

import asyncio
import contextlib
import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path

from confinement.attempts import SECRET, Arena
from stepwell.cells.interpreter import Interpreter
from stepwell.schema.settings import Limits, Sandbox
from stepwell.worker.operations import TargetState

ORDINARY_WORK = """
import json, os, resource, shutil
shutil.copy2(json.__file__, "copied")
print(json.dumps({"environment": dict(os.environ), "thread limit": resource.getrlimit(resource.RLIMIT_NPROC)}))
"""


class Chunks(dict):
    def put(self, data):
        key = hashlib.sha256(data).hexdigest()
        self[key] = bytes(data)
        return key


@contextlib.asynccontextmanager
async def cells(backend, *, read=(), **limits):
    """An interpreter without the language policy, and a function that runs a cell and gives its output."""
    sandbox = Sandbox(policy=False, confinement=backend, read=read)
    interpreter = Interpreter(limits=Limits(**limits), sandbox=sandbox, chunks=Chunks(), seed=0)

    async def run(code):
        return (await interpreter.run(TargetState(), os.urandom(8).hex(), code, None)).output

    try:
        yield interpreter, run
    finally:
        await interpreter.aclose()


async def report(backend):
    with tempfile.TemporaryDirectory() as root, Arena(Path(root)) as arena, contextlib.chdir(arena.host_folder):
        async with cells(backend, read=(str(arena.granted),)) as (_, run):
            seen, managed = await run(ORDINARY_WORK), await run(arena.program())
        assert not (seen.error or managed.error), (seen, managed)
        return {**json.loads(seen.stdout), "managed": json.loads(managed.stdout), "traces": arena.traces()}


async def main(backends):
    assert SECRET in os.environ.values()
    print(json.dumps({"uid": os.getuid(), **{backend: await report(backend) for backend in backends}}))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
