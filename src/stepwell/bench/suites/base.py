"""What a suite is made of."""

import gzip
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepwell import InputError


@dataclass(frozen=True, kw_only=True)
class Task:
    """All that a session is given. The expected answer is no part of it, and stays with the suite."""

    id: str
    prompt: str
    level: str = ""
    output: Any = None
    data: Mapping[str, Path] = field(default_factory=dict)
    """Table files, by the variable that each is loaded into."""
    variables: Mapping[str, Any] = field(default_factory=dict)


class Suite(ABC):
    """Its ids are known at once. A task is made only when it is wanted, since its inputs may be large."""

    ids: list[str]

    @abstractmethod
    def task(self, id: str) -> Task: ...

    @abstractmethod
    async def score(self, id: str, answer: Any) -> bool:
        """Whether `answer`, which is plain JSON data, is right."""


def read_lines(path: Path, *fields: str) -> list[dict[str, Any]]:
    """The objects of a JSON Lines file, which may be gzipped. Each must have `fields`."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            rows = list(_objects(path, file, fields))
    except (OSError, EOFError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}. Check the suite's path.") from error
    if not rows:
        raise InputError(f"{path} is empty; it needs one JSON object a line.")
    return rows


def _objects(path: Path, lines: Any, fields: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise InputError(f"Line {number} of {path} is not a JSON object; write one object a line.")
        if missing := [name for name in fields if name not in row]:
            raise InputError(f"Line {number} of {path} has no {missing[0]!r}; each line needs {', '.join(fields)}.")
        yield row
