"""The types and constants that the tracker shares with the worker."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

FORMAT = 1
MODULE_ATTRIBUTES = frozenset(
    {"__name__", "__doc__", "__package__", "__loader__", "__spec__", "__builtins__", "__annotations__"}
    | {"__warningregistry__", "__annotate__", "__conditional_annotations__"}
)
"""The names in a namespace that are set by Python itself, and are not variables."""

Entry = dict[str, Any]
"""One item of a snapshot, with the keys `size`, `inline`, `chunks` and `meta`."""
Delta = dict[str, Entry | None]
Piece = bytes | bytearray | memoryview


class ChunkIO(Protocol):
    def put(self, pieces: Sequence[Piece]) -> list[str]:
        """Hand the host pieces of at most `CHUNK_BYTES`, and return its key for each."""

    def link(self, keys: Sequence[str]) -> str | None:
        """Return a read-only folder that holds these chunks as files until the next call, if there can be one."""

    def read_into(self, keys: Sequence[str], target: memoryview) -> None:
        """Fill `target` with these chunks, joined. Raises `ChunkMissing`."""


class ChunkMissing(Exception):
    """The host does not have a chunk, or has it damaged."""


class Refused(Exception):
    """The step may not commit: it changed a read-only name, or passed a limit of the workspace."""


@dataclass
class Committed:
    delta: Delta = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


@dataclass
class Loaded:
    missing: dict[str, list[str]] = field(default_factory=dict)
    """Variables that cannot be pickled and are not alive, with the steps that they came from."""
    failed: dict[str, str] = field(default_factory=dict)
    """Entries that did not load, with the reason."""
    notices: list[str] = field(default_factory=list)


@dataclass
class Undone(Loaded):
    names: list[str] = field(default_factory=list)
    """The variables and files that the step had added, changed or removed."""
    partial: bool = False
    """Whether the step used a value that cannot be pickled, and so cannot be put back."""


def reason(error: BaseException) -> str:
    """Describe an error in one short line, even one whose `__str__` raises."""
    try:
        text = str(error).strip().partition("\n")[0][:200]
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
