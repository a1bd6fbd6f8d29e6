"""Running jobs on a Ray cluster. The nodes share no disk with the caller, and never see an expected answer."""

import asyncio
import contextlib
import logging
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import stepwell
from stepwell import ConfigError, StepwellError, Store, open_store
from stepwell.bench.attempt import AttemptEnding, AttemptJob, explain, work_on
from stepwell.bench.cost_cap import CostCap
from stepwell.bench.suites.suite import Task, files_in
from stepwell.models import Model
from stepwell.util.extras import install_command


@dataclass(frozen=True)
class _NodeRequest:
    job: AttemptJob
    contents: dict[Path, dict[str, bytes]]
    """The files below each of the task's paths."""
    session: bytes | None
    cost_cap: CostCap
    version: str


@dataclass(frozen=True)
class _NodeResponse:
    ending: AttemptEnding
    session: bytes | None
    spent: float
    unpriced: bool


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    try:
        import ray
    except ImportError:
        raise ConfigError(f"Ray is not installed; run {install_command('ray')}") from None
    if ray.is_initialized():
        yield
        return
    try:
        _check_address(address)
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise ConfigError(f"Cannot join the Ray cluster at {address} ({explain(error)}); check it is up.") from error
    try:
        yield
    finally:
        ray.shutdown()


def _check_address(address: str) -> None:
    """Connect once: Ray would retry a dead address for minutes, and starts a cluster for some words."""
    if address != "auto":
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("an address is HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()


async def work_remotely(job: AttemptJob, model: Model, store: Store, cost_cap: CostCap) -> AttemptEnding:
    """Run `work_on` on a node. If the node is lost, Ray starts the job again on another."""
    import ray

    request = await asyncio.to_thread(_request_for, job, store, replace(cost_cap))
    # The model, with its key, is an argument of its own. So it stays in the task's message, while Ray may spill
    # a large request to disk, and writes a runtime environment into its logs.
    remote = ray.remote(_on_node).options(num_cpus=1, max_retries=3, scheduling_strategy="SPREAD")
    try:
        pending = remote.remote(request, model)
    except TypeError:
        raise ConfigError(f"The model {model.name} cannot be pickled for the nodes; give it by name.") from None
    try:
        response: _NodeResponse | StepwellError = await pending
    except asyncio.CancelledError:
        ray.cancel(pending)
        raise
    except ray.exceptions.RayError as error:
        return AttemptEnding(job.attempt(outcome="fault", reason=explain(getattr(error, "cause", error), model)))
    if isinstance(response, StepwellError):
        raise response
    cost_cap.spent += response.spent
    cost_cap.unpriced |= response.unpriced
    await asyncio.to_thread(_merge, store, response.session)
    return response.ending


def _request_for(job: AttemptJob, store: Store, cost_cap: CostCap) -> _NodeRequest:
    paths = (*job.task.data.values(), *job.task.files)
    contents = {path: {name: file.read_bytes() for name, file in files_in(path).items()} for path in paths}
    return _NodeRequest(job, contents, _pack(store, job.earlier), cost_cap, stepwell.__version__)


def _on_node(request: _NodeRequest, model: Model) -> _NodeResponse | StepwellError:
    if request.version != stepwell.__version__:
        return ConfigError(f"A node has stepwell {stepwell.__version__}; install {request.version} on every node.")
    cost_cap, before = request.cost_cap, request.cost_cap.spent
    with tempfile.TemporaryDirectory(prefix="stepwell-task-") as scratch:
        store = open_store(Path(scratch, "store"))
        _merge(store, request.session)
        job = replace(request.job, task=_write_inputs(request, Path(scratch, "inputs")))
        try:
            ending = asyncio.run(work_on(job, model, store, cost_cap))
        except StepwellError as error:
            return error
        return _NodeResponse(ending, _pack(store, ending.attempt.session), cost_cap.spent - before, cost_cap.unpriced)


def _write_inputs(request: _NodeRequest, folder: Path) -> Task:
    moved: dict[Path, Path] = {}
    for place, (path, files) in enumerate(request.contents.items()):
        home = folder / str(place)
        moved[path] = home / path.name
        if not files:
            moved[path].mkdir(parents=True)
        for name, content in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(content)
    task = request.job.task
    data = {name: moved[path] for name, path in task.data.items()}
    return replace(task, data=data, files=tuple(moved[path] for path in task.files))


def _pack(store: Store, session: str | None) -> bytes | None:
    if session is None:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        return store.pack(session, Path(scratch, "session")).read_bytes()


def _merge(store: Store, packed: bytes | None) -> None:
    if packed:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "session").write_bytes(packed)
            store.merge(Path(scratch, "session"))
