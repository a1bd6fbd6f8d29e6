"""`run` and `rescore`."""

import asyncio
import contextlib
import os
import platform
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, TypedDict, Unpack

from pydantic import ValidationError

import stepwell
from stepwell import ConfigError, Limits, ModelSettings, Sandbox, SessionBusy, Store, open_store
from stepwell.bench import cluster
from stepwell.bench.attempt import work_on
from stepwell.bench.cost_cap import CostCap
from stepwell.bench.progress import progress_display
from stepwell.bench.reports import Report, report_of
from stepwell.bench.run_records import RUNS, Attempt, Previews, Prompt, Run, Setup, StrPath, find_run
from stepwell.bench.scheduler import Scheduler, each, scored
from stepwell.bench.suites import NAMES, open_suite, scorers
from stepwell.bench.suites.scorers import Scorer
from stepwell.bench.suites.suite import Suite, digest
from stepwell.events import ModeName
from stepwell.models import Model, resolve_model

_LIBRARIES = ("pandas", "numpy", "scipy", "scikit-learn", "statsmodels", "duckdb")


class SessionOptions(TypedDict, total=False):
    mode: ModeName | None
    previews: Previews | None
    limits: Limits | None
    settings: ModelSettings | None
    sandbox: Sandbox | None
    instructions: str | None
    prompt: Prompt | None
    attempts: int | None


def run(
    suite: StrPath,
    *,
    path: StrPath | None = None,
    model: str | Model | None = None,
    store: StrPath | Store | None = None,
    limit: int | None = None,
    seed: int | None = None,
    repeats: int = 1,
    size: int | None = None,
    scorer: str | Scorer | None = None,
    name: str = "",
    concurrency: int = 4,
    max_cost: float | None = None,
    retry_faults: bool = False,
    ray: str | None = None,
    progress: bool = False,
    on_attempt: Callable[[Attempt], object] | None = None,
    **options: Unpack[SessionOptions],
) -> Report:
    """Run a suite, or go on with the run that has the same tasks, repeats, model, options and name."""
    _check_numbers(max_cost, limit=limit, repeats=repeats, size=size, concurrency=concurrency)
    kind, source = _kind_and_path(os.fspath(suite), path)
    tasks = open_suite(kind, source, seed=seed, count=limit, size=size, scorer=scorer)
    chosen, opened = resolve_model(model), open_store(store)
    setup = _setup(chosen, options)
    ids = tasks.sample(limit, seed)
    _check_answers_unreadable(tasks, ids, setup, opened)
    inputs = {id: tasks.fingerprint(id) for id in ids}
    plan = Run(
        id=digest(kind, name, inputs, repeats, setup.model_dump(mode="json", exclude_defaults=True))[:12],
        name=name, suite=kind, path=source and str(source), seed=seed, size=size, scorer=scorers.name_of(scorer),
        tasks=tuple(ids), inputs=inputs, repeats=repeats, setup=setup, started=datetime.now(UTC), versions=_versions(),
    )  # fmt: skip
    with _claimed(opened, plan.id), cluster.connected(ray) if ray else contextlib.nullcontext():
        plan = _begin(plan, tasks, opened, concurrency)
        kept = [made for made in plan.attempts(opened) if not (retry_faults and made.outcome == "fault")]
        done = {(made.task, made.repeat) for made in kept}
        todo = [(id, repeat) for repeat in range(repeats) for id in ids if (id, repeat) not in done]
        with progress_display(plan, kept, on_attempt, visible=progress) as announce:
            work = cluster.work_remotely if ray else work_on
            runner = Scheduler(plan, tasks, chosen, opened, CostCap(max_cost), work, announce)
            _wait_for(runner.finish(todo, concurrency))
    return report_of(plan, opened, runner.stopped)


