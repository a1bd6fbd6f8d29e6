"""Where a provider is reached, and with which key."""

import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from stepwell.errors import ConfigError
from stepwell.models.providers import Provider, setting


@dataclass(frozen=True)
class Endpoint:
    provider: Provider
    url: str
    """The address without a login, a query or a final slash, so it can be shown."""
    url_source: str
    key_source: str
    """The variable or argument that gave the key, or that should."""
    key: str = field(default="", repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)
    query: str = field(default="", repr=False)

    @classmethod
    def of(cls, provider: Provider, base_url: str | None = None, api_key: str | None = None) -> "Endpoint":
        """Build an endpoint from the arguments, else the environment, else the provider's defaults."""
        url_source = "base_url" if base_url else provider.url_variable
        key_source = next(filter(setting, provider.key_variables), " or ".join(provider.key_variables))
        key = setting(key_source)
        if api_key is not None:
            key, key_source = api_key.strip(), "api_key"
        address = (base_url or setting(provider.url_variable) or provider.url).strip()
        try:
            parts = urlsplit(address)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ConfigError(f"{url_source} is not an http or https address. Give one like {provider.url}.")
        path = parts.path.rstrip("/") or ("/v1" if provider.prefix == "ollama" else "")
        url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        return cls(provider, url, url_source, key_source, key, login, parts.query)

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def official(self) -> bool:
        return self.host == urlsplit(self.provider.url).hostname

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def secrets(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.key, self.login and self.login[1])))

    def key_problem(self) -> str | None:
        if not re.fullmatch(r"[ -~]*", self.key):
            return f"{self.key_source} holds a character that no key has. Copy the key again."
        if not self.key and self.provider.needs_key and self.official:
            return f"No key is set. Set {self.key_source}, or point {self.url_source} at a server of yours."
        return None
