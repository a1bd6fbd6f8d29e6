"""Writing a file so that it is either whole or as it was before."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a temporary path with the name of `target`. If the block succeeds, that file replaces `target`."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".stepwell-") as folder:
        draft = Path(folder, target.name)
        yield draft
        os.replace(draft, target)
