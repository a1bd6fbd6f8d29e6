"""Finds the value of an expression without running code from a cell, and without changing anything.

Nothing is called. Properties and subscripts are evaluated only for the libraries that are known to compute them
without an effect. Where only the type of a value can be told, an `InstanceOf` stands for it.
"""

import ast
import importlib
import inspect
import re
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from stepwell_sandbox.wire.usual_imports import USUAL_IMPORTS

_WITHOUT_EFFECTS = frozenset({"builtins", "datetime", "decimal", "numpy", "pandas", "pathlib", "polars", "pyarrow"})
_NATIVE = (types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType)
_DISPLAYS: dict[type, type] = {ast.List: list, ast.ListComp: list, ast.Dict: dict, ast.Set: set, ast.JoinedStr: str}
_IMPORT = re.compile(r"(?:^|;)[ \t]*((?:from [\w.]+ )?import [\w., ]+)(?=$|[;#])", re.MULTILINE)


class InstanceOf(NamedTuple):
    kind: type


def is_known(value: Any) -> bool:
    """Whether reading the attributes of `value` has no effect."""
    return str(type(value).__module__).partition(".")[0] in _WITHOUT_EFFECTS and not isinstance(value, type)


def is_frame(value: Any) -> bool:
    return is_known(value) and type(value).__name__ == "DataFrame"


def attribute_names(value: Any) -> list[str]:
    if type(value) is InstanceOf:
        value = value.kind
    if issubclass(type(value), type):
        return list(type.__dir__(value))
    return list(dir(value) if is_known(value) else object.__dir__(value))


class ValueFinder:
    """`code` is the text being typed, whose imports have not run yet. `may_import` names the modules to load."""

    def __init__(self, scope: Mapping[str, Any], code: str, may_import: Callable[[str], bool]) -> None:
        self.scope = scope
        self.may_import = may_import
        self.typed_imports = _imported_names(_IMPORT.findall(code))

    def value_of(self, node: ast.expr) -> Any:
        """Raises `LookupError`, or whatever a library raises, if the value cannot be told."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self.scope:
                return self.scope[name]
            case ast.Name(name):
                imports = _imported_names([USUAL_IMPORTS.get(name, "")]) | self.typed_imports
                return self.imported(imports[name])
            case ast.Attribute(owner, name):
                return _attribute(self.value_of(owner), name)
            case ast.Subscript(owner, key):
                return self._item(self.value_of(owner), key)
            case ast.Call(function):
                return _result_of(self.value_of(function))
        return InstanceOf(_DISPLAYS[type(node)])

    def imported(self, dotted: str) -> Any:
        """A module, or a name in a module."""
        if not self.may_import(dotted):
            raise LookupError(dotted)
        try:
            return importlib.import_module(dotted)
        except ModuleNotFoundError:
            module, _, name = dotted.rpartition(".")
            return getattr(sys.modules[module], name)

    def _item(self, owner: Any, key: ast.expr) -> Any:
        if is_frame(owner) and not isinstance(key, ast.Constant | ast.Name):
            return owner  # A selection of rows or columns has the same attributes.
        index = self.value_of(key) if isinstance(key, ast.Name) else ast.literal_eval(key)
        if not is_known(index):
            raise LookupError("the key has methods of its own")
        if issubclass(type(owner), dict):
            return dict(dict.items(owner))[index]  # A defaultdict would gain the key.
        if not is_known(owner):
            raise LookupError("the subscript may have an effect")
        return owner[index]


def _attribute(owner: Any, name: str) -> Any:
    if is_known(owner):
        return getattr(owner, name)
    holder = owner.kind if type(owner) is InstanceOf else owner
    found = inspect.getattr_static(holder, name)
    is_class = issubclass(type(holder), type)
    if isinstance(found, property):
        return _result_of(found.fget)
    if isinstance(found, classmethod | staticmethod):
        return found.__get__(None, holder if is_class else type(holder))
    if isinstance(found, types.FunctionType) and (owner is not holder or not is_class):
        in_class = name in dir(holder if is_class else type(holder))
        return types.MethodType(found, owner) if in_class else found
    return found.__get__(owner) if isinstance(found, _NATIVE) and not is_class else found


def _result_of(function: Any) -> Any:
    """What a call gives, as far as its annotation tells."""
    if issubclass(type(function), type):
        return InstanceOf(function)
    if not inspect.isroutine(function):
        raise LookupError("it is no function")
    annotation = inspect.signature(function).return_annotation
    if isinstance(annotation, type) and annotation is not inspect.Signature.empty:
        return InstanceOf(annotation)
    name, owner = re.split(r"[\[ |]", str(annotation))[0].rpartition(".")[2], getattr(function, "__self__", None)
    if owner is not None and name in ("Self", type(owner).__name__):
        return owner
    # Annotations are mostly text, and name classes that their module imports only for type checkers.
    package = function.__module__.partition(".")[0]
    modules = [module for key, module in list(sys.modules.items()) if key.partition(".")[0] in (package, "builtins")]
    for module in modules:
        if isinstance(kind := vars(module).get(name), type):
            return InstanceOf(kind)
    raise LookupError(name)


def _imported_names(statements: list[str]) -> dict[str, str]:
    """The dotted path of each name that these import statements bind."""
    names = {}
    for statement in statements:
        source, _, listed = statement.removeprefix("from ").rpartition("import ")
        for dotted, _, alias in (part.strip().partition(" as ") for part in listed.split(",")):
            top = dotted if alias else dotted.partition(".")[0]
            names[alias or top] = f"{source.strip()}.{top}".lstrip(".")
    return names
