"""Seatbelt, the sandbox of macOS. One profile covers files, the network, processes and signals."""

import ctypes
import os
from collections.abc import Iterable

from stepwell_sandbox.confine.grants import ConfineError

# The sysctl names are listed because others, such as kern.procargs2, hold the environment of the host.
_BASE = """\
(version 1)
(deny default)
(deny process-info*)
(allow process-info* (target self))
(allow signal (target self))
(allow file-read-metadata)
(allow file-read* file-write-data (literal "/dev/null"))
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.version" "kern.hostname" "kern.argmax" "kern.maxfilesperproc" "kern.usrstack64"
               "sysctl.proc_translated" "vm.loadavg"))
"""


def profile(*, read: Iterable[str], write: Iterable[str]) -> str:
    readable = (f"(allow file-read* file-map-executable {_beneath(path)})\n" for path in read)
    writable = (f"(allow file-read* file-write* {_beneath(path)})\n" for path in write)
    return "".join((_BASE, *readable, *writable, "(deny file-write-setugid)\n"))


def _beneath(path: str) -> str:
    # Seatbelt matches resolved paths, and /tmp, /var and /etc are all links.
    quoted = os.path.realpath(path).replace("\\", "\\\\").replace('"', '\\"')
    return f'(subpath "{quoted}")'


def restrict(rules: str) -> None:
    system = ctypes.CDLL("/usr/lib/libSystem.B.dylib")
    reason = ctypes.c_char_p()
    if system.sandbox_init(os.fsencode(rules), ctypes.c_uint64(0), ctypes.byref(reason)) != 0:
        raise ConfineError(f"Seatbelt refused the profile: {' '.join(os.fsdecode(reason.value or b'').split())}")
