"""An interpreter for the `RLM` module of DSPy."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from typing import Any

from stepwell import Session, StepwellError
from stepwell.adapters.session_adapter import SessionAdapter, as_tool

__all__ = ["Interpreter"]


class Interpreter(SessionAdapter):
    """Runs the code of an RLM in a session: `dspy.RLM(signature, interpreter_factory=Interpreter)`.

    It takes an open `Session`, or the arguments for a new one.
    """

    execution_instructions = (
        "Code runs in sandboxed CPython with pandas, numpy and matplotlib. There is no network, shell or pip. "
        "Code that raises is undone completely, so fix it and send all of it again."
    )

    def __init__(self, session: Session | None = None, **arguments: Any) -> None:
        super().__init__(session, **arguments)
        self.tools: dict[str, Callable[..., Any]] = {}
        self.output_fields: list[dict[str, Any]] | None = None
        self._offered: object = None
        self._unchanged: dict[str, Any] = {}
        self._context = contextvars.Context()

    def start(self) -> None:
        """Open the session, and give it the tools and `SUBMIT`."""
        fields = [field["name"] for field in self.output_fields or [{"name": "output"}]]
        if self._offered != (self.tools, fields):
            self._define_answer_function("SUBMIT", dict.fromkeys(fields, True))
            self._offer([self._tool(name, function) for name, function in self.tools.items()])
            self._offered = (dict(self.tools), fields)

    def execute(self, code: str, variables: dict[str, Any] | None = None) -> Any:
        """Run one step. Returns `FinalOutput` if it called `SUBMIT`, and otherwise what it showed, as text."""
        from dspy.primitives.code_interpreter import CodeExecutionError, CodeInterpreterError, FinalOutput

        self._context = contextvars.copy_context()
        try:
            self.start()
            self._set(variables or {})
            with self._submissions() as submitted:
                cell = self.session.run(code)
        except StepwellError as error:
            raise CodeInterpreterError(str(error)) from error
        self._unchanged = {name: value for name, value in self._unchanged.items() if name not in cell.changes}
        if cell.error:
            raise (SyntaxError if cell.error.type == "SyntaxError" else CodeExecutionError)(cell.observation)
        if submitted:
            return FinalOutput(submitted[0])
        shown = (cell.stdout.removesuffix("\n"), cell.value, cell.stderr.removesuffix("\n"), *cell.notices)
        return "\n".join(filter(None, shown)) or None

    def shutdown(self) -> None:
        """Close the session, if the interpreter opened it. The RLM calls this when it is done."""
        self.close()

    def provide_dspy(self) -> None:
        """Tell DSPy that cells cannot import it. Its bridge lives in import hooks, which no snapshot restores."""
        from dspy.primitives.code_interpreter import CodeExecutionError

        raise CodeExecutionError("cells of stepwell cannot import dspy; llm_query and the tools work")

    def _set(self, variables: dict[str, Any]) -> None:
        """The RLM passes its inputs with every step, so a long text that no cell has changed is copied only once."""
        for name, value in variables.items():
            if name not in self._unchanged or self._unchanged.pop(name) is not value:
                self.session.set(name, value)
            if isinstance(value, str | bytes | int | float):
                self._unchanged[name] = value

    def _tool(self, name: str, function: Callable[..., Any]) -> Any:
        def finished(arguments: dict[str, Any]) -> Any:
            value = function(**arguments)
            return asyncio.run(value) if inspect.iscoroutine(value) else value

        def call(**arguments: Any) -> Any:
            # `dspy.context(lm=...)` lives in context variables, and the call arrives on another thread.
            return self._context.copy().run(finished, arguments)

        parameters = inspect.signature(function).parameters.values()
        named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        return as_tool(name, function.__doc__, named, call)
