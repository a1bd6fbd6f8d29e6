"""An exception as a reader can act on it: the cell's lines, little of the libraries, none of the runtime."""

import difflib
import errno
import itertools
import os
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from stepwell_sandbox.cell.display import clip
from stepwell_sandbox.cell.missing_packages import advice_on_import
from stepwell_sandbox.cell.stopping import Stopped
from stepwell_sandbox.wire.usual_imports import USUAL_IMPORTS

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MESSAGE_CHARS = 20_000
_CHAIN = 5
_COLUMNS = 30
_NOT_GRANTED = (
    "A cell can read only its working folder and the session's inputs. The user can add a file or folder with "
    "`files=`, `add_files()` or `--file`; it then appears in the working folder under its own name."
)
_NO_NETWORK = "A cell has no network, and cannot start programs. The user can download a file and add it."
_READ_ONLY = "Inputs are read-only, and a cell can write only in its working folder; use a plain new file name."
undone_names: set[str] = set()
"""Names that failed cells have bound, and no cell has committed since. The worker keeps it."""


def describe(error: BaseException) -> dict[str, str]:
    """The fields of a cell's error. For a stopped cell, the traceback only says where it was."""
    if isinstance(error, Stopped):
        while isinstance(error.__context__, Stopped):
            error = error.__context__
        return {"type": "Stopped", "message": "", "traceback": _stack(error)}
    text = "".join(_chain(error, _CHAIN))
    return {
        "type": type(error).__name__,
        "message": ". ".join(filter(None, (_message(error), _install_advice(error)))),
        "traceback": clip(text, 5 * _MESSAGE_CHARS),
    }


def _message(error: BaseException) -> str:
    try:
        return clip(str(error), _MESSAGE_CHARS)
    except Exception:
        return "(its message could not be made)"


def _chain(error: BaseException, depth: int) -> Iterator[str]:
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    # Libraries often raise the same error anew; the first of the two then adds nothing.
    if cause is not None and depth and (type(cause), _message(cause)) != (type(error), _message(error)):
        yield from _chain(cause, depth - 1)
        yield "\nThat caused this exception:\n\n" if error.__cause__ else "\nWhile handling that:\n\n"
    yield _stack(error)
    summary = traceback.TracebackException(type(error), error, None, compact=True).format_exception_only()
    yield clip("".join(summary), _MESSAGE_CHARS)
    if hint := _hint(error):
        yield hint + "\n"
    if isinstance(error, BaseExceptionGroup) and depth:
        for number, member in enumerate(error.exceptions[:_CHAIN], 1):
            yield f"\nException {number} of {len(error.exceptions)} in the group:\n"
            yield from _chain(member, depth - 1)


def _stack(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_ours(frame)]
    frames = list(itertools.dropwhile(_is_library, frames))
    parts = ["Traceback (most recent call last):\n"] if frames else []
    for in_library, group in itertools.groupby(frames, _is_library):
        run = list(group)
        if not in_library:
            parts += traceback.StackSummary.from_list(run).format()
            continue
        more = f" (and {len(run) - 1} more library frames)" if len(run) > 1 else ""
        parts.append(f'  File "{_short_path(run[0].filename)}", line {run[0].lineno}, in {run[0].name}{more}\n')
    return "".join(parts)


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith((_OURS, "<frozen importlib"))


def _is_library(frame: traceback.FrameSummary) -> bool:
    name = frame.filename
    return (
        name.startswith(("<frozen ", sys.base_prefix + "/lib"))
        or "-packages/" in name
        or name.endswith((".pyx", ".pxi"))
    )


def _short_path(filename: str) -> str:
    folders = [folder for folder in sys.path if filename.startswith(folder + os.sep)]
    return os.path.relpath(filename, max(folders, key=len)) if folders else filename


