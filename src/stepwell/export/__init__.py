"""A path of a session as a Jupyter notebook, a script or an HTML report."""

from pathlib import Path
from typing import TYPE_CHECKING

from stepwell.errors import ConfigError

if TYPE_CHECKING:
    from stepwell.session.arguments import StrPath
    from stepwell.session.transcript import Transcript

__all__ = ["to_html", "write"]

_SUFFIXES = {".ipynb": "notebook", ".py": "script", ".html": "html", ".htm": "html"}


def write(
    transcript: "Transcript", path: "StrPath", format: str | None = None, *, title: str | None = None, code: bool = True
) -> list[Path]:
    """Export in `format`, or else as the suffix of `path` says. Returns the files written, `path` first."""
    chosen = format or _SUFFIXES.get(Path(path).suffix.lower())
    if chosen is None:
        raise ConfigError(f"cannot tell a format from the name {path}; end it in .ipynb, .py or .html")
    if chosen not in _SUFFIXES.values():
        raise ConfigError(f"there is no format {format!r}; use notebook, script or html")
    from stepwell.export import writing

    return writing.write(transcript, Path(path).expanduser(), chosen, title, code)


def to_html(transcript: "Transcript", *, title: str | None = None, code: bool = True) -> str:
    """Return the report as one HTML page that needs no other file."""
    from stepwell.export.report import report
    from stepwell.export.timeline import Timeline

    return report(Timeline(transcript, title), code=code)
