"""The tools of a session."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from stepwell.errors import ConfigError
from stepwell.tools.function import FunctionTool
from stepwell.tools.mcp_client import MCPConnection, MCPServer
from stepwell.tools.tool_interface import Tool
from stepwell.util.tool_names import RUNTIME_NAMES


class Toolbox:
    """A session's functions and MCP servers. A bad function raises at once, and a bad server in `open`."""

    def __init__(self, sources: Iterable[Callable[..., Any] | Tool | MCPServer]) -> None:
        if isinstance(sources, str) or not isinstance(sources, Iterable):
            raise ConfigError("tools= takes a list, such as tools=[lookup].")
        self._functions: list[Tool] = []
        self._connections: list[MCPConnection] = []
        for source in sources:
            if isinstance(source, MCPServer):
                self._connections.append(MCPConnection(source))
            else:
                self._functions.append(source if isinstance(source, Tool) else FunctionTool(source))
        _by_name(self._functions)

    async def open(self) -> dict[str, Tool]:
        """Start the servers, side by side, and return every tool by its name."""
        try:
            served = await asyncio.gather(*(connection.open() for connection in self._connections))
            return _by_name([*self._functions, *(tool for tools in served for tool in tools)])
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        await asyncio.gather(*(connection.aclose() for connection in self._connections))


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if tool.name in named:
            raise ConfigError(
                f"Two tools are named {tool.name}. Rename one with tool(function, name=...), "
                "or give its MCPServer a prefix."
            )
        if tool.name in RUNTIME_NAMES:
            raise ConfigError(f"The name {tool.name} is built in. Rename the tool with tool(function, name=...).")
        named[tool.spec.name] = tool  # Making the spec raises any fault in a function's parameters.
    return named
