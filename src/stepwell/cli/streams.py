"""Text that arrives in pieces: a cell's output, and a model's reply."""

import re

from stepwell.display.plain_text import counted
from stepwell.display.screen import Screen

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_OPENING = re.compile(r"(?:^\s*|(?<=[^`]))(```+|~~~+)\s*(?:python3?|py|repl|ipython)\s*$", re.IGNORECASE)
_LONGEST_HELD = 100_000


class TextStream:
    """Prints text as it arrives. After a control character it waits for the end of the line, because an escape
    sequence may be split and a progress bar overwrites itself."""

    def __init__(self, screen: Screen, style: str = "", most_lines: int | None = None) -> None:
        self._screen = screen
        self._style = style
        self._held = ""
        self._lines_left = most_lines
        self._chars_left = most_lines and most_lines * 200
        self._hidden = 0

    def feed(self, text: str) -> None:
        lines, newline, rest = (self._held + text).rpartition("\n")
        control = _CONTROL.search(rest)
        end = control.start() if control and len(rest) < _LONGEST_HELD else len(rest)
        self._held = rest[end:]
        self._write(_settled(lines + newline) + rest[:end])

    def draft(self) -> None:
        """Do nothing: text is written as it arrives."""

    def close(self) -> None:
        self._write(_settled(self._held))
        self._screen.end_line()
        if self._hidden:
            self._screen.note(f"… {counted(self._hidden, 'more character')}; `stepwell show --full` has them")
        self._held, self._hidden = "", 0

    def _write(self, text: str) -> None:
        if self._lines_left is not None and self._chars_left is not None:
            shown = "".join(text[: self._chars_left].splitlines(keepends=True)[: self._lines_left])
            self._lines_left = max(self._lines_left - shown.count("\n"), 0)
            self._chars_left = self._chars_left - len(shown) if shown == text else 0
            self._hidden += len(text) - len(shown)
            text = shown
        self._screen.write(text, self._style)


def _settled(text: str) -> str:
    """Keep only the last version of each line that a carriage return overwrote."""
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


class MarkdownStream:
    """Collects prose for a terminal, since Markdown cannot be rendered word by word."""

    def __init__(self, screen: Screen, style: str) -> None:
        self._screen, self._style, self._text = screen, style, ""

    def feed(self, text: str) -> None:
        self._text += text

    def draft(self) -> None:
        if self._text:
            self._screen.markdown(self._text.strip("\n"), self._style, draft=True)

    def close(self) -> None:
        if self._text:
            self._screen.markdown(self._text.strip("\n"), self._style)
        self._text = ""


def prose_stream(screen: Screen, style: str = "") -> MarkdownStream | TextStream:
    return MarkdownStream(screen, style) if screen.is_terminal else TextStream(screen, style)


class ReplyPrinter:
    """Shows a model's prose as Markdown, and its Python blocks line by line, as code."""

    def __init__(self, screen: Screen) -> None:
        self.text = ""
        self._screen = screen
        self.prose = prose_stream(screen)
        self._line = ""
        self._shown = 0
        self._fence = ""
        self._has_code = self.has_prose_after_code = False
        self._blank: bool | None = None
        """Whether to print a blank line before more prose; `None` at the start and after code."""

    def feed(self, text: str) -> None:
        self.text += text
        *whole, rest = text.split("\n")
        for piece in whole:
            self._line += piece
            self._end_line()
        self._line += rest
        if not self._fence and self._line.lstrip()[:1] not in ("", "~"):
            self._show_prose(self._line.partition("``")[0].removesuffix("`"))

    def close(self) -> None:
        if self._line:
            self._end_line()
        self.prose.close()

    def _end_line(self) -> None:
        line = self._line.rstrip("\r")
        if self._fence:
            self._show_code(line)
        elif opening := _OPENING.search(line):
            self._show_prose(line[: opening.start()])
            self.prose.close()
            self._fence, self._blank, self._has_code = opening[1], None, True
        elif line.strip():
            self._show_prose(line + "\n")
        elif self._blank is not None:
            self._blank = True
        self._line, self._shown = "", 0

    def _show_prose(self, start_of_line: str) -> None:
        if len(start_of_line) > self._shown and start_of_line.strip():
            self.prose.feed("\n" * bool(self._blank) + start_of_line[self._shown :])
            self._shown, self._blank, self.has_prose_after_code = len(start_of_line), False, self._has_code

    def _show_code(self, line: str) -> None:
        if line.rstrip().endswith(self._fence):
            line, self._fence = line.rstrip().rstrip(self._fence[0]), ""
            if not line.strip():
                return
        self._screen.code(line)
