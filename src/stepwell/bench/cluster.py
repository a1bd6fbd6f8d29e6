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


@dataclass(frozen=True)
class _Parcel:
    job: AttemptJob
    contents: dict[Path, dict[str, bytes]]
    """The files below each of the task's paths."""
    session: bytes | None
    budget: CostCap
    version: str


@dataclass(frozen=True)
class _Receipt:
    ending: AttemptEnding
    session: bytes | None
    spent: float
    unpriced: bool


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    try:
        import ray
    except ImportError:
        raise ConfigError('Ray is not installed; in stepwell\'s checkout, run pip install ".[ray]".') from None
    if ray.is_initialized():
        yield
        return
    try:
        _knock(address)
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise ConfigError(f"Cannot join the Ray cluster at {address} ({explain(error)}); check it is up.") from error
    try:
        yield
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray itself would try a dead address for minutes, and takes some words as an order to start a cluster."""
    if address != "auto":
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("an address is HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()


async def work_remotely(job: AttemptJob, model: Model, store: Store, budget: CostCap) -> AttemptEnding:
    """`work_on`, on some node. If the node is lost, Ray starts the job again on another."""
    import ray

    parcel = await asyncio.to_thread(_wrap, job, store, replace(budget))
    # The model, with its key, is an argument of its own. So it stays in the task's message, while Ray may spill
    # a large parcel to disk, and writes a runtime environment into its logs.
    remote = ray.remote(_on_node).options(num_cpus=1, max_retries=3, scheduling_strategy="SPREAD")
    try:
        pending = remote.remote(parcel, model)
    except TypeError:
        raise ConfigError(f"The model {model.name} cannot be pickled for the nodes; give it by name.") from None
    try:
        receipt: _Receipt | StepwellError = await pending
    except asyncio.CancelledError:
        ray.cancel(pending)
        raise
    except ray.exceptions.RayError as error:
        return AttemptEnding(job.attempt(outcome="fault", reason=explain(getattr(error, "cause", error), model)))
    if isinstance(receipt, StepwellError):
        raise receipt
    budget.spent += receipt.spent
    budget.unpriced |= receipt.unpriced
    await asyncio.to_thread(_merge, store, receipt.session)
    return receipt.ending


def _wrap(job: AttemptJob, store: Store, budget: CostCap) -> _Parcel:
    paths = (*job.task.data.values(), *job.task.files)
    contents = {path: {name: file.read_bytes() for name, file in files_in(path).items()} for path in paths}
    return _Parcel(job, contents, _pack(store, job.earlier), budget, stepwell.__version__)


def _on_node(parcel: _Parcel, model: Model) -> _Receipt | StepwellError:
    if parcel.version != stepwell.__version__:
        return ConfigError(f"A node has stepwell {stepwell.__version__}; install {parcel.version} on every node.")
    budget, before = parcel.budget, parcel.budget.spent
    with tempfile.TemporaryDirectory(prefix="stepwell-task-") as scratch:
        store = open_store(Path(scratch, "store"))
        _merge(store, parcel.session)
        job = replace(parcel.job, task=_unwrap(parcel, Path(scratch, "inputs")))
        try:
            ending = asyncio.run(work_on(job, model, store, budget))
        except StepwellError as error:
            return error
        return _Receipt(ending, _pack(store, ending.attempt.session), budget.spent - before, budget.unpriced)


def _unwrap(parcel: _Parcel, folder: Path) -> Task:
    moved: dict[Path, Path] = {}
    for place, (path, files) in enumerate(parcel.contents.items()):
        home = folder / str(place)
        moved[path] = home / path.name
        if not files:
            moved[path].mkdir(parents=True)
        for name, content in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_bytes(content)
    task = parcel.job.task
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
