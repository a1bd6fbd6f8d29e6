"""Keep `shutil.copy` and its like working, although seccomp refuses to change any file's mode or times.

Landlock does not govern those calls and seccomp cannot see a path, so they are refused everywhere. In the
writable folders Python then acts as on a file system that keeps neither. This is no part of the boundary.
"""

import functools
import os
import posix
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from stepwell_sandbox.confine import paths


def tolerate_changes(folders: Iterable[str]) -> None:
    roots = paths.as_folders(folders)
    for name in ("chmod", "fchmod", "utime"):
        original = getattr(os, name)
        tolerant = _tolerant(original, roots)
        # Pickle looks such a function up in `posix`.
        setattr(posix, name, tolerant)
        setattr(os, name, tolerant)
        for supporting in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if original in supporting:
                supporting.add(tolerant)


def _tolerant(change: Callable[..., None], roots: tuple[str, ...]) -> Callable[..., None]:
    @functools.wraps(change)
    def tolerant(path: Any, *args: Any, **options: Any) -> None:
        try:
            change(path, *args, **options)
        except PermissionError:
            target = _locate(path, options.get("dir_fd"), options.get("follow_symlinks", True))
            if not os.path.join(target, "").startswith(roots):
                raise
            if sys._getframe(1).f_globals.get("__name__") == "__main__":
                warnings.warn(f"os.{change.__name__} has no effect in the sandbox", RuntimeWarning, stacklevel=2)

    return tolerant


def _locate(path: Any, dir_fd: int | None, follow: bool) -> str:
    """The real path of the file. A missing one raises as usual, which `Path.touch` relies on."""
    if isinstance(path, int):
        return os.readlink(f"/proc/self/fd/{path}")
    descriptor = os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW), dir_fd=dir_fd)
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)
