"""The files that users upload. They lie in the store's folder for as long as a session names them."""

import contextlib
import secrets
import shutil
import time
from pathlib import Path
from typing import BinaryIO

from stepwell import InputError, Store

_NAME_BYTES = 255
_GRACE_SECONDS = 24 * 3600
"""An upload that no session has logged yet may still be waiting in a queue, of this server or of another."""


class Uploads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = store.path / "uploads"

    def keep(self, name: str | None, content: BinaryIO) -> Path:
        """Write an upload into a new folder of its own, under the last part of its name."""
        name = (name or "").replace("\\", "/").rpartition("/")[2]
        if name in ("", ".", "..") or not name.isprintable() or len(name.encode()) > _NAME_BYTES:
            raise InputError(f"{name[:80]!r} cannot be the name of a file; rename it and upload it again.")
        self._folder.mkdir(0o700, exist_ok=True)
        path = self._folder / secrets.token_hex(12) / name
        path.parent.mkdir(0o700)
        with path.open("xb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
        return path

    def named_by_sessions(self) -> set[str]:
        """The names of the upload folders that some event refers to."""
        paths = self._store.sql("SELECT payload->>'$.path' FROM events WHERE kind = 'input_added'")
        return {Path(path).parent.name for (path,) in paths}

    def remove_sessions_and_files(self, session: str) -> None:
        """Remove a session, and the uploads that only it named."""
        named = self.named_by_sessions() if self._folder.is_dir() else set()
        self._store.remove(session)
        self.sweep(named)

    def sweep(self, once_named: set[str]) -> None:
        """Delete the uploads that no session names, if one did before or they are old."""
        folders = list(self._folder.glob("*"))
        named = self.named_by_sessions() if folders else set()
        for folder in folders:
            with contextlib.suppress(FileNotFoundError):
                is_old = time.time() - folder.stat().st_mtime > _GRACE_SECONDS
                if folder.name not in named and (is_old or folder.name in once_named):
                    shutil.rmtree(folder)
