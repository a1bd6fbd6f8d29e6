"""Serving MCP over Streamable HTTP, on loopback and behind a token."""

import secrets
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from stepwell import ConfigError

_HOST = "127.0.0.1"


def serve_http(server: MCPServer[Any], port: int, token: str, announce: Callable[[str], None]) -> None:
    """Serve until a signal comes. `announce` gets the address once it accepts connections."""
    # For a loopback host, the SDK refuses every Host and Origin header that names another.
    app = server.streamable_http_app(host=_HOST)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _has_token(HTTPConnection(scope), token):
            await app(scope, receive, send)
        else:
            message = "Send the token that `stepwell mcp` printed, in the header Authorization: Bearer TOKEN."
            await PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise ConfigError(f"Port {port} cannot be used ({error.strerror}); choose another with --port.") from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        announce(f"http://{_HOST}:{listener.getsockname()[1]}/mcp")
        config = uvicorn.Config(guarded, log_level="error", access_log=False, ws="none", timeout_graceful_shutdown=1)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again once it has stopped.
        uvicorn.Server(config).run([listener])


def _has_token(request: HTTPConnection, token: str) -> bool:
    """The query serves clients that take only an address."""
    scheme, _, credential = request.headers.get("authorization", "").partition(" ")
    given = credential.strip() if scheme.lower() == "bearer" else request.query_params.get("token", "")
    return secrets.compare_digest(given.encode(), token.encode())
