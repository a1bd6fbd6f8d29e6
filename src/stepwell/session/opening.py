"""Opening a session: a new one, an old one or a fork."""

import asyncio
import contextlib
import platform
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import stepwell
from stepwell.agent.parts import Supervision
from stepwell.cells.open_effects import close_open_effects
from stepwell.errors import ConfigError, NotFound, StoreError
from stepwell.events import ContextReset, Options, SessionStarted, new_id
from stepwell.log import View
from stepwell.log.journal import Journal
from stepwell.log.resuming import read_session
from stepwell.log.tree import Tree
from stepwell.prompt import repair
from stepwell.prompt.render import paragraphs
from stepwell.session import input_loading
from stepwell.session.arguments import Arguments, Attachments, Contents, options_from, trusted_options
from stepwell.session.wiring import Inherited, Runtime
from stepwell.store import Store, open_store
from stepwell.util.aio import uninterrupted
from stepwell.util.imports import import_large
from stepwell.util.masking import Masker
from stepwell.worker.process import warm_up


@dataclass(frozen=True)
class Origin:
    """Where a fork, a child or a replay on new data comes from."""

    options: Options
    inherited: Inherited = field(default_factory=Inherited)
    tree: Tree | None = None
    checkpoint: str | None = None
    spawned_by: str | None = None
    seed: int | None = None


async def start(session: str, arguments: Arguments, origin: Origin | None = None) -> Runtime:
    origin, contents = origin or Origin(Options()), arguments.contents
    options = options_from(origin.options, arguments.options)
    messages = repair.repair(contents.messages or ())
    if system := repair.system_text(contents.messages or ()):
        options = options.model_copy(update={"instructions": paragraphs(options.instructions, system)})
    sources = input_loading.sources(contents.data, contents.files)
    if not options.has_cells and (sources or contents.bindings or contents.variables):
        raise ConfigError('mode="tools" has no interpreter, so it takes no data, files, bindings or variables')
    store = await asyncio.to_thread(_open_store, arguments.attachments, options)
    tree = Tree(session, origin.tree.events.values() if origin.tree else ())
    seed = secrets.randbits(32) if origin.seed is None else origin.seed
    journal = Journal(store.writer(session), tree, Masker(), View(tree.path(origin.checkpoint)))
    wire = partial(Runtime, store, journal, options, seed, arguments.attachments, origin.inherited, _child)
    async with _opened(wire, store, journal, new=True) as runtime:
        await runtime.open_tools(keep_absent=origin.spawned_by is None)
        started = SessionStarted(
            options=runtime.options,
            store=store.id,
            seed=seed,
            versions={"stepwell": stepwell.__version__, "python": platform.python_version()},
            spawned_by=origin.spawned_by,
            labels=dict(contents.labels or {}),
        )
        await journal.commit(started)
        if messages:
            await journal.commit(ContextReset(cause="import", messages=tuple(messages)))
        await close_open_effects(journal)
        await runtime.start_worker(new=True)
        await input_loading.load(runtime, sources)
        await runtime.bindings.set(contents.variables)
        await runtime.bindings.bind(contents.bindings)
    return runtime


async def resume(prefix: str | None, arguments: Arguments) -> Runtime:
    contents = arguments.contents
    if contents.messages is not None or contents.labels is not None:
        raise ConfigError("messages= and labels= are for a new session; edit_messages() changes an old one's")
    sources = input_loading.sources(contents.data, contents.files)
    store = await asyncio.to_thread(_open_store, arguments.attachments, options_from(Options(), arguments.options))
    session = await asyncio.to_thread(store.find_session, prefix)
    writer = store.writer(session)
    try:
        tree, view = await asyncio.to_thread(lambda: read_session(store, session, writer.kept_present()))
        assert tree.totals.configured
        journal = Journal(writer, tree, Masker(), view)
        options = options_from(trusted_options(tree.totals.configured, store), arguments.options)
    except BaseException:
        writer.close()
        raise
    wire = partial(Runtime, store, journal, options, journal.view.seed, arguments.attachments, Inherited(), _child)
    async with _opened(wire, store, journal, new=False) as runtime:
        await runtime.open_tools(keep_absent=True)
        await close_open_effects(journal)
        sources = await input_loading.not_yet_loaded(runtime, sources)
        await runtime.start_worker(new=False)
        await input_loading.load(runtime, sources)
        given = runtime.view.namespace.given
        await runtime.bindings.set_defaults(
            {name: one for name, one in contents.variables.items() if name not in given}
        )
        await runtime.bindings.bind_again(contents.bindings)
    return runtime


async def fork(parent: Runtime, session: str, checkpoint: str | None) -> Runtime:
    """Reads the store rather than the parent's memory, so that it stands only on what is durable."""
    source = parent.journal.tree.session
    tree = Tree(source, await asyncio.to_thread(parent.store.lineage, source))
    target = checkpoint_in(tree, checkpoint) if checkpoint else _latest_checkpoint(tree)
    origin = Origin(parent.options, parent.inherited, tree, target, seed=parent.view.seed)
    return await start(session, Arguments(parent.attachments), origin)


@contextlib.asynccontextmanager
async def _child(
    parent: Runtime, supervision: Supervision, variables: Mapping[str, Any], tools: Iterable[str] | None
) -> AsyncIterator[Runtime]:
    agent, roles = parent.agent, parent.agent.models.roles()
    models = {"model": roles.main, "cheap_model": roles.cheap, "recovery_model": roles.recovery}
    shared = {
        role: model for role, model in models.items() if model and (role == "model" or getattr(parent.options, role))
    }
    own = {name: tool for name, tool in agent.tools.items() if tool not in agent.memory.tools}
    chosen = [tool for name, tool in own.items() if tools is None or name in tools]
    attachments = Attachments(parent.store, shared, chosen, clock=parent.attachments.clock)
    inherited = Inherited(parent.inherited.secrets, supervision=supervision)
    origin = Origin(parent.options, inherited, spawned_by=parent.journal.tree.session)
    child = await start(new_id(), Arguments(attachments, Contents(variables=variables), shared), origin)
    try:
        yield child
    finally:
        await uninterrupted(child.aclose())


def checkpoint_in(tree: Tree, prefix: str) -> str:
    if not isinstance(prefix, str):
        raise ConfigError(f"a checkpoint is an id, such as cell.checkpoint, not {type(prefix).__name__}")
    target = tree.find(prefix)
    if tree.open_cell(target):
        raise NotFound(f"{prefix} lies inside a cell, so it is no checkpoint; take the one before or after")
    return target


def _open_store(attachments: Attachments, options: Options) -> Store:
    if options.has_cells:
        warm_up()
    import_large("duckdb")
    return open_store(attachments.store)


def _latest_checkpoint(tree: Tree) -> str | None:
    cell = tree.open_cell(tree.head)
    return cell.parent if cell else tree.head


@contextlib.asynccontextmanager
async def _opened(wire: Callable[[], Runtime], store: Store, journal: Journal, *, new: bool) -> AsyncIterator[Runtime]:
    """If opening fails, nothing stays open, and a new session leaves no trace."""
    runtime = None
    try:
        runtime = wire()
        yield runtime
    except BaseException:
        if runtime:
            await uninterrupted(runtime.aclose())
        else:
            journal.writer.close()
        if new and journal.tree.totals.length:
            with contextlib.suppress(NotFound, StoreError):
                await asyncio.to_thread(store.remove, journal.tree.session)
        raise
