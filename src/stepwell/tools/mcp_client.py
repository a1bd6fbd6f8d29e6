"""Connections to MCP servers."""

import asyncio
import importlib.util
import logging
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TextIO
from urllib.parse import urlsplit

from stepwell.errors import ConfigError, ToolError
from stepwell.tools.json_schema import well_formed
from stepwell.tools.mcp_tool import MCPTool
from stepwell.tools.tool_interface import Tool
from stepwell.util.extras import install_command
from stepwell.util.masking import Masker

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult
    from mcp.types import Tool as ListedTool

logger = logging.getLogger(__name__)

_MOST_PAGES = 100
# What follows these options of npx and python names the server.
_BEFORE_OPERAND = ("-y", "--yes", "-m", "--")
_SECRET_NAME = r"(key|token|secret|password|authorization|cookie)$"


@dataclass(frozen=True, repr=False)
class MCPServer:
    """An MCP server whose tools a session may use: a program to start, or a URL.

    Args:
        command: The program, which speaks MCP on its standard streams.
        args: Its arguments.
        env: Variables for it. Of the host's own it gets only a few, such as PATH and HOME.
        cwd: Its working folder.
        url: The endpoint of a server that speaks streamable HTTP.
        headers: Sent with each request to `url`.
        prefix: Put before the name of each tool, with an underscore.
        approval: Whether each call needs approval.
        timeout: Seconds that a call may take; by default `Limits.tool_seconds`.
        start_seconds: How long the server may take to start and list its tools.
    """

    command: str | os.PathLike[str] | None = None
    args: Sequence[str | os.PathLike[str]] = ()
    _: KW_ONLY
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | os.PathLike[str] | None = None
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    prefix: str = ""
    approval: bool = False
    timeout: float | None = None
    start_seconds: float = 60

    def __post_init__(self) -> None:
        if (self.command is None) == (self.url is None):
            raise ConfigError("Give an MCPServer either command= or url=.")
        if isinstance(self.args, str) or not isinstance(self.command, str | os.PathLike | None):
            raise ConfigError('An MCPServer takes one program and a list, as in command="python", args=["s.py"].')
        if self.url is None and (self.headers or "://" in str(self.command)):
            raise ConfigError("An MCPServer with an address or with headers needs url= in place of command=.")
        if self.url is not None and (self.args or self.env or self.cwd):
            raise ConfigError("args=, env= and cwd= belong to an MCPServer with command=, not url=.")
        if self.url is not None and not self.url.startswith(("http://", "https://")):
            raise ConfigError("The url of an MCPServer must start with http:// or https://.")

    @property
    def secrets(self) -> tuple[str, ...]:
        """The credentials among `env` and `headers`, by their names, for a session to keep out of its log."""
        settings = [*(self.env or {}).items(), *(self.headers or {}).items()]
        named = (str(value) for name, value in settings if re.search(_SECRET_NAME, name, re.IGNORECASE))
        return tuple(re.sub(r"(?i)^(bearer|basic|token) +", "", value) for value in named)

    def __repr__(self) -> str:
        """Name the server without its options, environment, headers and query, any of which may hold a key."""
        if self.url is not None:
            parts = urlsplit(self.url)
            return f"MCP server {parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        line = f"{self.command} {_first_operand(self.args)}"
        return Masker().mask(f"MCP server `{' '.join(line.split())[:200]}`")


def _first_operand(args: Sequence[object]) -> str:
    """The first argument that is neither an option nor the value of one: as a rule, a script or a package."""
    for before, arg in pairwise(["", *map(str, args)]):
        may_be_value = before.startswith("-") and "=" not in before and before not in _BEFORE_OPERAND
        if not arg.startswith("-") and not may_be_value:
            return arg
    return ""


class MCPConnection:
    """One session's use of a server. A server that has gone away is started again by the next call."""

    def __init__(self, server: MCPServer) -> None:
        self._server = server
        self._client: _RunningClient | None = None
        self._retired: list[_RunningClient] = []

    async def open(self) -> list[Tool]:
        if importlib.util.find_spec("mcp") is None:
            raise ConfigError(f"MCP servers need the extra `mcp`; run {install_command('mcp')}")
        self._client = self._client or _RunningClient(self._server)
        _, listings = await self._client.ready()
        server = self._server
        return [
            MCPTool(listing, self._call, prefix=server.prefix, approval=server.approval, timeout=server.timeout)
            for listing in listings
        ]

    async def aclose(self) -> None:
        clients, self._client, self._retired = [self._client, *self._retired], None, []
        await asyncio.gather(*(client.aclose() for client in clients if client))

    async def _call(self, name: str, arguments: dict[str, Any]) -> "CallToolResult":
        if self._client is None:
            raise ToolError(f"The {self._server} is closed.")
        if self._client.ended:
            self._retired.append(self._client)
            self._client = _RunningClient(self._server)
        return await self._client.call(name, arguments)


