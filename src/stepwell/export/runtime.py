"""What exported notebooks and scripts import in the place of the session. Nothing here calls a tool or a model."""

import asyncio
import base64
import builtins
import contextlib
import contextvars
import functools
import importlib
import itertools
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn

import stepwell
from stepwell.errors import InputError, NotFound
from stepwell.util.text import digest
from stepwell_sandbox.cell.functions import cell_functions, host_error
from stepwell_sandbox.cell.magics import Magics
from stepwell_sandbox.tables import host, load_table, sql
from stepwell_sandbox.wire.values import pack, unpack

__all__ = [
    "CellEnded",
    "InlineRecording",
    "Recording",
    "__magics__",
    "answers",
    "continue_as",
    "display",
    "expected_error",
    "fix_hash_seed",
    "load_table",
    "may_end_early",
    "note",
    "run_async",
    "save_charts_in",
    "save_figures_in",
    "sql",
    "submit",
]  # fmt: skip

answers: list[Any] = []
"""What has been submitted so far."""

__magics__ = Magics()
"""What a line such as `%time f()` calls, outside Jupyter."""

_INTERPRETER_NAMES = re.compile(r"__\w+__|_+|_i+|_i?\d+")
_open_blocks: list[list[Callable[[], None]]] = []
_stand_ins: list[Any] = [sys.exit]
"""The functions that the export's setup defined, which `continue_as` must not remove."""
_folders: dict[str, Path] = {}
_shared_loop = functools.cache(asyncio.new_event_loop)


# Ending a cell


class CellEnded(BaseException):
    """Carries `submit` and `continue_as` out to `may_end_early`."""


@contextlib.contextmanager
def may_end_early() -> Iterator[None]:
    """`submit`, `continue_as` and `exit` leave this block, as they ended the cell in the session."""
    endings: list[Callable[[], None]] = []
    _open_blocks.append(endings)
    try:
        yield
    except CellEnded:
        pass
    except SystemExit as exit:
        if exit.code not in (None, 0):
            raise
    finally:
        _open_blocks.pop()
    if endings:
        endings[0]()


def _end(action: Callable[[], None]) -> None:
    if not _open_blocks:
        return action()
    _open_blocks[-1].append(action)
    raise CellEnded


