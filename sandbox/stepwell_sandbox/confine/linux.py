"""Calls into the Linux kernel that the standard library lacks."""

import ctypes
import functools
import os
import struct
import sys

from stepwell_sandbox.confine.grants import ConfineError
from stepwell_sandbox.confine.syscalls import ARCHITECTURES, numbers

PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522


def machine() -> str:
    name = os.uname().machine
    if sys.platform != "linux" or name not in ARCHITECTURES or sys.maxsize < 2**32:
        raise ConfineError(f"this confinement needs a 64-bit Python on Linux for {' or '.join(ARCHITECTURES)}")
    return name


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.syscall.restype = ctypes.c_long
    return libc


def call(name: str, *arguments: int | bytes) -> int:
    """Make a system call. Bytes are passed by address, and arguments left out are zero."""
    padded = (numbers(machine())[name], *arguments, *[0] * (6 - len(arguments)))
    result: int = _libc().syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in padded))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def drop_privileges() -> None:
    """Give up every capability, and every way to gain one."""
    machine()
    # Capabilities, Landlock and seccomp bind the calling thread and its descendants only.
    if len(os.listdir("/proc/self/task")) > 1:
        raise ConfineError("a thread was started before confinement; look for a .pth file that starts one")
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1)
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    own_page_map()  # Any earlier, it would show root physical addresses; any later, only root could open it.
    forbid_core_dumps()


@functools.cache
def own_page_map() -> int | None:
    """A descriptor of /proc/self/pagemap, if the system has that."""
    try:
        return os.open("/proc/self/pagemap", os.O_RDONLY)
    except OSError:
        return None


def forbid_core_dumps() -> None:
    # A core handler such as systemd's is given the dump whatever RLIMIT_CORE says.
    call("prctl", _PR_SET_DUMPABLE, 0)
