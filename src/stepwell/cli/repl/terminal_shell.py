"""What the REPL does with a cell or a question, and the commands that only a terminal has."""

import contextlib
import re
from collections.abc import Callable, Iterator

from stepwell import Result, Session, StepwellError
from stepwell.cli import answers
from stepwell.cli.event_printer import EventPrinter
from stepwell.cli.inspection import show_steps
from stepwell.display.plain_text import counted, spend
from stepwell.interactive.commands import COMMANDS, Command
from stepwell.interactive.shell import Shell
from stepwell.util.text import listed

_WORDS = re.compile(r"[^\W\d]+([ ,'’-]+\w+){2,}[.?!]?|[^#\n]*\?")
_KEYS = """\
Type Python, or begin with ? to ask the model, which shares your variables.
Enter runs; a block ends with a blank line · Alt-Enter adds a line
Tab completes · Shift-Tab switches between Python and questions
Ctrl-R searches · Ctrl-C stops a step · Ctrl-D leaves"""


class TerminalShell(Shell):
    def __init__(self, session: Session, printer: EventPrinter, default_model: str | None) -> None:
        super().__init__(session, printer.out, "/", default_model)
        self.printer, self.err, self.leaving = printer, printer.err, False
        self.attempts = 1
        self.read_edit: Callable[[str], str | None] = lambda text: None
        self._stale = set(session.stale())

    def run(self, code: str) -> None:
        error = self.session.run(code, on_error="keep").error
        if error and error.type == "SyntaxError" and _WORDS.fullmatch(code):
            self.err.note("That was read as Python. To ask the model, begin with ?")
        elif error and error.type == "Cancelled":
            self.err.warn("Stopped. The cell was undone.")
        elif error and error.type == "Paused":
            self.err.warn(f"The cell was undone: {error.message}, which needs a terminal or a rule under [approval].")

    def ask(self, question: str) -> None:
        if not question:
            raise StepwellError("Write the question after the ?, as in: ? which region sold most")
        if not self.session.options.model and self.default_model:
            self.session.configure(model=self.default_model)
        self.show_result(self.session.ask(question, attempts=self.attempts))

    def show_result(self, result: Result) -> None:
        if result.status == "finished":
            answers.show_answer(result, self.printer)
        answers.show_caveats(result, self.session.pending, self.err)
        if self.session.pending:
            self.err.warn("/proceed approve or /proceed deny goes on.")
        self.err.note(f"{counted(result.usage.steps, 'step')} · {spend(result.usage)}")

    def switch_to(self, session: Session) -> None:
        super().switch_to(session)
        self.printer.on_pipe_closed = session.cancel

    def edited_text(self, text: str) -> str | None:
        return self.read_edit(text)

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        self.printer.is_muted = True
        self.err.show_waiting("running…")
        try:
            yield
        finally:
            self.printer.is_muted = False
            self.err.erase_waiting()

    def show_newly_stale(self) -> None:
        stale = self.session.stale()
        new, self._stale = [name for name in stale if name not in self._stale], set(stale)
        for reason in list(dict.fromkeys(stale[name] for name in new))[:3]:
            self.err.warn(f"Now stale: {listed([name for name in new if stale[name] == reason])} ({reason}).")

    def set_attempts(self, count: str | None = None) -> None:
        if count is not None:
            if not re.fullmatch("[1-9][0-9]?", count):
                raise StepwellError("Write the number of attempts, as in: /attempts 3")
            self.attempts = int(count)
        self.out.line(f"Each question gets {'up to ' * (self.attempts > 1)}{counted(self.attempts, 'attempt')}.")

    def show_history(self) -> None:
        show_steps(self.session.transcript(), self.out, full=False)

    def show_help(self) -> None:
        self.out.line(_KEYS + "\n\n")
        self.out.table(("", ""), [(f"/{each.usage}", each.summary) for each in REPL_COMMANDS.values()], wrap=True)

    def quit(self) -> None:
        self.leaving = True


REPL_COMMANDS = COMMANDS | {
    "attempts": Command(
        "attempts [N]", "Try each question up to N times, and take the vote", TerminalShell.set_attempts
    ),
    "history": Command("history", "Show the steps so far", TerminalShell.show_history),
    "help": Command("help", "Show this", TerminalShell.show_help),
    "quit": Command("quit", "Leave; everything is already saved", TerminalShell.quit),
}