class _RunningClient:
    """The SDK's client for one run of a server. It has its own task, since it must exit where it was entered."""

    def __init__(self, server: MCPServer) -> None:
        import anyio

        self._server = server
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + server.start_seconds)
        self._status = ""
        self._stderr: TextIO | None = None
        self._opened: tuple[Client, list[ListedTool]] | None = None
        self._failure = "it was closed"
        self._started_or_failed = asyncio.Event()
        self._stop = asyncio.Event()
        self._task = asyncio.create_task(self._run(), name=repr(server))

    @property
    def ended(self) -> bool:
        return self._stop.is_set() or self._task.done()

    async def ready(self) -> "tuple[Client, list[ListedTool]]":
        await self._started_or_failed.wait()
        if self._opened is None:
            advice = "Check its url and headers" if self._server.url else "Try its command in a terminal"
            raise ConfigError(f"The {self._server} did not start: {self._failure}. {advice}.")
        return self._opened

    async def call(self, name: str, arguments: dict[str, Any]) -> "CallToolResult":
        from mcp.shared.exceptions import MCPError
        from mcp.types import CONNECTION_CLOSED

        try:
            client, _ = await self.ready()
            return await client.call_tool(name, arguments)
        except ConfigError as error:
            raise ToolError(str(error)) from None
        except Exception as error:
            if isinstance(error, MCPError) and error.code != CONNECTION_CLOSED:
                raise ToolError(error.message) from None
            # Not sent again: the call may have had its effect.
            self._stop.set()
            raise ToolError(
                f"The {self._server} failed during {name}: {self._explain(error)}. The next call reconnects."
            ) from None

    async def aclose(self) -> None:
        self._stop.set()
        if not self._started_or_failed.is_set():
            self._scope.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        with tempfile.TemporaryFile("a+", errors="replace") as self._stderr:
            try:
                with self._scope:
                    async with AsyncExitStack() as stack:
                        client = await self._connect(stack)
                        self._opened = client, await _list_tools(client)
                        self._scope.deadline = float("inf")
                        self._started_or_failed.set()
                        await self._stop.wait()
                if not self._stop.is_set():
                    raise TimeoutError(f"no answer in {self._server.start_seconds:g} s")
            except Exception as error:
                self._failure = self._explain(error)
                logger.debug("The %s ended", self._server, exc_info=True)
            finally:
                self._stop.set()
                self._started_or_failed.set()

    async def _connect(self, stack: AsyncExitStack) -> "Client":
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        # Without a handler, Python prints the SDK's tracebacks about a noisy server to the terminal.
        if not (sdk := logging.getLogger("mcp")).handlers:
            sdk.addHandler(logging.NullHandler())
        server = self._server
        if server.url is not None:
            http = httpx2.AsyncClient(headers=dict(server.headers or {}), timeout=httpx2.Timeout(30, read=None))
            http.event_hooks["response"].append(self._note_status)
            await stack.enter_async_context(http)
            transport = streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)
        else:
            assert self._stderr is not None
            program = StdioServerParameters(
                command=str(server.command),
                args=[str(arg) for arg in server.args],
                env=dict(server.env or {}),
                cwd=None if server.cwd is None else str(server.cwd),
            )
            transport = stdio_client(program, errlog=self._stderr)
        return await stack.enter_async_context(Client(transport, validate_tool_results=False, middleware=[_repair]))

    async def _note_status(self, response: Any) -> None:
        """Record the HTTP status, which the SDK's errors omit and which tells a bad key from a bad address."""
        if response.request.method == "POST":
            self._status = f"HTTP {response.status_code}" if response.is_error else ""

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        reason = str(error) or type(error).__name__
        if self._status:
            reason += f" ({self._status})"
        if last := self._last_stderr_line():
            reason += f"; it last wrote: {last}"
        return " ".join(Masker(self._server.secrets).mask(reason).split())[:400].rstrip(".")

    def _last_stderr_line(self) -> str:
        if self._stderr is None or self._stderr.closed:
            return ""
        file = self._stderr.fileno()
        tail = os.pread(file, 4096, max(0, os.fstat(file).st_size - 4096)).decode(errors="replace")
        return tail.strip().rpartition("\n")[2]


async def _repair(message: Any, call_next: Any) -> Any:
    """Repair the schemas in a list of tools before the SDK checks it: one odd schema would cost every tool."""
    result = await call_next(message)
    for listed in result.get("tools", ()) if message.method == "tools/list" else ():
        listed["inputSchema"] = {**well_formed(listed.get("inputSchema")), "type": "object"}
        output = well_formed(listed.pop("outputSchema", None))
        if output.get("type") == "object":
            listed["outputSchema"] = output
    return result


async def _list_tools(client: "Client") -> "list[ListedTool]":
    listings: list[ListedTool] = []
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        listings += page.tools
        if not (cursor := page.next_cursor):
            return listings
    raise ValueError("its list of tools does not end")
