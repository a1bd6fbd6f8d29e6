"""Running the committed cells of a path on other files, into a new session."""

from collections.abc import Mapping
from typing import Any

from stepwell.cells.calls import CellCapabilities
from stepwell.cells.transfer import load
from stepwell.errors import ConfigError
from stepwell.events import Assigned, CellFinished, CellStarted, InputAdded, new_id
from stepwell.log import CellRecord, View
from stepwell.session import input_loading, opening
from stepwell.session.arguments import Arguments, Attachments, Contents, listed
from stepwell.session.input_loading import InputFile
from stepwell.session.replaying import Divergence, ReplayReport, lasting_cells
from stepwell.session.wiring import Runtime
from stepwell.util.aio import uninterrupted


async def rerun(original: Runtime, data: Any) -> ReplayReport:
    view = View(original.view.path)
    replacements = _matched(view.namespace.inputs, data)
    passed = Arguments(Attachments(original.store), Contents(labels={"replay_of": original.journal.tree.session}))
    origin = opening.Origin(original.options, seed=view.seed)
    runtime = await opening.start(new_id(), passed, origin)
    report = ReplayReport(runtime.journal.tree.session)
    try:
        renamed: dict[str, str] = {}
        lasting = lasting_cells(view.path)
        for event in view.path:
            if isinstance(event, InputAdded):
                renamed[event.name] = await _add(runtime, event, replacements.get(event.name))
            elif isinstance(event, Assigned):
                await runtime.executor.assign(event.values, event.scope, removed=event.removed, lazy=event.lazy)
            elif isinstance(event, CellFinished) and (event.commit or event.cell in lasting):
                await _run(runtime, view.history.cells[event.cell], renamed, report)
            if not report.ok:
                break  # Later cells would compute on stale values.
    finally:
        await uninterrupted(runtime.aclose())
    return report


def _matched(inputs: Mapping[str, InputAdded], data: Any) -> dict[str, InputFile]:
    """Each new file by the name of the input that it replaces."""
    known = {name: name for name in inputs} | {added.variable: name for name, added in inputs.items() if added.variable}
    if isinstance(data, Mapping):
        pairs = [(key, input_loading.table(path)) for key, path in data.items()]
    else:
        new = [input_loading.table(path) for path in listed(data)]
        tables = [name for name, added in inputs.items() if added.variable] or list(inputs)
        by_position = len(new) == len(tables) and not any(source.name in inputs for source in new)
        pairs = [(tables[at] if by_position else source.name, source) for at, source in enumerate(new)]
    for key, _ in pairs:
        if key not in known:
            choices = ", ".join(added.variable or name for name, added in inputs.items()) or "it has no inputs"
            raise ConfigError(f"{key} matches no input of the session; name the one that it replaces ({choices})")
    return {known[key]: source for key, source in pairs}


async def _add(runtime: Runtime, added: InputAdded, source: InputFile | None) -> str:
    """The new file goes under the old name, which cells may use, unless that would hide its format."""
    if source is None:
        await runtime.journal.commit(InputAdded(**dict(added) | {"id": new_id()}))
        return added.name
    same_format = source.name.lower().split(".")[-1] == added.name.lower().split(".")[-1]
    name = added.name if same_format or not added.variable else source.name
    await input_loading.add(runtime, name, source.path, added.variable)
    return name


async def _run(runtime: Runtime, old: CellRecord, renamed: Mapping[str, str], report: ReplayReport) -> None:
    code, author = old.started.code, old.started.author
    if author == "host":
        for name, new_name in renamed.items():
            code = code.replace(f"({input_loading.quoted(name)}", f"({input_loading.quoted(new_name)}")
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
