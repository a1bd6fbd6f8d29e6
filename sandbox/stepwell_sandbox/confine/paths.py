"""What Python and its libraries need to read.

No prefix is granted whole, and neither is `sys.path`: a prefix may be /usr, a home folder or the project
itself, and an editable install puts a checkout on the path.
"""

import os
import sys
from collections.abc import Iterable, Iterator

from stepwell_sandbox.confine import packages

OWN_PROC = (
    *(f"/proc/self/{name}" for name in ("maps", "cgroup", "stat", "statm", "status", "pagemap")),
    *(f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "sys/vm/overcommit_memory")),
)

_LINUX = (
    "/etc/ld.so.cache",
    "/usr/lib/locale",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/sys/kernel/mm/transparent_hugepage",
)
_MACOS = (
    "/System/Library",
    "/System/Volumes/Preboot/Cryptexes",
    "/usr/lib",
    "/usr/share/icu",
    "/usr/share/locale",
    "/var/db/timezone",
    # A Python that was built on the machine links to Homebrew's SQLite, OpenSSL and xz.
    "/opt/homebrew/Cellar",
    "/usr/local/Cellar",
)
_EVERYWHERE = (
    "/dev/random",
    "/dev/urandom",
    "/etc/localtime",
    "/etc/timezone",
    "/usr/share/zoneinfo",
    # The mimetypes module, which openpyxl loads, fails on any of these that it can see but not open.
    "/etc/mime.types",
    "/etc/apache/mime.types",
    "/etc/apache2/mime.types",
    "/etc/httpd/mime.types",
    "/etc/httpd/conf/mime.types",
    "/usr/local/etc/mime.types",
    "/usr/local/etc/httpd/conf/mime.types",
    "/usr/local/lib/netscape/mime.types",
)
# Where package managers keep the libraries that their Python links to, and nothing of the user's.
_MANAGED = ("/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew/Cellar")


def runtime() -> list[str]:
    """The files and folders that exist, of those that every worker may read."""
    system = _MACOS if sys.platform == "darwin" else (*_LINUX, *libc_folder())
    found = dict.fromkeys((*_python(), *_shared_libraries(), *system, *_EVERYWHERE))
    return [path for path in found if os.path.exists(path)]


def as_folders(paths: Iterable[str]) -> tuple[str, ...]:
    """What the real path of anything inside one of these starts with."""
    return tuple(os.path.join(os.path.realpath(path), "") for path in paths)


def mapped_files() -> list[str]:
    """The program and the libraries that this Linux process has loaded."""
    with open("/proc/self/maps", "rb") as maps:
        names = dict.fromkeys(line.partition(b" /")[2].rstrip(b"\n") for line in maps)
    return ["/" + os.fsdecode(name) for name in names if name]


def libc_folder() -> list[str]:
    libc = ("libc.so", "libc-", "ld-musl")
    return [os.path.dirname(path) for path in mapped_files() if os.path.basename(path).startswith(libc)]


def _python() -> Iterator[str]:
    yield os.path.dirname(os.__file__)
    yield os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    yield from packages.installed()
    yield os.path.join(sys.base_prefix, "share", "zoneinfo")
    yield from (folder for folder in _MANAGED if os.path.realpath(sys.base_prefix).startswith(folder + "/"))


def _shared_libraries() -> Iterator[str]:
    folders = ["/usr/local/lib", *filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":"))]
    for prefix in (sys.base_prefix, sys.prefix):
        if os.path.isdir(os.path.join(prefix, "conda-meta")):
            yield os.path.join(prefix, "lib")
        else:
            folders.append(os.path.join(prefix, "lib"))
    # Such a folder may hold anything else as well, so its libraries are granted one by one.
    for folder in dict.fromkeys(folders):
        try:
            names = os.listdir(folder)
        except OSError:
            continue
        yield from (os.path.join(folder, n) for n in names if n.endswith((".so", ".dylib")) or ".so." in n)
