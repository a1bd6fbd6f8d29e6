"""What the loop needs of a tool."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stepwell.errors import ConfigError, ToolError
from stepwell.messages import ToolSpec
from stepwell.util.tool_names import LONGEST_NAME, is_tool_name


class Tool(ABC):
    """Something on the host that a model can call, natively or from a cell."""

    def __init__(
        self, name: str, *, approval: bool = False, timeout: float | None = None, read_only: bool = False
    ) -> None:
        if not is_tool_name(name):
            raise ConfigError(
                f"{name!r} cannot name a tool. Use tool(function, name=...) with a Python name of at most "
                f"{LONGEST_NAME} ASCII letters, digits and underscores."
            )
        if timeout is not None and not timeout > 0:
            raise ConfigError(f"The timeout of the tool {name} must be a positive number of seconds.")
        self.name = name
        self.approval = approval
        self.timeout = timeout
        self.read_only = read_only
        """Whether a call has no effect, so that each of several attempts may make it."""

    @property
    @abstractmethod
    def spec(self) -> ToolSpec: ...

    @property
    @abstractmethod
    def signature(self) -> str:
        """One line of Python for the prompt, such as `lookup(city: str, days: int = 3) -> dict`."""

    @abstractmethod
    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a Python call, by name. Raises `ToolError`."""

    @abstractmethod
    async def run(self, arguments: Mapping[str, Any]) -> Any:
        """Validate the arguments, raising a `ToolError` that lists every fault, then run the tool."""

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def _name_arguments(
        self, names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any], rest: str | None = None
    ) -> dict[str, Any]:
        named = dict(zip(names, args, strict=False))
        if len(args) > len(names):
            if rest is None:
                raise self._bad_arguments([f"{len(args)} given by position, but it takes at most {len(names)}"])
            named[rest] = list(args[len(names) :])
        if twice := [name for name in named if name in kwargs]:
            raise self._bad_arguments(f"{name}: given twice" for name in twice)
        return {**named, **kwargs}

    def _bad_arguments(self, faults: Iterable[str]) -> ToolError:
        listed = list(faults)
        if len(listed) > 20:
            listed[20:] = [f"and {len(listed) - 20} more"]
        return ToolError(f"Bad arguments for {self.name}: {'; '.join(listed)}. Call it as {self.signature}")
