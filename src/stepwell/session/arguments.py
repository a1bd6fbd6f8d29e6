"""The arguments of a session, and how they become logged options."""

import difflib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from stepwell.agent.model_set import ROLES
from stepwell.errors import ConfigError
from stepwell.events import Options, OptionsChanged, SessionStarted
from stepwell.hooks import Hooks
from stepwell.log.journal import Observer
from stepwell.loop.approval import Approve, parse_rules
from stepwell.messages import Message
from stepwell.models.base import Model
from stepwell.schema.settings import Sandbox
from stepwell.sources.input_sources import locate
from stepwell.store import Store

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]
Data = Paths | Mapping[str, Any] | Sequence[StrPath | Mapping[str, Any]]


@dataclass(frozen=True)
class Attachments:
    """The arguments that cannot be logged. A fork shares them, and a resume needs them again."""

    store: StrPath | Store | None = None
    models: Mapping[str, str | Model] = field(default_factory=dict)
    tools: Sequence[Any] = ()
    hooks: Sequence[Hooks] = ()
    approve: Approve | None = None
    observers: Sequence[Observer] = ()
    clock: Callable[[], datetime] | None = None


@dataclass(frozen=True)
class Contents:
    """The arguments that put something into the session when it opens."""

    data: Data | None = None
    files: Paths | None = None
    bindings: Mapping[str, Any] = field(default_factory=dict)
    variables: Mapping[str, Any] = field(default_factory=dict)
    messages: Sequence[Message | Mapping[str, Any]] | None = None
    labels: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Arguments:
    attachments: Attachments = Attachments()
    contents: Contents = Contents()
    options: Mapping[str, object] = field(default_factory=dict)
    """The fields of `Options` that were passed, not yet validated."""


def sort_arguments(parameters: Mapping[str, Any]) -> Arguments:
    """Check and sort the `locals()` of a method that takes a session's arguments. `None` means the default."""
    known = [name for name in parameters if name not in ("self", "cls", "id", "unknown")]
    for name in parameters["unknown"]:
        close = difflib.get_close_matches(name, known, n=1)
        raise TypeError(f"unexpected argument {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    passed = {name: parameters[name] for name in known if parameters[name] is not None}
    passed |= {name: listed(passed[name]) for name in passed.keys() & {"tools", "hooks", "files", "messages"}}
    passed["observers"] = [checked_observer(one) for one in listed(passed.get("observers", ()))]
    passed["models"] = {role: passed[role] for role in ROLES if role in passed}
    if not callable(passed.get("approve", callable)):
        raise ConfigError('approve= takes a function of the call; for fixed rules, use approval={"name": "allow"}')

    def among(names: Iterable[str]) -> dict[str, Any]:
        return {name: passed[name] for name in names if name in passed}

    return Arguments(
        Attachments(**among(one.name for one in fields(Attachments))),
        Contents(**among(one.name for one in fields(Contents))),
        among(Options.model_fields),
    )


def checked_observer(observer: Observer) -> Observer:
    if not callable(observer) or inspect.iscoroutinefunction(observer):
        raise ConfigError(
            "observers= and subscribe take plain functions, which are not awaited; to await, use stream()"
        )
    return observer


def listed(value: Any) -> list[Any]:
    """One thing, or several."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def options_from(base: Options, passed: Mapping[str, Any]) -> Options:
    """Tools are left out: their specs are known only once they have been opened."""
    changes = {name: value for name, value in passed.items() if name != "tools"}
    changes |= {role: changes[role].name for role in ROLES if isinstance(changes.get(role), Model)}
    if "approval" in changes:
        changes["approval"] = parse_rules(changes["approval"])
    if isinstance(changes.get("sandbox"), str):
        changes["sandbox"] = dict(base.sandbox) | {"confinement": changes["sandbox"]}
    if isinstance(changes.get("sandbox"), Sandbox):
        granted = {key: getattr(changes["sandbox"], key) for key in ("read", "folders")}
        located = {key: tuple(str(locate(path)[1]) for path in paths) for key, paths in granted.items()}
        changes["sandbox"] = changes["sandbox"].model_copy(update=located)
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
