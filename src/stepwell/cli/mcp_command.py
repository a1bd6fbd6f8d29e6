"""`stepwell mcp`."""

import importlib.util
import io
import os
import re
import secrets
import signal
import time
from pathlib import Path
from typing import Any

import click

from stepwell import ConfigError, Limits, Session, SessionBusy, open_store
from stepwell.cli import session_flags
from stepwell.cli.event_printer import warnings_on
from stepwell.display.screen import Screen, stderr
from stepwell.util.extras import install_command
from stepwell.util.text import digest

CELL_SECONDS = 3600
_HANDOVER_SECONDS = 5


@click.command()
@click.option("--http", is_flag=True, help="Serve Streamable HTTP on 127.0.0.1, in place of stdio.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Implies --http. 8766; 0 picks a free one.")
@click.option("--token", envvar="STEPWELL_MCP_TOKEN", metavar="T", help="What HTTP clients must send. Default: random.")
@click.option("--no-roots", is_flag=True, help="Do not let cells read the client's roots.")
@session_flags.save_flag
@session_flags.resume_flag
@session_flags.session_flags
def mcp(
    http: bool, port: int | None, token: str | None, no_roots: bool, save: Path | None, resume: str | None, **flags: Any
) -> None:
    """Serve a session to an MCP client, whose model then runs Python in it. It needs no model of its own.

    --resume alone goes on with the last session that this command served from this folder, or starts the first.
    """
    if importlib.util.find_spec("mcp") is None:
        raise ConfigError(f"This needs the extra `mcp`; run {install_command('mcp')}")
    from stepwell.serve.mcp.mcp_server import build_server
    from stepwell.serve.mcp.session_tools import SessionTools

    screen, warnings = stderr(), io.StringIO()
    with warnings_on(screen), warnings_on(Screen(warnings)), _open(flags, resume, screen) as session:
        folders = tuple(map(os.path.realpath, session_flags.settings_for(flags).sandbox.folders))
        save_folder = save and save.expanduser().absolute()
        tools = SessionTools(
            session, save_folder=save_folder, folders=folders, uses_roots=not no_roots, warnings=warnings
        )
        server = build_server(tools)
        screen.note(f"session {session.id[:8]}")
        if http or port is not None:
            from stepwell.serve.mcp.http_transport import serve_http

            header = "with your token" if token else "with the header Authorization: Bearer "
            if not token:
                header += (token := secrets.token_urlsafe(24))
            serve_http(
                server, 8766 if port is None else port, token, lambda url: screen.line(f"Serving {url} {header}")
            )
        else:
            # The SDK's read of stdin cannot be interrupted. The store loses nothing when a process just ends.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            server.run()


def _open(flags: dict[str, Any], resume: str | None, screen: Screen) -> Session:
    settings = session_flags.settings_for(flags)
    if settings.mode == "tools":
        raise ConfigError("The mode `tools` has no interpreter to serve; leave it out.")
    # Two servers of one client share a folder, and must not take over each other's data.
    inputs = [re.sub(r"://(.*@)?([^?]*).*", r"://\2", one) for one in (*flags["data"], *flags["file"])]  # No password.
    labels = {"mcp": os.getcwd()} | ({"mcp_inputs": digest(*inputs)} if inputs else {})
    if resume == session_flags.LATEST:
        resume = next((info.id for info in open_store(settings.store).sessions(limit=1, labels=labels)), None)
    if resume is None:
        given = session_flags.session_arguments(flags, None, lambda _: None)["limits"]
        limits = Limits(**{"cell_seconds": CELL_SECONDS} | given.model_dump(exclude_unset=True))
        return session_flags.open_session(flags, None, screen.warn, labels=labels, limits=limits)
    # A client that restarts its server may start the new one before the old one has ended.
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while True:
        try:
            return session_flags.open_session(flags, resume, screen.warn)
        except SessionBusy:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
