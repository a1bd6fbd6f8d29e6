"""What the adapters share: their session, and the framework's functions as its tools."""

import contextlib
import inspect
import keyword
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from stepwell import ConfigError, Session, events, tool
from stepwell.util.tool_names import RUNTIME_NAMES

_ABSENT = object()


class SessionAdapter:
    """Holds the session of an adapter.

    Args:
        session: An open session, such as `Session.resume(id)`, which stays yours to close.
        arguments: Without `session`, the arguments of the `Session` that the adapter opens on first use.
    """

    def __init__(self, session: Session | None = None, **arguments: Any) -> None:
        if session is not None and (arguments or not isinstance(session, Session)):
            raise ConfigError("Pass either an open Session, or the arguments for a new one by keyword.")
        self._session, self._arguments, self._owns_session = session, arguments, session is None
        self._own_tools = list(arguments.pop("tools", None) or ())
        self._opening = threading.Lock()

    @property
    def session(self) -> Session:
        """The session that runs the code. Its `id` and `transcript()` still work once it is closed."""
        with self._opening:
            self._session = self._session or Session(tools=self._own_tools, **self._arguments)
            return self._session

    def close(self) -> None:
        """Close the session, if the adapter opened it. `Session.resume(id)` opens it again."""
        if self._session and self._owns_session:
            self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _offer(self, tools: list[Any]) -> None:
        """Make these the framework's tools in cells."""
        # A tool cannot have the name of a built-in function, such as DSPy's llm_query, but a variable can.
        aliases = {one.name: f"framework_{one.name}" for one in tools if one.name in RUNTIME_NAMES}
        if tools or self._owns_session:
            self.session.configure(tools=[*self._own_tools, *(tool(one, name=aliases.get(one.name)) for one in tools)])
        if aliases:
            self._prepare("\n".join(f"{name} = {alias}" for name, alias in aliases.items()))

    def _define_answer_function(self, name: str, fields: Mapping[str, bool]) -> None:
        """Define a function that submits a dict of its arguments. `fields` says which of them are required."""
        names = sorted(fields, key=lambda field: not fields[field])
        if odd := [field for field in names if not field.isidentifier()]:
            raise ConfigError(f"{odd[0]!r} cannot be a parameter of {name}; use a Python name.")
        parameters = "".join(f"{field}, " if fields[field] else f"{field}=None, " for field in names)
        answer = ", ".join(f"{field!r}: {field}" for field in names)
        self._prepare(f"def {name}({parameters}*, _submit=submit):\n    _submit({{{answer}}})")

    def _prepare(self, code: str) -> None:
        if error := self.session.run(code).error:
            raise ConfigError(f"The session cannot be set up for the framework: {error.type}: {error.message}")

    @contextlib.contextmanager
    def _submissions(self) -> Iterator[list[Any]]:
        """Yield a list that, after the block, holds the value which a cell submitted in it, if one did."""
        answers, values = [], list[Any]()

        def observe(event: events.Event) -> None:
            if isinstance(event, events.CellFinished) and event.answer:
                answers.append(event.answer)

        unsubscribe = self.session.subscribe(observe)
        try:
            yield values
        finally:
            unsubscribe()
        values += (self.session.transcript().value(answer) for answer in answers)


def as_tool(name: str, description: str | None, parameters: Iterable[str], call: Callable[..., Any]) -> Any:
    """A tool that passes its arguments to `call` by name. Checking them is left to the framework."""

    def given(arguments: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in arguments.items() if value is not _ABSENT}

    async def forward_async(**arguments: Any) -> Any:
        return await call(**given(arguments))

    def forward(**arguments: Any) -> Any:
        return call(**given(arguments))

    function: Any = forward_async if inspect.iscoroutinefunction(call) else forward
    # A parameter with no Python name, such as `from`, can still be passed through **{...}.
    names = [name for name in parameters if name.isidentifier() and not keyword.iskeyword(name)]
    kind = inspect.Parameter
    named = [kind(name, kind.POSITIONAL_OR_KEYWORD, default=_ABSENT) for name in names]
    function.__signature__ = inspect.Signature([*named, kind("_others", kind.VAR_KEYWORD)])
    return tool(function, name=name, description=description or "")
