"""The temporary folder of an interpreter. A worker can write inside it, so nothing here follows a link."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path

from stepwell.errors import InputError

_PREFIX = "stepwell-worker-"
_CANARY = "canary"
_COPY_BYTES = 64 << 20


class WorkerFolder:
    """It outlives its workers, so that an absolute path in a variable survives a restart."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        self._lock = os.open(self.path, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.workspace, self.scratch, self.copies = (self.path / name for name in ("work", "scratch", "inputs"))
        self.canary = self.path / _CANARY
        self.canary.write_text("A confined worker cannot read this.")
        self._copied: dict[str, tuple[object, ...]] = {}

    def reset(self) -> None:
        """Empty it for a new worker."""
        self._copied.clear()
        for part in (self.workspace, self.scratch, self.copies):
            remove_tree(part)
            part.mkdir()

    def copy_inputs(self, inputs: Mapping[str, Path]) -> dict[str, Path] | None:
        """Copy files that a running worker was not granted to where it can read them. `None` if one cannot be."""
        for name in self._copied.keys() - inputs.keys():
            del self._copied[name]
            (self.copies / name).unlink()
        try:
            return {name: self._copy(name, path) for name, path in inputs.items()}
        except (OSError, InputError):
            return None

    def _copy(self, name: str, path: Path) -> Path:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _COPY_BYTES:
            raise InputError(f"{path} is not a small file")
        version = (path, status.st_ino, status.st_size, status.st_mtime_ns)
        if self._copied.get(name) != version:
            shutil.copyfile(path, self.copies / name)
            self._copied[name] = version
        return self.copies / name

    def remove(self) -> None:
        remove_tree(self.path)
        os.close(self._lock)


def sweep() -> None:
    """Remove the folders of hosts that died. A live one holds the lock from before it writes the canary."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.getuid() and (path / _CANARY).exists():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove_tree(path)
            finally:
                os.close(descriptor)


def remove_tree(path: Path) -> None:
    """Unlike `shutil.rmtree`, this copes with any depth, and with folders made without permissions."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    pending = [path]
    while pending:
        folder = pending.pop()
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry)
                continue
            os.chmod(entry, 0o700)
            # Moving each folder up to the top keeps every path short.
            top = Path(entry) if folder == path else Path(entry).rename(path / os.urandom(8).hex())
            pending.append(top)
        if folder != path:
            folder.rmdir()
    path.rmdir()
