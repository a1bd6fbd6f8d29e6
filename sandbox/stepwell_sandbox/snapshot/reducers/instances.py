"""Saves what an object really holds, where pickle would drop attributes or run the class's code again.

- An instance of a cell's class, or of a subclass of a built-in container, is saved field by field. Loading it calls
  no `__new__`, `__init__`, `__setitem__` or `__setstate__`.
- A library's own way of pickling is kept, since it knows about native state. The attributes that it leaves out are
  saved beside it.
"""

import copyreg
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MemberDescriptorType
from typing import Any

from stepwell_sandbox.snapshot.pickling import ValuePickler
from stepwell_sandbox.snapshot.type_checks import is_immutable, is_local_class, is_written_in_python, mro_names, package

_PROTOCOL = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs_ex__", "__getnewargs__")
_CONTAINERS = (OrderedDict, defaultdict, dict, list, deque, set, frozenset)
_BASES = (*_CONTAINERS, tuple, int, float, str, bytes, object)
# These pickle as a formula, JSON or markup, from which other objects are made when it is loaded.
_BY_FIELDS = frozenset({"statsmodels.ModelData", "patsy", "plotly", "bs4"})
_FACTORY = vars(defaultdict)["default_factory"]
_PLAIN = (list, tuple, set, frozenset, dict)


def reducer_for(workspace: str, kind: type) -> Any:
    """Choose how to pickle the instances of a class. `None` means that pickle gets them right."""
    # A cell's class can change, and must not be kept alive by the cache.
    return (_choose.__wrapped__ if is_local_class(kind) else _choose)(workspace, kind)


@lru_cache(maxsize=1024)
def _choose(workspace: str, kind: type) -> Any:
    if kind in _BASES:
        return None
    added = [cls for cls in kind.__mro__ if cls not in _BASES and cls is not Counter]
    # A named tuple's generated methods do what `tuple` would.
    custom = [cls for cls in added if "_field_defaults" not in vars(cls) or "_make" not in vars(cls)]
    definers = [cls for cls in custom if not vars(cls).keys().isdisjoint(_PROTOCOL)]
    with_attributes = _WithAttributes(kind) if kind.__dictoffset__ else None
    native = any(not is_written_in_python(cls) and cls.__basicsize__ > object.__basicsize__ for cls in added)
    by_fields = not _BY_FIELDS.isdisjoint((package(kind), *mro_names(kind)))
    if native or not (by_fields or all(_is_from_session(workspace, cls) for cls in definers)):
        return with_attributes if definers else None
    base = next(cls for cls in kind.__mro__ if cls in _BASES)
    slots = {
        (cls, name): member
        for cls in added
        for name, member in vars(cls).items()
        if type(member) is MemberDescriptorType and member.__objclass__ is cls
    }
    hooks = ("__getattr__", "__getattribute__", *(["__setattr__"] if slots else []))
    intercepts = any(
        not vars(cls).keys().isdisjoint(hooks) or _has_own_constructor(workspace, cls)
        for cls in custom
        if is_written_in_python(cls)
    )
    if definers:
        return partial(_reduce_despite_protocol, base, slots, with_attributes, not by_fields)
    return partial(_reduce_fields, base, slots) if intercepts or base in _CONTAINERS else None


def _has_own_constructor(workspace: str, cls: type) -> bool:
    """Pickle calls `__new__` with no arguments. Where a library's allows that, it may be giving out a singleton."""
    constructor = getattr(vars(cls).get("__new__"), "__func__", None)
    if not isinstance(constructor, FunctionType):
        return False
    return (
        _is_from_session(workspace, cls) or constructor.__code__.co_argcount - len(constructor.__defaults__ or ()) > 1
    )


def _is_from_session(workspace: str, cls: type) -> bool:
    path = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return is_local_class(cls) or path.startswith(workspace + "/")


def _reduce_despite_protocol(
    base: Any, slots: Any, with_attributes: Any, ask: bool, pickler: ValuePickler, obj: Any
) -> Any:
    if pickler.lenient:
        return with_attributes(pickler, obj) if with_attributes else NotImplemented
    if ask:
        obj.__reduce_ex__(5)  # A class may refuse to be pickled, and then its fields are not the whole of it.
    return _reduce_fields(base, slots, pickler, obj)


def _reduce_fields(base: Any, slots: dict[tuple[type, str], Any], pickler: ValuePickler, obj: Any) -> Any:
    kind = type(obj)
    filled = {}
    for place, member in slots.items():
        with suppress(AttributeError):
            filled[place] = member.__get__(obj)
    attributes = object.__getattribute__(obj, "__dict__") if kind.__dictoffset__ else None
    fixed: tuple[Any, ...] = ()
    items: Any = None
    if base is frozenset:
        fixed = (list(base.__iter__(obj)),)
    elif base is deque:
        fixed, items = ((), base.maxlen.__get__(obj)), list(base.__iter__(obj))
    elif issubclass(base, dict):
        factory = _FACTORY.__get__(obj) if base is defaultdict else None
        items = list(base.__iter__(obj)), list(base.values(obj)), factory
    elif base in _CONTAINERS:
        items = list(base.__iter__(obj))
    elif base is not object:
        fixed = base.__getnewargs__(obj)
    return build_instance, (kind, base, fixed), (base, attributes, filled, items), None, None, fill_instance


