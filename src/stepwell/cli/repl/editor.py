"""The prompt: editing, highlighting, history and the status line."""

import os
from collections.abc import Callable

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import Lexer, PygmentsLexer
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.styles import Style
from pygments.lexers.python import PythonLexer

from stepwell.cli.repl.tab_completion import EntryCompleter
from stepwell.cli.repl.terminal_shell import TerminalShell
from stepwell.cli.trust import user_folder
from stepwell.display.plain_text import one_line, plain
from stepwell.interactive import typed_entries
from stepwell.sources import without_password

_ASKING = f"{typed_entries.QUESTION} "
_INDENT = "    "
# The terminal's own sixteen colours suit a light background as well as a dark one.
_STYLE = {
    "prompt": "ansigreen bold",
    "question": "ansicyan bold",
    "command": "ansimagenta",
    "bottom-toolbar": "noreverse ansibrightblack",
    "auto-suggestion": "ansibrightblack",
    "pygments.keyword": "ansibrightblue",
    "pygments.operator.word": "ansibrightmagenta",
    "pygments.name.builtin": "ansibrightcyan",
    "pygments.name.function": "ansibrightgreen",
    "pygments.literal.string": "ansiyellow",
    "pygments.literal.number": "ansibrightblue",
    "pygments.comment": "ansibrightblack",
}


class Editor:
    """Reads entries. Shift-Tab only sets whether a new entry begins with `?`; the text alone decides what it is."""

    def __init__(self, shell: TerminalShell) -> None:
        self._shell = shell
        self._asking = False
        self._status = ""
        self._prompt: PromptSession[str] = PromptSession(
            [("class:prompt", ">>> ")],
            multiline=True,
            prompt_continuation=[("class:prompt", "... ")],
            lexer=_EntryLexer(),
            style=Style.from_dict(_STYLE),
            include_default_pygments_style=False,
            color_depth=ColorDepth.MONOCHROME if os.environ.get("NO_COLOR") else None,
            history=_history(shell),
            auto_suggest=None if os.environ.get("NO_COLOR") else AutoSuggestFromHistory(),
            completer=EntryCompleter(shell),
            complete_while_typing=Condition(lambda: _typed().startswith(typed_entries.COMMAND) and " " not in _typed()),
            complete_in_thread=True,
            reserve_space_for_menu=5,
            bottom_toolbar=self._toolbar,
            key_bindings=self._keys(),
        )

    def read(self) -> str:
        """Raises `EOFError` on Ctrl-D. Ctrl-C drops what was typed."""
        while True:
            try:
                self._status = one_line(self._shell.status())
                text = self._prompt.prompt(default=_ASKING * self._asking)
            except KeyboardInterrupt:
                continue
            if text != _ASKING:
                return text

    def edit(self, text: str) -> str | None:
        """Offer `text` for changing. Ctrl-C and Ctrl-D give up."""
        self._shell.out.note("Change it, and press Enter on its last line. Ctrl-C leaves it as it was.")
        try:
            return self._prompt.prompt(default=plain(text)) or None
        except (KeyboardInterrupt, EOFError):
            return None

    def _toolbar(self) -> str:
        text = _typed()
        kind = (
            "Python"
            if typed_entries.is_python(text)
            else "command"
            if text.lstrip()[0] == typed_entries.COMMAND
            else "question"
        )
        return f"{kind} · {self._status}"

    def _keys(self) -> KeyBindings:
        keys, editing = KeyBindings(), has_focus("DEFAULT_BUFFER")
        only_the_mark = editing & Condition(lambda: _typed() == _ASKING)
        in_margin = editing & Condition(
            lambda: not get_app().current_buffer.document.current_line_before_cursor.strip()
        )

        @keys.add("enter", filter=editing)
        def _(event: KeyPressEvent) -> None:
            _enter(event.current_buffer)

        @keys.add("escape", "enter", filter=editing)
        def _(event: KeyPressEvent) -> None:
            _new_line(event.current_buffer)

        @keys.add("tab", filter=in_margin & Condition(lambda: bool(_typed())))
        def _(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text(_INDENT)

        @keys.add("backspace", filter=in_margin)
        def _(event: KeyPressEvent) -> None:
            column = event.current_buffer.document.cursor_position_col
            event.current_buffer.delete_before_cursor((column - 1) % len(_INDENT) + 1 if column else 1)

        @keys.add("s-tab", filter=editing & ~has_completions)
        def _(event: KeyPressEvent) -> None:
            text = event.current_buffer.text
            self._asking = not text.startswith(typed_entries.QUESTION)
            event.current_buffer.document = Document(_ASKING + text if self._asking else text[1:].lstrip(" "))

        @keys.add("backspace", filter=only_the_mark)
        def _(event: KeyPressEvent) -> None:
            self._asking = False
            event.current_buffer.text = ""

        @keys.add(typed_entries.COMMAND, filter=only_the_mark)
        @keys.add(typed_entries.QUESTION, filter=only_the_mark)
        def _(event: KeyPressEvent) -> None:
            event.current_buffer.text = ""
            event.current_buffer.insert_text(event.data)

        @keys.add("c-d", filter=only_the_mark)
        def _(event: KeyPressEvent) -> None:
            event.app.exit(exception=EOFError)

        return keys


def _typed() -> str:
    buffer = get_app().layout.get_buffer_by_name("DEFAULT_BUFFER")
    return buffer.text if buffer else ""


def _enter(buffer: Buffer) -> None:
    text, document = buffer.text, buffer.document
    if (
        buffer.complete_state
        and buffer.complete_state.current_completion
        and not text.startswith(typed_entries.COMMAND)
    ):
        buffer.complete_state = None
    elif typed_entries.is_python(text) and (
        not document.on_last_line
        or typed_entries.is_unfinished(text)
        or (document.current_line.strip() and typed_entries.ends_in_block(text))
    ):
        _new_line(buffer)
    else:
        buffer.validate_and_handle()


def _new_line(buffer: Buffer) -> None:
    opens_block = buffer.document.current_line_before_cursor.rstrip().endswith(":") and typed_entries.is_python(
        buffer.text
    )
    buffer.newline(copy_margin=True)
    buffer.insert_text(_INDENT * opens_block)


class _EntryLexer(Lexer):
    def __init__(self) -> None:
        self._python = PygmentsLexer(PythonLexer)

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        if typed_entries.is_python(document.text):
            return self._python.lex_document(document)
        style = "class:command" if document.text.lstrip().startswith(typed_entries.COMMAND) else "class:question"
        return lambda number: [(style, line) for line in document.lines[number : number + 1]]


def _history(shell: TerminalShell) -> History:
    path = user_folder("data") / "history"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.chmod(0o600)
    except OSError as error:
        shell.err.warn(f"What you type is not kept for next time: {path}: {error.strerror}.")
        return InMemoryHistory()
    return _HistoryFile(path)


class _HistoryFile(FileHistory):
    def store_string(self, string: str) -> None:
        super().store_string(without_password(string))
