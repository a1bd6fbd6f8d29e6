"""Shows from a cell's source which plain data it cannot change, so that large values need not be checked again.

Both rules err towards "it may". They hold only for values made of built-in containers and immutable leaves, whose
methods and operators are all known.
"""

import ast
import builtins
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from types import MappingProxyType

from stepwell_sandbox.snapshot.name_use import HARMLESS_BUILTINS

_PAIRS = ((list, tuple), (set, frozenset), (bytearray, bytes), (dict, MappingProxyType))
_MUTATORS = {name for mutable, frozen in _PAIRS for name in set(dir(mutable)) - set(dir(frozen))} - {"copy", "fromkeys"}
_APPENDERS = frozenset({"append", "extend"})
_PURE_BUILTINS = {name for name in HARMLESS_BUILTINS if name[0] != "_"} - {"getattr", "setattr", "delattr"}
_INTERNAL_PREFIXES = ("_", "gi_", "tb_", "f_")
_OTHER_CODE = (
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom),
    *(ast.With, ast.AsyncWith, ast.AsyncFor, ast.Await, ast.Match),
)
_NEW_OBJECTS = (
    *(ast.Constant, ast.JoinedStr, ast.List, ast.Dict, ast.Set, ast.Tuple),
    *(ast.ListComp, ast.DictComp, ast.SetComp, ast.BinOp, ast.Compare),
)
_CONSTRUCTORS = frozenset({"list", "dict", "set", "sorted", "int", "float", "str", "len"})


@dataclass
class CellEffects:
    """All that a cell can do to the values that existed before it."""

    bound: set[str] = field(default_factory=set)
    """The names that it may assign or delete."""
    appended: set[str] = field(default_factory=set)
    """The names whose own object may get items at its end."""
    mutated: set[str] = field(default_factory=set)
    """The names whose own object may change in any other way. The objects inside it do not."""


def effects(tree: ast.AST, variables: Container[str], built_in: Container[str]) -> CellEffects | None:
    """Return the effects of a cell that changes objects only through plain names, or else `None`."""
    found = CellEffects()
    new: set[ast.AST] = set()
    aliases: set[str] = set()
    methods: set[ast.AST] = set()
    constructors: set[str] = set()
    for node in ast.walk(tree):  # Parents come before their children.
        match node:
            case _ if isinstance(node, _OTHER_CODE):
                return None
            case ast.Call(ast.Attribute(ast.Name(name), method) as function) if method in _MUTATORS:
                methods.add(function)
                (found.appended if method in _APPENDERS else found.mutated).add(name)
            case ast.Attribute(attr=name, ctx=use) if node not in methods:
                if name in _MUTATORS or name.startswith(_INTERNAL_PREFIXES) or not isinstance(use, ast.Load):
                    return None
            case ast.AugAssign(ast.Name(name) as target, operator):
                methods.add(target)
                (found.appended if isinstance(operator, ast.Add) else found.mutated).add(name)
            case ast.AugAssign(op=operator, value=operand):
                # `counts[key] += 1` fails on a container, where other operands would change it in place.
                is_number = isinstance(operand, ast.Constant) and isinstance(operand.value, int | float)
                if not (is_number and isinstance(operator, ast.Add | ast.Sub)):
                    return None
            case ast.Subscript(receiver, ctx=ast.Store() | ast.Del()):
                if not isinstance(receiver, ast.Name):
                    return None
                found.mutated.add(receiver.id)
            case ast.Assign(targets, ast.Call(ast.Name(name))) if name in _CONSTRUCTORS:
                new.update(targets)
                constructors.add(name)
            case ast.Assign(targets, value) if isinstance(value, _NEW_OBJECTS):
                new.update(targets)
            case ast.arg(name) | ast.ExceptHandler(name=str(name)):
                found.bound.add(name)
                aliases.add(name)
            case ast.Name(name, ast.Load()):
                if name not in variables and name in built_in and name not in _PURE_BUILTINS:
                    return None
            case ast.Name(name) if node not in methods:
                found.bound.add(name)
                if node not in new:
                    aliases.add(name)
    # A receiver must be the object that the name held before the cell, or a new one. `list.clear(x)` is neither.
    receivers = found.appended | found.mutated
    shadowed = any(name in variables or name in found.bound for name in constructors)
    return None if shadowed or receivers & aliases or any(hasattr(builtins, name) for name in receivers) else found


def only_appended(tree: ast.AST) -> set[str]:
    """List the names that a cell uses only in `name.append(...)`, `name.extend(...)`, `name += ...` and `len(name)`.

    Whatever else the cell does, it cannot get at the items of such a list through that name.
    """
    uses: Counter[str] = Counter()
    lengths: Counter[str] = Counter()
    texts = []
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, use):
                uses[name] += 1
                lengths[""] += name == "len" and not isinstance(use, ast.Load)
            case ast.Call(ast.Attribute(ast.Name(name), method)) if method in _APPENDERS:
                uses[name] -= 1
            # Any other operand may have an `__radd__`, which Python gives the list to.
            case ast.AugAssign(ast.Name(name), ast.Add(), ast.List() | ast.Tuple() | ast.ListComp()):
                uses[name] -= 1
            case ast.Call(ast.Name("len"), [ast.Name(name)]):
                lengths[name] += 1
            case _:  # Strings, attributes, parameters and definitions may name a variable too.
                texts += [value for _, value in ast.iter_fields(node) if isinstance(value, str)]
    if "len" not in texts and not lengths[""]:
        uses.subtract(lengths)
    return {name for name, count in uses.items() if name and not count and not any(name in text for text in texts)}