def _hint(error: BaseException) -> str:
    try:
        match error:
            case NameError(name=str(name)):
                return _name_hint(name, error)
            case AttributeError(name=str(name)):
                return _closest(name, [known for known in dir(error.obj) if known[0] != "_" or name[0] == "_"])
            case KeyError(args=(str() | list() as key,)):
                return _column_hint(key, error)
            case ModuleNotFoundError():
                return _install_advice(error)
            case EOFError(args=("EOF when reading a line",)):
                return "Nobody can type into a cell, so input() has nothing to read; put the value in the code."
            case _ if traceback.extract_tb(error.__traceback__)[-1].filename == _OURS + "cell/functions.py":
                return ""  # A tool raised it on the host, where other files and rights apply.
            case OSError(errno=errno.EFBIG):
                return "A file may not be larger than the workspace: Limits(workspace_mb=...)."
            case OSError(errno=errno.EACCES | errno.EROFS | errno.ENOENT) | FileNotFoundError() | PermissionError():
                return _file_hint(error)
            case OSError() if type(error).__name__ == "gaierror":
                return _NO_NETWORK
            case _ if re.search("Permission denied|No files found that match", _message(error)):
                return f"{_NOT_GRANTED} {_READ_ONLY}"  # DuckDB has error classes of its own.
    except Exception:
        pass
    return ""


def _install_advice(error: BaseException) -> str:
    """Also for a library that raises an error of its own when an optional package is absent."""
    cause: BaseException | None = error
    for _ in range(_CHAIN):
        if isinstance(cause, ModuleNotFoundError):
            return advice_on_import(cause.name)
        cause = cause.__cause__ or cause.__context__ if isinstance(cause, ImportError) else None
    return ""


def _file_hint(error: OSError) -> str:
    path = error.filename if isinstance(error.filename, str) else ""
    if isinstance(error, FileNotFoundError):
        names = sorted(os.listdir())
        listed = f"{', '.join(names[:20]) or 'nothing'}{', ...' if len(names) > 20 else ''}"
        return f"The working folder holds: {listed}\n{_NOT_GRANTED}"
    if error.errno == errno.EPERM or (error.errno and not path):
        return _NO_NETWORK
    in_workspace = path and os.path.abspath(path).startswith(os.getcwd() + os.sep)
    return _READ_ONLY if in_workspace or error.errno == errno.EROFS else f"{_NOT_GRANTED} {_READ_ONLY}"


def _name_hint(name: str, error: BaseException) -> str:
    if name in undone_names:
        return f"{name!r} was made by a cell that failed, and went with it. Make it again."
    if name == "__file__":
        return "A cell is not a file; relative paths start in the workspace."
    if re.fullmatch(r"In|Out|_{2,3}|_i?\d+|get_ipython", name):
        return "Of IPython's own names, cells have only `_`; keep a value in a variable to use it later."
    if name in USUAL_IMPORTS:
        return f"Did you forget `{USUAL_IMPORTS[name]}`?"
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    closest = _closest(name, [*frame.f_code.co_varnames, *frame.f_globals, *frame.f_builtins])
    return f"Did you forget `import {name}`?" if name in sys.stdlib_module_names else closest


def _column_hint(key: object, error: BaseException) -> str:
    """If a DataFrame, or its `loc` or `groupby`, lacked the key."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in itertools.takewhile(lambda frame: "pandas/" in frame.f_code.co_filename, reversed(frames)):
        owner = frame.f_locals.get("self")
        for table in (owner, getattr(owner, "__dict__", {}).get("obj")):
            if isinstance(table, sys.modules["pandas"].DataFrame):
                names = list(table.columns)
                listed = ", ".join(clip(repr(name), 100) for name in names[:_COLUMNS])
                more = f" and {len(names) - _COLUMNS:,} more" if len(names) > _COLUMNS else ""
                return f"The frame's columns are {listed or 'none'}{more}. {_closest(str(key), names)}".strip()
    return ""


def _closest(name: str, known: list[Any]) -> str:
    by_lower = {other.lower(): other for other in known if isinstance(other, str) and other != name}
    matches = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.7)
    return f"Did you mean: {by_lower[matches[0]]!r}?" if matches else ""
