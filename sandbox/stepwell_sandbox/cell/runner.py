"""Runs the code of a cell, and tells the host what it showed and how it ended."""

import inspect
import io
import mmap
import os
import signal
import sys
import warnings
from collections import ChainMap
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from stepwell_sandbox import data_warnings
from stepwell_sandbox.cell import namespace
from stepwell_sandbox.cell.display import Displayer
from stepwell_sandbox.cell.failing_line import describe_variables
from stepwell_sandbox.cell.last_value import LastValue
from stepwell_sandbox.cell.policy import Policy
from stepwell_sandbox.cell.source import compile_cell
from stepwell_sandbox.cell.stopping import CellStopper, Stopped
from stepwell_sandbox.cell.threads import stop_threads, wait_for_threads
from stepwell_sandbox.cell.tracebacks import describe
from stepwell_sandbox.cell.usual_slips import unclosed_brackets
from stepwell_sandbox.channel import Channel
from stepwell_sandbox.wire.constants import NO_LAST_VALUE
from stepwell_sandbox.wire.protocol import CodeEnded, Fields, RunRequest, SignalsAccepted
from stepwell_sandbox.wire.usual_imports import forgotten_imports

_THREAD_SECONDS = 1
_RESERVE_BYTES = 16 << 20


class Ending(NamedTuple):
    commit: bool
    restart: bool
    """A thread would not end, so this process must."""
    cut_short: bool
    """The host or a limit ended the cell, so running it again would not get as far."""


class CellRunner:
    def __init__(
        self,
        channel: Channel,
        stopper: CellStopper,
        display: Displayer,
        policy: Policy,
        will_run: Callable[[CodeType], None],
    ) -> None:
        self.describe_variables = True
        self.last_value = LastValue(will_run)
        self._channel = channel
        self._stopper = stopper
        self._display = display
        self._policy = policy
        self._will_run = will_run
        self._descriptors = {1: os.dup(1), 2: os.dup(2)}
        self._loop: Any = None
        self._reserve: mmap.mmap | None = None

    def accept(self) -> None:
        """From here on, the host may interrupt the cell."""
        self._stopper.begin()
        self._channel.send(SignalsAccepted())

    def execute(self, request: RunRequest) -> Ending:
        self._prepare()
        report: Fields = {}
        report, commit = self._judge(self._attempt(lambda: self._evaluate(request, report)), report, request)
        if commit or self._stopper.commit is None:
            self._attempt(self._display.show_figures)
        self._display.close_figures()
        threads = wait_for_threads(_THREAD_SECONDS if commit and self._stopper.commit is None else 0)
        if self._stopper.commit is not None:
            commit = self._stopper.commit
        cut_short = self._stopper.commit is False or self._reserve is None
        self._stopper.end()
        self._mend_streams()
        namespace.reset_main()
        notices = report.get("notices", []) + self._display.notices()
        if threads and commit:
            names = ", ".join(thread.name for thread in threads[:5])
            notices.append(f"Threads end with their cell, so {names} was stopped. Join threads in the same cell.")
        report.update(notices=notices, warnings=data_warnings.take())
        report.update(submitted=self._display.submitted if self._stopper.commit else None)
        self._channel.send(CodeEnded(**report))
        return Ending(commit, restart=bool(threads) and not stop_threads(threads), cut_short=cut_short)

    def _prepare(self) -> None:
        self._mend_streams()
        self._display.begin()
        data_warnings.take()  # What loading or browsing a value caused belongs to no cell.
        with warnings.catch_warnings():
            pass  # Leaving the block makes Python forget which warnings it has already shown.
        if self._reserve is None:
            # Room to report and undo a cell that took all other memory. Untouched, it costs nothing.
            self._reserve = mmap.mmap(-1, _RESERVE_BYTES, flags=mmap.MAP_PRIVATE)

    def _judge(self, error: BaseException | None, report: Fields, request: RunRequest) -> tuple[Fields, bool]:
        """Give what to report of the cell, and whether it would commit."""
        # In no frame of its own traceback, `error` is freed on return, and with it the cell's locals.
        if error is not None:
            self._drop_tasks()
        if self._stopper.commit is not None:
            where = describe(error) if isinstance(error, Stopped) and not self._stopper.commit else None
            return {"error": where}, self._stopper.commit
        if error is None:
            return report, True
        if isinstance(error, SystemExit) and error.code in (None, 0):
            return {"notices": ["exit() ended the cell. The session goes on."]}, True
        described = describe(error)
        described["traceback"] += describe_variables(error) if self.describe_variables else ""
        described["traceback"] += unclosed_brackets(error, request.code) if isinstance(error, SyntaxError) else ""
        # The host sends a cell again that lacked `_`, so nothing of it may be kept.
        must_undo = isinstance(error, MemoryError) or described["message"] == NO_LAST_VALUE
        return {"error": described}, request.keep_on_error and not must_undo

    def _attempt(self, action: Callable[[], None]) -> BaseException | None:
        """Run `action` where a signal can stop it."""
        try:
            try:
                self._stopper.exposed = self._stopper.commit is not True
                action()
            finally:
                self._stopper.exposed = False
        except MemoryError as error:
            self._reserve = None
            return error
        except BaseException as error:
            return error
        finally:
            sys.settrace(None)
            signal.setitimer(signal.ITIMER_REAL, 0)
        return None

    def _evaluate(self, request: RunRequest, report: Fields) -> None:
        self._stopper.check()
        names = namespace.reset_main()
        tree, parts, shows = compile_cell(request.step, request.code, self._policy)
        self.last_value.provide(tree if "_" in request.code else None, names, request.last_value_step)
        if imports := forgotten_imports(request.code, tree, ChainMap(names, names["__builtins__"])):
            parts.insert(0, compile("; ".join(imports), "<imports>", "exec"))
            report["notices"] = [f"`{line}` was missing, and has been run." for line in imports]
        for part in parts:
            self._will_run(part)
        for part in parts:
            value = eval(part, names)
            if part.co_flags & inspect.CO_COROUTINE:
                value = self._await(value)
            self._stopper.check()
        if shows and value is not None:
            report |= self._display.last_value(value)
            self.last_value.offer(request.step, value)

    def _await(self, coroutine: Any) -> Any:
        import asyncio

        # One loop for all cells, since queues, locks and tasks belong to the loop that first used them.
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        return self._loop.run_until_complete(coroutine)

    def _drop_tasks(self) -> None:
        """The tasks of a cell that failed or was stopped must not wake up in a later one."""
        if self._loop is not None and sys.modules["asyncio"].all_tasks(self._loop):
            self._loop.set_exception_handler(lambda loop, context: None)
            self._loop.close()

    def _mend_streams(self) -> None:
        """Whatever a cell redirected or closed, its output arrives and the next cell can print."""
        for number, name in ((1, "stdout"), (2, "stderr")):
            stream = getattr(sys, f"__{name}__")
            os.dup2(self._descriptors[number], number)
            try:
                stream.flush()
            except (ValueError, AttributeError):
                stream = None
            if stream is None or stream.errors != "backslashreplace":
                raw = io.FileIO(number, "w", closefd=False)
                stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
                setattr(sys, f"__{name}__", stream)
            setattr(sys, name, stream)
