"""What the user gave as `data=` or `files=`, checked and named."""

import os
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from stepwell.errors import InputError
from stepwell.events import InputAdded
from stepwell.sources import urls
from stepwell.util.text import printable

if TYPE_CHECKING:
    from sqlalchemy import URL

_MAGIC = re.compile(r"\[[^\]]*\]|[*?]")
_FRAMES = {"pandas": ("DataFrame", "Series"), "polars": ("DataFrame", "Series"), "pyarrow": ("Table",)}


@dataclass(frozen=True, eq=False)
class InputSource:
    """Something for cells to read. A table is also loaded into a variable, by an ordinary cell."""

    name: str
    path: str
    """Of a file, a folder or a glob's folder; or a database's URL without its password."""
    origin: Literal["path", "folder", "frame", "database"] = "path"
    pattern: str = ""
    is_table: bool = False
    variable: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    url: "URL | None" = field(default=None, repr=False)
    frame: Any = field(default=None, repr=False)

    @property
    def place(self) -> tuple[str, str]:
        return place_of(self)


def place_of(source: InputSource | InputAdded) -> tuple[str, str]:
    """Equal for inputs that come from the same place, whatever is there now. A frame has only its variable."""
    return (printable(source.path), source.pattern) if source.path else ("", source.variable or source.name)


def locate(given: str | os.PathLike[str]) -> tuple[str, Path]:
    """The name that cells will use for a path, and where it really is."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"expected the path of a file, not {type(given).__name__}")
    if urls.is_url(given):
        raise InputError("a URL is not a file; give a database's URL as data= or --data")
    path, label = Path(os.path.abspath(Path(given).expanduser())), urls.without_password(str(given))
    try:
        mode = path.stat().st_mode
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {label}: {getattr(error, 'strerror', None) or error}") from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) or not path.name:
        raise InputError(f"cannot use {label}: it is not an ordinary file or folder; save it as a file first")
    if not os.access(path, os.R_OK):
        raise InputError(f"cannot read {label}: Permission denied")
    return printable(path.name), path.resolve()


def plain_file(given: Any) -> InputSource:
    name, path = locate(given)
    return InputSource(name, str(path))


def table(given: Any, variable: str | None = None, options: Mapping[str, Any] | None = None) -> InputSource:
    """A file, a folder, a glob, a database's URL or a frame."""
    common: dict[str, Any] = {"is_table": True, "variable": variable, "options": options or {}}
    if is_frame(given):
        return InputSource("df", "", "frame", frame=given, **common)
    if hasattr(given, "render_as_string"):  # SQLAlchemy's URL.
        given = given.render_as_string(hide_password=False)
    if urls.is_url(given):
        url = urls.parse(given)
        name = _plain_name(Path(url.database or "").stem) or "database"
        return InputSource(name, urls.public_form(url), "database", url=url, **common)
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            "data= takes files, folders, globs, database URLs and frames; "
            f"pass a {type(given).__name__} as variables={{'name': value}}"
        )
    if not os.fspath(given):
        raise InputError("data= was given an empty path; name a file or a folder")
    full = Path(os.path.abspath(Path(given).expanduser()))
    if _MAGIC.search(os.fspath(given)) and not os.path.lexists(full):
        folder = next(parent for parent in full.parents if os.path.isdir(parent))
        pattern = str(full.relative_to(folder))
        if _MAGIC.search(pattern):
            stem = _plain_name(_MAGIC.split(full.name)[0].partition(".")[0])
            name = (_plain_name(folder.name) or "files") if re.fullmatch(r"(part|data)?[\d_]*", stem) else stem
            return InputSource(name, str(folder.resolve()), "folder", pattern, **common)
    name, path = locate(given)
    return InputSource(name, str(path), "folder" if path.is_dir() else "path", **common)


def is_frame(value: object) -> bool:
    kinds = ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__)
    return any(name in _FRAMES.get(package, ()) for package, name in kinds)


def _plain_name(text: str) -> str:
    return re.sub(r"\W+", "_", text).strip("_")
