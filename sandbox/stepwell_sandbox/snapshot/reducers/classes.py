"""Reducers for classes made by cells.

A class is saved in two halves. Its skeleton (name, bases, slots) travels with each pickle that needs it.
Its body is saved once, like a variable, and loading it fills the class in place.
"""

import abc
import enum
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from stepwell_sandbox.snapshot.pickling import EntryLoader
from stepwell_sandbox.snapshot.type_checks import is_local_class

_SKELETON = frozenset({"__module__", "__slots__", "_abc_impl", "__slotnames__"})
# Python fills these in when they are first read.
_MADE_ON_DEMAND = ("__annotations__", "__annotations_cache__", "__annotate_func__")
_BEHAVIOUR = (FunctionType, classmethod, staticmethod, property)


def skeleton(cls: type) -> tuple[Any, ...]:
    members: dict[str, Any] = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    if "__slots__" in vars(cls):
        members["__slots__"] = vars(cls)["__slots__"]
    if "__orig_bases__" in vars(cls):
        members["__orig_bases__"] = ()  # `Generic` insists on one; the body brings the real one
    return type(cls), cls.__name__, cls.__bases__, members


def build_class(
    loader: EntryLoader, key: str, meta: type[type], name: str, bases: tuple[type, ...], members: dict[str, Any]
) -> type:
    known = loader.context.registry.by_key.get(key) or loader.scratch.get(key)
    if known is not None:
        return known
    # What the metaclass and the bases did when the class was defined is in its body, and must not happen twice.
    maker: Any = abc.ABCMeta if issubclass(meta, abc.ABCMeta) else type
    with _subclass_hooks_muted(bases):
        cls: type = maker.__new__(meta, name, bases, dict(members))
    if loader.dry:
        loader.scratch[key] = cls
    else:
        loader.context.registry.add(key, cls)
    return cls


@contextmanager
def _subclass_hooks_muted(bases: tuple[type, ...]) -> Iterator[None]:
    hooks = [
        (owner, hook)
        for owner in {id(owner): owner for base in bases for owner in base.__mro__}.values()
        if isinstance(hook := vars(owner).get("__init_subclass__"), classmethod)
    ]
    try:
        for owner, _ in hooks:
            type.__setattr__(owner, "__init_subclass__", classmethod(lambda cls: None))
        yield
    finally:
        for owner, hook in hooks:
            type.__setattr__(owner, "__init_subclass__", hook)


def body(cls: type) -> dict[str, Any]:
    members = {
        name: value
        for name, value in vars(cls).items()
        if name not in _SKELETON
        and not (isinstance(value, GetSetDescriptorType | MemberDescriptorType) and value.__objclass__ is cls)
        and (name not in _MADE_ON_DEMAND or value)
    }
    if isinstance(cls, enum.EnumType) and "_value2member_map_" in members:
        # A flag remembers each combination that anyone has asked for.
        named = members["_member_map_"]
        members["_value2member_map_"] = {
            value: member for value, member in members["_value2member_map_"].items() if member._name_ in named
        }
    return members


def behaviour(cls: type) -> dict[str, Any]:
    """The methods and type parameters, which must be there before the rest of the body is loaded."""
    return {
        name: value for name, value in body(cls).items() if isinstance(value, _BEHAVIOUR) or name == "__parameters__"
    }


def class_dict(cls: type) -> Any:
    """Return a class's own dictionary, of which `vars` gives only a view."""
    return gc.get_referents(vars(cls))[0]


def enum_members(cls: type) -> list[Any]:
    named = vars(cls).get("_member_map_", {}) if isinstance(cls, enum.EnumType) else {}
    return list({id(member): member for member in named.values()}.values())


def extras(cls: type) -> tuple[list[tuple[Any, dict[str, Any]]], list[type]]:
    """Return the state of a class's enum members, and its virtual subclasses."""
    states = [(member, vars(member).copy()) for member in enum_members(cls)]
    for _, state in states:
        state.pop("_inverted_", None)
    registered = abc._get_dump(cls)[0] if "_abc_impl" in vars(cls) else ()  # type: ignore[attr-defined]
    return states, sorted(filter(None, (ref() for ref in registered)), key=lambda other: other.__qualname__)


def add_members(loader: EntryLoader, cls: type, members: dict[str, Any]) -> None:
    if loader.may_fill(cls):
        for name, value in members.items():
            type.__setattr__(cls, name, value)


def fill_class(
    loader: EntryLoader,
    cls: Any,
    members: dict[str, Any],
    states: list[tuple[Any, dict[str, Any]]],
    registered: list[type],
) -> dict[str, Any]:
    if loader.may_fill(cls):
        for name in body(cls).keys() - members.keys():
            type.__delattr__(cls, name)
        add_members(loader, cls, members)
        for member, state in states:
            vars(member).clear()
            vars(member).update(state)
        for other in registered:
            abc.ABCMeta.register(cls, other)
    return members


def reduce_member(member: Any) -> Any:
    cls = type(member)
    if not is_local_class(cls) or cls._member_map_.get(member._name_) is not member:
        return NotImplemented
    base = next(base for base in cls._member_type_.__mro__ if not is_local_class(base))
    arguments = base.__getnewargs__(member) if hasattr(base, "__getnewargs__") else ()
    return build_member, (cls, member._name_, base, arguments)


def build_member(cls: type, name: str, base: Any, arguments: tuple[Any, ...]) -> Any:
    if "_member_map_" not in vars(cls):
        type.__setattr__(cls, "_member_map_", {})
    named = vars(cls)["_member_map_"]
    if name not in named:
        named[name] = base.__new__(cls, *arguments)
        vars(named[name])["_name_"] = name
    return named[name]
