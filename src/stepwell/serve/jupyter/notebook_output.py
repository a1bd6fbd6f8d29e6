"""A session's events as the outputs of a notebook's cell.

Jupyter trusts whatever a kernel sends, and a script in it could start an unconfined kernel. So every display goes
through `safe_bundle` or our own templates.
"""

import contextlib
import contextvars
import io
import logging
from collections.abc import Callable, Iterator
from typing import Any

from markupsafe import Markup

from stepwell import Result, Session, events
from stepwell.display.bundles import safe_bundle
from stepwell.display.caveats import caveats
from stepwell.display.cell_changes import changes_text
from stepwell.display.html import answer_card_html, code_html, fragment
from stepwell.display.plain_text import counted, one_line, plain, spelled, spend
from stepwell.display.replies import prose
from stepwell.util.text import clip, printable

Send = Callable[[str, dict[str, Any]], None]
"""Takes the type and the content of a message of Jupyter's protocol."""

_MODEL_CHARS = 6000


class NotebookOutput(io.TextIOBase):
    """Sends outputs to a notebook. Text that is written to it, as by a command, becomes stdout."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._author = "user"
        self._room = 0
        self._is_muted = False

    def write(self, text: str) -> int:
        self._stream("stdout", text)
        return len(text)

    def warn(self, text: str) -> None:
        self._stream("stderr", plain(text) + "\n")

    @contextlib.contextmanager
    def showing_warnings(self) -> Iterator[None]:
        """Show what the library logs during the block, which includes every notice."""
        handler, logger = logging.StreamHandler(_Warnings(self)), logging.getLogger("stepwell")
        handler.setLevel(logging.WARNING)
        handler.terminator = ""
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)

    @contextlib.contextmanager
    def following(self, session: Session) -> Iterator[None]:
        """Show the session's events during the block."""
        # Events arrive on the session's thread, and a kernel finds the running cell in context variables.
        context = contextvars.copy_context()
        unsubscribe = session.subscribe(lambda event: None if self._is_muted else context.run(self._show, event))
        try:
            yield
        finally:
            unsubscribe()

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        """Show no events during the block."""
        self._is_muted = True
        try:
            yield
        finally:
            self._is_muted = False

    def show_result(self, result: Result) -> None:
        """Show an answer, with every reason to doubt it."""
        footer = f"{counted(result.usage.steps, 'step')} · {spend(result.usage)}"
        answer = result.text if result.status == "finished" else ""
        text = plain("\n".join(filter(None, (answer, *caveats(result), footer))))
        html = answer_card_html(result) + Markup('<p class="sw-small">{}</p>').format(footer)
        self._display({"text/plain": text, "text/html": fragment(html)})

    def _show(self, event: events.Event) -> None:
        match event:
            case events.ModelFinished(purpose="step") if event.calls:
                if text := prose(event):
                    self._display(safe_bundle({"text/markdown": text}))
            case events.Retrying():
                self.warn(f"{event.error} Trying again in {event.seconds:.0f} s.")
            case events.AttemptStarted():
                self.write(f"Attempt {event.number}\n")
            case events.CellStarted():
                self._author, self._room = event.author, _MODEL_CHARS
                if event.author == "model":
                    self._display({"text/plain": plain(event.code), "text/html": fragment(code_html(event.code))})
            case events.OutputDelta() if event.display:
                self._show_display(event.display)
            case events.OutputDelta():
                self._print(event)
            case events.CallStarted() if self._author == "model" and not event.call.name.startswith("llm_query"):
                self.write(f"→ {one_line(spelled(event.call, 200))}\n")
            case events.CellFinished():
                self._finish(event)

    def _print(self, delta: events.OutputDelta) -> None:
        """The user's own cells print everything. The model's are cut, so that the answer stays in sight."""
        if self._author != "model":
            self._stream(delta.stream, delta.text)
        elif self._room > 0:
            cut = "\n[... the session's log has the rest ...]\n" if len(delta.text) >= self._room else ""
            self._stream(delta.stream, delta.text[: self._room] + cut)
            self._room -= len(delta.text)

    def _finish(self, event: events.CellFinished) -> None:
        for part in event.output.parts():
            if not isinstance(part, str) and part.result:
                self._show_display(part, "execute_result" if self._author == "user" else "display_data")
        if (error := event.output.error) and self._author == "model":
            self.warn(clip(error.traceback or f"{error.type}: {error.message}", _MODEL_CHARS).rstrip("\n"))
        if self._author != "user" and event.commit and (changes := changes_text(event.commit.variables)):
            self.write(plain(changes) + "\n")
        for notice in (*map(str, event.output.warnings), *event.notices):
            self.warn(notice)

    def _show_display(self, display: Any, kind: str = "display_data") -> None:
        data = safe_bundle(display.data)
        sizes = {
            mime_type: {key: size for key, size in given.items() if key in ("width", "height") and type(size) is int}
            for mime_type, given in display.metadata.items()
            if mime_type in data and isinstance(given, dict)
        }
        self._send(kind, {"data": data, "metadata": sizes})

    def _display(self, data: dict[str, Any]) -> None:
        self._send("display_data", {"data": data, "metadata": {}})

    def _stream(self, name: str, text: str) -> None:
        if text:
            self._send("stream", {"name": name, "text": printable(text)})


class _Warnings:
    def __init__(self, output: NotebookOutput) -> None:
        self.write = output.warn
