"""The output of a cell, gathered on the host as it comes, so that it outlives the worker."""

import codecs
from collections import deque
from collections.abc import Callable
from typing import Literal

from stepwell.events import OutputDelta
from stepwell.messages import Image
from stepwell.schema.settings import Limits
from stepwell.schema.state import CellError, Output, Table
from stepwell.worker.validation import ProtocolError
from stepwell_sandbox.wire.constants import IMAGE_BYTES

Stream = Literal["stdout", "stderr"]
_PNG = b"\x89PNG\r\n\x1a\n"
_TABLES = 200
_TABLE_BYTES = 16 << 20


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
        self._tables: list[tuple[Table, int, int]] = []
        self._table_bytes = 0

    def write(self, stream: Stream, data: bytes, final: bool = False) -> None:
        self._add(stream, self._decoders[stream].decode(data, final))

    def add_image(self, data: bytearray) -> None:
        if len(self._images) >= self._limits.images_per_cell:
            raise ProtocolError("more images than the limit")
        if len(data) > IMAGE_BYTES or not data.startswith(_PNG):
            raise ProtocolError("an image that is no PNG of a fair size")
        self._images.append(Image(data=bytes(data)))

    def add_table(self, text: str, table: Table, size: int) -> None:
        """Past a bound, a table is kept only as its text."""
        start = self._texts["stdout"].length
        self._table_bytes += size
        kept = len(self._tables) < _TABLES and self._table_bytes <= _TABLE_BYTES
        self._add("stdout", text + "\n", table if kept else None)
        if kept:
            self._tables.append((table, start, start + len(text)))

    def last_line(self) -> str:
        return str(self._texts["stderr"]).strip().rpartition("\n")[2][:300]

    def output(self, value: str | None, table: Table | None, error: CellError | None) -> Output:
        for stream in self._texts:
            self.write(stream, b"", final=True)
        stdout, stderr = self._texts.values()
        placed = [(shown, span) for shown, start, end in self._tables if (span := stdout.place(start, end))]
        tables = [shown.model_copy(update={"span": span}) for shown, span in placed]
        if table is not None:
            tables.append(table.model_copy(update={"span": None}))
        return Output(
            stdout=str(stdout),
            stderr=str(stderr),
            value=value,
            error=error,
            images=tuple(self._images),
            tables=tuple(tables),
        )

    def _add(self, stream: Stream, text: str, table: Table | None = None) -> None:
        if not text:
            return
        room = self._limits.output_chars - self._texts[stream].length
        self._texts[stream].add(text)
        if self._on_output and room >= 0:
            more = "\n[further output is not streamed]\n" if len(text) > room else ""
            self._on_output(OutputDelta(stream=stream, text=text[:room] + more, table=None if more else table))
