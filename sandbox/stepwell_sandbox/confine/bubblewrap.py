"""Runs a worker under bubblewrap, and stands in for it, so that the host has one process to signal.

    python -m stepwell_sandbox.confine.bubblewrap BWRAP [rPATH | wPATH]... -- PYTHON ARGUMENT...

It runs in the worker's environment, and so finds the same Python installation that the worker will.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from typing import NoReturn

from stepwell_sandbox.confine import linux, paths

_DEVICES = ("/dev/null", "/dev/random", "/dev/urandom")
_PRIVATE_PROC_FILES = ("/proc/cmdline", "/proc/keys")
_MOST_LINKS = 40


def options(python: str, read: Iterable[str], write: Iterable[str]) -> Iterator[str]:
    """An empty root with the grants mounted at their own paths, in namespaces of its own."""
    yield from ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
    yield from _mounts([*_start_up_files(python), *paths.runtime(), *read], list(write))
    for device in _DEVICES:
        yield from ("--dev-bind", device, device)
    # Process 1 is bubblewrap's own, which no seccomp filter binds.
    yield from ("--proc", "/proc", "--tmpfs", "/proc/1", "--remount-ro", "/proc/1")
    for path in filter(os.path.exists, _PRIVATE_PROC_FILES):
        yield from ("--ro-bind", "/dev/null", path)
    yield from ("--remount-ro", "/proc", "--remount-ro", "/")


def _start_up_files(python: str) -> list[str]:
    """What a worker that confines itself has finished reading by then."""
    return [
        python,
        os.path.join(sys.prefix, "pyvenv.cfg"),
        *paths.mapped_files(),
        "/lib64/ld-linux-x86-64.so.2",
        "/lib/ld-linux-aarch64.so.1",
        # The loader's cache names system libraries by way of these links.
        *(path.removeprefix("/usr") for path in paths.libc_folder()),
        "/etc/alternatives",
    ]


def _mounts(read: list[str], write: list[str]) -> Iterator[str]:
    links: dict[str, str] = {}
    writable = {_resolve(path, links) for path in write}
    readable = {_resolve(path, links) for path in read if os.path.exists(path) and path not in _DEVICES}
    mounted = readable | writable
    for link, target in links.items():
        if not _within(link, mounted):
            yield from ("--symlink", target, link)
    for path in sorted(mounted):
        if path in writable:
            yield from ("--bind", path, path)
        elif not _within(path, mounted):
            yield from ("--ro-bind", path, path)


def _resolve(path: str, links: dict[str, str], depth: int = 0) -> str:
    """The real path. The links on the way to it are noted, since the sandbox needs them too."""
    real = "/"
    for name in path.split("/"):
        step = os.path.normpath(os.path.join(real, name))
        if os.path.islink(step) and depth < _MOST_LINKS:
            links[step] = os.readlink(step)
            step = _resolve(os.path.join(real, links[step]), links, depth + 1)
        real = step
    return real


def _within(path: str, folders: set[str]) -> bool:
    parent = os.path.dirname(path)
    return parent != path and (parent in folders or _within(parent, folders))


def _die_with(parent: int) -> None:
    linux.call("prctl", linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _stand_in(command: list[str]) -> NoReturn:
    # SIGINT goes to the whole group, where only the worker sets a handler.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    this = os.getpid()
    child = os.fork()
    if child == 0:
        _die_with(this)
        os.setsid()
        os.execv(command[0], command)
    signal.signal(signal.SIGINT, lambda *_: _interrupt(child))
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _end_like(128 - status if status > 128 else status)


def _interrupt(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGINT)


def _end_like(status: int) -> NoReturn:
    """End as the worker did. A negative status is a signal, which the host reports by name."""
    if -status in signal.valid_signals():
        linux.forbid_core_dumps()
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status % 256)


def main(program: str, *rest: str) -> NoReturn:
    _die_with(os.getppid())
    grants, argv = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    read, write = ([grant[1:] for grant in grants if grant[0] == kind] for kind in "rw")
    _stand_in([program, *options(argv[0], read, write), "--", *argv])


if __name__ == "__main__":
    main(*sys.argv[1:])
