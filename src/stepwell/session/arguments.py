"""The arguments of a session, and how they become logged options."""

import difflib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from pydantic import ValidationError

from stepwell.cells.inputs import locate
from stepwell.errors import ConfigError
from stepwell.events import Options, OptionsChanged, SessionStarted
from stepwell.hooks import Hooks
from stepwell.log.journal import Observer
from stepwell.loop.approval import Approve, Rules, parse_rules
from stepwell.messages import Message
from stepwell.models.base import Model
from stepwell.schema.settings import Limits, Mode, ModelSettings, OnError, Previews, Sandbox
from stepwell.store import Store

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]
ROLES = ("model", "cheap_model", "recovery_model")


class Changes(TypedDict, total=False):
    """What `configure` can change. docs/sessions.md explains each."""

    cheap_model: str | Model | None
    recovery_model: str | Model | None
    settings: ModelSettings | None
    instructions: str | None
    tools: Iterable[Any] | None
    approval: Rules | None
    previews: Previews | None
    on_error: OnError | None
    limits: Limits | None
    sandbox: Sandbox | str | None


class Arguments(Changes, total=False):
    """All are optional, and `None` means the default."""

    store: StrPath | Store | None
    data: Paths | Mapping[str, Any] | Sequence[StrPath | Mapping[str, Any]] | None
    files: Paths | None
    bindings: Mapping[str, Any] | None
    variables: Mapping[str, Any] | None
    messages: Iterable[Message | Mapping[str, Any]] | None
    mode: Mode | None
    hooks: Hooks | Iterable[Hooks] | None
    approve: Approve | None
    observers: Iterable[Observer] | None
    skills: Any
    profile: str | None
    labels: Mapping[str, str] | None
    clock: Callable[[], datetime] | None


def given(model: str | Model | None, arguments: Mapping[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """The arguments that were really passed."""
    for name in arguments.keys() - set(known):
        close = difflib.get_close_matches(name, list(known), n=1)
        raise TypeError(f"unexpected argument {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    passed = {name: value for name, value in {"model": model, **arguments}.items() if value is not None}
    for name in ("tools", "hooks", "observers", "files", "messages"):
        if name in passed:
            passed[name] = listed(passed[name])
    if not callable(passed.get("approve", callable)):
        raise ConfigError('approve= takes a function of the call; for fixed rules, use approval={"name": "allow"}')
    if any(not callable(one) or inspect.iscoroutinefunction(one) for one in passed.get("observers", ())):
        raise ConfigError("observers= takes plain functions, which are not awaited; to await, use stream()")
    return passed


def listed(value: Any) -> list[Any]:
    """One thing, or several."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def options_from(base: Options, passed: Mapping[str, Any]) -> Options:
    changes = {name: passed[name] for name in Options.model_fields if name in passed and name != "tools"}
    changes |= {role: changes[role].name for role in ROLES if isinstance(changes.get(role), Model)}
    if "approval" in changes:
        changes["approval"] = parse_rules(changes["approval"])
    if isinstance(changes.get("sandbox"), str):
        changes["sandbox"] = dict(base.sandbox) | {"confinement": changes["sandbox"]}
    if isinstance(changes.get("sandbox"), Sandbox):
        readable = tuple(str(locate(path)[1]) for path in changes["sandbox"].read)
        changes["sandbox"] = changes["sandbox"].model_copy(update={"read": readable})
    if "skills" in changes:
        changes["skills"] = tuple(map(_skill_source, listed(changes["skills"])))
    try:
        return Options.model_validate(dict(base) | changes)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ConfigError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None


def _skill_source(source: Any) -> str:
    text = os.fspath(source) if isinstance(source, os.PathLike) else str(source)
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))


def trusted_options(event: SessionStarted | OptionsChanged, store: Store) -> Options:
    """A log from elsewhere cannot grant itself this machine's files, skills or memories."""
    options = event.options
    if event.store == store.id:
        return options
    sandbox = Sandbox(allow_imports=options.sandbox.allow_imports, policy=options.sandbox.policy)
    return options.model_copy(update={"sandbox": sandbox, "skills": None, "profile": None})
