"""Tells the session's own objects from those that belong to a library and are saved by name."""

import re
import sys
from functools import lru_cache
from types import BuiltinFunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

ATOMS = frozenset({int, float, complex, bool, str, bytes, range, type(None), type(...)})
_LEAF_PACKAGES = frozenset({"datetime", "decimal", "fractions", "uuid", "zoneinfo", "pathlib", "numpy", "pandas"})
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

# Values that cannot change, so that it does not matter who else holds them.
_IMMUTABLE = {
    "builtins": ("getset_descriptor", "member_descriptor", "method_descriptor", "wrapper_descriptor"),
    "datetime": ("date", "time", "timedelta", "timezone"),
    "zoneinfo": ("ZoneInfo",),
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
    "pathlib": ("PurePath",),
    "re": ("Pattern", "Match"),
    "uuid": ("UUID",),
    "enum": ("Enum",),
    "logging": ("Logger",),
    "_abc": ("_abc_data",),
    "types": ("GenericAlias", "UnionType"),
    "typing": ("_Final", "TypeVar", "ParamSpec", "Union"),
    "numpy": ("dtype", "ufunc", "number", "bool", "character", "datetime64"),
    "pandas": ("_Timestamp", "_Timedelta", "_NaT", "NAType", "Period", "Interval", "BaseOffset"),
    "pyarrow": ("DataType",),
}


def mro_names(kind: type) -> set[str]:
    """Name each class in the MRO as `package.Name`; this recognises a library's types without importing it."""
    return {f"{package(base)}.{base.__name__}" for base in kind.__mro__}


def package(obj: object) -> str:
    module = getattr(obj, "__module__", None)
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_immutable(kind: type) -> bool:
    if kind in ATOMS:
        return True
    known = any(base.__name__ in _IMMUTABLE.get(package(base), ()) for base in kind.__mro__)
    return known and not is_local_class(kind)


def is_plain_leaf(kind: type) -> bool:
    """Whether the type is an immutable value, such as a date, that cannot call a cell's code."""
    callable_ = any("__call__" in vars(base) for base in kind.__mro__)
    return (package(kind) in _LEAF_PACKAGES or kind is re.Pattern) and is_immutable(kind) and not callable_


def imported(obj: Any) -> Any:
    """Look an object up by its module and qualified name."""
    module, name = getattr(obj, "__module__", None), getattr(obj, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str) or module == "__main__":
        return None
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def is_importable(obj: Any) -> bool:
    return imported(obj) is obj


def is_class_method(function: Any) -> bool:
    """Whether this is the function behind a class method that can be imported."""
    return getattr(imported(function), "__func__", None) is function


def other_name(kind: type) -> str | None:
    """The name under which a library holds a class that calls itself something else."""
    module = sys.modules.get(kind.__module__)
    if module is None or not _is_installed(kind.__module__, module):
        return None
    return next((name for name, value in list(vars(module).items()) if value is kind), None)


def is_local_class(kind: type) -> bool:
    """Whether the class was made by a cell, or for one, and so must be saved by value."""
    if kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return False
    if kind.__module__ == "__main__":
        return True
    if is_importable(kind) or other_name(kind):
        return False
    return is_written_in_python(kind)


def is_written_in_python(kind: type) -> bool:
    members = vars(kind)
    if kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return False
    return not isinstance(members.get("__new__"), BuiltinFunctionType) and not any(
        isinstance(member, WrapperDescriptorType | MethodDescriptorType) and member.__objclass__ is kind
        for member in members.values()
    )


def is_frozen(items: Any, depth: int = 0) -> bool:
    """Whether a tuple holds nothing that can change, however deep."""
    kinds = set(map(type, items)) - ATOMS
    if not kinds:
        return True
    nested = kinds & {tuple, frozenset}
    if depth > 4 or not all(map(is_immutable, kinds - nested)):
        return False
    return all(is_frozen(item, depth + 1) for item in items if type(item) in nested)


def singletons(kind: type) -> dict[int, tuple[str, str, object]]:
    """The instances that a library type's own module holds, such as `os.environ`, by id.

    A bare `object()` is a marker that any module may hold, and that is compared by identity.
    """
    return _held_by_modules(kind, len(sys.modules) if kind is object else 0)


@lru_cache(maxsize=1024)
def _held_by_modules(kind: type, module_count: int) -> dict[int, tuple[str, str, object]]:
    found: dict[int, tuple[str, str, object]] = {}
    for name in sorted(sys.modules, reverse=True) if module_count else (kind.__module__, package(kind)):
        module = sys.modules.get(name)
        if issubclass(type(module), ModuleType) and _is_installed(name, module):
            members = list(object.__getattribute__(module, "__dict__").items())
            found |= {id(value): (name, key, value) for key, value in members if type(value) is kind}
    return found


def _is_installed(name: str, module: object) -> bool:
    path = object.__getattribute__(module, "__dict__").get("__file__") or ""
    return name.partition(".")[0] in sys.stdlib_module_names or "-packages" in path


def standard_stream(obj: object) -> str | None:
    return next((name for name in ("stdout", "stderr", "stdin") if getattr(sys, name) is obj), None)


class Namespaces:
    """The dictionaries of all imported modules. Walking or pickling into one would never end."""

    def __init__(self) -> None:
        self._count = -1
        self._names: dict[int, str] = {}

    def current(self) -> dict[int, str]:
        """Module names by the id of their dictionary; `sys.modules` itself has the empty name."""
        if self._count != len(sys.modules):
            self._names = {id(sys.modules): ""}
            for name, module in list(sys.modules.items()):
                if issubclass(type(module), type(sys)):
                    self._names[id(object.__getattribute__(module, "__dict__"))] = name
            self._count = len(sys.modules)
        return self._names
