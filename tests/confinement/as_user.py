"""Run by root: runs a command as an unprivileged user who can reach this Python and this checkout.

They may lie in a folder that is closed to others, such as root's home. In a mount namespace of this
process's own, that folder is covered by an empty one, and what is needed is mounted back into it.
"""

import ctypes
import os
import stat
import sys
from pathlib import Path

NOBODY = 65534
CANNOT = 77
CLONE_NEWNS, MS_BIND, MS_REC, MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result != 0:
        print(f"root may not mount here: {os.strerror(ctypes.get_errno())}", file=sys.stderr)
        sys.exit(CANNOT)


def mount(source, target, kind, flags):
    checked(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None))


def closed_above(path):
    return next((p for p in reversed(path.parents) if not p.stat().st_mode & stat.S_IXOTH), None)


def expose(paths):
    hidden = {path: closed for path in sorted(paths) if (closed := closed_above(path))}
    if not hidden:
        return
    checked(libc.unshare(CLONE_NEWNS))
    mount("none", "/", None, MS_REC | MS_PRIVATE)
    handles = {path: os.open(path, os.O_PATH) for path in hidden}
    for closed in set(hidden.values()):
        mount("tmpfs", closed, b"tmpfs", 0)
    for path, handle in handles.items():
        path.mkdir(parents=True, exist_ok=True)
        mount(f"/proc/self/fd/{handle}", path, None, MS_BIND | MS_REC)


if __name__ == "__main__":
    os.umask(0o022)
    expose({Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), Path(__file__).resolve().parents[2]})
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.execv(sys.argv[1], sys.argv[1:])
