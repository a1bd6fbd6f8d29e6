"""What goes into an interpreter and what comes out.

The worker is a cache of the log. Each operation names the `TargetState` that it starts from, and the
interpreter first brings the worker there. Resume, rewind, fork and recovery from a crash or a failed
commit are therefore one mechanism.
"""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PosixPath

from stepwell.schema.settings import OnError
from stepwell.schema.state import Blob, Commit, Delta, Entry, Output


@dataclass(frozen=True)
class Return:
    """The call gives the cell this value, in the wire format."""

    value: bytes


@dataclass(frozen=True)
class Raise:
    """The call raises in the cell: the built-in exception of this name, else a new subclass of Exception."""

    type: str
    message: str


@dataclass(frozen=True)
class Stop:
    """The cell ends here, whatever it catches. It commits, or else it is undone."""

    commit: bool


Answer = Return | Raise | Stop
Host = Callable[[str, bytes], Awaitable[Answer]]
"""Answers a call from a cell, given the function's name and `(args, kwargs)` in the wire format."""


@dataclass(frozen=True)
class HostFunction:
    """A function of the host that cells can call."""

    name: str
    doc: str = ""


@dataclass(frozen=True)
class RunCell:
    """A cell. `recorded()` gives its host. In a `Step`, that host answers from the log and has no effect."""

    code: str
    on_error: OnError
    recorded: Callable[[], Host]


@dataclass(frozen=True)
class Assign:
    values: Mapping[str, Blob]
    removed: Sequence[str] = ()


@dataclass(frozen=True)
class Step:
    """Something that changed the namespace, with the delta that it committed."""

    id: str
    action: RunCell | Assign
    delta: Delta
    undone: bool = False
    """A cell that failed. It counts only for what it did to a value that cannot be pickled."""
    value: str | None = None
    """The text of the value that the cell showed, which `_` then stands for."""


class LinkFolder(PosixPath):
    """An input that the host made of links, such as to the matches of a glob. Their targets are granted with it."""

    def targets(self) -> list[Path]:
        return [Path(parent, name).readlink() for parent, _, names in os.walk(self) for name in names]


@dataclass(frozen=True)
class TargetState:
    """The state at one point of the log. It is valid only during the operation that it is passed to."""

    id: str | None = None
    """The event that holds the last commit on the path; equal ids mean equal manifests."""
    manifest: Mapping[str, Entry] = field(default_factory=dict)
    steps: Callable[[], Sequence[Step]] = tuple
    """The steps that led here, oldest first; needed only to rebuild what does not load."""
    readonly: frozenset[str] = frozenset()
    inputs: Mapping[str, Path] = field(default_factory=dict)
    """Files and folders that cells can read in the workspace, under these names."""
    libraries: Sequence[Path] = ()
    """Folders that cells can read, and whose modules they can import."""
    functions: Sequence[HostFunction] = ()
    describe_variables: bool = True
    """Whether an error gives the types and shapes of the variables in its line."""


@dataclass(frozen=True)
class Outcome:
    """How a step went. Without a commit it was undone, and `undone` names what went with it."""

    output: Output = field(default_factory=Output)
    commit: Commit | None = None
    undone: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    """Whole sentences on anything that could not be saved or put back."""
    seconds: float = 0


@dataclass(frozen=True)
class Restored:
    """What the user should know of a restore. The `lost` variables are gone from the namespace."""

    notices: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()
