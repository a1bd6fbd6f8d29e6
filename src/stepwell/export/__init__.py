"""A path of a session as a Jupyter notebook, a script or an HTML report."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from stepwell.errors import ConfigError

if TYPE_CHECKING:
    from stepwell.session.arguments import StrPath
    from stepwell.session.transcript import Transcript

__all__ = ["to_html", "write"]

_SUFFIXES = {".ipynb": "notebook", ".py": "script", ".html": "html", ".htm": "html"}


def write(
    transcript: "Transcript",
    path: "StrPath",
    format: str | None = None,
    *,
    title: str | None = None,
    turns: Collection[int] | None = None,
    why: str | bool = False,
    code: bool = True,
) -> list[Path]:
    """Export in `format`, or else as the suffix of `path` says. Returns the files written, `path` first.

    turns: keep only these questions, numbered from 1, with the cells that they need.
    why: keep only the cells behind this variable or file or, if it is True, behind the latest answer.
    code: False leaves the working out of a report.
    """
    chosen = format or _SUFFIXES.get(Path(path).suffix.lower())
    if chosen is None:
        raise ConfigError(f"cannot tell a format from the name {path}; end it in .ipynb, .py or .html")
    if chosen not in _SUFFIXES.values():
        raise ConfigError(f"there is no format {format!r}; use notebook, script or html")
    if not code and chosen != "html":
        raise ConfigError(f"a {chosen} is made of code; to leave that out, export a report (.html)")
    from stepwell.export import cut, writing

    return writing.write(cut.timeline_of(transcript, title, turns, why), Path(path).expanduser(), chosen, code)


def to_html(
    transcript: "Transcript",
    *,
    title: str | None = None,
    turns: Collection[int] | None = None,
    why: str | bool = False,
    code: bool = True,
) -> str:
    """Return the report as one HTML page that needs no other file. `write` explains the arguments."""
    from stepwell.export import cut, report

    return report.report(cut.timeline_of(transcript, title, turns, why), code=code)
