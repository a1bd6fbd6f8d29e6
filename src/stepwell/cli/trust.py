"""The user's folders, and the settings files that they trust, each by its path and exact content."""

import hashlib
import os
from pathlib import Path

import platformdirs


def user_folder(kind: str) -> Path:
    """stepwell's `config`, `data` or `cache` folder. With no home folder, it is a path that can hold nothing."""
    try:
        return Path(getattr(platformdirs, f"user_{kind}_dir")("stepwell", appauthor=False)).expanduser()
    except RuntimeError:
        return Path(os.devnull, "no-home-folder")


def is_trusted(path: Path, content: bytes) -> bool:
    record = _record(path)
    return record.is_file() and record.read_bytes() == _digest(content).encode()


def grant(path: Path, content: bytes) -> None:
    record = _record(path)
    record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    record.write_text(_digest(content))


def revoke(path: Path) -> None:
    _record(path).unlink(missing_ok=True)


def _record(path: Path) -> Path:
    # Only the folder is resolved: a link to a trusted file must not lend its trust to another folder's programs.
    return user_folder("config") / "trusted" / _digest(os.fsencode(path.parent.resolve() / path.name))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
