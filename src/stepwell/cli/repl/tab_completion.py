"""What Tab offers at the prompt."""

from collections.abc import Iterable

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from stepwell.cli.repl.terminal_shell import REPL_COMMANDS, TerminalShell
from stepwell.display.completion import complete_python, complete_question, matching
from stepwell.display.plain_text import one_line
from stepwell.interactive.typed_entries import COMMAND, is_python


class EntryCompleter(Completer):
    def __init__(self, shell: TerminalShell) -> None:
        self._shell = shell

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        text, cursor, session = document.text_before_cursor.lstrip(), document.cursor_position, self._shell.session
        name, *words = text[1:].split(" ")
        if not text.startswith(COMMAND):
            found = (complete_python if is_python(text) else complete_question)(session, document.text_before_cursor)
        elif not words:
            found = matching(name, {name: command.summary for name, command in REPL_COMMANDS.items()}, cursor)
        elif name in ("rewind", "fork", "edit") and len(words) == 1:
            points = reversed(session.transcript().checkpoints())
            found = matching(words[-1], {point.id[:8]: point.label for point in points}, cursor)
        elif name in ("vars", "save", "why") and len(words) == 1:
            files = dict.fromkeys(session.files() if name != "vars" else (), "file")
            found = matching(words[-1], {key: it.type for key, it in session.variables().items()} | files, cursor)
        else:
            paths = PathCompleter(expanduser=True).get_completions(Document(words[-1]), complete_event)
            return paths if name in ("load", "file", "save", "export") else ()
        return [Completion(it.text, it.start - cursor, display_meta=one_line(it.detail)) for it in found]
