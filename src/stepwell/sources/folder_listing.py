"""The files of a folder or a glob, as the host needs them: to notice a change, and to grant only what matches."""

import glob
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from stepwell.errors import InputError
from stepwell.util.text import digest

_MOST_FILES = 100_000
_MOST_MATCHES = 10_000


def files_in(folder: Path, pattern: str) -> list[str]:
    """Their paths below `folder`. Hidden files are left out."""
    most = _MOST_MATCHES if pattern else _MOST_FILES
    names = sorted(itertools.islice(_matches(folder, pattern) if pattern else _all_below(str(folder)), most + 1))
    if len(names) > most:
        advice = "name their folder" if pattern else "name a part of it"
        raise InputError(f"{folder / pattern} has more than {most:,} files; {advice}")
    return names


def _all_below(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (f"{parent}/{name}"[len(folder) + 1 :] for name in files if not name.startswith("."))


def _matches(folder: Path, pattern: str) -> Iterator[str]:
    real_parents: dict[str, str] = {}
    for name in glob.iglob(pattern, root_dir=folder, recursive=True):
        if os.path.isfile(path := f"{folder}/{name}"):
            parent = os.path.dirname(path)
            real_parents[parent] = real_parents.get(parent) or os.path.realpath(parent)
            real = os.path.realpath(path) if os.path.islink(path) else real_parents[parent]
            if not f"{real}/".startswith(os.path.join(folder, "")):
                raise InputError(f"{path} is a link that leads out of {folder}; name the place that it leads to")
            yield name


def listing_digest(folder: Path, names: list[str]) -> tuple[str, int]:
    """A hash of the files' names, sizes and times, and their total size. Reading them could take hours."""
    facts, size = [], 0
    for name in names:
        try:
            status = os.stat(f"{folder}/{name}")
        except OSError:
            continue
        facts.append(f"{name}\0{status.st_size}\0{status.st_mtime_ns}")
        size += status.st_size
    return digest("\0".join(facts)), size
