"""Ending a cell from outside, whatever it catches.

`Stopped` unwinds the stack as any exception does, so `with` and `finally` blocks clean up. Each frame
of the cell that is on the stack is traced meanwhile, and any other line raises `Stopped` again.
Nothing is traced, and nothing costs time, until a cell is stopped.
"""

import ast
import contextlib
import dis
import functools
import linecache
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

from stepwell_sandbox.cell.namespace import cell_frames

_UNWINDING = frozenset({"PUSH_EXC_INFO", "WITH_EXCEPT_START", "COPY", "POP_EXCEPT", "RERAISE", "CLEANUP_THROW"})


class Stopped(SystemExit):
    """As a SystemExit it leaves event loops, and is swallowed by few libraries."""


class CellStopper:
    """Whether the present cell must end, and how."""

    def __init__(self) -> None:
        self.commit: bool | None = False
        """`None` while a cell may go on. Once it must stop, whether it commits."""
        self.exposed = False
        """Whether the main thread is in code that a signal may interrupt."""
        threading.excepthook = _unless_stopped(threading.excepthook)
        sys.unraisablehook = _unless_stopped(sys.unraisablehook)

    def begin(self) -> None:
        self.commit = None
        signal.signal(signal.SIGINT, self._on_signal)

    def end(self) -> None:
        """From here on, a thread that the cell left behind is stopped when it calls the host."""
        if self.commit is None:
            self.commit = False

    def decide(self, commit: bool) -> None:
        """Stop the cell from any thread, unless it has been stopped already."""
        if self.commit is None:
            self.commit = commit
            if (main := threading.main_thread().ident) and main != threading.get_ident():
                signal.pthread_kill(main, signal.SIGINT)

    def check(self) -> None:
        if self.commit is not None:
            self._unwind(sys._getframe())

    @contextlib.contextmanager
    def shielded(self) -> Iterator[None]:
        """Put off a signal while the main thread talks to the host, lest it stop in mid-frame."""
        if threading.current_thread() is not threading.main_thread() or not self.exposed:
            yield
            return
        self.exposed = False
        try:
            yield
        finally:
            self.exposed = True
        self.check()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.end()
        if self.exposed:
            self._unwind(frame)

    def _unwind(self, innermost: FrameType | None) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            self.exposed = False
        for frame in cell_frames(innermost):
            _Tripwire.arm(frame)
        raise Stopped


def _unless_stopped(hook: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda report: isinstance(report.exc_value, Stopped) or hook(report)


class _Tripwire:
    """The trace function of one frame. CPython drops a trace function that raises, so it arms its successor."""

    def __init__(self) -> None:
        self._tripped: FrameType | None = None

    @staticmethod
    def arm(frame: FrameType) -> None:
        frame.f_trace = _Tripwire()
        sys.settrace(lambda *_: None)

    def __call__(self, frame: FrameType, event: str, argument: object) -> None:
        if event == "line" and not _is_cleaning_up(frame):
            self._tripped = frame
            del self  # The traceback would keep it alive.
            raise Stopped

    def __del__(self) -> None:
        if self._tripped is not None:
            self.arm(self._tripped)


def _is_cleaning_up(frame: FrameType) -> bool:
    if dis.opname[frame.f_code.co_code[frame.f_lasti]] in _UNWINDING:
        return True
    error = sys.exception()
    while error is not None and not isinstance(error, Stopped):
        error = error.__context__
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    return error is not None and frame.f_lineno in _finally_lines(source)


@functools.lru_cache(maxsize=8)
def _finally_lines(source: str) -> set[int]:
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, RecursionError):
        return set()
    statements = [statement for node in nodes for statement in getattr(node, "finalbody", ())]
    return {line for statement in statements for line in range(statement.lineno, statement.end_lineno + 1)}
