"""What the families of values share: a value is taken apart into a `Node`, and a `Rule` rebuilds it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

_ZONE_KEY = re.compile(r"[A-Za-z][\w+-]{0,40}(/[\w+-]{1,40}){0,3}", re.ASCII)


class WireError(TypeError):
    """A value cannot cross between the host and a worker, or bytes do not hold a value."""


class Unsupported(Exception):
    """Raised while a value is taken apart, with advice for the user if there is any."""


@dataclass(slots=True)
class Node:
    """A tag, with fields that are values or nodes in their turn."""

    tag: str
    fields: Sequence[Any] = ()


@dataclass(slots=True)
class Raw:
    """Bytes that travel beside the JSON. They arrive as a bytearray, unless `tag` says otherwise."""

    data: Any
    tag: str = "bytearray"


@dataclass(frozen=True, slots=True)
class Rule:
    """How to rebuild one tag from fields that an untrusted process chose."""

    build: Callable[..., Any]
    types: tuple[Any, ...] | None = None
    """The type of each field. `None` allows any number of any values."""
    claims: Callable[..., int] | None = None
    """How many elements the fields declare, where elements may have no bytes behind them."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def zone_key(key: str) -> str:
    """Libraries open a zone's name as a path, so it must not be able to leave the zone database."""
    require(_ZONE_KEY.fullmatch(key) and not key.startswith("dateutil/"), "not the name of a time zone")
    return key


def type_name(value: object) -> str:
    kind = type(value)
    package = str(kind.__module__).partition(".")[0]
    return kind.__name__ if package in ("builtins", "__main__") else f"{package}.{kind.__name__}"


def holds_labels(index: Any) -> bool:
    """Whether a pandas index holds labels. Unnamed integers are row numbers, unless they are all years."""
    if index.dtype.kind not in "iu" or any(name is not None for name in index.names):
        return True
    return bool(len(index) and index.min() >= 1900 and index.max() <= 2100)
