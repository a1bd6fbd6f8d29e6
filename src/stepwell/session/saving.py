"""Copying a workspace file out of the store."""

from pathlib import Path, PurePosixPath

from stepwell.errors import InputError
from stepwell.schema.state import Blob, Chunks
from stepwell.util.atomic import atomic_path


def save(content: Blob, chunks: Chunks, name: str, path: Path) -> Path:
    """The copy comes from the snapshot, so no path or link of the worker's is followed. It is whole or absent."""
    target = path.expanduser()
    if target.is_dir():
        target /= PurePosixPath(name).name
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(target) as partial, partial.open("wb") as file:
            file.writelines(content.pieces(chunks))
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from error
    return target
