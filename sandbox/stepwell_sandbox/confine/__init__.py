"""The worker confines itself, for good, before it runs a cell. docs/security.md has the threat model."""

import os
import signal
import sys

from stepwell_sandbox.confine import check, landlock, limits, linux, metadata, packages, paths, seccomp
from stepwell_sandbox.confine.grants import ConfineError, Grants

__all__ = ["ConfineError", "Grants", "confine"]


def confine(grants: Grants, backend: str, canary: str) -> dict[str, str]:
    """Confine this process, prove it on `canary` (a file outside the grants), and say what is in force.

    The process must have one thread, and must not have loaded numpy, which sizes its pool on import.
    """
    if backend == "unconfined":
        limits.limit_open_files()
        return {"backend": backend, "files": "not confined", **limits.apply(grants)}
    if backend not in _BACKENDS:
        raise ConfineError(f"there is no confinement called {backend!r}; use one of {', '.join(_BACKENDS)}")
    try:
        # Under bubblewrap the canary is out of sight already.
        if backend != "bubblewrap":
            check.require_canary(canary)
        resources = limits.apply(grants)
        packages.answer_listings()
        in_force = _BACKENDS[backend](grants)
        limits.limit_open_files()
    except OSError as error:
        raise ConfineError(f"{backend} could not be applied: {error}") from error
    if escapes := check.escapes(canary, grants.read):
        raise ConfineError(f"{backend} does not hold: the worker could still {', '.join(escapes)}")
    if sys.platform == "linux":
        metadata.tolerate_changes(grants.write)
    return {"backend": backend, **in_force, **resources}


def _landlock(grants: Grants) -> dict[str, str]:
    linux.drop_privileges()
    abi = landlock.version()
    landlock.restrict(abi, read=(*paths.runtime(), *paths.OWN_PROC, *grants.read), write=(*grants.write, os.devnull))
    return {"files": f"Landlock ABI {abi}", **_filter_calls(truncate=abi >= landlock.TRUNCATE_ABI)}


def _bubblewrap(grants: Grants) -> dict[str, str]:
    linux.drop_privileges()
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # Inherited from bubblewrap, which must outlive it.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    return {"files": "bubblewrap mounts", **_filter_calls(truncate=True)}


def _filter_calls(*, truncate: bool) -> dict[str, str]:
    machine = linux.machine()
    seccomp.install(seccomp.program(machine, os.getpid(), truncate=truncate))
    return {"system calls": f"seccomp allow-list for {machine}", "privileges": "none"}


def _seatbelt(grants: Grants) -> dict[str, str]:
    from stepwell_sandbox.confine import seatbelt

    seatbelt.restrict(seatbelt.profile(read=(*paths.runtime(), *grants.read), write=grants.write))
    return {"files": "Seatbelt", "system calls": "Seatbelt, denied by default"}


_BACKENDS = {"landlock": _landlock, "bubblewrap": _bubblewrap, "seatbelt": _seatbelt}
