"""Settings from flags, the environment and TOML files, in that order."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from stepwell import ConfigError, Limits, MCPServer, ModelSettings, Sandbox
from stepwell.cli import trust
from stepwell.events import ModeName

Layer = dict[str, Any]
PROJECT_FILE = "stepwell.toml"
_FROM_ENVIRONMENT = (
    "model",
    "cheap_model",
    "recovery_model",
    "mode",
    "prompt",
    "previews",
    "attempts",
    "profile",
    "store",
)
_PREVIEWS = ("values", "schema", "off")


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class ServerSettings(_Strict):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    prefix: str = ""
    approval: bool = False
    timeout: float | None = None
    start_seconds: float = 60


class Settings(_Strict):
    """All settings of the command. docs/settings.md explains each."""

    model: str | None = None
    cheap_model: str | None = None
    recovery_model: str | None = None
    mode: ModeName | None = None
    prompt: Literal["auto", "lean", "full"] | None = None
    attempts: PositiveInt = 1
    previews: Literal["values", "schema", "off"] | None = None
    instructions: str | None = None
    profile: str | None = None
    skills: tuple[str, ...] | None = None
    store: str | None = None
    limits: Limits = Limits()
    model_settings: ModelSettings = ModelSettings()
    sandbox: Sandbox = Sandbox()
    approval: dict[str, Literal["allow", "ask", "deny"]] = {}
    mcp: dict[str, ServerSettings] = {}

    def servers(self) -> list[MCPServer]:
        return [_server(name, server) for name, server in self.mcp.items()]


def user_file() -> Path:
    return trust.user_folder("config") / "config.toml"


def load(flags: Layer, warn: Callable[[str], None]) -> Settings:
    layer, _ = read(user_file())
    path = Path(PROJECT_FILE).absolute()
    project, content = read(path)
    if project and not trust.is_trusted(path, content):
        project, ignored = restricted(project, layer)
        if ignored:
            warn(f"Ignored in {PROJECT_FILE}: {', '.join(ignored)}. Read the file, then run `stepwell trust`.")
    for above in (project, _environment(), flags):
        layer = _merged(layer, above)
    return Settings.model_validate(layer)


def read(path: Path) -> tuple[Layer, bytes]:
    """Read a settings file. Returns its checked keys, and the bytes that they were parsed from."""
    if not path.is_file():
        return {}, b""
    content = path.read_bytes()
    try:
        layer = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    return _anchored(checked(layer, lambda key: f"{path}: {key}"), path.parent), content


def checked(layer: Layer, named: Callable[[str], str]) -> Layer:
    """Validate settings. `named` turns a key into the flag, variable or file entry that an error should name."""
    try:
        return Settings.model_validate(layer).model_dump(exclude_unset=True)
    except ValidationError as error:
        fault = error.errors()[0]
    place = [str(part) for part in fault["loc"]]
    if fault["type"] != "extra_forbidden":
        raise ConfigError(f"{named('.'.join(place))} cannot be {fault['input']!r}: {fault['msg'].lower()}")
    close = difflib.get_close_matches(place[-1], known := _keys_beside(place), n=2, cutoff=0.75)
    hint = f"did you mean {' or '.join(close)}?" if close else f"the keys here are {', '.join(known)}"
    raise ConfigError(f"{named('.'.join(place))} is not a setting; {hint}")


def _keys_beside(place: list[str]) -> list[str]:
    table: Any = Settings.model_fields[place[0]].annotation if len(place) > 1 else Settings
    return list((get_args(table)[-1] if get_args(table) else table).model_fields)


def _anchored(layer: Layer, folder: Path) -> Layer:
    """Make the relative paths in a settings file start from that file's folder."""

    def anchor(path: str) -> str:
        return path if "://" in path else os.path.join(folder, os.path.expanduser(path))

    if "store" in layer:
        layer["store"] = anchor(layer["store"])
    if "skills" in layer:
        layer["skills"] = list(map(anchor, layer["skills"]))
    for key in layer.get("sandbox", {}).keys() & {"read", "folders"}:
        layer["sandbox"][key] = list(map(anchor, layer["sandbox"][key]))
    for server in layer.get("mcp", {}).values():
        if "command" in server:
            server["cwd"] = anchor(server.get("cwd", ""))
    return layer


def _environment() -> Layer:
    def found(names: Any) -> Layer:
        return {name: value for name in names if (value := os.environ.get(f"STEPWELL_{name.upper()}", "").strip())}

    layer = found(_FROM_ENVIRONMENT) | {"limits": found(Limits.model_fields.keys() - {"prices"})}
    return checked(layer, lambda key: f"STEPWELL_{key.removeprefix('limits.').upper()}")


def _merged(below: Layer, above: Layer) -> Layer:
    merged = below | above
    for table in ("limits", "model_settings", "sandbox", "mcp"):
        merged[table] = below.get(table, {}) | above.get(table, {})
    for key in ("allow_imports", "read", "folders"):
        merged["sandbox"][key] = [entry for layer in (below, above) for entry in layer.get("sandbox", {}).get(key, ())]
    merged["approval"] = _first_wins(above.get("approval", {}), below.get("approval", {}))
    return merged


def _first_wins(*tables: Mapping[str, str]) -> dict[str, str]:
    rules: dict[str, str] = {}
    for table in tables:
        for pattern, rule in table.items():
            rules.setdefault(pattern, rule)
    return rules


def restricted(project: Layer, user: Layer) -> tuple[Layer, list[str]]:
    """Split an untrusted file into the settings that only tighten, and the names of the keys that need trust."""
    kept: Layer = {}
    ignored = []
    for key, value in project.items():
        if key == "limits":
            bounds = dict(Limits()) | user.get("limits", {})
            lowered = (
                name for name in value if name != "prices" and (bounds[name] is None or value[name] <= bounds[name])
            )
            kept[key] = {name: value[name] for name in lowered}
            ignored += [f"limits.{name}" for name in value if name not in kept[key]]
        elif key == "approval":
            # Its "ask" comes after the user's rules, or it could stand in front of a "deny".
            deny, ask = ({name: rule for name in value if value[name] == rule} for rule in ("deny", "ask"))
            kept[key] = _first_wins(deny, user.get("approval", {}), ask)
            ignored += [f"approval.{name}" for name, rule in value.items() if kept[key].get(name) != rule]
        elif key == "mode" or (
            key == "previews" and _PREVIEWS.index(value) >= _PREVIEWS.index(user.get(key, "values"))
        ):
            kept[key] = value
        else:
            ignored += [f"{key}.{name}" for name in value] if isinstance(value, dict) else [key]
    return kept, ignored


def _server(name: str, server: ServerSettings) -> MCPServer:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ConfigError(f"it needs the environment variable {match[1]}, which is not set")
        return os.environ[match[1]]

    def filled(table: Mapping[str, str]) -> dict[str, str]:
        return {key: re.sub(r"\$\{(\w+)\}", variable, value) for key, value in table.items()}

    try:
        arguments: Layer = dict(server, env=filled(server.env), headers=filled(server.headers))
        return MCPServer(**arguments)
    except ConfigError as error:
        raise ConfigError(f"mcp.{name}: {error}") from None
