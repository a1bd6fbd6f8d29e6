"""Walks the objects behind some variables, to learn which of them share objects and who else can reach them.

An object with more references than the walk came across is also held by something unseen: a library, a
thread. Its group is *exposed*: it can change without being named.
"""

import gc
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

from stepwell_sandbox.snapshot import arrays, classes, handles
from stepwell_sandbox.snapshot.facts import Cluster
from stepwell_sandbox.snapshot.kinds import (
    ATOMS,
    is_class_method,
    is_immutable,
    is_importable,
    is_local_class,
    lineage,
    package,
    singletons,
    standard_stream,
)
from stepwell_sandbox.snapshot.pickling import Context
from stepwell_sandbox.snapshot.reach import DYNAMIC_MODULES, DYNAMIC_NAMES, references

_CONTAINERS = frozenset({list, dict, set, bytearray})
_PLAIN_PACKAGES = frozenset({"builtins", "collections", "datetime", "decimal", "fractions", "re"})


def survey(
    context: Context,
    names: Iterable[str],
    held: Mapping[str, object],
    *,
    known: Callable[[str], bool] = lambda key: True,
    together: Iterable[Sequence[str]] = (),
) -> list[Cluster]:
    """Cluster `names`, and each class that they lead to unless it is `known`.

    `held` is what the tracker itself refers to. The names in each of `together` end up in one cluster.
    """
    walk = _Walk(context)
    queue = list(names)
    queued = set(queue)
    for name in queue:
        for key in walk.visit(name, held):
            if key not in queued and not known(key):
                queued.add(key)
                queue.append(key)
    for first, *rest in together:
        for name in rest:
            walk.join(first, name)
    return walk.finish()


