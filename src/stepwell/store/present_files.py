"""The folder `present/`: for each long session, a file from which a resume can start. Losing one loses nothing."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from stepwell.store import layout, private_files
from stepwell.store.chunk_folder import key_of


def write(store: Path, session: str, data: bytes) -> None:
    with suppress(OSError):
        (store / layout.PRESENT).mkdir(0o700, exist_ok=True)
        with open(_path(store, session), "wb", opener=private_files.private) as file:
            file.write(key_of(data).encode() + b"\n" + data)


def read(store: Path, session: str) -> bytes:
    """What was last written, or nothing if the file is missing or damaged."""
    with suppress(OSError):
        key, _, data = _path(store, session).read_bytes().partition(b"\n")
        if key == key_of(data).encode():
            return data
    return b""


def sweep(store: Path, keep: Iterable[str]) -> None:
    """Delete the files of all other sessions."""
    for path in set((store / layout.PRESENT).glob("*")) - {_path(store, session) for session in keep}:
        path.unlink()


def _path(store: Path, session: str) -> Path:
    return store / layout.PRESENT / key_of(session.encode(errors="backslashreplace"))[:32]
