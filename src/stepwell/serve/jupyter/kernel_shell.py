"""What the kernel does with a cell: magics, questions and code, on the session of one notebook."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, cast

from stepwell import Cell, NotFound, Result, Session, Store, Transcript
from stepwell.display.plain_text import counted
from stepwell.display.screen import Screen
from stepwell.interactive.commands import COMMANDS, Command, perform
from stepwell.interactive.shell import Shell
from stepwell.serve.jupyter.notebook_output import NotebookOutput
from stepwell.serve.jupyter.questions import read_question

OpenSession = Callable[[str | None], Session]
"""Resumes the session with this id, or with `None` starts one."""

_NOTEBOOKS = "notebooks"
_REMEMBERED = 20
_MAGIC = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*%(%?\w+)(.*)\n?")


class KernelShell(Shell):
    """The session of a notebook, which opens on first use. `notebook` is the key under which `%resume` finds it."""

    def __init__(self, open_session: OpenSession, open_store: Callable[[], Store], output: NotebookOutput) -> None:
        self.out, self.prefix, self.default_model = Screen(cast(Any, output)), "%", None
        self.notebook = ""
        self._open_session, self._open_store, self._output = open_session, open_store, output
        self._session: Session | None = None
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
        """Carry out the magics at the top of a cell, and then run the rest as code."""
        while (magic := _MAGIC.match(source)) and magic[1] in (*KERNEL_COMMANDS, "%ask"):
            line, source = magic[2], source[magic.end() :]
            if magic[1] == "resume":  # It needs no session, and must not start one.
                perform(self, f"resume {line}", KERNEL_COMMANDS)
                continue
            self._remember()
            with self._output.following(self.session):
                if magic[1] == "%ask":
                    line, source = f"{line}\n{source}", ""
                if magic[1] in ("ask", "%ask"):
                    self.ask(line)
                else:
                    perform(self, f"{magic[1]} {line}", KERNEL_COMMANDS)
        if not source.strip():
            return None
        self._remember()
        with self._output.following(self.session):
            return self.session.run(source, on_error="keep")

    def ask(self, text: str) -> None:
        question = read_question(text, ("to", "model"))
        if model := question.options.get("model"):
            self.session.configure(model=model)
        self.show_result(result := self.session.ask(question.text))
        if name := question.options.get("to"):
            self.session.set(name, result.value)

    def show_result(self, result: Result) -> None:
        self._output.show_result(result)
        if self.session.pending:
            self._output.warn("%proceed approve or %proceed deny goes on.")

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


KERNEL_COMMANDS = COMMANDS | {
    "ask": Command("ask [--to NAME] QUESTION", "Ask the model; %%ask takes the whole cell", KernelShell.ask),
    "resume": Command("resume [ID]", "Bring back this notebook's last session, or another", KernelShell.resume),
    "help": Command("help", "Show this", KernelShell.show_help),
}
