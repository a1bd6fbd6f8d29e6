"""`%%ask` in an ordinary IPython kernel: the model works on confined copies of the notebook's frames."""

import sys
from collections.abc import Callable
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand
from IPython.display import publish_display_data

from stepwell import ConfigError, NotFound, Session, StepwellError, TransferError
from stepwell.serve.jupyter.notebook_output import NotebookOutput
from stepwell.serve.jupyter.questions import read_question
from stepwell.util.text import digest

_FRAMES = {"pandas": ("DataFrame", "Series"), "polars": ("DataFrame", "Series")}


class AskMagic:
    """The magic of one kernel. Its questions go to one session, until `--new`."""

    def __init__(self, namespace: dict[str, Any], open_session: Callable[[], Session]) -> None:
        self._namespace, self._open_session = namespace, open_session
        self._output = NotebookOutput(_send)
        self._session: Session | None = None
        self._copied: dict[str, str] = {}

    @no_var_expand  # type: ignore[untyped-decorator]  # A question is prose, with its $ and {braces}.
    def ask(self, line: str, cell: str) -> None:
        """Ask a model about this notebook's frames. Its code runs on copies, in a sandbox.

        %%ask [--to NAME] [--with A,B] [--model PROVIDER:NAME] [--attempts N] [--new]

        --to assigns the answer to a variable. --with copies other variables too. --new starts a new session.
        """
        try:
            with self._output.showing_warnings():
                self._ask(f"{line}\n{cell}")
        except StepwellError as error:
            raise UsageError(str(error)) from None

    def _ask(self, text: str) -> None:
        question = read_question(text, ("to", "with", "model", "attempts", "new"))
        if self._session and "new" in question.options:
            self._session.close()
            self._session, self._copied = None, {}
        session = self._session = self._session or self._open_session()
        if model := question.options.get("model"):
            session.configure(model=model)
        self._copy_frames(session)
        for name in filter(None, question.options.get("with", "").split(",")):
            if name not in self._namespace:
                raise NotFound(f"--with names {name}, but the notebook has no such variable.")
            session.set(name, self._namespace[name])
        with self._output.following(session):
            result = session.ask(question.text, attempts=question.attempts)
        self._output.show_result(result)
        if target := question.options.get("to"):
            self._namespace[target] = result.value

    def _copy_frames(self, session: Session) -> None:
        """Copy only what has changed in the notebook, so that a follow-up finds the model's work on the rest."""
        for name in [name for name in self._copied if not _library_of(self._namespace.get(name))]:
            del self._copied[name]
            if name in session.variables():
                session.run(f"del {name}")
        for name, value in list(self._namespace.items()):
            if name.startswith("_") or not (library := _library_of(value)):
                continue
            fingerprint = _fingerprint(value, library)
            if self._copied.get(name) != fingerprint:
                try:
                    session.set(name, value)
                except (ConfigError, TransferError) as error:
                    if name in self._copied and name in session.variables():  # An older copy must not pass for it.
                        session.run(f"del {name}")
                    self._output.warn(f"The model does not get {name}: {error}")
                self._copied[name] = fingerprint


def _library_of(value: Any) -> str | None:
    for library, kinds in _FRAMES.items():
        if (module := sys.modules.get(library)) and isinstance(value, tuple(getattr(module, kind) for kind in kinds)):
            return library
    return None


def _fingerprint(value: Any, library: str) -> str:
    frame = value.to_frame() if type(value).__name__ == "Series" else value
    if library == "polars":
        return digest(repr(frame.schema), frame.hash_rows().to_numpy().tobytes() if frame.width else b"")
    from pandas.util import hash_pandas_object

    try:
        hashes = hash_pandas_object(frame)
    except (TypeError, ValueError):  # Lists or dicts in a column, or text that is not valid Unicode.
        hashes = hash_pandas_object(frame.map(repr))
    return digest(repr((list(frame.columns), list(frame.dtypes), frame.index.names)), hashes.to_numpy().tobytes())


def _send(kind: str, content: dict[str, Any]) -> None:
    if kind == "stream":
        print(content["text"], end="", file=getattr(sys, content["name"]), flush=True)
    else:
        publish_display_data(content["data"], content["metadata"])