class _Walk:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._scope = vars(context.module)
        self._owners: dict[int, str] = {}
        self._parents: dict[str, str] = {}
        self._clusters: dict[str, Cluster] = {}
        self._rules: dict[type, tuple[Callable[[_Walk, Any], bool], Any, str]] = {}
        self._local: dict[int, str | None] = {}
        self._arrays: dict[int, int] = {}
        self._pinned: list[Any] = []
        self._cluster = Cluster([])
        self._facts = self._cluster.facts

    def visit(self, name: str, held: Mapping[str, object]) -> list[str]:
        """Walk from one name, and return the keys of the classes met."""
        self._cluster = self._clusters[name] = Cluster([name])
        self._facts = facts = self._cluster.facts
        self._parents[name] = name
        try:
            level = self._first_level(name, held)
            while level:
                level = self._expand(self._claim(name, level))
        except MemoryError:
            raise
        except Exception:  # an object that misbehaves when looked at: assume the worst of it
            facts.mutable = facts.exposed = facts.reach.dynamic = True
        return [key for key in facts.reach.names if classes.is_class_key(key)]

    def _first_level(self, name: str, held: Mapping[str, object]) -> list[Any]:
        if classes.is_class_key(name):
            cls = self._context.registry.by_key[name]
            self._facts.mutable = True
            return self._select(gc.get_referents(cls, *classes.enum_members(cls)))
        level = self._select([self._scope[name]])
        return level * 2 if name in held and held[name] is self._scope[name] else level

    def join(self, one: str, other: str) -> None:
        self._parents[self._root(one)] = self._root(other)

    def finish(self) -> list[Cluster]:
        merged: dict[str, Cluster] = {}
        for name, part in self._clusters.items():
            whole = merged.setdefault(self._root(name), part)
            if whole is not part:
                whole.names.append(name)
                whole.facts.update(part.facts)
                whole.handles += part.handles
                whole.explained += part.explained
                whole.nodes += part.nodes
                part.nodes, part.handles = [], []
        for cluster in merged.values():
            if cluster.nodes:
                found = sum(references(cluster.nodes))
                cluster.facts.exposed |= found != cluster.explained + len(cluster.handles)
                cluster.facts.mutable = True
                cluster.nodes = []
        return list(merged.values())

    def _root(self, name: str) -> str:
        parents = self._parents
        while parents[name] != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    def _select(self, referents: list[Any]) -> list[Any]:
        """Those that have an identity worth keeping: the nodes."""
        found = [obj for obj in referents if type(obj) not in ATOMS]
        kinds = set(map(type, found))
        if dict in kinds:
            found = self._without_namespaces(found)
        if kinds <= _CONTAINERS:
            return found
        rules = self._rules
        for kind in kinds:
            if library := self._rule(kind)[2]:
                self._facts.packages.add(library)
        return [obj for obj in found if rules[type(obj)][0](self, obj)]

    def _without_namespaces(self, found: list[Any]) -> list[Any]:
        modules = self._context.namespaces.current()
        ours = (id(self._scope), id(self._scope.get("__builtins__")))
        ids = set(map(id, found))
        stops = (modules.keys() & ids) | ids.intersection(ours)
        if not stops:
            return found
        self._facts.namespaces = True
        self._facts.packages.add("sys")
        self._facts.reach.dynamic |= id(self._scope) in stops or id(sys.modules) in stops
        return [obj for obj in found if id(obj) not in stops]

    def _claim(self, name: str, level: list[Any]) -> list[Any]:
        """Count the references in `level`, and return the nodes not seen before."""
        self._cluster.explained += len(level)
        fresh = dict(zip(map(id, level), level, strict=True))
        seen = fresh.keys() & self._owners.keys()
        for other in {self._owners[key] for key in seen}:
            self.join(name, other)
        for key in seen:
            del fresh[key]
        self._owners.update(dict.fromkeys(fresh, name))
        nodes = list(fresh.values())
        self._cluster.nodes += nodes
        return nodes

    def _expand(self, nodes: list[Any]) -> list[Any]:
        special = {kind: rule for kind in set(map(type, nodes)) if (rule := self._rule(kind)[1])}
        if not special:
            return self._select(gc.get_referents(*nodes))
        referents = gc.get_referents(*[node for node in nodes if type(node) not in special])
        bases: list[Any] = []
        for node in nodes:
            if type(node) in special:
                referents += special[type(node)](self, node, bases)
        return self._select(referents) + bases

    def _rule(self, kind: type) -> tuple[Callable[["_Walk", Any], bool], Any, str]:
        """For a type: whether an instance is a node, how to find its referents, and its library."""
        if kind not in self._rules:
            names = lineage(kind)
            expand = next((rule for name, rule in _EXPANDERS.items() if name in names), None)
            if expand is None and not names.isdisjoint(handles.KINDS):
                expand = _Walk._handle_referents
            libraries = (package(base) for base in kind.__mro__ if not is_local_class(base))
            library = next((name for name in libraries if name not in _PLAIN_PACKAGES), "")
            self._rules[kind] = (_node_test(kind, names), expand, library)
        return self._rules[kind]

    def _meet_class(self, cls: type) -> bool:
        if id(cls) not in self._local:
            self._local[id(cls)] = self._context.registry.key(cls) if is_local_class(cls) else None
        if key := self._local[id(cls)]:
            self._facts.reach.names.add(key)
            self._facts.holds[id(cls)] += 1
        elif package(cls) not in _PLAIN_PACKAGES:
            self._meet_library(cls)
        return False

    def _meet_member(self, member: Any) -> bool:
        self._facts.reach.names.add(self._context.registry.key(type(member)))
        return False

    def _meet_descriptor(self, descriptor: Any) -> bool:
        return is_local_class(descriptor.__objclass__)

    def _meet_code(self, code: CodeType) -> bool:
        if code in self._context.codes:
            self._facts.holds[id(code)] += 1
            self._facts.reach.update(self._context.codes.reach(code))
        return False

    def _meet_module(self, module: ModuleType) -> bool:
        name = vars(module).get("__name__", "")
        self._facts.packages.add("sys")
        self._facts.reach.dynamic |= module is self._context.module or name in DYNAMIC_MODULES
        return sys.modules.get(name) is not module and module is not self._context.module

    def _meet_library(self, obj: object) -> bool:
        self._facts.packages.add("sys")
        name = getattr(obj, "__name__", None)
        self._facts.reach.dynamic |= package(obj) in DYNAMIC_MODULES - {"__main__"} or name in DYNAMIC_NAMES
        return False

    def _meet_function(self, function: FunctionType) -> bool:
        if is_importable(function) or is_class_method(function):
            return self._meet_library(function)
        return True

    def _meet_builtin(self, function: Any) -> bool:
        return not isinstance(function.__self__, ModuleType | type | None) or self._meet_library(function)

    def _meet_tuple(self, items: Any) -> bool:
        return not _is_frozen(items, 0)

    def _meet_array(self, array: Any) -> bool:
        owner = id(arrays.memory_owner(array))
        if self._arrays.setdefault(owner, id(array)) != id(array):
            self._facts.views.add(owner)
        return True

    def _meet_instance(self, obj: Any) -> bool:
        kind: Any = type(obj)
        return not (id(obj) in singletons(kind) or standard_stream(obj))

    def _meet_callable(self, obj: Any) -> bool:
        return self._meet_library(obj) if is_importable(obj) else self._meet_instance(obj)

    def _meet_proxy(self, proxy: Any) -> bool:
        """A weak proxy does not tell what it stands for."""
        self._facts.reach.dynamic = True
        return True

    def _function_referents(self, function: Any, bases: list[Any]) -> list[Any]:
        scope = function.__globals__
        if scope is self._scope:
            self._context.codes.reach(function.__code__)
            skipped = (id(scope), id(function.__builtins__))
        elif id(scope) in self._context.namespaces.current():
            skipped = (id(scope), id(function.__builtins__))
            self._facts.packages.add("sys")
        else:
            return gc.get_referents(function)
        return [obj for obj in gc.get_referents(function) if id(obj) not in skipped]

    def _cache_referents(self, wrapper: Any, bases: list[Any]) -> list[Any]:
        """All caches share one marker object, which would make a single group of them."""
        return [obj for obj in gc.get_referents(wrapper) if type(obj) is not object]

    def _array_referents(self, array: Any, bases: list[Any]) -> list[Any]:
        self._facts.memory.add(id(arrays.memory_owner(array)))
        referents = gc.get_referents(array)
        if isinstance(array.base, sys.modules["numpy"].ndarray):
            bases.append(array.base)
        else:
            referents.append(array.base)
            if array.dtype == object:
                referents.extend(sys.modules["numpy"].asarray(array).flat)
        return referents

    def _frame_referents(self, frame: Any, bases: list[Any]) -> list[Any]:
        objects, memory = arrays.frame_contents(frame)
        self._facts.memory |= memory
        return [type(frame), *objects]

    def _column_referents(self, column: Any, bases: list[Any]) -> list[Any]:
        self._facts.memory.add(id(column))
        return gc.get_referents(column)

    def _index_referents(self, index: Any, bases: list[Any]) -> list[Any]:
        self._facts.memory.add(id(index))
        return []

    def _weak_referents(self, reference: Any, bases: list[Any]) -> list[Any]:
        # The pin makes a real reference of the weak one, so that the counts add up.
        target = reference()
        if isinstance(target, type):
            return gc.get_referents(reference)
        self._pinned.append(target)
        return [*gc.get_referents(reference), target]

    def _handle_referents(self, handle: Any, bases: list[Any]) -> list[Any]:
        self._cluster.handles.append(handle)
        return gc.get_referents(handle)