@contextlib.contextmanager
def expected_error(name: str) -> Iterator[None]:
    """Go on after the error that this code raised in the session. Any other is raised."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != name:
            raise
        print(f"As in the session: {name}: {error}", file=sys.stderr)


def submit(*values: Any, **fields: Any) -> None:
    """Show an answer, and add it to `answers`."""
    if len(values) + bool(fields) != 1:
        raise TypeError("submit takes one value; put several in a dict or a list")
    value = values[0] if values else fields["value"] if list(fields) == ["value"] else fields

    def give() -> None:
        answers.append(value)
        display(value)

    _end(give)


def continue_as(task: str, /, **variables: Any) -> None:
    """Remove all variables but these."""
    _continue_in(sys._getframe(1).f_globals, task, **variables)


def _continue_in(names: dict[str, Any], task: str, /, **variables: Any) -> None:
    def clear() -> None:
        shell = _shell()
        hidden = shell.user_ns_hidden if shell else {}
        for name, value in list(names.items()):
            of_interpreter = _INTERPRETER_NAMES.fullmatch(name) or (name in hidden and hidden[name] is value)
            if not (of_interpreter or _is_support(value)):
                del names[name]
        names.update(variables)

    _end(clear)


def _is_support(value: Any) -> bool:
    return type(value) in (Recording, InlineRecording) or any(
        value is known for known in (*map(globals().get, __all__), *_stand_ins)
    )


def note(key: object, text: object) -> None:
    """Do nothing: a note only reminded the model of something."""


# Showing


def _shell() -> Any:
    return getattr(builtins, "get_ipython", lambda: None)()


def display(*values: Any, raw: bool = False, **_: object) -> None:
    """Show values richly in Jupyter, and elsewhere as text."""
    for value in values:
        if _shell():
            importlib.import_module("IPython.display").display(value, raw=raw)
        else:
            print(next(iter(value.values()), "") if raw else repr(value))


def save_figures_in(folder: str | os.PathLike[str]) -> Callable[..., None]:
    """Make `plt.show()` save and close the open figures, with no window. Returns that function."""
    pyplot: Any = importlib.import_module("matplotlib.pyplot")
    target, numbers = Path(folder).absolute(), itertools.count(1)

    def show_figures(*args: object, **kwargs: object) -> None:
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            if figure.axes or figure.texts or figure.images:
                target.mkdir(parents=True, exist_ok=True)
                figure.savefig(path := target / f"figure-{next(numbers)}.png", bbox_inches="tight")
                print(f"Saved {path}", file=sys.stderr)
        pyplot.close("all")

    pyplot.switch_backend("agg")
    pyplot.show = show_figures
    _stand_ins.append(show_figures)
    return show_figures


def save_charts_in(folder: str | os.PathLike[str]) -> None:
    """Make the `show()` of a Plotly figure save a page. Otherwise it would wait for a browser."""
    plotly_io: Any = importlib.import_module("plotly.io")
    target, numbers = Path(folder).absolute(), itertools.count(1)

    def show(figure: object, *args: object, **kwargs: object) -> None:
        target.mkdir(parents=True, exist_ok=True)
        plotly_io.write_html(figure, path := target / f"chart-{next(numbers)}.html")
        print(f"Saved {path}", file=sys.stderr)

    plotly_io.show = show


# The interpreter


def fix_hash_seed() -> None:
    """Start a plain `python script.py` again with the session's hash seed, which decides the order of sets."""
    started_plainly = sys._getframe(1).f_back is None and sys.orig_argv[1:] == sys.argv
    if started_plainly and os.name == "posix" and "PYTHONHASHSEED" not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, "PYTHONHASHSEED": "0"})


