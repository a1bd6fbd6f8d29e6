"""Running the committed cells of a path on other files, into a new session."""

from typing import Any

from stepwell.cells.calls import CellCapabilities
from stepwell.cells.transfer import load
from stepwell.events import Assigned, CellFinished, CellStarted, InputAdded, new_id
from stepwell.log import CellRecord, View
from stepwell.session import input_loading, opening
from stepwell.session.arguments import Arguments, Attachments, Contents
from stepwell.session.replaying import Divergence, ReplayReport, lasting_cells
from stepwell.session.wiring import Runtime
from stepwell.util.aio import uninterrupted


async def rerun(original: Runtime, data: Any) -> ReplayReport:
    view = View(original.view.path)
    replacements = input_loading.named_sources(data, view.namespace.inputs)
    passed = Arguments(Attachments(original.store), Contents(labels={"replay_of": original.journal.tree.session}))
    origin = opening.Origin(original.options, seed=view.seed)
    runtime = await opening.start(new_id(), passed, origin)
    report = ReplayReport(runtime.journal.tree.session)
    try:
        swaps: list[tuple[InputAdded, InputAdded]] = []
        lasting = lasting_cells(view.path)
        for event in view.path:
            if isinstance(event, InputAdded):
                swaps.append((event, await _add(runtime, event, replacements.get(event.name))))
            elif isinstance(event, Assigned):
                await runtime.executor.assign(event.values, event.scope, removed=event.removed, lazy=event.lazy)
            elif isinstance(event, CellFinished) and (event.commit or event.cell in lasting):
                await _run(runtime, view.history.cells[event.cell], swaps, report)
            if not report.ok:
                break  # Later cells would compute on stale values.
    finally:
        await uninterrupted(runtime.aclose())
    return report


async def _add(runtime: Runtime, added: InputAdded, source: input_loading.InputSource | None) -> InputAdded:
    if source is None:
        return await runtime.journal.commit(InputAdded(**dict(added) | {"id": new_id()}))
    return await input_loading.swap(runtime, added, source)


async def _run(
    runtime: Runtime, old: CellRecord, swaps: list[tuple[InputAdded, InputAdded]], report: ReplayReport
) -> None:
    code, author = old.started.code, old.started.author
    if author == "host":
        code = input_loading.code_after_swap(code, *swaps[-1])
    started = CellStarted(code=code, author="host" if author == "host" else "user", on_error=old.started.on_error)
    cell = await runtime.executor.run(started, CellCapabilities(recorded=old.calls, may_note=True))
    report.cells += 1
    if reused := sorted({call.call.name for call in cell.calls if call.reused and call.outcome == "ok"}):
        report.notices.append(f"Calls of {', '.join(reused)} got their recorded results, which may be out of date.")
    if cell.finished.answer:
        report.answers.append(load(cell.finished.answer, runtime.journal.chunks))
    error, before = cell.finished.output.error, old.finished.output.error
    if error and not (before and before.type == error.type):
        detail = f"{error.type}: {error.message}; later cells were not run"
        report.divergences.append(Divergence("error", detail, report.session, cell.checkpoint, code))
