"""The state of the REPL, and what it does with a cell or a question."""

import re
from collections.abc import Callable

from stepwell import Result, Session, StepwellError
from stepwell.cli import answers
from stepwell.cli.event_printer import Progress
from stepwell.cli.screen import spend
from stepwell.display.plain_text import counted

UNFINISHED = ("paused", "interrupted", "failed", "cancelled")
_WORDS = re.compile(r"[^\W\d]+([ ,'’-]+\w+){2,}[.?!]?|[^#\n]*\?")


class Repl:
    """`session` is the one in use; a fork takes its place."""

    def __init__(self, session: Session, progress: Progress, default_model: str | None) -> None:
        self.session = session
        self.progress = progress
        self.out, self.err = progress.out, progress.err
        self.default_model = default_model
        self.leaving = False

    @property
    def model(self) -> str | None:
        return self.session.options.model or self.default_model

    def status(self) -> str:
        return f"{self.model or 'no model'} · {spend(self.session.usage)} · session {self.session.id[:8]}"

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
        self.turn(lambda: self.session.ask(question))

    def turn(self, work: Callable[[], Result]) -> None:
        result = work()
        if result.status == "finished":
            answers.show_answer(result, self.progress)
        answers.show_caveat(result, self.session.pending, self.err)
        if self.session.pending:
            self.err.warn("/proceed approve or /proceed deny goes on.")
        self.err.note(f"{counted(result.usage.steps, 'step')} · {spend(result.usage)}")

    def switch_to(self, session: Session) -> None:
        left, self.session = self.session, session
        self.progress.on_pipe_closed = session.cancel
        left.close()
