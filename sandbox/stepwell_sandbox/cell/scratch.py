"""The worker's home and temporary folders. No snapshot holds them, but they have a limit."""

import os
from collections.abc import Iterable
from contextlib import suppress


def bytes_in(folders: Iterable[str]) -> int:
    """The size of all files below `folders`. Links are not followed."""
    pending, size = list(folders), 0
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as items:
            for item in items:
                if item.is_dir(follow_symlinks=False):
                    pending.append(item.path)
                else:
                    size += item.stat(follow_symlinks=False).st_size
    return size
