"""Checks that keep a name sent over HTTP from reaching a file of the host."""

import re
from urllib.parse import parse_qsl

from stepwell import ConfigError

_SERVER_URL = re.compile(
    r"(postgres|postgresql|mysql|mariadb|mssql)(\+\w+)?://([^?]*@)?[\w.\[\]:-]+(/[\w$. -]*)?(\?[^?]*)?"
)
_HARMLESS_OPTIONS = {"application_name", "channel_binding", "charset", "connect_timeout", "options", "sslmode"}


def check_database_url(url: str) -> None:
    """Accept the URL of a database server. Options such as `passfile` and `sslcert` name files, so most are refused."""
    if not _SERVER_URL.fullmatch(url):
        raise ConfigError(
            "Give the URL of a database server, such as postgresql://user:password@host/name. "
            "Upload a SQLite or DuckDB file instead, or start the server with --data."
        )
    if refused := {name for name, _ in parse_qsl(url.partition("?")[2], True)} - _HARMLESS_OPTIONS:
        raise ConfigError(
            f"A URL sent over HTTP can have only the options {', '.join(sorted(_HARMLESS_OPTIONS))}. "
            f"For the {len(refused)} other, start the server with --data URL."
        )


def check_model_name(name: str) -> None:
    """Refuse `local:`, whose name can be a path of the host."""
    if name.partition(":")[0].strip() == "local":
        raise ConfigError(f"A local model is chosen when the server starts: `stepwell serve --model {name}`.")
