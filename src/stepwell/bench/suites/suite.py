"""The base class of suites, their tasks, and reading task files."""

import gzip
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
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
    files: tuple[Path, ...] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)


class Suite(ABC):
    """A set of tasks. The ids are known at once, and a task is built on demand, since its inputs may be large."""

    ids: list[str]
    answers: Path | None = None
    """The file that holds the expected answers, which no cell may be able to read."""

    def sample(self, limit: int | None, seed: int | None) -> list[str]:
        """The first `limit` ids, after a shuffle if there is a seed. A larger sample holds a smaller one."""
        return (self.ids if seed is None else sorted(self.ids, key=lambda id: digest(seed, id)))[:limit]

    def fingerprint(self, id: str) -> str:
        """A digest that changes with the task's contents, but not when its files only move."""
        task = self.task(id)
        schema = task.output if isinstance(task.output, dict) else None
        data = {name: _contents(path) for name, path in task.data.items()}
        return digest(task.prompt, schema, data, [_contents(path) for path in task.files], task.variables)[:12]

    def paths(self, id: str) -> list[Path]:
        """What the task lets cells read."""
        task = self.task(id)
        return [*task.data.values(), *task.files]

    @abstractmethod
    def task(self, id: str) -> Task: ...

    @abstractmethod
    async def score(self, id: str, answer: Any) -> bool:
        """Whether `answer`, which is plain JSON data, is right."""


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def files_in(path: Path) -> dict[str, Path]:
    """A file, or all below a folder, by the names that cells know them by."""
    found = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return {file.relative_to(path.parent).as_posix(): file for file in found}


def _contents(path: Path) -> dict[str, str]:
    digests = {}
    for name, file in files_in(path).items():
        try:
            with file.open("rb") as opened:
                digests[name] = hashlib.file_digest(opened, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"Cannot read {file}, which a task needs: {error.strerror}.") from error
    return digests


def by_id(path: Path, rows: Iterable[dict[str, Any]], key: str) -> dict[str, dict[str, Any]]:
    """Rows by their field `key`, or else by their place, counted from 0."""
    found: dict[str, dict[str, Any]] = {}
    for place, row in enumerate(rows):
        if found.setdefault(id := str(row.get(key, place)), row) is not row:
            raise InputError(f"Two tasks in {path} have the id {id!r}; give each its own.")
    return found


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


def _objects(path: Path, lines: Iterable[str], fields: tuple[str, ...]) -> Iterator[dict[str, Any]]:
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
