"""`edit`, and `replay` into a new session: where each of them starts, and what it may call."""

import contextlib
from typing import Any

from stepwell.errors import ConfigError, StoreError
from stepwell.events import CallFinished, CellFinished, CellStarted, LoggedEvent, Rewound, Titled, TurnStarted, new_id
from stepwell.log import View
from stepwell.session import input_loading, opening
from stepwell.session.arguments import Arguments, Attachments, Contents
from stepwell.session.replay.calls_again import CallPolicy
from stepwell.session.replay.replay_report import ReplayReport
from stepwell.session.replay.revising import Change
from stepwell.session.replay.turn_revising import TurnRevision
from stepwell.session.wiring import Runtime
from stepwell.util.aio import uninterrupted
from stepwell.util.text import printable


async def replay_anew(original: Runtime, data: Any, *, live: bool, ask: bool) -> ReplayReport:
    path, tree = list(original.view.path), original.journal.tree
    inputs = {} if data is None else input_loading.named_sources(data, original.view.namespace.inputs)
    attachments = original.attachments if live or ask else Attachments(original.store)
    arguments = Arguments(attachments, Contents(labels={"replay_of": tree.session}))
    runtime = await opening.start(
        new_id(), arguments, opening.Origin(original.options, original.inherited, seed=original.view.seed)
    )
    try:
        if original.agent.titled:
            runtime.agent.titled = True
            runtime.journal.note(Titled(title=tree.totals.title))
        databases = [name for name, source in inputs.items() if source.origin == "database"]
        calls = CallPolicy(new_tools=live, new_models=ask, live=live, new_databases=databases)
        calls.learn(path)
        revision = TurnRevision(runtime, calls, Change(inputs=inputs, live=live, ask=ask), path, 0)
        await revision.revise(path, original.agent.output_specs)
    finally:
        await uninterrupted(runtime.aclose())
    if calls.reused:
        names = ", ".join(sorted(calls.reused))
        revision.report.notices.append(f"Calls of {names} got their recorded results, which may be out of date.")
    return revision.report


async def edit(runtime: Runtime, checkpoint: str, text: str, *, ask: bool) -> ReplayReport:
    if not isinstance(text, str):
        raise ConfigError(f"edit takes the new code or question as text, not {type(text).__name__}")
    journal, path, left = runtime.journal, list(runtime.view.path), runtime.view.head or ""
    target = _edited(runtime.view, journal.tree.events[opening.checkpoint_in(journal.tree, checkpoint)])
    if isinstance(target, TurnStarted) and not text.strip():
        raise ConfigError("the question must be text that is not empty")
    at = next(at for at, event in enumerate(path) if event.id == target.id)
    if isinstance(target, CellStarted) and target.author == "model":
        at = max(at for at, event in enumerate(path[:at]) if isinstance(event, TurnStarted))
    calls = CallPolicy(new_tools=True, new_models=True)
    calls.learn(journal.tree.events.values())
    await journal.commit(Rewound(parent=path[at].parent, left=left))
    try:
        await runtime.log_options()
        revision = TurnRevision(runtime, calls, Change({target.id: printable(text)}, ask=ask), path, at)
        await revision.revise(path[at:], runtime.agent.output_specs)
        await runtime.executor.checkout()
    except BaseException:
        # Half an edit is of no use, so the session stays as it was.
        with contextlib.suppress(StoreError):
            await uninterrupted(journal.commit(Rewound(parent=left, left=runtime.view.head or "")))
        raise
    runtime.stopped_early = None
    revision.report.left = left
    return revision.report


def _edited(view: View, event: LoggedEvent) -> CellStarted | TurnStarted:
    """The cell that ended at this checkpoint, or the question that was asked there."""
    if not any(event.id == other.id for other in view.path):
        raise ConfigError(f"{event.id[:8]} is on another branch; rewind to the end of that branch, then edit")
    if isinstance(event, TurnStarted):
        return event
    if isinstance(event, CellFinished):
        return view.history.cells[event.cell].started
    cells = view.history.cells.values() if isinstance(event, CallFinished) else ()
    for cell in (cell for cell in cells if cell.checkpoint == event.id):
        return cell.started
    raise ConfigError(f"no cell ended at {event.id[:8]}, and no question was asked there; pass a cell's checkpoint")
