"""Where the installed packages are, also those of `pip install --target` and of uv's symlink mode."""

import contextlib
import functools
import os
import posix
import sys
from collections.abc import Iterator
from typing import Any

_PACKAGE_FOLDERS = ("site-packages", "dist-packages", "lib-dynload")


def installed() -> Iterator[str]:
    """The files and folders of all packages. Any other folder on the path may be a project, and is not among them."""
    for folder in sys.path:
        if whole := os.path.basename(folder) in _PACKAGE_FOLDERS:
            yield folder
        for info in _distributions(folder):
            homes = [] if whole else [folder]
            if os.path.islink(metadata := f"{info}/METADATA"):
                homes.append(os.path.realpath(metadata).rsplit("/", 2)[0])
            yield from (os.path.join(home, name) for home in homes for name in _top_names(info))


def answer_listings() -> None:
    """Python lists a folder to import from it. Where only packages in it are granted, the listing is just those."""
    others = (folder for folder in sys.path if os.path.basename(folder) not in _PACKAGE_FOLDERS)
    known = {folder: sorted({n for info in _distributions(folder) for n in _top_names(info)}) for folder in others}
    listdir = os.listdir

    @functools.wraps(listdir)
    def list_packages(path: Any = None) -> Any:
        return list(known[path]) if isinstance(path, str) and known.get(path) else listdir(path)

    if any(known.values()):
        os.listdir = posix.listdir = list_packages


def _distributions(folder: str) -> Iterator[str]:
    with contextlib.suppress(OSError):
        yield from (entry.path for entry in os.scandir(folder) if entry.name.endswith(".dist-info"))


@functools.cache
def _top_names(info: str) -> set[str]:
    """What the installer recorded of a distribution, as names in the folder that it was installed to."""
    with contextlib.suppress(OSError), open(f"{info}/RECORD", errors="replace") as record:
        return {line.strip('"\n').partition(",")[0].partition("/")[0] for line in record} - {
            "",
            ".",
            "..",
            "__pycache__",
        }
    return set()
