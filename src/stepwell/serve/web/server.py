"""Running the application on a loopback port."""

import asyncio
import errno
import gc
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from fastapi import FastAPI

from stepwell import ConfigError

DEFAULT_PORT = 8765
_FURTHER_PORTS = 20
_THREADS = 128


def listen(port: int | None) -> socket.socket:
    """Bind to this port of 127.0.0.1, or with none to the first free one from the default on."""
    for candidate in range(DEFAULT_PORT, DEFAULT_PORT + _FURTHER_PORTS) if port is None else [port]:
        try:
            return socket.create_server(("127.0.0.1", candidate), backlog=1024)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise ConfigError(f"Cannot listen on port {candidate}: {error.strerror}.") from error
    raise ConfigError(f"Port {port or DEFAULT_PORT} is in use; choose another with --port.")


class WebServer(uvicorn.Server):
    """Closes the sessions before it waits for open requests, since those may be waiting for the sessions."""

    def __init__(self, app: FastAPI, on_ready: Callable[[], None]) -> None:
        # The access log would hold tokens, and only loopback clients exist, so no proxy is believed.
        options = uvicorn.Config(
            app, log_level="warning", access_log=False, proxy_headers=False, server_header=False,
            loop="asyncio", http="h11", ws="none", lifespan="off", timeout_graceful_shutdown=5,
        )  # fmt: skip
        super().__init__(options)
        self._pool = app.state.pool
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # Each session writes and reads in threads, which mostly wait for the store.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        # Reading a long session makes many objects, and collections would go over the libraries' again and again.
        gc.freeze()
        for listener in sockets or ():
            # asyncio leaves Nagle's algorithm on for a socket that it did not make, which delays each reply by 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await super().startup(sockets)
        self._releasing = asyncio.create_task(self._pool.release_idle_workers())
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        self._releasing.cancel()
        await self._pool.close()
        await super().shutdown(sockets)
