"""Limits on memory, files and threads. They apply with every backend, and with none."""

import contextlib
import functools
import os
import resource
import sys
import threading

from stepwell_sandbox.confine.grants import Grants

_MB = 1 << 20
OPEN_FILES = 4096
_LARGEST_POOL = 8
# Half a dozen libraries keep a pool each, and every thread reserves a stack and buffers.
_MB_PER_POOL_THREAD = 512
_THREADS_PER_POOL_THREAD = 16
_POOL_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_MAX_THREADS",
    "NUMBA_NUM_THREADS",
    "ARROW_IO_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "SLURM_CPUS_ON_NODE",  # The only variable from which DuckDB takes its thread count.
)
# RLIMIT_NPROC counts all of a user's threads, so it has to leave room for their other programs to grow.
_ROOM_FOR_OTHER_THREADS = 4096


def apply(grants: Grants) -> dict[str, str]:
    """Set the limits, and say what they came to."""
    _lower(resource.RLIMIT_CORE, 0)
    file_bytes = _lower(resource.RLIMIT_FSIZE, grants.file_mb * _MB)
    return {
        "memory": _limit_memory(grants.memory_mb),
        "file size": f"{file_bytes // _MB} MB",
        "threads": f"{_limit_threads(grants.threads)}; {_size_pools(grants)} in each library's pool",
    }


def limit_open_files() -> None:
    """Comes after Landlock, which keeps its own descriptors above this limit."""
    _lower(resource.RLIMIT_NOFILE, OPEN_FILES)


def _lower(kind: int, limit: int) -> int:
    _, hard = resource.getrlimit(kind)
    limit = min(limit, sys.maxsize if hard == resource.RLIM_INFINITY else hard)
    resource.setrlimit(kind, (limit, limit))
    return limit


def _limit_memory(megabytes: int) -> str:
    if sys.platform != "linux":
        return "not limited"
    # Should the machine run out of memory all the same, the worker goes before its host.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
        score.write(b"1000")
    os.environ["SLURM_MEM_PER_NODE"] = str(megabytes // 2)  # DuckDB then spills to disk in time.
    return f"{_lower(resource.RLIMIT_DATA, megabytes * _MB) // _MB} MB"


def _size_pools(grants: Grants) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    affordable = min(grants.memory_mb // _MB_PER_POOL_THREAD, grants.threads // _THREADS_PER_POOL_THREAD)
    size = max(1, min(cores, affordable, _LARGEST_POOL))
    os.environ.update(dict.fromkeys(_POOL_VARIABLES, str(size)))
    return size


def _limit_threads(limit: int) -> str:
    """Count Python's threads. The kernel, as a backstop, can count only all of a user's, and not root's."""
    start = threading.Thread.start

    @functools.wraps(start)
    def start_within_limit(self: threading.Thread) -> None:
        if threading.active_count() > limit:
            raise RuntimeError(f"too many threads: Limits(threads={limit}); use a smaller ThreadPoolExecutor")
        start(self)

    threading.Thread.start = start_within_limit  # type: ignore[method-assign]
    if sys.platform != "linux" or os.getuid() == 0:
        return f"{limit} from Python"
    with open("/proc/loadavg", "rb") as load:
        on_this_machine = int(load.read().split()[3].partition(b"/")[2])
    backstop = _lower(resource.RLIMIT_NPROC, on_this_machine + limit + _ROOM_FOR_OTHER_THREADS)
    return f"{limit} from Python, {backstop} for the whole user"
