"""Writing an export to disk."""

from pathlib import Path

from stepwell.errors import InputError
from stepwell.events import InputAdded
from stepwell.export.notebook import notebook
from stepwell.export.program import Program
from stepwell.export.report import report
from stepwell.export.script import script
from stepwell.export.timeline import Timeline
from stepwell.util.atomic import atomic_path


def write(timeline: Timeline, path: Path, format: str, code: bool) -> list[Path]:
    transcript = timeline.transcript
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a file in it")
        if any(isinstance(event, InputAdded) and Path(event.path) == path.resolve() for event in transcript.events):
            raise InputError(f"{path} is an input of the session; export to another name")
        if format == "html":
            text, program = report(timeline, code=code), None
        else:
            program = Program(
                timeline.entries,
                timeline.view,
                transcript.store,
                path,
                script=format == "script",
                marks=timeline.marks(),
            )
            text = (script if format == "script" else notebook)(timeline, program)
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = program.data.folder if program and program.needs_folder else None
        data = program.data.write(folder) if program and folder else []
        _replace(path, text.encode("utf-8", "backslashreplace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}; choose another path") from error
    return [path, *data]


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # A pipe or a device cannot be replaced.
        return
    with atomic_path(path.resolve()) as draft:
        draft.write_bytes(data)
