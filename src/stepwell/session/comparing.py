"""How the variables at two checkpoints differ. Each is restored in a worker of its own, and nothing is logged."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from stepwell.cells.inputs import Inputs
from stepwell.cells.interpreter import Interpreter
from stepwell.cells.recovery import names_in
from stepwell.cells.scratch_chunks import scratch_chunks
from stepwell.cells.target_state import target_state_of
from stepwell.cells.transfer import decode, encode
from stepwell.errors import ConfigError, TransferError
from stepwell.log import View
from stepwell.schema.state import Variable
from stepwell.session.transcript import Transcript
from stepwell.session.wiring import Runtime
from stepwell.util.aio import uninterrupted
from stepwell.worker.operations import TargetState
from stepwell.worker.worker import RequestFailed
from stepwell_sandbox.wire.protocol import ExamineRequest

Restoring = tuple[Interpreter, TargetState]


@dataclass(frozen=True)
class VariableDifference:
    """`before` is `None` for a variable that was added, and `after` for one that was removed."""

    before: Variable | None
    after: Variable | None
    table: dict[str, Any] | None = None
    """If both are tables, the rows and columns that differ. docs/web.md lists the keys."""


async def compare(runtime: Runtime, before: Transcript, after: Transcript | None) -> dict[str, VariableDifference]:
    if any(not isinstance(side, Transcript) or side.store.id != runtime.store.id for side in (before, after or before)):
        raise ConfigError("compare takes transcripts from this session's store, such as s.transcript(checkpoint)")
    old, new = View(before.events), View(after.events if after else runtime.view.path)
    then, now = old.namespace.variables, new.namespace.variables
    found = {
        name: VariableDifference(then.get(name), now.get(name))
        for name in then | now
        if name not in then or name not in now
    }
    entries = {key: entry for key, entry in old.namespace.manifest.items() if entry != new.namespace.manifest.get(key)}
    if not (candidates := set(names_in(entries)) & then.keys() & now.keys()):
        return found
    async with _restoring(runtime, old) as (old_worker, old_state), _restoring(runtime, new) as (worker, state):
        unequal = set(await worker.differing(state, entries))
        # A value that cannot be pickled cannot be compared either. It differs if other cells made it.
        unequal.update(names_in({key: entry for key, entry in entries.items() if "steps" in entry.meta}))
        for name in sorted(candidates & unequal):
            table = None
            with contextlib.suppress(TransferError, RequestFailed):  # It is no table, or cannot leave its worker.
                if then[name].columns or "Series" in then[name].type:
                    request = encode(("compare", {"before": await old_worker.get(old_state, name)}), name)
                    table = decode(bytes((await worker.ask(state, ExamineRequest(name), request)).payload))
            found[name] = VariableDifference(then[name], now[name], table)
    return found


@contextlib.asynccontextmanager
async def _restoring(runtime: Runtime, view: View) -> AsyncIterator[Restoring]:
    options = runtime.options
    with scratch_chunks(runtime.store.chunks) as chunks, contextlib.closing(Inputs(runtime.store.id, chunks)) as inputs:
        for added in view.namespace.inputs.values():
            await asyncio.to_thread(inputs.find, added)
        worker = Interpreter(limits=options.limits, sandbox=options.sandbox, chunks=chunks, seed=view.seed)
        try:
            yield worker, target_state_of(view, chunks, inputs.paths(view.namespace.inputs), runtime.executor.libraries)
        finally:
            await uninterrupted(worker.aclose())