def run_async(coroutine: Coroutine[Any, Any, Any], **options: Any) -> Any:
    """Like `asyncio.run`, but in a script all calls share one event loop, and it also works inside Jupyter's."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        loop = _shared_loop()
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, lambda: asyncio.run(coroutine, **options)).result()
    return loop.run_until_complete(coroutine)


# The folder of data


class Recording:
    """The folder that was written beside the export. A script passes its own path as `beside`."""

    def __init__(self, folder: str, beside: str | None = None) -> None:
        # Remembered, since a notebook's first cell may run again after the working folder has changed.
        found = (Path(beside).parent / folder if beside else _folders.get(folder, Path(folder))).absolute()
        if not (found / "recorded").is_dir():
            raise InputError(f"the folder {found} is missing; keep it beside the exported file, or export again")
        _folders[folder] = found
        self._open(found)

    def _open(self, folder: Path) -> None:
        self.folder = folder
        self._workspace = Path.cwd()
        self._cell = 0
        self._taken: dict[str, int] = {}
        self._lock = threading.Lock()
        host.call = self.call  # A query of a database is answered from the recording, like any other call.

    def new_workspace(self, *, modules: bool = False) -> None:
        """Work in a new, empty folder under `runs`, so that no run sees or replaces the files of another.

        With `modules`, the Python files that cells write there can be imported.
        """
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                (workspace := self.folder / "runs" / str(number)).mkdir(parents=True)
                break
        if modules:
            sys.path[:] = [*(path for path in sys.path if Path(path).parent != workspace.parent), str(workspace)]
            sys.dont_write_bytecode = True  # A file that is rewritten within a second would keep its old bytecode.
        self._workspace = workspace
        self.reset_workspace()

    def reset_workspace(self) -> None:
        """Go back to the workspace, and have modules that were written there loaded anew."""
        os.chdir(self._workspace)
        importlib.invalidate_caches()
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(self.folder / "runs")):
                del sys.modules[name]

    def add_file(self, name: str, source: str) -> None:
        """Make `source`, which is absolute or lies in the folder, readable as `name`."""
        origin, link = self.folder / source, self._workspace / name
        if not origin.exists():
            raise InputError(f"{origin} is missing; put it back, or name another file in this call")
        link.unlink(missing_ok=True)
        try:
            link.symlink_to(origin)
        except OSError:
            (shutil.copytree if origin.is_dir() else shutil.copyfile)(origin, link)

    def value(self, name: str) -> Any:
        """A value that the host gave to the session."""
        return unpack((self.folder / "recorded" / f"{name}.bin").read_bytes())

    def at_cell(self, number: int) -> None:
        """From here on, calls and `history` get what the cell of this number got."""
        self._cell, self._taken = number, {}

    def function(self, name: str) -> Any:
        """A stand-in for a tool, a query, `spawn` or `history`."""
        function: Any
        if name == "continue_as":
            function = functools.partial(self._continue_as, sys._getframe(1).f_globals)
        else:
            function = cell_functions(self, {name: ""})[name]  # type: ignore[arg-type]
        _stand_ins.append(function)
        return function

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """The recorded result of this call."""
        if name == "history":
            return unpack(self._history[args[0]]) if args else self._cells.get(self._cell, {}).get("seen", 0)
        own = {"submit": submit, "note": note}.get(name)
        key = digest(name, pack((args, kwargs), plain=True))
        result = self._take(key)
        if result is None and own:
            return own(*args, **kwargs)
        return _delivered(result or self._latest(key) or _unrecorded(name))

    def _continue_as(self, names: dict[str, Any], /, *args: Any, **variables: Any) -> None:
        if refusal := self._take("continue_as"):
            _delivered(refusal)
        _continue_in(names, *args, **variables)

    def _take(self, key: str) -> dict[str, Any] | None:
        with self._lock:
            results = self._cells.get(self._cell, {}).get("calls", {}).get(key, ())
            self._taken[key] = count = self._taken.get(key, 0) + 1
            return results[count - 1] if count <= len(results) else None

    def _latest(self, key: str) -> dict[str, Any] | None:
        """Find what any cell got for the same call, for code that was edited or moved."""
        return next((cell["calls"][key][-1] for cell in reversed(self._cells.values()) if key in cell["calls"]), None)

    @functools.cached_property
    def _cells(self) -> dict[int, dict[str, Any]]:
        return dict(self.value("calls"))

    @functools.cached_property
    def _history(self) -> list[bytes]:
        return list(self.value("history"))


class InlineRecording(Recording):
    """The data of a script that has no folder. Each file is Base64, or the keys of its chunks in `store`."""

    def __init__(self, files: Mapping[str, str | Sequence[str]] | None = None, store: str | None = None) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="stepwell-")
        self._open(Path(self._temporary.name))
        for name, content in (files or {}).items():
            (path := self.folder / "recorded" / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                if isinstance(content, str):
                    file.write(base64.b64decode(content))
                else:
                    file.writelines(map(stepwell.open_store(store).chunks.get, content))

    def add_file(self, name: str, source: str) -> None:
        """Link `source` into the working folder as `name`. It replaces no file of the user's."""
        link, origin = self._workspace / name, self.folder / source
        if link.exists() and origin.exists() and link.samefile(origin):
            return
        if link.exists() and not link.is_symlink():
            raise InputError(f"{link} is not the {name} that the session read; run this script in another folder")
        super().add_file(name, source)


def _delivered(result: dict[str, Any]) -> Any:
    if "value" in result:
        return unpack(result["value"])
    raise host_error(result["error"], result["message"])


def _unrecorded(name: str) -> NoReturn:
    message = f"the session made no call of {name} with these arguments; define {name} yourself to make new calls"
    print(message, file=sys.stderr)  # An `except Exception` in the cell must not hide that values now differ.
    raise NotFound(message)
