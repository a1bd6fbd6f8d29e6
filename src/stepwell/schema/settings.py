"""What a user can set: limits, the sandbox and sampling."""

import os
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from stepwell.schema.record import Record

ModeName = Literal["fenced", "native", "tools"]
PromptName = Literal["auto", "lean", "full"]
Previews = Literal["values", "schema", "off"]
OnError = Literal["undo", "keep"]


def _path_text(path: object) -> object:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _pairs(value: object) -> object:
    return tuple(value.items()) if isinstance(value, Mapping) else value


Price = Annotated[tuple[NonNegativeFloat, ...], Field(min_length=2, max_length=3)]
"""US dollars for a million input, output and, optionally, cached input tokens."""


class _Settings(Record):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Limits(_Settings):
    """Bounds on a cell, a turn and a session. `None` means no bound. docs/limits.md explains each."""

    # A cell
    cell_seconds: PositiveFloat = 120
    memory_mb: PositiveInt = 4096
    code_chars: PositiveInt = 1_000_000
    output_chars: PositiveInt = 20_000_000
    images_per_cell: PositiveInt = 50
    calls_per_cell: PositiveInt = 10_000
    value_mb: PositiveInt = 2048
    workspace_mb: PositiveInt = 4096
    workspace_files: PositiveInt = 10_000
    threads: PositiveInt = 256

    # A turn, with its sub-queries and children
    steps: PositiveInt = 50
    tokens: PositiveInt | None = None
    cost: PositiveFloat | None = None
    prices: Annotated[tuple[tuple[str, Price], ...], BeforeValidator(_pairs)] = ()
    """Given as a dict, by the model's name."""
    turn_seconds: PositiveFloat | None = None
    tool_seconds: PositiveFloat = 120
    depth: NonNegativeInt = 5
    concurrency: PositiveInt = 8

    # A request
    context_tokens: PositiveInt | None = None
    result_chars: PositiveInt = 8_000
    retries: NonNegativeInt = 3
    retry_seconds: NonNegativeFloat = 1

    # The store
    stored_input_mb: NonNegativeInt = 256


class Sandbox(_Settings):
    """What a cell may reach beyond its workspace."""

    allow_imports: tuple[str, ...] = ()
    """Modules that cells may import, besides the default allow-list."""
    read: tuple[Annotated[str, BeforeValidator(_path_text)], ...] = ()
    """Further files and folders that cells may read, at their own paths."""
    folders: tuple[Annotated[str, BeforeValidator(_path_text)], ...] = ()
    """Folders whose entries appear in the workspace, read-only and as they are now. Hidden ones stay unreadable."""
    policy: bool = True
    """Whether the language policy checks cells. The kernel confines them either way."""
    confinement: Literal["auto", "landlock", "bubblewrap", "seatbelt", "unconfined"] = "auto"


class ModelSettings(_Settings):
    """Sampling and transport. What is left at `None` is not sent."""

    max_tokens: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop: tuple[str, ...] | None = None
    reasoning_effort: str | None = None
    tool_choice: str | None = None
    """`auto`, `none`, `required`, or the name of a tool."""
    stream: bool = True
