"""Writing to a terminal or a pipe. All text passes through here, and none is read as markup or escape codes."""

import itertools
import os
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from stepwell.display.plain_text import one_line, plain

_GUTTER = "│ "
_UNBOUNDED = 100_000
_WIDEST_CELL = 40


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Raise the error. rich would exit instead, from whichever thread was writing."""
        self.quiet = True
        raise BrokenPipeError


class Screen:
    def __init__(self, file: TextIO, *, quiet: bool = False) -> None:
        self.is_terminal = file.isatty() and os.environ.get("TERM") != "dumb" and not quiet
        coloured = self.is_terminal and not os.environ.get("NO_COLOR")
        self._console = _Console(
            file=file,
            quiet=quiet,
            color_system="standard" if coloured else None,
            width=None if self.is_terminal else _UNBOUNDED,
            markup=False,
            emoji=False,
            highlight=False,
            theme=Theme({"markdown.code": "cyan"}),
        )
        self.is_quiet = quiet
        self._mid_line = False
        self.is_waiting = False
        self._draft_rows = 0

    @property
    def width(self) -> int:
        return self._console.width

    def write(self, text: str, style: str = "") -> None:
        """Write text without wrapping or padding it, so that it can be copied or piped."""
        if text := plain(text):
            self._print(Segments([Segment(text, self._console.get_style(style or "none"))]))
            self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        self.erase_waiting()
        if self._mid_line:
            self.write("\n")

    def line(self, text: str = "", style: str = "") -> None:
        self.end_line()
        self.write(text.removesuffix("\n") + "\n", style)

    def say(self, text: str, style: str = "") -> None:
        """Write a message. On a terminal, its lines break between words."""
        wrapper = textwrap.TextWrapper(self.width - 1, break_long_words=False, break_on_hyphens=False)
        self.line("\n".join(map(wrapper.fill, plain(text).split("\n"))) if self.is_terminal else text, style)

    def note(self, text: str) -> None:
        self.say(text, "dim")

    def warn(self, text: str) -> None:
        self.say(text, "yellow")

    def markdown(self, text: str, style: str = "", *, draft: bool = False) -> None:
        """Render Markdown on a terminal, and write it as it is elsewhere. The next output erases a `draft`."""
        if not self.is_terminal:
            self.line(text, style)
            return
        from rich.markdown import Markdown

        from stepwell.display.markup import markdown_tokens

        document = Markdown("", code_theme="ansi_dark", style=style or "none", hyperlinks=False)
        document.parsed = markdown_tokens(text)  # rich's own parser drops whatever looks like an HTML tag.
        lines = self._lines(document)
        while lines and not lines[-1]:
            lines.pop()
        lines = list(itertools.dropwhile(lambda line: not line, lines))
        if draft:  # The cursor cannot go back to a line that has left the screen.
            lines = lines[-max(self._console.height - 2, 1) :]
        self._print_lines(lines)
        self.is_waiting, self._draft_rows = draft, len(lines) * draft

    def code(self, code: str) -> None:
        self.end_line()
        text = Text(plain(code))
        if self._console.color_system:
            from rich.syntax import Syntax

            text = Syntax("", "python", theme="ansi_dark", background_color="default").highlight(text.plain)
        for line in text.split("\n"):
            self._console.print(Text.assemble((_GUTTER, "blue"), line), soft_wrap=True)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]], *, wrap: bool = False) -> None:
        """Draw a listing. On a terminal, its last column is wrapped or cut to fit."""
        cells = [[one_line(cell) for cell in row] for row in (columns, *rows)]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        widths[-1] = max(min(widths[-1], self.width - sum(widths[:-1]) - 2 * len(widths[:-1])), 1)
        table = Table(box=None, pad_edge=False, header_style="bold", show_header=any(columns))
        for name, width in zip(cells[0], widths, strict=True):
            table.add_column(Text(name), width=width if width > 8 else None, no_wrap=not wrap)
        self._draw(table, cells[1:])

    def frame(self, columns: Sequence[str], rows: Iterable[Sequence[object]], index_columns: int = 0) -> int:
        """Draw a table of data, and return how many columns were left out to make it fit."""
        cells = [[one_line(cell) for cell in row] for row in (columns, *rows)]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        if sum(widths) + 3 * len(widths) + 1 > self.width:
            widths = [min(width, _WIDEST_CELL) for width in widths]
        kept = _fitting(widths, self.width)
        table = Table(box=box.ROUNDED, border_style="dim", header_style="bold")
        for at in kept:
            if at is None:
                table.add_column("…")
                continue
            numeric = all(_is_number(row[at]) for row in cells[1:])
            style = "cyan" if at < index_columns else ""
            justify = "right" if numeric else "left"
            table.add_column(Text(cells[0][at]), justify=justify, style=style, max_width=widths[at], no_wrap=True)  # type: ignore[arg-type]
        self._draw(table, [["…" if at is None else row[at] for at in kept] for row in cells[1:]])
        return len(widths) - sum(at is not None for at in kept)

    def _draw(self, table: Table, rows: Iterable[Sequence[str]]) -> None:
        for row in rows:
            table.add_row(*map(Text, row))
        self._print_lines(self._lines(table))

    def _lines(self, renderable: RenderableType) -> list[Text]:
        rendered = self._console.render_lines(renderable, pad=False)
        lines = [Text.assemble(*((plain(piece.text), piece.style or "") for piece in line)) for line in rendered]
        for line in lines:
            line.rstrip()
        return lines

    def _print_lines(self, lines: Sequence[Text]) -> None:
        self.end_line()
        if lines:
            self._console.print(Text("\n").join(lines), soft_wrap=True)

    def control(self, sequence: str) -> None:
        """Write an escape sequence, which must not come from a cell or a model."""
        if self.is_terminal:
            self._console.file.write(sequence)
            self._console.file.flush()

    def show_waiting(self, text: str) -> None:
        """Show a temporary status line, which the next output erases."""
        if self.is_terminal and not self._mid_line and not self._draft_rows:
            self._print(Segments([Segment(one_line(text)[: self.width - 1], self._console.get_style("dim"))]))
            self.control("\r")
            self.is_waiting = True

    def erase_waiting(self) -> None:
        if self.is_waiting:
            self.control(f"\r\x1b[{self._draft_rows}A\x1b[J" if self._draft_rows else "\r\x1b[K")
            self.is_waiting, self._draft_rows = False, 0

    def _print(self, segments: Segments) -> None:
        self.erase_waiting()
        self._console.print(segments, crop=False)


def stdout() -> Screen:
    return Screen(sys.stdout)


def stderr() -> Screen:
    return Screen(sys.stderr)


def _fitting(widths: Sequence[int], room: int) -> list[int | None]:
    """Choose the columns that fit, from both ends. `None` marks the gap."""
    every = list(range(len(widths)))
    for count in range(len(widths), 1, -1):
        kept = [*every[: (count + 1) // 2], *every[len(every) - count // 2 :]]
        gap = count < len(widths)
        if sum(widths[at] + 3 for at in kept) + 1 + 4 * gap <= room:
            return [*kept[: (count + 1) // 2], *[None] * gap, *kept[(count + 1) // 2 :]]
    return [0, None][: len(widths)]


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return text in ("", "...", "<NA>", "None")
    return True
