"""The output of a cell, gathered on the host as it comes, so that it outlives the worker."""

import codecs
from collections import deque
from collections.abc import Callable
from typing import Literal

from stepwell.events import OutputDelta
from stepwell.messages import Image
from stepwell.schema.settings import Limits
from stepwell.schema.state import Display, Output, Table
from stepwell.worker import validation
from stepwell.worker.validation import ProtocolError
from stepwell_sandbox.wire import bundle_rules
from stepwell_sandbox.wire.constants import IMAGE_BYTES
from stepwell_sandbox.wire.protocol import ShowRequest

Stream = Literal["stdout", "stderr"]


class BoundedText:
    """Keeps both ends of a text, `limit` characters in all."""

    def __init__(self, limit: int) -> None:
        self.length = 0
        self._limit = limit
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._tail_length = 0
        self._head_limit, self._tail_limit = limit - limit // 2, limit // 2

    def add(self, text: str) -> None:
        room = max(0, self._head_limit - self.length)
        self.length += len(text)
        if room:
            self._head.append(text[:room])
        if rest := text[room:]:
            self._tail.append(rest)
            self._tail_length += len(rest)
            while self._tail and self._tail_length - len(self._tail[0]) >= self._tail_limit:
                self._tail_length -= len(self._tail.popleft())

    def __str__(self) -> str:
        tail = "".join(self._tail)
        return "".join([*self._head, self._gap(), tail[max(0, len(tail) - self._tail_limit) :]])

    def place(self, start: int, end: int) -> tuple[int, int] | None:
        """Where a span of the whole text lies in what is kept."""
        if self.length <= self._limit or end <= self._head_limit:
            return start, end
        shift = self.length - self._limit - len(self._gap())
        return (start - shift, end - shift) if start >= self.length - self._tail_limit else None

    def cut(self) -> tuple[int, int]:
        """The empty span at which text was left out."""
        return self._head_limit, self._head_limit

    def _gap(self) -> str:
        if self.length <= self._limit:
            return ""
        count = f"{self.length - self._limit:,} of {self.length:,} characters"
        return f"\n[{count} left out: Limits(output_chars={self._limit})]\n"


class Capture:
    def __init__(self, limits: Limits, on_output: Callable[[OutputDelta], None] | None = None) -> None:
        self._limits = limits
        self._on_output = on_output
        self._texts: dict[Stream, BoundedText] = {
            "stdout": BoundedText(limits.output_chars),
            "stderr": BoundedText(limits.output_chars),
        }
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("backslashreplace") for name in self._texts}
        self._images: list[Image] = []
        self._displays: list[Display] = []
        self._display_bytes = 0

    def write(self, stream: Stream, data: bytes, final: bool = False) -> None:
        self._add(stream, self._decoders[stream].decode(data, final))

    def add_display(self, shown: ShowRequest, size: int) -> None:
        """Keep a bundle. Its text goes to stdout, unless it is an image or the value of the cell."""
        self._check(shown, size)
        image = self._add_image(bytes(shown.payload)) if shown.payload else None
        text = "" if image or shown.result else shown.data["text/plain"] + "\n"
        start = self._texts["stdout"].length
        display = Display(
            data=shown.data,
            metadata=shown.metadata,
            table=validation.optional(Table, shown.table),
            result=shown.result,
            span=(start, start + max(0, len(text) - 1)),
            image=len(self._images) - 1 if image else None,
        )
        self._displays.append(display)
        if not shown.result:
            self._add("stdout", text, display.with_image(self._images))

    def _check(self, shown: ShowRequest, size: int) -> None:
        if shown.payload and shown.data == {"text/plain": "[Image]"} and not (shown.metadata or shown.table):
            return  # The limit on images bounds these.
        self._display_bytes += size
        if len(self._displays) >= bundle_rules.DISPLAYS_PER_CELL or self._display_bytes > bundle_rules.DISPLAY_BYTES:
            raise ProtocolError("more displays than the limit")
        is_valid = all(bundle_rules.is_valid(*form) for form in shown.data.items()) and bundle_rules.is_shallow(
            shown.metadata
        )
        if not is_valid or "text/plain" not in shown.data or shown.data.keys() & bundle_rules.IMAGE_SIGNATURES.keys():
            raise ProtocolError("a malformed MIME bundle")

    def _add_image(self, data: bytes) -> Image:
        if len(self._images) >= self._limits.images_per_cell:
            raise ProtocolError("more images than the limit")
        media_type = next(
            (name for name, start in bundle_rules.IMAGE_SIGNATURES.items() if data.startswith(start)), None
        )
        if len(data) > IMAGE_BYTES or not media_type:
            raise ProtocolError("an image that is too large, or neither PNG nor JPEG")
        self._images.append(Image.model_validate({"data": data, "media_type": media_type}))
        return self._images[-1]

    def last_line(self) -> str:
        return str(self._texts["stderr"]).strip().rpartition("\n")[2][:300]

    def output(self, ending: Output) -> Output:
        """Add all that was captured to the value, table and error with which the cell ended."""
        for stream in self._texts:
            self.write(stream, b"", final=True)
        stdout, stderr = self._texts.values()
        displays, tables = [], []
        for display in self._displays:
            span = None if display.result or not display.span else stdout.place(*display.span) or stdout.cut()
            if display.table and span and span[0] < span[1]:
                tables.append(display.table.model_copy(update={"span": span}))
            displays.append(display.model_copy(update={"span": span, "table": None}))
        tables += [table.model_copy(update={"span": None}) for table in ending.tables]
        captured = {"images": tuple(self._images), "tables": tuple(tables), "displays": tuple(displays)}
        return ending.model_copy(update={"stdout": str(stdout), "stderr": str(stderr), **captured})

    def _add(self, stream: Stream, text: str, display: Display | None = None) -> None:
        room = self._limits.output_chars - self._texts[stream].length
        self._texts[stream].add(text)
        if self._on_output and ((text and room >= 0) or display):
            more = "\n[further output is not streamed]\n" if len(text) > room >= 0 else ""
            table = display.table if display and not more else None
            self._on_output(OutputDelta(stream=stream, text=text[: max(room, 0)] + more, table=table, display=display))
