"""What a worker is given, and the error for a worker that cannot be held to it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Grants:
    """Files and folders that may be read, folders that may also be written, and resource limits."""

    read: tuple[str, ...]
    write: tuple[str, ...]
    memory_mb: int
    threads: int
    file_mb: int


class ConfineError(Exception):
    """The process is not confined, and must run no cell."""
