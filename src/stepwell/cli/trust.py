"""Which settings files the user has vouched for: each by its place and its exact content."""

import hashlib
import os
from pathlib import Path

from platformdirs import user_config_path


def config_folder() -> Path:
    return user_config_path("stepwell", appauthor=False)


def is_trusted(path: Path, content: bytes) -> bool:
    mark = _mark(path)
    return mark.is_file() and mark.read_bytes() == _digest(content).encode()


def grant(path: Path, content: bytes) -> None:
    mark = _mark(path)
    mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    mark.write_text(_digest(content))


def revoke(path: Path) -> None:
    _mark(path).unlink(missing_ok=True)


def _mark(path: Path) -> Path:
    # Only the folder is resolved: a link to a trusted file must not lend its trust to another folder's programs.
    return config_folder() / "trusted" / _digest(os.fsencode(path.parent.resolve() / path.name))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
