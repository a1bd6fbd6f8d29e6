"""An MCP server on the official SDK: over stdio, or over HTTP on the listening socket given as argument."""

import os
import socket
import sys

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("test")


class Weather(BaseModel):
    city: str
    degrees: float


@server.tool(name="add-numbers")
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    print("adding", file=sys.stderr)
    return a + b


@server.tool()
def weather(city: str) -> Weather:
    return Weather(city=city, degrees=1.5)


@server.tool()
def echo(items: list[str]) -> list[str]:
    return items


@server.tool()
def chart() -> Image:
    return Image(data=b"png", format="png")


@server.tool()
def fail() -> str:
    raise ToolError("no such city")


@server.tool()
async def hang() -> None:
    await anyio.sleep_forever()


@server.tool()
def setting(name: str, ctx: Context) -> str | None:
    request = ctx.request_context.request
    return request.headers.get(name) if request else {**os.environ, "cwd": os.getcwd()}.get(name)


if __name__ == "__main__":
    if sys.argv[1:]:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run(sockets=[socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
