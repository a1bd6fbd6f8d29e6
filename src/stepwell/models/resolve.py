"""Find the model for a name, or the default model."""

import difflib
from dataclasses import dataclass

from stepwell.errors import ConfigError
from stepwell.models.base import Model
from stepwell.models.endpoint import Endpoint
from stepwell.models.providers import PROVIDERS, Provider, setting


def resolve_model(
    model: str | Model | None = None, *, base_url: str | None = None, api_key: str | None = None
) -> Model:
    """The model called `provider:name`. Sends nothing and loads nothing.

    With no name: `STEPWELL_MODEL`, else the provider whose key is set, else the local default.
    """
    if isinstance(model, Model):
        _refuse_connection("a Model object", base_url, api_key)
        return model
    if not isinstance(model, str | None):
        raise ConfigError(f"A model is a name or an instance of Model, not a {type(model).__name__}.")
    prefix, name = _split(model or _default_name())
    if prefix == "local":
        from stepwell.models.local import LocalModel

        _refuse_connection("a local model", base_url, api_key)
        return LocalModel(name)
    from stepwell.models.remote import RemoteModel

    return RemoteModel(Endpoint.of(PROVIDERS[prefix], base_url, api_key), name)


def _refuse_connection(what: str, base_url: str | None, api_key: str | None) -> None:
    if base_url or api_key:
        raise ConfigError(f"base_url and api_key do not apply to {what}. Leave them out.")


def _split(model: str) -> tuple[str, str]:
    prefix, _, name = (part.strip() for part in model.partition(":"))
    prefixes = [*PROVIDERS, "local"]
    if prefix not in prefixes:
        close = difflib.get_close_matches(prefix.lower(), prefixes, n=1)
        hint = f" Did you mean {close[0]}:{name}?" if close and name else ""
        raise ConfigError(
            f"The model {model!r} names no known provider. Write PROVIDER:NAME, "
            f"with one of {', '.join(prefixes)}.{hint}"
        )
    if not name:
        raise ConfigError(f"{model!r} names a provider but no model. Write {prefix}:NAME.")
    return prefix, name


def _default_name() -> str:
    if name := setting("STEPWELL_MODEL"):
        return name
    hosted = [provider for provider in PROVIDERS.values() if provider.default_model]
    for provider in hosted:
        if any(map(setting, provider.key_variables)):
            return f"{provider.prefix}:{provider.default_model}"
    from stepwell.models import local

    if local.installed():
        return f"local:{local.DEFAULT_MODEL}"
    keys = ", ".join(provider.key_variables[0] for provider in hosted)
    raise ConfigError(
        f"No model is set. Set a key (one of {keys}), or name a model with --model or STEPWELL_MODEL "
        f"(such as ollama:qwen3). For one that runs here with no key: {local.HOW_TO_INSTALL}."
    )


@dataclass(frozen=True)
class ProviderStatus:
    provider: str
    usable: bool
    """Whether it is configured. Only a request can show that a key is good or a server is up."""
    detail: str


def provider_status() -> list[ProviderStatus]:
    """For each provider, whether it can be used and why not. Sends nothing."""
    from stepwell.models import local

    statuses = [_status(provider) for provider in PROVIDERS.values()]
    if local.installed():
        return [*statuses, ProviderStatus("local", True, f"installed; the default is {local.DEFAULT_MODEL}")]
    return [*statuses, ProviderStatus("local", False, f"No engine is installed; {local.HOW_TO_INSTALL}.")]


def _status(provider: Provider) -> ProviderStatus:
    try:
        endpoint = Endpoint.of(provider)
    except ConfigError as error:
        return ProviderStatus(provider.prefix, False, str(error))
    if problem := endpoint.key_problem():
        return ProviderStatus(provider.prefix, False, problem)
    key = f"{endpoint.key_source} is set" if endpoint.key else "needs no key if a server is running"
    return ProviderStatus(provider.prefix, True, f"{key}; {endpoint.url} was not contacted")
