"""A typed function as a tool."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypeVar, overload

from pydantic import PydanticUserError

from stepwell.errors import ConfigError
from stepwell.messages import ToolSpec
from stepwell.tools.calling import call
from stepwell.tools.parameters import BadArguments, Parameters, origin
from stepwell.tools.tool_interface import Tool

P = ParamSpec("P")
R = TypeVar("R")


class FunctionTool(Tool, Generic[P, R]):
    """A function as a tool. It is inspected on first use, so its annotations may name later definitions."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        approval: bool = False,
        timeout: float | None = None,
        read_only: bool = False,
        scope: Mapping[str, Any] | None = None,
    ) -> None:
        if not callable(function):
            raise ConfigError(f"A tool is a function or an MCPServer, not a {type(function).__name__}.")
        # Wrapping a tool again, in a partial or under another name, must not drop its approval.
        inner = inspect.unwrap(origin(function), stop=lambda layer: isinstance(layer, Tool))
        if isinstance(inner, FunctionTool):
            name, description = inner.name if name is None else name, description or inner._description
            approval, timeout = approval or inner.approval, inner.timeout if timeout is None else timeout
            scope = {**inner._scope, **(scope or {})}
            read_only = read_only or (inner.read_only and origin(function) is inner)  # A wrapper may add effects.
        name = _name_of(function) if name is None else name
        super().__init__(name, approval=approval, timeout=timeout, read_only=read_only)
        self._function = function
        self._description: str | None = description
        self._scope: Mapping[str, Any] = scope or {}
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., R]":
        bind = getattr(self._function, "__get__", None)
        if bind is None or (bound := bind(instance, owner)) is self._function:
            return self
        options = {name: getattr(self, name) for name in ("name", "approval", "timeout", "read_only")}
        return FunctionTool(bound, description=self._description, scope=self._scope, **options)

    @cached_property
    def spec(self) -> ToolSpec:
        description = self._docstring[0] if self._description is None else self._description
        return ToolSpec(name=self.name, description=description, parameters=self._parameters.schema())

    @cached_property
    def signature(self) -> str:
        return self.name + self._parameters.line()

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return self._name_arguments(self._parameters.positional, args, kwargs, self._parameters.rest)

    async def run(self, arguments: Mapping[str, Any]) -> Any:
        try:
            args, kwargs = self._parameters.validate(arguments)
        except BadArguments as error:
            raise self._bad_arguments(error.args) from None
        # Any other callable gets a thread; if it returns a coroutine there, that is awaited here.
        blocking = not inspect.iscoroutinefunction(self._function)
        return await call(functools.partial(self._function, *args, **kwargs), name=self.name, blocking=blocking)

    @cached_property
    def _docstring(self) -> tuple[str, dict[str, str]]:
        return _read_docstring(origin(self._function))

    @cached_property
    def _parameters(self) -> Parameters:
        try:
            return Parameters(self._function, self._docstring[1], self._scope)
        except (PydanticUserError, TypeError, ValueError, NameError) as error:
            reason = str(error).partition("\n")[0].rstrip(".")
            raise ConfigError(
                f"The parameters of the tool {self.name} cannot be read: {reason}. "
                "Wrap it in a function with plain type annotations."
            ) from error


@overload
def tool(
    fn: Callable[P, R],
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool = False,
    timeout: float | None = None,
    read_only: bool = False,
) -> FunctionTool[P, R]: ...
@overload
def tool(
    fn: None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool = False,
    timeout: float | None = None,
    read_only: bool = False,
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    fn: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool = False,
    timeout: float | None = None,
    read_only: bool = False,
) -> Any:
    """Make a tool of a typed function, sync or async. It can still be called as the function.

    Args:
        name: What the model calls it; by default the function's name.
        description: By default the docstring, which also describes the parameters.
        approval: Whether each call needs approval.
        timeout: Seconds that a call may take; by default `Limits.tool_seconds`.
        read_only: Whether it has no effects, so that each of several attempts at a question may call it.
    """
    # String annotations may name classes that are local to the caller.
    caller = sys._getframe(1)
    local = {} if caller.f_locals is caller.f_globals else caller.f_locals
    scope = {key: value for key, value in local.items() if inspect.isclass(value) or inspect.ismodule(value)}
    make = functools.partial(FunctionTool, name=name, description=description, approval=approval, timeout=timeout)
    make = functools.partial(make, read_only=read_only, scope=scope)
    return make if fn is None else make(fn)


def _name_of(function: Callable[..., Any]) -> str:
    inner = origin(function)
    name = getattr(function, "__name__", None) or getattr(inner, "__name__", None)
    return name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(inner).__name__).lower()


def _read_docstring(function: Any) -> tuple[str, dict[str, str]]:
    """The description, and a note for each parameter, from a docstring in any common style."""
    import docstring_parser

    is_object = not (inspect.isroutine(function) or inspect.isclass(function) or isinstance(function, Tool))
    text = (is_object and type(function).__call__.__doc__) or function.__doc__ or ""
    try:
        parsed = docstring_parser.parse(text)
    except Exception:  # Prose that only resembles a section trips the parser.
        return inspect.cleandoc(text), {}
    notes = {p.arg_name.lstrip("\\*"): " ".join(p.description.split()) for p in parsed.params if p.description}
    if not notes:
        return inspect.cleandoc(text), {}
    sections = [
        f"{section.args[0].capitalize()}: {section.description}"
        for section in parsed.meta
        if section.description and not isinstance(section, docstring_parser.DocstringParam)
    ]
    return "\n".join([(parsed.description or "").strip(), *sections]).strip(), notes