_EXPANDERS = {
    "builtins.function": _Walk._function_referents,
    "functools._lru_cache_wrapper": _Walk._cache_referents,
    "numpy.ndarray": _Walk._array_referents,
    "pandas.NDFrame": _Walk._frame_referents,
    "pandas.ExtensionArray": _Walk._column_referents,
    "pandas.Index": _Walk._index_referents,
    "weakref.ReferenceType": _Walk._weak_referents,
}
_NODE_TESTS: dict[str, Callable[[_Walk, Any], bool]] = {
    "builtins.type": _Walk._meet_class,
    "builtins.code": _Walk._meet_code,
    "builtins.module": _Walk._meet_module,
    "builtins.function": _Walk._meet_function,
    "builtins.builtin_function_or_method": _Walk._meet_builtin,
    "builtins.getset_descriptor": _Walk._meet_descriptor,
    "builtins.member_descriptor": _Walk._meet_descriptor,
    "builtins.mappingproxy": lambda walk, proxy: len(proxy) > 0,
    "weakref.ProxyType": _Walk._meet_proxy,
    "weakref.CallableProxyType": _Walk._meet_proxy,
    "numpy.ndarray": _Walk._meet_array,
    "stepwell_sandbox.Fixture": _Walk._meet_library,
}


def _node_test(kind: type, names: set[str]) -> Callable[[_Walk, Any], bool]:
    if kind in (tuple, frozenset):
        return _Walk._meet_tuple
    if test := next((test for name, test in _NODE_TESTS.items() if name in names), None):
        return test
    if is_local_class(kind):
        return _Walk._meet_member if "enum.Enum" in names else lambda walk, obj: True
    if is_immutable(kind) or kind in (FrameType, TracebackType):
        return lambda walk, obj: False
    if kind in _CONTAINERS:
        return lambda walk, obj: True
    return _Walk._meet_callable if "__call__" in dir(kind) else _Walk._meet_instance


def _is_frozen(items: Any, depth: int) -> bool:
    """Whether a tuple holds nothing that can change, however deep."""
    kinds = set(map(type, items)) - ATOMS
    if not kinds:
        return True
    nested = kinds & {tuple, frozenset}
    if depth > 4 or not all(map(is_immutable, kinds - nested)):
        return False
    return all(_is_frozen(item, depth + 1) for item in items if type(item) in nested)
