"""Putting an export on disk."""

import os
import secrets
from pathlib import Path

from stepwell.errors import InputError
from stepwell.events import InputAdded
from stepwell.export.program import Program
from stepwell.export.story import Story
from stepwell.session.transcript import Transcript


def write(transcript: Transcript, path: Path, format: str) -> list[Path]:
    try:
        _check(transcript, path)
        text, program = _render(transcript, path, format)
        path.parent.mkdir(parents=True, exist_ok=True)
        data = program.folder.write() if program and program.needs_folder else []
        _replace(path, text.encode("utf-8", "backslashreplace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}; choose another path") from error
    return [path, *data]


def _check(transcript: Transcript, path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file in it")
    if any(isinstance(event, InputAdded) and Path(event.path) == path.resolve() for event in transcript.events):
        raise InputError(f"{path} is an input of the session; export to another name")


def _render(transcript: Transcript, path: Path, format: str) -> tuple[str, Program | None]:
    if format == "html":
        from stepwell.export.report import report

        return report(transcript), None
    program = Program(Story(transcript), path, script=format == "script")
    if format == "script":
        from stepwell.export.script import script

        return script(program), program
    from stepwell.export.notebook import notebook

    return notebook(program), program


def _replace(path: Path, data: bytes) -> None:
    """A full disk must not cost the earlier export."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # a pipe or a device
        return
    target = path.resolve()
    scratch = target.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        scratch.write_bytes(data)
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)