def rescore(
    run: str | None = None,
    *,
    store: StrPath | Store | None = None,
    path: StrPath | None = None,
    scorer: str | Scorer | None = None,
    concurrency: int = 4,
) -> Report:
    """Judge a run's recorded answers again, such as after mending a label. It calls no model."""
    _check_numbers(None, concurrency=concurrency)
    opened = open_store(store)
    plan = find_run(opened, run)
    if scorer is None and plan.scorer and plan.scorer not in scorers.BUILT_IN:
        raise ConfigError(f"Run {plan.id} was scored by {plan.scorer}; give that scorer again, or another.")
    scorer, source = scorer or plan.scorer, _kind_and_path(plan.suite, path or plan.path)[1]
    tasks = open_suite(plan.suite, source, seed=plan.seed, count=len(plan.tasks), size=plan.size, scorer=scorer)
    known = set(tasks.ids)
    for id in plan.tasks:
        if id not in known or plan.inputs.get(id) not in (None, tasks.fingerprint(id)):
            raise ConfigError(f"Task {id} is gone or has changed since run {plan.id}; give the path of its data.")
    plan = plan.model_copy(update={"scorer": scorers.name_of(scorer), "path": source and str(source)})
    with _claimed(opened, plan.id):
        _score_again(plan, tasks, opened, concurrency)
        plan.save(opened)
    return report_of(plan, opened)


def _check_numbers(max_cost: float | None, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, int) and count > 0):
            raise ConfigError(f"{name} must be a whole number above 0, not {count!r}.")
    if max_cost is not None and not (isinstance(max_cost, int | float) and max_cost > 0):
        raise ConfigError(f"max_cost must be a number of US dollars above 0, not {max_cost!r}.")


def _kind_and_path(suite: str, path: StrPath | None) -> tuple[str, Path | None]:
    if suite not in NAMES and suite.endswith((".jsonl", ".jsonl.gz")):
        suite, path = "jsonl", Path(path or "", os.path.expanduser(suite))
    return suite, None if path is None else Path(path).expanduser().resolve()


def _setup(model: Model, options: SessionOptions) -> Setup:
    for name in options.keys() - SessionOptions.__annotations__.keys():
        raise TypeError(f"unexpected argument {name!r}")
    try:
        setup = Setup.model_validate({"model": model.name} | {k: v for k, v in options.items() if v is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        raise ConfigError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    model.check(setup.settings)
    return setup


def _check_answers_unreadable(suite: Suite, ids: list[str], setup: Setup, store: Store) -> None:
    """Refuse inputs that expose the answers, or the store, which tells which earlier answers were right."""
    inputs = {path for id in ids for path in suite.paths(id)}
    if inputs and setup.mode == "tools":
        raise ConfigError('These tasks come with files, which mode="tools" cannot read; use "fenced" or "native".')
    secrets = [path.resolve() for path in (suite.answers, store.path) if path]
    for readable in (*inputs, *map(Path, (*setup.sandbox.read, *setup.sandbox.folders))):
        for secret in secrets:
            if secret.is_relative_to(readable.expanduser().resolve()):
                raise ConfigError(f"Cells could read answers in {secret} through {readable}; keep the two apart.")


def _versions() -> dict[str, str]:
    versions = {"stepwell": stepwell.__version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


@contextlib.contextmanager
def _claimed(store: Store, run: str) -> Iterator[None]:
    """Keep other processes out of a run. The claim ends with its process, so a kill leaves none behind."""
    try:
        claim = store.writer(f"bench-{run}")
    except SessionBusy:
        raise SessionBusy(f"Run {run} is already going on; wait for it, or give this one another name.") from None
    with contextlib.closing(claim):
        yield


def _begin(plan: Run, suite: Suite, store: Store, concurrency: int) -> Run:
    if record := store.records.get(RUNS, plan.id):
        old = Run.model_validate(record)
        versions = dict(old.versions)
        for name, version in plan.versions.items():
            versions[name] = ", ".join(dict.fromkeys([*versions.get(name, version).split(", "), version]))
        plan = plan.model_copy(update={"started": old.started, "versions": versions})
        if old.scorer != plan.scorer:
            _score_again(plan, suite, store, concurrency)
    plan.save(store)
    return plan


def _score_again(plan: Run, suite: Suite, store: Store, concurrency: int) -> None:
    async def score(old: Attempt) -> None:
        new = await scored(suite, old)
        if (new.outcome, new.reason) != (old.outcome, old.reason):
            await asyncio.to_thread(plan.keep, store, new)

    _wait_for(each(plan.attempts(store), score, concurrency))


def _wait_for(work: Coroutine[Any, Any, None]) -> None:
    """Run `work` on its own thread, so that this works in Jupyter too. Ctrl-C cancels it and waits for it."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def drive() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    with ThreadPoolExecutor(1, "stepwell bench") as pool:
        try:
            pool.submit(drive).result()
        except KeyboardInterrupt:
            with contextlib.suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(task.cancel)
            raise
    task.result()
