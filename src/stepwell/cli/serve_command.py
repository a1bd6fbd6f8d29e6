"""`stepwell serve`."""

import contextlib
import secrets
import threading
import webbrowser
from typing import Any
from urllib.parse import quote

import click

from stepwell import ConfigError
from stepwell.cli import session_flags
from stepwell.display.screen import stderr
from stepwell.util.extras import install_command


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help="The port on 127.0.0.1. Default: 8765, or the next free.")
@click.option("--token", envvar="STEPWELL_TOKEN", help="What clients must show. Default: STEPWELL_TOKEN, or random.")
@click.option("--no-browser", is_flag=True, help="Do not open the page.")
@click.option("--upload-mb", type=click.IntRange(1), default=2048, show_default=True, help="The largest upload.")
@click.option("--workers", type=click.IntRange(1), default=32, show_default=True, help="Most sessions open at once.")
@click.option(
    "--idle-seconds", type=click.FloatRange(0.1), default=300, show_default=True, help="Then a session is closed."
)
@session_flags.session_flags
def serve(
    port: int | None, token: str | None, no_browser: bool, upload_mb: int, workers: int, idle_seconds: float,
    **flags: Any,
) -> None:  # fmt: skip
    """Open a notebook in the browser, with an HTTP API under /api.

    --data and --file are given to each new session.
    """
    if token is not None and not (token.isascii() and token.isprintable() and token.split() == [token]):
        raise ConfigError("A token is one word of ASCII characters; leave out --token for a random one.")
    warn = stderr().warn
    chosen = session_flags.settings_for(flags)
    session_flags.warn_if_unconfined(chosen.sandbox, warn)

    def arguments(session: str | None) -> dict[str, Any]:
        own = flags | {"data": (), "file": ()} if session else flags
        return session_flags.session_arguments(own, session, lambda _: None)  # Its warnings were given above.

    arguments(None)
    try:
        from stepwell.serve.web.access import Credentials
        from stepwell.serve.web.pool import SessionPool
        from stepwell.serve.web.server import WebServer, listen
        from stepwell.serve.web.web_app import create_app

        credentials = Credentials(token or secrets.token_urlsafe(24))
        store = session_flags.store_at(flags["store"])
        pool = SessionPool(store, arguments, most_workers=workers, idle_seconds=idle_seconds)
        app = create_app(pool, credentials, upload_mb)
    except ModuleNotFoundError as error:
        raise ConfigError(f"`serve` needs {error.name}; run {install_command('web')}") from error

    with listen(port) as listener, contextlib.suppress(KeyboardInterrupt):
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token="

        def announce() -> None:
            click.echo(f"The notebook is at {address}{quote(credentials.token, safe='')}")
            click.echo(f"Sessions are kept in {store.path}. Ctrl-C stops the server.", err=True)
            if not no_browser:
                launch = address + credentials.single_use_token()
                threading.Thread(target=webbrowser.open, args=(launch,), daemon=True).start()

        WebServer(app, announce).run([listener])
