"""Database URLs, and keeping their passwords out of all that is stored or shown."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from stepwell.errors import InputError
from stepwell.events import InputAdded

if TYPE_CHECKING:
    from sqlalchemy import URL

FILE_BACKENDS = ("sqlite", "duckdb")
_SCHEME = re.compile(r"[a-zA-Z][\w+]+://")
_SECRET_KEY = r"\w*(?:pass|pwd|secret|token|credential|private_key|api_?key|odbc_connect)\w*"
_NOT_DATABASES = ("http", "https", "ftp", "s3", "gs", "az", "abfs", "hf", "file")
_EXAMPLE = "postgresql://user:password@host/database"


def is_url(given: object) -> bool:
    """Whether `data=` takes this for a database's URL rather than a path."""
    return isinstance(given, str) and bool(_SCHEME.match(given))


def without_password(text: str) -> str:
    """`text` with the password taken out of each URL in it, even one that is malformed."""
    text = re.sub(r"(://?[^\s:/]*):\S*@", r"\1@", text)
    return re.sub(rf"(?i)((?:^|[?&; ]){_SECRET_KEY}=)[^\s&;\"']*", r"\1", text)


def with_password(url: str, password: str) -> str:
    """The URL with this password, escaped as it must be."""
    return parse(url).set(password=password).render_as_string(hide_password=False)


def locked(events: Iterable[object]) -> list[str]:
    """The URLs of a session's databases whose passwords the environment does not have."""
    inputs = {event.name: event for event in events if isinstance(event, InputAdded)}
    return [added.path for added in inputs.values() if added.had_password and not password_is_at_hand(added)]


def parse(text: str) -> "URL":
    """No error repeats the text, since it may hold a password."""
    import sqlalchemy

    try:
        url = sqlalchemy.make_url(text.strip())
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise InputError(f"a database URL is malformed; write it as {_EXAMPLE}, with a number for any port") from None
    backend = url.get_backend_name().lower()
    if backend in _NOT_DATABASES:
        raise InputError(f"{backend}:// names no database, and nothing is downloaded; give the path of a local file")
    if backend in FILE_BACKENDS:
        return sqlalchemy.URL.create(backend, database=_existing_file(url, backend))
    if "@" in f"{url.host}{url.database}{''.join(url.query)}" or re.search(
        r"\?[^=]*@", text.rpartition("://")[2].partition("@")[2]
    ):
        raise InputError("a database URL has more than one @; in a password, write @ as %40")
    return url.set(drivername="postgresql") if backend in ("postgres", "postgresql") else url


def _existing_file(url: "URL", backend: str) -> str:
    name = (url.database or "").removeprefix("file:")
    if url.host or name in ("", ":memory:"):
        raise InputError(f"name a file, as {backend}:///relative/path or {backend}:////absolute/path")
    path = Path(name).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"cannot read {path}: No such file; an absolute path takes four slashes, {backend}:////path")
    return str(path)


def query_options(url: "URL") -> dict[str, str]:
    return {key: value if isinstance(value, str) else ",".join(value) for key, value in url.query.items()}


def secrets_in(url: "URL") -> list[str]:
    values = (value for key, value in query_options(url).items() if _is_secret(key))
    return [secret for secret in (url.password, *values) if secret]


def _is_secret(key: str) -> bool:
    return bool(re.fullmatch(_SECRET_KEY, key, re.IGNORECASE)) and key != "passfile"


def public_form(url: "URL") -> str:
    """The URL as it is logged."""
    bare = url.difference_update_query(list(filter(_is_secret, url.query)))
    return bare._replace(password=None).render_as_string()


def password_variable(variable: str | None) -> str:
    return f"STEPWELL_PASSWORD_{(variable or '').upper()}"


def completed(url: "URL", variable: str | None) -> "URL":
    """A URL that has no password takes one from the environment, by its variable's name or from an equal URL."""
    if secrets_in(url) or url.get_backend_name() in FILE_BACKENDS:
        return url
    if password := os.environ.get(password_variable(variable)):
        return url.set(password=password)
    for value in filter(is_url, os.environ.values()):
        with suppress(InputError):
            if secrets_in(other := parse(value)) and public_form(other) == public_form(url):
                return other
    return url


def password_is_at_hand(added: InputAdded) -> bool:
    url = completed(parse(added.path), added.variable)
    return bool(secrets_in(url)) or (url.drivername == "postgresql" and "PGPASSWORD" in os.environ)