def build_instance(kind: type, base: Any, fixed: tuple[Any, ...]) -> Any:
    obj = base.__new__(kind, *fixed)
    if base is deque:
        base.__init__(obj, *fixed)
    return obj


def fill_instance(obj: Any, state: tuple[Any, Any, dict[tuple[type, str], Any], Any]) -> None:
    base, attributes, slots, items = state
    if attributes is not None:
        object.__setattr__(obj, "__dict__", attributes)
    for (cls, name), value in slots.items():
        vars(cls)[name].__set__(obj, value)
    if issubclass(base, dict):
        keys, values, factory = items
        for key, value in zip(keys, values, strict=True):
            base.__setitem__(obj, key, value)
        if base is defaultdict:
            _FACTORY.__set__(obj, factory)
    elif items is not None:
        (base.update if base is set else base.extend)(obj, items)


class _WithAttributes:
    """Pickles an object in its class's own way, and adds the attributes that this leaves out."""

    def __init__(self, kind: type) -> None:
        self._kind = kind
        self._dropped = {
            text for code in _methods(kind.__mro__, _PROTOCOL) for text in code.co_consts if type(text) is str
        }
        """The attributes that the class's pickling methods handle by name."""

    def __call__(self, pickler: ValuePickler, obj: Any) -> Any:
        attributes = getattr(obj, "__dict__", None)
        if not attributes or self._kind in copyreg.dispatch_table:
            return NotImplemented
        reduced = obj.__reduce_ex__(5)
        if isinstance(reduced, str):
            return reduced
        maker, arguments, state, items, pairs, setter = (*reduced, None, None, None, None)[:6]
        left_out = _left_out(attributes, state)
        extra = {name: attributes[name] for name in left_out if self._wants(name, attributes[name])}
        for name in [name for name, value in extra.items() if not pickler.can_pickle(value)]:
            del extra[name]
            # Inside a library's object, such an attribute is the library's own, and it makes it again.
            if is_local_class(self._kind) or any(obj is value for value in vars(pickler.context.module).values()):
                pickler.needs.losses.add(f"the attribute `{name}` of a {self._kind.__name__} cannot be saved")
        if not extra:
            return reduced
        return maker, arguments, (state, setter, pickler.shared(extra)), items, pairs, set_state_and_attributes

    def _wants(self, name: str, value: object) -> bool:
        """Keep what was put there from outside. Of the library's own attributes, keep only public, plain ones."""
        if is_local_class(self._kind) and not any(map(_has_library_protocol, self._kind.__mro__)):
            return True
        member = next((vars(cls)[name] for cls in self._kind.__mro__ if name in vars(cls)), None)
        if name in self._dropped or (hasattr(type(member), "__get__") and not isinstance(member, FunctionType)):
            return False
        if not str(name).startswith("_") and _is_plain(value, 0):
            return True
        return not any(name in _mentioned(cls) for cls in self._kind.__mro__ if not is_local_class(cls))


@lru_cache(maxsize=1024)
def _mentioned(cls: type) -> set[str]:
    return {word for code in _methods([cls]) for word in (*code.co_names, *code.co_consts) if type(word) is str}


def _has_library_protocol(cls: type) -> bool:
    return cls not in _BASES and not is_local_class(cls) and not vars(cls).keys().isdisjoint(_PROTOCOL)


def _methods(classes: Iterable[type], names: tuple[str, ...] = ()) -> Iterator[CodeType]:
    """Yield the code of the methods of libraries' classes, or only of those with these names."""
    for cls in classes:
        for name, member in () if is_local_class(cls) else list(vars(cls).items()):
            if not names or name in names:
                parts = (member.fget, member.fset) if isinstance(member, property) else (member,)
                yield from (part.__code__ for part in parts if isinstance(part, FunctionType))


def _left_out(attributes: dict[str, Any], state: object) -> list[str]:
    tables = [part for part in (state if type(state) is tuple else [state]) if isinstance(part, dict)]
    if any(table is attributes or table.get("__dict__") is attributes for table in tables):
        return []
    missing = set(attributes).difference(*tables)
    return [name for name in attributes if name in missing] if missing else []


def _is_plain(value: Any, depth: int) -> bool:
    if type(value) not in _PLAIN:
        return is_immutable(type(value)) or is_local_class(type(value))
    return depth < 3 and all(_is_plain(item, depth + 1) for item in (value.values() if type(value) is dict else value))


def set_state_and_attributes(obj: Any, saved: tuple[Any, Any, dict[str, Any]]) -> None:
    state, setter, attributes = saved
    if state is None:
        pass
    elif setter := setter or getattr(type(obj), "__setstate__", None):
        setter(obj, state)
    else:
        own, slots = state if isinstance(state, tuple) else (state, None)
        vars(obj).update(own or {})
        for name, value in (slots or {}).items():
            setattr(obj, name, value)
    vars(obj).update(attributes)
