"""A skill, and the folder with a SKILL.md that holds one."""

import os
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from stepwell.errors import InputError, NotFound
from stepwell.memory.word_matching import line

Scope = Literal["workspace", "user", "bundled"]

MANIFEST = "SKILL.md"
MOST_BYTES = 1_000_000


@dataclass(frozen=True)
class Skill(ABC):
    """Know-how that the model reads when it needs it. `location` is a folder or a URL."""

    name: str
    description: str
    scope: Scope
    location: str
    tags: tuple[str, ...] = ()

    @abstractmethod
    def read(self, file: str | None = None) -> str:
        """The skill's text, or that of one of its files."""

    @abstractmethod
    def _searchable(self) -> str:
        """As much of the text as is at hand without a request."""


@dataclass(frozen=True)
class FolderSkill(Skill):
    body: str = ""

    @property
    def folder(self) -> Path:
        return Path(self.location)

    def read(self, file: str | None = None) -> str:
        if file is not None:
            if not is_inside(self.folder / file, self.folder) or not os.path.isfile(self.folder / file):
                raise NotFound(f"The skill {self.name} has no file {file!r}. It has: {', '.join(self.files())}")
            return _read(self.folder / file)
        parts = [self.body]
        if files := [name for name in self.files() if name != MANIFEST]:
            parts.append(f"Files, for read_skill({self.name!r}, file): {', '.join(files)}")
        if modules := self.modules():
            parts.append(f"Modules that cells can import: {', '.join(modules)}")
        return "\n\n".join(parts)

    def files(self, most: int = 100) -> list[str]:
        found: list[str] = []
        for parent, folders, names in os.walk(self.folder):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
            paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
            found += (str(path.relative_to(self.folder)) for path in paths if is_inside(path, self.folder))
            if len(found) >= most:
                break
        return found[:most]

    def modules(self) -> dict[str, Path]:
        """The Python helpers by name, each with the folder that it is imported from."""
        found: dict[str, Path] = {}
        for folder in (self.folder / "scripts", self.folder):
            for path in sorted([*folder.glob("*.py"), *folder.glob("*/__init__.py")]):
                name = path.stem if path.parent == folder else path.parent.name
                inside = is_inside(folder, self.folder) and is_inside(path, self.folder)
                if inside and name.isidentifier() and not name.startswith("__"):
                    found.setdefault(name, folder.resolve())
        return found

    def _searchable(self) -> str:
        return self.body


def is_inside(path: Path, folder: Path) -> bool:
    """Whether the path stays in the folder once its links are followed."""
    return "\0" not in str(path) and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def load_skill(folder: Path, scope: Scope) -> FolderSkill:
    """Read the skill in `folder`. Raises `InputError` with the cause."""
    if not is_inside(folder / MANIFEST, folder):
        raise InputError(f"its {MANIFEST} is a link that leads out of its folder")
    if not os.path.isfile(folder / MANIFEST):
        raise InputError(f"it has no file {MANIFEST}")
    parts = re.match(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", _read(folder / MANIFEST), re.DOTALL | re.MULTILINE)
    if parts is None:
        raise InputError(f"its {MANIFEST} does not start with front matter between two lines of ---")
    fields = parse_yaml(parts[1], "its front matter")
    name, description = (fields.get(key) if isinstance(fields, dict) else None for key in ("name", "description"))
    if not isinstance(name, str) or not re.fullmatch(r"(?=.{1,64}$)[^\W_]+(-[^\W_]+)*", name) or name != name.lower():
        raise InputError("its front matter needs a name of at most 64 lowercase letters, digits and single hyphens")
    if not isinstance(description, str) or not description.strip():
        raise InputError("its front matter needs a description")
    body = parts[2].strip()
    if isinstance(needs := fields.get("compatibility"), str):
        body += f"\n\nCompatibility: {line(needs, 500)}"
    return FolderSkill(name, line(description, 1024), scope, os.path.realpath(folder), body=body)


def parse_yaml(text: str, what: str) -> Any:
    """Parse YAML with every scalar as text, so that a name such as `no` or `2024` stays a name."""
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        problem = getattr(error, "problem", None) or error
        raise InputError(f"{what} is not valid YAML ({line(str(problem), 200)})") from None


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path.name} is larger than {MOST_BYTES:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text") from None
    except OSError as error:
        raise InputError(f"{path.name} cannot be read ({error.strerror})") from None
