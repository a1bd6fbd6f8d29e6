"""What a worker produces, as the host holds it: output, summaries and opaque snapshots."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from pydantic import Field

from stepwell.messages import Image
from stepwell.schema.record import Record

CHUNK_BYTES = 1 << 20
INLINE_BYTES = 4096
FILE_PREFIX = "file:"


class Chunks(Protocol):
    """Content-addressed bytes. Safe to call from any thread."""

    def put(self, data: bytes | bytearray | memoryview) -> str:
        """Stage `data` and return its key. It is durable by the time that an event names it."""

    def get(self, key: str) -> bytes:
        """The bytes under `key`, verified. Raises `ChunkError`."""


class Blob(Record):
    """Bytes that an event names: `inline`, followed by each of `chunks`."""

    size: int = 0
    inline: bytes = Field(default=b"", repr=False)
    chunks: tuple[str, ...] = ()

    @staticmethod
    def of(data: bytes | bytearray | memoryview, chunks: Chunks) -> "Blob":
        view = memoryview(data)
        if len(view) <= INLINE_BYTES:
            return Blob(size=len(view), inline=bytes(view))
        starts = range(0, len(view), CHUNK_BYTES)
        return Blob(size=len(view), chunks=tuple(chunks.put(view[at : at + CHUNK_BYTES]) for at in starts))

    def pieces(self, chunks: Chunks) -> Iterator[bytes]:
        yield self.inline
        yield from map(chunks.get, self.chunks)

    def read(self, chunks: Chunks) -> bytes:
        return b"".join(self.pieces(chunks))


class Entry(Blob):
    """One part of a snapshot: a group of variables, a class, interpreter state or a workspace file.

    The key `file:PATH` holds the plain bytes of a file. All else means something only to a worker.
    """

    meta: dict[str, Any] = Field(default_factory=dict)

    def listed(self, field: str) -> list[str]:
        """The `names` that it holds, the `classes` and `sources` that they need, or the `steps` behind a live value.

        A worker wrote `meta`, so it may hold anything.
        """
        value = self.meta.get(field)
        return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


Delta = dict[str, Entry | None]
"""How a step changed the manifest; `None` removes the entry."""


class Variable(Record):
    """The summary of a variable. Only `preview` and `profile` hold any of its data."""

    type: str
    size: str = ""
    """Such as `1,200 rows x 4 columns` or `50,000,000 characters`."""
    shape: str = ""
    """Columns with dtypes and null counts, record keys, element types or a signature."""
    preview: str = ""
    whole: bool = False
    """Whether `preview` is the entire value."""
    columns: tuple[str, ...] = ()
    profile: str = ""
    """A line for each column of a frame: categories with counts, ranges, likely keys and patterns of text."""

    def __str__(self) -> str:
        head = ", ".join(filter(None, (self.type, self.size)))
        return f"{head} = {self.preview}" if self.whole else "; ".join(filter(None, (head, self.shape)))


class Table(Record):
    """A frame or series as plain text cells, cut to a size that can be shown."""

    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    shape: tuple[int, int]
    index_columns: int = 0
    """How many of the leading columns are the index."""
    span: tuple[int, int] | None = None
    """Where its text form lies in stdout, if `display` showed it; `None` for the last expression."""


class Display(Record):
    """One thing that a cell displayed. Whatever it holds is untrusted."""

    data: dict[str, Any]
    """Jupyter's MIME bundle, always with `text/plain`. In the log, it leaves out the image that `image` names."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    table: Table | None = None
    """For a frame or series. In the log, it is in `Output.tables` instead."""
    result: bool = False
    """Whether it is the value of the last expression."""
    span: tuple[int, int] | None = None
    """Where its text lies in stdout; an empty span for an image."""
    image: int | None = None
    """Its place in `Output.images`."""

    def with_image(self, images: Sequence[Image]) -> "Display":
        if self.image is None:
            return self
        image = images[self.image]
        return self.model_copy(update={"data": {image.media_type: base64.b64encode(image.data).decode(), **self.data}})


class CellError(Record):
    type: str
    message: str
    traceback: str = ""


class DataWarning(Record):
    """A step of a cell that lost or multiplied data without raising, such as a filter that matched nothing."""

    message: str
    """The line, the code and the counts, with none of the data."""
    values: str = ""
    """A sentence that quotes the data in question."""
    looks_intended: bool = False
    """Whether the code seems to mean it, so that an answer is not sent back for it."""

    def __str__(self) -> str:
        return f"{self.message} {self.values}".rstrip()


class Output(Record):
    """All that a cell showed. It is kept even when the cell is undone."""

    stdout: str = ""
    stderr: str = ""
    value: str | None = None
    error: CellError | None = None
    images: tuple[Image, ...] = ()
    tables: tuple[Table, ...] = ()
    submitted: Table | None = None
    """The frame that the cell submitted, if a cell has set how pandas writes numbers."""
    displays: tuple[Display, ...] = ()
    """As they are logged; `parts` gives them whole. A last expression that has only text is just in `value`."""

    def parts(self) -> list[str | Display]:
        """What was printed and what was displayed, in order. The text of a display is cut out of what was printed."""
        tables = {table.span: table for table in self.tables}
        displays = list(self.displays or self._displays_of_older_logs())
        if self.value is not None and not any(display.result for display in displays):
            displays.append(Display(data={"text/plain": self.value}, result=True))
        parts: list[str | Display] = []
        at = 0
        for display in sorted(displays, key=lambda display: display.result):
            start, end = display.span or (len(self.stdout), len(self.stdout))
            table = tables.get(display.span) if display.result or start < end else None
            parts += [self.stdout[at:start], display.with_image(self.images).model_copy(update={"table": table})]
            at = max(at, end + (start < end))  # A newline follows the text of a display.
        return [part for part in (*parts, self.stdout[at:]) if part]

    def _displays_of_older_logs(self) -> Iterator[Display]:
        for table in self.tables:
            if table.span:
                yield Display(data={"text/plain": self.stdout[slice(*table.span)]}, span=table.span)
        for at in range(len(self.images)):
            yield Display(data={"text/plain": "[Image]"}, image=at)

    warnings: tuple[DataWarning, ...] = ()


class Commit(Record):
    """What a step changed."""

    delta: Delta = Field(default_factory=dict)
    variables: dict[str, Variable | None] = Field(default_factory=dict)
    """A summary of each variable that was added or changed; `None` for one that was removed."""


class Write(Record):
    """What went into one value that a cell wrote. Each field lists keys: variables, or others such as `file:a.csv`."""

    sources: tuple[str, ...] = ()
    """What it was computed from, as that was before the cell."""
    uses: tuple[str, ...] = ()
    """What makes it stale by changing after the cell."""
    looks_up: tuple[str, ...] = ()
    """What it may reach whenever it is used: the globals of its functions, the file of its connection."""
    minor: bool = False
    """Whether what was computed from the value before it is still up to date, as when a column is added."""


class Dependencies(Record):
    reads: dict[str, str] = Field(default_factory=dict)
    """Each key that a cell may have read, with the id of the step that had written it."""
    writes: dict[str, Write] = Field(default_factory=dict)
