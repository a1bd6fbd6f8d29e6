"""Opening a session: a new one, an old one or a fork."""

import asyncio
import contextlib
import platform
import secrets
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

import stepwell
from stepwell.cells.bindings import Lazy
from stepwell.cells.calls import deliver_value
from stepwell.errors import ConfigError, NotFound, StoreError
from stepwell.events import (
    CallFinished,
    CellFinished,
    ContextReset,
    ModelFinished,
    Options,
    OptionsChanged,
    SessionStarted,
)
from stepwell.hooks import ToolResult
from stepwell.log.journal import Journal
from stepwell.log.tree import Tree
from stepwell.prompt import repair
from stepwell.prompt.render import paragraphs
from stepwell.schema.state import CellError, Output
from stepwell.session import input_loading
from stepwell.session.arguments import options_from, trusted_options
from stepwell.session.wiring import Runtime
from stepwell.store import Store, open_store
from stepwell.util.aio import uninterrupted
from stepwell.util.masking import Masker
from stepwell.util.text import digest
from stepwell.worker import warm_up

STARTING_ONLY = ("data", "files", "bindings", "variables", "messages", "labels")


@dataclass(frozen=True)
class Origin:
    """Where a session that is not the user's own first one comes from."""

    options: Options
    tree: Tree | None = None
    checkpoint: str | None = None
    spawned_by: str | None = None
    seed: int | None = None
    loaders: Mapping[str, Lazy] | None = None


async def start(session: str, passed: dict[str, Any], origin: Origin | None = None) -> Runtime:
    origin = origin or Origin(Options())
    options = options_from(origin.options, passed)
    messages = repair.repair(passed.get("messages", ()))
    if system := repair.system_text(passed.get("messages", ())):
        options = options.model_copy(update={"instructions": paragraphs(options.instructions, system)})
    sources = input_loading.sources(passed.get("data"), passed.get("files"))
    if options.mode == "tools" and (sources or passed.get("bindings") or passed.get("variables")):
        raise ConfigError('mode="tools" has no interpreter, so it takes no data, files, bindings or variables')
    store = await asyncio.to_thread(_open_store, passed, options.mode)
    tree = Tree(session, origin.tree.events.values() if origin.tree else ())
    seed = secrets.randbits(32) if origin.seed is None else origin.seed
    journal = Journal(store.writer(session), tree, Masker(), start=origin.checkpoint)
    async with _runtime(store, journal, options, passed, seed, new=True) as runtime:
        runtime.loaders.update(origin.loaders or {})
        await runtime.open_tools(keep_absent=origin.spawned_by is None)
        started = SessionStarted(
            options=runtime.options,
            store=store.id,
            seed=seed,
            versions={"stepwell": stepwell.__version__, "python": platform.python_version()},
            spawned_by=origin.spawned_by,
            labels=dict(passed.get("labels", {})),
        )
        await journal.commit(started)
        if messages:
            await journal.commit(ContextReset(cause="import", messages=tuple(messages)))
        await _wake(runtime, new=True)
        await input_loading.load(runtime, sources)
        await runtime.bindings.set(passed.get("variables", {}))
        await runtime.bindings.bind(passed.get("bindings", {}))
    return runtime


async def resume(prefix: str | None, passed: dict[str, Any]) -> Runtime:
    if "messages" in passed or "labels" in passed:
        raise ConfigError("messages= and labels= are for a new session; edit_messages() changes an old one's")
    sources = input_loading.sources(passed.get("data"), passed.get("files"))
    store = await asyncio.to_thread(_open_store, passed, passed.get("mode"))
    session = await asyncio.to_thread(store.find_session, prefix)
    writer = store.writer(session)
    try:
        journal = Journal(writer, Tree(session, await asyncio.to_thread(store.lineage, session)), Masker())
        options = options_from(logged_options(journal.tree, store), passed)
    except BaseException:
        writer.close()
        raise
    async with _runtime(store, journal, options, passed, journal.view.seed, new=False) as runtime:
        await runtime.open_tools(keep_absent=True)
        await _wake(runtime, new=False)
        await input_loading.load(runtime, input_loading.not_yet_loaded(runtime, sources))
        given = runtime.view.namespace.given
        seeds = {name: value for name, value in passed.get("variables", {}).items() if name not in given}
        await runtime.bindings.set_defaults(seeds)
        await runtime.bindings.bind_again(passed.get("bindings", {}))
    return runtime


