"""The user's files: recording them, and finding them again as they were."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from stepwell.errors import ChunkError, InputError
from stepwell.events import InputAdded
from stepwell.schema.state import CHUNK_BYTES, Blob, Chunks
from stepwell.util.text import printable


def locate(given: str | os.PathLike[str]) -> tuple[str, Path]:
    """The name that cells will use for a path, and where it really is."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"expected the path of a file, not {type(given).__name__}")
    path = Path(os.path.abspath(Path(given).expanduser()))
    try:
        mode = path.stat().st_mode
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {given}: {getattr(error, 'strerror', None) or error}") from error
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) or not path.name:
        raise InputError(f"cannot use {given}: it is not an ordinary file or folder; save it as a file first")
    if not os.access(path, os.R_OK):
        raise InputError(f"cannot read {given}: Permission denied")
    return printable(path.name), path.resolve()


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(CHUNK_BYTES):
            yield piece


def fingerprint(path: Path, keep: list[str] | None = None, chunks: Chunks | None = None) -> str:
    from blake3 import blake3

    hasher = blake3()
    for piece in _pieces(path):
        hasher.update(piece)
        if keep is not None and chunks:
            keep.append(chunks.put(piece))
    return hasher.hexdigest()


def change_of(added: InputAdded) -> str | None:
    """`changed` or `missing`, if the file at the recorded path is no longer what the session read."""
    path = Path(added.path)
    try:
        if added.digest is None:
            return None if path.is_dir() else "missing"
        same = path.is_file() and path.stat().st_size == added.size and fingerprint(path) == added.digest
        return None if same else "changed" if path.exists() else "missing"
    except OSError:
        return "missing"


class Inputs:
    """Chooses what a worker is given for each input: the original, or a copy from the store."""

    def __init__(self, store_id: str, chunks: Chunks) -> None:
        self._store_id = store_id
        self._chunks = chunks
        self._found: dict[str, Path | None] = {}
        self._copies: Path | None = None

    def record(self, name: str, path: Path, variable: str | None, stored_mb: int) -> InputAdded:
        fields = {"name": name, "path": printable(str(path)), "variable": variable}
        event = InputAdded.model_validate(fields | {"store": self._store_id})
        if not path.is_dir():
            try:
                status = path.stat()
                keys: list[str] | None = [] if status.st_size <= stored_mb << 20 else None
                mark = fingerprint(path, keys, self._chunks)
            except OSError as error:
                raise InputError(f"cannot read {path}: {error.strerror}") from error
            content = None if keys is None else Blob(size=status.st_size, chunks=tuple(keys))
            facts = {
                "size": status.st_size,
                "mtime_ns": status.st_mtime_ns,
                "digest": mark,
                "content": content,
            }
            event = event.model_copy(update=facts)
        self._found[event.id] = path
        return event

    def unknown(self, inputs: Mapping[str, InputAdded]) -> list[InputAdded]:
        return [added for added in inputs.values() if added.id not in self._found]

    def paths(self, inputs: Mapping[str, InputAdded]) -> dict[str, Path]:
        return {name: path for name, added in inputs.items() if (path := self._found.get(added.id))}

    def find(self, added: InputAdded, *, verify: bool = False) -> str | None:
        """Settle where this input is read from, and return what the user should know of that."""
        path = Path(added.path)
        # A log from another store must not name its way to this machine's files. Knowing one's content will do.
        trusted = added.store == self._store_id
        change = None if trusted and not verify and _untouched(added) else change_of(added)
        if change is None and (trusted or added.digest):
            self._found[added.id] = path
            return None
        self._found[added.id] = self._copy(added)
        if self._found[added.id]:
            return f"{added.name} has changed on disk; cells still read it as it was." if change == "changed" else None
        if trusted and change == "changed":
            self._found[added.id] = path
            return f"{added.name} has changed on disk and the store has no copy; cells now read the new one."
        return f"{added.name} is not available, and the store has no copy; add it again with files=."

    def close(self) -> None:
        if self._copies:
            shutil.rmtree(self._copies, ignore_errors=True)

    def _copy(self, added: InputAdded) -> Path | None:
        if added.content is None or Path(added.name).name != added.name or added.name in ("", ".."):
            return None
        self._copies = self._copies or Path(tempfile.mkdtemp(prefix="stepwell-inputs-"))
        copy = Path(tempfile.mkdtemp(dir=self._copies)) / added.name
        try:
            with copy.open("wb") as file:
                file.writelines(added.content.pieces(self._chunks))
        except ChunkError:
            return None
        return copy


def _untouched(added: InputAdded) -> bool:
    try:
        status = Path(added.path).stat()
    except OSError:
        return False
    return (status.st_size, status.st_mtime_ns) == (added.size, added.mtime_ns)
