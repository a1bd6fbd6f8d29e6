"""What the kernel does with a cell: magics, questions and code, on the session of one notebook."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, cast

from stepwell import Cell, NotFound, Result, Session, StepwellError, Store, Transcript
from stepwell.display.plain_text import counted
from stepwell.display.screen import Screen
from stepwell.interactive.commands import COMMANDS, Command, perform
from stepwell.interactive.shell import Shell
from stepwell.interactive.typed_entries import is_unfinished
from stepwell.models import resolve_model
from stepwell.serve.jupyter.notebook_output import NotebookOutput
from stepwell.serve.jupyter.questions import read_question

OpenSession = Callable[[str | None], Session]
"""Resumes the session with this id, or with `None` starts one."""

_NOTEBOOKS = "notebooks"
_REMEMBERED = 20
_MAGIC = re.compile(r"^%(?:(%ask|%?edit)\b((?s:.*))|(\w+)(?=\s|$)(.*)\n?)", re.MULTILINE)


class KernelShell(Shell):
    """The session of a notebook, which opens on first use. `notebook` is the key under which `%resume` finds it."""

    _session: Session | None

    def __init__(self, open_session: OpenSession, open_store: Callable[[], Store], output: NotebookOutput) -> None:
        super().__init__(cast(Session, None), Screen(cast(Any, output)), "%")
        self.notebook = ""
        self._open_session, self._open_store, self._output = open_session, open_store, output
        self._resumed = False
        self._remembered: tuple[str, str] | None = None

    @property
    def session(self) -> Session:
        self._session = self._session or self._open_session(None)
        return self._session

    @session.setter
    def session(self, session: Session) -> None:
        self._session = session

    def execute(self, source: str) -> Cell | None:
        """Run a cell's magics and the code between them, in order. Returns the code that failed, if some did."""
        for name, text in _split(source):
            if name == "resume":  # It needs no session, and must not start one.
                perform(self, f"resume {text}", KERNEL_COMMANDS)
                continue
            self._remember()
            with self._output.following(self.session):
                if name is None:
                    if not (cell := self.session.run(text, on_error="keep")).ok:
                        return cell
                elif name == "ask":
                    self.ask(text)
                else:
                    perform(self, f"{name} {text}", KERNEL_COMMANDS)
        return None

    def ask(self, text: str) -> None:
        question = read_question(text, ("to", "model", "attempts"))
        if model := question.options.get("model"):
            self.session.configure(model=model)
        self.show_result(result := self.session.ask(question.text, attempts=question.attempts))
        if name := question.options.get("to"):
            self.session.set(name, result.value)

    def show_result(self, result: Result) -> None:
        self._output.show_result(result)
        if self.session.pending:
            self._output.warn("%proceed approve or %proceed deny goes on.")

    def quietly(self) -> contextlib.AbstractContextManager[None]:
        return self._output.muted()

    def switch_to(self, session: Session) -> None:
        self.close()
        self._session = session
        self._remember()

    def resume(self, prefix: str | None = None) -> None:
        if prefix is None and self._resumed:  # Running the notebook's first cell again must not go further back.
            prefix = self.session.id
        wanted = self._open_store().find_session(prefix) if prefix else self._last_session()
        if not (self._session and self._session.id == wanted):
            self.switch_to(self._open_session(wanted))
        self._resumed = True
        names = [name for name, variable in self.session.variables().items() if variable.type != "module"]
        self.out.line(f"Resumed session {wanted[:8]}, with {counted(len(names), 'variable')}.")

    @property
    def model(self) -> str | None:
        with contextlib.suppress(StepwellError):
            return self.session.options.model or resolve_model().name
        return None

    def show_help(self) -> None:
        self.out.table(("", ""), [(f"%{each.usage}", each.summary) for each in KERNEL_COMMANDS.values()])

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _last_session(self) -> str:
        """A session with nothing in it is passed over, such as one in which a cell only found its variables gone."""
        store = self._open_store()
        for earlier in reversed(store.records.get(_NOTEBOOKS, self.notebook) or ()):
            if self._session is None or earlier != self._session.id:
                with contextlib.suppress(NotFound):  # The user has removed it.
                    transcript = Transcript(earlier, store=store)
                    if transcript.variables or transcript.messages:
                        return transcript.id
        raise NotFound("This notebook has no earlier session. `%resume ID` opens any that `stepwell sessions` lists.")

    def _remember(self) -> None:
        if self._remembered != (key := (self.notebook, latest := self.session.id)):

            def appended(ids: list[str] | None) -> list[str]:
                return [*(one for one in ids or () if one != latest), latest][-_REMEMBERED:]

            self.session.store.records.update(_NOTEBOOKS, self.notebook, appended)
            self._remembered = key


def _split(source: str) -> Iterator[tuple[str | None, str]]:
    """Yield each of our magics as its name and the rest of its text, and the code between them under `None`."""
    done = 0
    # The body of another cell magic, such as %%writefile, is that magic's alone.
    for magic in () if re.match(r"\s*%%(?!(ask|edit)\b)", source) else _MAGIC.finditer(source):
        name, code = (magic[1] or magic[3]).removeprefix("%"), source[done : magic.start()]
        if name in KERNEL_COMMANDS and not is_unfinished(code):
            if re.search(r"(?m)^\s*[^#\s]", code):
                yield None, code
            yield name, magic[2] or magic[4] or ""
            done = magic.end()
    if source[done:].strip():
        yield None, source[done:]


KERNEL_COMMANDS = COMMANDS | {
    "ask": Command("ask [--to NAME] QUESTION", "Ask the model; %%ask takes the whole cell", KernelShell.ask),
    "resume": Command("resume [ID]", "Bring back this notebook's last session, or another", KernelShell.resume),
    "help": Command("help", "Show this", KernelShell.show_help),
}