async def fork(parent: Runtime, session: str, checkpoint: str | None) -> Runtime:
    """Reads the store rather than the parent's memory, so that it stands only on what is durable."""
    source = parent.journal.tree.session
    tree = Tree(source, await asyncio.to_thread(parent.store.lineage, source))
    target = checkpoint_in(tree, checkpoint) if checkpoint else _latest_checkpoint(tree)
    passed = {name: value for name, value in parent.passed.items() if name not in STARTING_ONLY}
    passed |= {"store": parent.store, "instructions": parent.options.instructions}
    origin = Origin(parent.options, tree, target, None, parent.view.seed, parent.loaders)
    runtime = await start(session, passed, origin)
    runtime.hide(parent.keys)
    runtime.expectations.update(parent.expectations)
    return runtime


def logged_options(tree: Tree, store: Store) -> Options:
    """The session's latest options, on whichever branch they were set."""
    events = (event for event in reversed(tree.events.values()) if event.session == tree.session)
    return trusted_options(next(e for e in events if isinstance(e, SessionStarted | OptionsChanged)), store)


def checkpoint_in(tree: Tree, prefix: str) -> str:
    if not isinstance(prefix, str):
        raise ConfigError(f"a checkpoint is an id, such as cell.checkpoint, not {type(prefix).__name__}")
    target = tree.find(prefix)
    if tree.open_cell(target):
        raise NotFound(f"{prefix} lies inside a cell, so it is no checkpoint; take the one before or after")
    return target


def _open_store(passed: dict[str, Any], mode: str | None) -> Store:
    if mode != "tools":
        warm_up()
    return open_store(passed.get("store"))


def _latest_checkpoint(tree: Tree) -> str | None:
    cell = tree.open_cell(tree.head)
    return cell.parent if cell else tree.head


@contextlib.asynccontextmanager
async def _runtime(
    store: Store, journal: Journal, options: Options, passed: dict[str, Any], seed: int, *, new: bool
) -> AsyncIterator[Runtime]:
    """If opening fails, nothing stays open, and a new session leaves no trace."""
    runtime = None
    try:
        runtime = Runtime(store, journal, options, passed, seed)
        yield runtime
    except BaseException:
        if runtime:
            await uninterrupted(runtime.aclose())
        else:
            journal.writer.close()
        if new and journal.tree.length:
            with contextlib.suppress(NotFound, StoreError):
                await asyncio.to_thread(store.remove, journal.tree.session)
        raise


async def _wake(runtime: Runtime, *, new: bool) -> None:
    await close_open_effects(runtime.journal)
    for notice in await runtime.knowledge.open(new=new):
        await runtime.notebook.notice(notice)
    runtime.notebook.libraries = runtime.knowledge.libraries
    if runtime.options.tools != runtime.view.options.tools:
        await runtime.log_options()
    if runtime.options.mode != "tools":
        await runtime.notebook.checkout()


async def close_open_effects(journal: Journal) -> None:
    """Settle what was under way when the host died or the store failed. No tool runs a second time."""
    history = journal.view.history
    for request in list(history.open_requests.values()):
        error = "the session was interrupted before the reply was complete"
        await journal.commit(
            ModelFinished(request=request.id, model=request.model, purpose=request.purpose, error=error)
        )
    for started in list(history.open_calls.values()):
        text = (
            f"The session was interrupted while {started.call.name} ran, so its outcome is unknown. "
            "It was not run again; check whether it had its effect."
        )
        event = CallFinished(
            call=started.call, key=started.key, cell=started.cell, outcome="unknown", digest=digest(text)
        )
        await journal.commit(deliver_value(journal, event, ToolResult(text, "unknown")))
    if cell := history.open_cell:
        output = Output(error=CellError(type="Interrupted", message="the session stopped while this cell ran"))
        await journal.commit(CellFinished(cell=cell.started.id, output=output, suspended=bool(cell.started.call)))
