"""Shows a session's events, as they happen or from the log."""

import asyncio
import contextlib
import logging
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from stepwell import events
from stepwell.cli import terminal_images
from stepwell.cli.streams import ReplyPrinter, TextStream, prose_stream
from stepwell.display.cell_changes import changes_text, written_files
from stepwell.display.plain_text import counted, one_line, spelled
from stepwell.display.screen import Screen
from stepwell.util.text import listed

if TYPE_CHECKING:
    from stepwell.schema.state import Display, Table

_HOLD_SECONDS = 0.5
_MODEL_LINES = 40


class EventPrinter:
    """An observer that prints events. The output of the user's cells goes to `out`, and all else to `err`.

    A cell's output is held back for a moment, so that a quick cell is done before a closed pipe can stop it.
    """

    def __init__(self, out: Screen, err: Screen, *, own_lines: int | None = None, live: bool = True) -> None:
        self.out, self.err = out, err
        self.model_lines: int | None = _MODEL_LINES
        self.reply_text = ""
        """The model's latest reply, as it was shown."""
        self.save_command = ""
        """If it is set, a cell that writes a file is followed by a line that names this command."""
        self.pipe_closed = self.is_muted = False
        self.on_pipe_closed: Callable[[], None] = lambda: None
        self.own_lines = own_lines
        self._live = live
        self._reply = ReplyPrinter(err)
        self._reasoning = prose_stream(err, "dim italic")
        self._requests = self._attempts = 0
        self._draft_due, self._draft_seconds = False, 0.0
        self._cell = events.CellStarted(code="")
        self._displays = 0
        self._streams: dict[str, TextStream] = {}
        self._held: list[events.OutputDelta] | None = []
        self._timer: asyncio.TimerHandle | None = None
        self._clock: asyncio.TimerHandle | None = None

    def __call__(self, event: events.Event) -> None:
        with self._watching_the_pipe():
            if not self.is_muted:
                self._show(event)

    @contextlib.contextmanager
    def _watching_the_pipe(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            self.pipe_closed = True
            self.on_pipe_closed()

    def _show(self, event: events.Event) -> None:
        self._requests += isinstance(event, events.ModelStarted) - isinstance(event, events.ModelFinished)
        match event:
            case events.ModelStarted(purpose="step"):
                self._reply, self.reply_text = ReplyPrinter(self.err), ""
                self._waiting(f"waiting for {event.model}…")
            case events.ReasoningDelta():
                self._reasoning.feed(event.text)
                self._draft_soon()
            case events.TextDelta():
                if not self._reply.text:
                    self._reasoning.close()
                self._reply.feed(event.text)
                self._draft_soon()
            case events.Retrying():
                self._retrying(event)
            case events.ModelFinished(purpose="step"):
                self._replied(event)
            case events.CellStarted():
                self._cell_started(event)
            case events.OutputDelta():
                self._printed(event)
            case events.CellFinished():
                self._cell_finished(event)
            case events.CallStarted() if event.call.name != "llm_query" and not event.call.name.startswith("sql."):
                self.flush()
                self.err.note(f"→ {spelled(event.call, 200)}")
                self._waiting("running…")
            case events.CallFinished() if not event.cell and event.call.name != "python":
                self.err.line(f"← {one_line(event.text[:300])}", "dim" if event.outcome == "ok" else "red")
            case events.CallFinished(outcome="skipped") if not event.cell:
                self.err.note(f"A cell of that reply was not run. {one_line(event.text[:300])}")
            case events.TurnStarted():
                self._attempts = event.attempts
            case events.AttemptStarted():
                self.err.line(
                    f"Attempt {event.number}" + f" of at most {self._attempts}" * (self._attempts > 1), "cyan"
                )
            case events.AttemptChosen():
                self.reply_text = ""  # The latest reply may be that of another attempt.
                agreed, tried = round(event.agreement * len(event.ends)), len(event.ends)
                self.err.line(f"Going on from attempt {event.number}; {agreed} of {tried} gave its answer.", "cyan")
            case events.ContextReset(cause="compaction"):
                self.err.note("Older steps were summarised, to fit the model's window.")

    def _waiting(self, text: str, seconds: int = 0) -> None:
        """Show a status line that counts the seconds, until other output replaces it."""
        if not (self._live and self.err.is_terminal) or (seconds and not self.err.is_waiting):
            return
        if self._clock:
            self._clock.cancel()
        self.err.show_waiting(f"{text} {seconds} s" if seconds > 1 else text)
        self._clock = asyncio.get_running_loop().call_later(1, self._waiting, text, seconds + 1)

    def _draft_soon(self) -> None:
        """Redraw the reply a few times a second, and less often as it grows."""

        def draft() -> None:
            self._draft_due, started = False, time.perf_counter()
            (self._reply.prose if self._reply.text else self._reasoning).draft()
            self._draft_seconds = time.perf_counter() - started

        if self.err.is_terminal and not self._draft_due:
            self._draft_due = True
            asyncio.get_running_loop().call_later(0.08 + 5 * self._draft_seconds, draft)

    def _retrying(self, event: events.Retrying) -> None:
        self._reply.close()
        self._reasoning.close()
        self._reply = ReplyPrinter(self.err)
        if not self._requests:  # Between two requests, it tells that another model takes over.
            self.err.warn(event.error)
        else:  # A server that is down should leave one line, not one for each attempt.
            self._waiting(f"trying again in {event.seconds:.0f} s: {event.error}")

    def _replied(self, event: events.ModelFinished) -> None:
        if not self._reply.text:
            self._reasoning.close()
            self._reply.feed(event.message.text if event.message else "")
        self._reply.close()
        self._reasoning.close()
        self.reply_text = self._reply.text

    # Cells

    def _cell_started(self, event: events.CellStarted) -> None:
        self._cell, self._held, self._displays = event, [], 0
        if event.code not in self.reply_text if event.author == "model" else not self._live:
            self.err.code(event.code)
        elif event.author == "model" and self._reply.has_prose_after_code:
            self.err.note("The cell runs:")  # A model may make up output, which must not pass for the real one.
        most = self._most_lines
        self._streams = {"stdout": TextStream(self._results, "", most), "stderr": TextStream(self.err, "yellow", most)}
        if self._live:
            self._soon(lambda: self._waiting("running…"))

    @property
    def _results(self) -> Screen:
        return self.out if self._cell.author == "user" else self.err

    @property
    def _most_lines(self) -> int | None:
        return self.own_lines if self._cell.author == "user" else self.model_lines

    def _soon(self, action: Callable[[], None] | None) -> None:
        """Schedule `action`, and cancel the one that was scheduled before."""
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_HOLD_SECONDS, action) if action else None

    def _printed(self, delta: events.OutputDelta) -> None:
        if self._held is None:
            self.err.erase_waiting()
            if delta.display:
                self._show_display(delta.display)
            else:
                self._streams[delta.stream].feed(delta.text)
            return
        if not self._held:
            self._soon(self._release)
        self._held.append(delta)

    def _release(self) -> None:
        held, self._held = self._held or [], None
        with self._watching_the_pipe():
            for delta in held:
                self._printed(delta)

    def flush(self) -> None:
        """Print the output that was held back, so that the next message comes after it."""
        self._soon(None)
        if self._held:
            self._release()
        self.out.end_line()

    def _cell_finished(self, event: events.CellFinished) -> None:
        self._soon(None)
        self.err.erase_waiting()
        parts: Sequence[str | Display] = event.output.parts()
        if self._held is None:  # All but the end has been shown as it came.
            parts = [part for part in parts if not isinstance(part, str)][self._displays :]
        for part in parts:
            self._streams["stdout"].feed(part) if isinstance(part, str) else self._show_display(part)
        if self._held is not None:
            self._streams["stderr"].feed(event.output.stderr)
        self._held = []
        for stream in self._streams.values():
            stream.close()
        self._show_outcome(event)

    def _show_display(self, display: "Display") -> None:
        self._displays += 1
        screen, data = self._results, display.data
        self._streams["stdout"].close()
        if image := terminal_images.image_of(data):
            terminal_images.show(image, self.err, self._cell, self._displays)
        elif display.table and screen.is_terminal:
            self.show_table(display.table, screen)
        elif isinstance(data.get("text/markdown"), str) and screen.is_terminal:
            screen.markdown(data["text/markdown"])
        else:
            text = TextStream(screen, "", self._most_lines)
            text.feed(f"{data.get('text/plain', '')}\n")
            text.close()
            if len(data) > 1 and not display.table:
                from stepwell.display.bundles import undrawn  # Its libraries would slow every start.

                if sentence := undrawn(data):
                    self.err.note(sentence)

    def show_table(self, table: "Table", screen: Screen) -> None:
        left_out = screen.frame(table.columns, table.rows, table.index_columns)
        rows, columns = table.shape
        if left_out or rows != len(table.rows) or columns != len(table.columns) - table.index_columns:
            screen.note(f"{counted(rows, 'row')} × {counted(columns, 'column')}")

    def _show_outcome(self, event: events.CellFinished) -> None:
        error = event.output.error
        stopped = error is not None and error.type in ("Cancelled", "Paused")
        if self._cell.author == "host":  # A failed load raises, and the caller reports it.
            for name, variable in (event.commit.variables if event.commit else {}).items():
                if variable:
                    self.err.note(f"{name}: {', '.join(filter(None, (variable.type, variable.size)))}")
        elif error and not stopped:
            self.err.line(error.traceback or f"{error.type}: {error.message}", "red")
        elif error and not self._live:  # At the time, whoever stops a cell says so.
            self.err.warn(f"{'Paused' if error.type == 'Paused' else 'Stopped'}. The cell was undone.")
        if event.undone and not stopped and self._cell.author != "host":
            self.err.note(f"The cell was undone, with its changes to {', '.join(event.undone)}.")
        if event.commit and self._cell.author == "model" and (line := changes_text(event.commit.variables)):
            self.err.note(line)
        if self.save_command and (files := written_files(event)):
            command = f"{self.save_command} {shlex.quote(files[0])}"
            self.err.note(f"Wrote {listed(files, 5)} in the session; `{command}` copies it here.")
        for notice in (*event.output.warnings, *event.notices):
            self.err.warn(str(notice))


@contextlib.contextmanager
def warnings_on(screen: Screen) -> Iterator[None]:
    """Print the library's logged warnings, which include every notice, as plain lines."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            with contextlib.suppress(BrokenPipeError):
                cause = f": {record.exc_info[1]!r}" if record.exc_info else ""
                screen.warn(record.getMessage() + cause)

    logger, handler = logging.getLogger("stepwell"), Handler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
