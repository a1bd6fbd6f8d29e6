"""An executor for the `CodeAgent` of smolagents."""

import ast
from typing import TYPE_CHECKING, Any

from stepwell import Session
from stepwell.adapters.session_adapter import SessionAdapter, as_tool
from stepwell.util.text import clip

if TYPE_CHECKING:
    from smolagents.local_python_executor import CodeOutput

__all__ = ["Executor"]

_LOG_CHARS = 50_000
_FINAL_ANSWER = "final_answer"


class Executor(SessionAdapter):
    """Runs an agent's code in a session: `CodeAgent(tools, model, executor=Executor(data=["sales.csv"]))`.

    It takes an open `Session`, or the arguments for a new one.
    """

    def __init__(self, session: Session | None = None, **arguments: Any) -> None:
        from smolagents.local_python_executor import PythonExecutor

        PythonExecutor.register(Executor)
        super().__init__(session, **arguments)
        self._final_answer: Any = None

    def send_variables(self, variables: dict[str, Any]) -> None:
        """Copy the run's `additional_args` into the session."""
        for name, value in variables.items():
            self.session.set(name, value)

    def send_tools(self, tools: dict[str, Any]) -> None:
        """Make the agent's tools and managed agents callable in cells."""
        self._final_answer = tools.get(_FINAL_ANSWER)
        if self._final_answer:
            required = {name: not field.get("nullable") for name, field in self._final_answer.inputs.items()}
            self._define_answer_function(_FINAL_ANSWER, required)
        self._offer([as_tool(n, t.description, t.inputs, t) for n, t in tools.items() if n != _FINAL_ANSWER])

    def __call__(self, code_action: str) -> "CodeOutput":
        """Run one step. A step that fails is undone, and raises with what it printed and its traceback."""
        from smolagents.local_python_executor import CodeOutput, InterpreterError

        with self._submissions() as submitted:
            cell = self.session.run(code_action)
        if not cell.ok:
            raise InterpreterError(cell.observation)
        logs = clip(cell.stdout + cell.stderr + "".join(f"{notice}\n" for notice in cell.notices), _LOG_CHARS)
        if not submitted:
            return CodeOutput(output=_literal(cell.value), logs=logs, is_final_answer=False)
        answer, inputs = submitted[0], getattr(self._final_answer, "inputs", None)
        if inputs and isinstance(answer, dict) and answer.keys() == inputs.keys():
            answer = self._final_answer(
                **{k: v for k, v in answer.items() if v is not None or not inputs[k].get("nullable")}
            )
        return CodeOutput(output=answer, logs=logs, is_final_answer=True)

    def cleanup(self) -> None:
        """Close the session, if the executor opened it. The agent's `cleanup` calls this."""
        self.close()


def _literal(text: str | None) -> Any:
    """The last expression as a value if its text is a short literal, and otherwise as that text."""
    try:
        return ast.literal_eval(text) if text and len(text) < _LOG_CHARS and "..." not in text else text
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
