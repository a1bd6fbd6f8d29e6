"""Walks the objects behind some variables, to learn which of them share objects and who else can reach them.

An object with more references than the walk came across is also held by something unseen: a library, a
thread. Its group is *exposed*: it can change without being named.
"""

import gc
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

from stepwell_sandbox.snapshot import databases, type_checks
from stepwell_sandbox.snapshot.class_registry import is_class_key
from stepwell_sandbox.snapshot.long_collections import CollectionScan, long_collections, scan
from stepwell_sandbox.snapshot.name_use import DYNAMIC_MODULES, DYNAMIC_NAMES, reference_counts
from stepwell_sandbox.snapshot.pickling import SnapshotContext
from stepwell_sandbox.snapshot.reducers import arrays, classes, handles, pandas_objects
from stepwell_sandbox.snapshot.traits import Cluster
from stepwell_sandbox.snapshot.type_checks import ATOMS, is_immutable, is_importable, is_local_class, package

_CONTAINERS = frozenset({list, dict, set, bytearray})
_DUCKDB = ("duckdb", "_duckdb")
_PLAIN_PACKAGES = frozenset({"builtins", "collections", "datetime", "decimal", "fractions", "re"})


def find_clusters(
    context: SnapshotContext,
    names: Iterable[str],
    held: Mapping[str, object],
    *,
    known: Callable[[str], bool] = lambda key: True,
    together: Iterable[Sequence[str]] = (),
    scans: Mapping[int, CollectionScan] | None = None,
) -> list[Cluster]:
    """Cluster `names`, and each class that they lead to unless it is `known`.

    `held` is what the tracker itself refers to. The names in each of `together` end up in one cluster.
    `scans` has, by id, the long collections that have at most grown since they were scanned.
    """
    walk = _GraphWalk(context)
    queue = list(names)
    queued = set(queue)
    walk.scan_collections([name for name in queue if not is_class_key(name)], scans or {})
    for name in queue:
        for key in walk.visit(name, held):
            if key not in queued and not known(key):
                queued.add(key)
                queue.append(key)
    for first, *rest in together:
        for name in rest:
            walk.join(first, name)
    return walk.finish()


class _GraphWalk:
    def __init__(self, context: SnapshotContext) -> None:
        self._context = context
        self._scope = vars(context.module)
        self._owners: dict[int, str] = {}
        self._parents: dict[str, str] = {}
        self._clusters: dict[str, Cluster] = {}
        self._rules: dict[type, tuple[Callable[[_GraphWalk, Any], bool], Any, str]] = {}
        self._local: dict[int, str | None] = {}
        self._arrays: dict[int, int] = {}
        self._pinned: list[Any] = []
        self._scans: dict[int, CollectionScan] = {}
        self._segmented: dict[int, set[int]] = {}
        """The collections that are not walked into, each with the ids of its containers that have other holders."""
        self._cluster = Cluster([])
        self._traits = self._cluster.traits

    def scan_collections(self, names: list[str], earlier: Mapping[int, CollectionScan]) -> None:
        for collection in long_collections({name: self._scope[name] for name in names}):
            key = id(collection)
            if scanned := scan(collection, earlier.get(key)):
                self._scans[key], shared = scanned
                # Of two collections with the same items, the second is pickled as references into the first.
                if not any(
                    self._scans[other].find(shared | {key}) or self._scans[key].find(theirs | {other})
                    for other, theirs in self._segmented.items()
                ):
                    self._segmented[key] = shared

    def _link_collections(self) -> None:
        """Find the walked nodes that are inside a collection which was not walked into."""
        for key in self._scans.keys() & self._owners.keys():
            self._clusters[self._owners[key]].traits.scans[key] = self._scans[key]
        if not self._segmented:
            return
        nodes = [node for cluster in self._clusters.values() for node in cluster.nodes]
        candidates = {id(node): node for node, count in zip(nodes, reference_counts(nodes), strict=True) if count > 2}
        for key in self._segmented.keys() & self._owners.keys():
            name, scanned = self._owners[key], self._scans[key]
            cluster = self._clusters[name]
            cluster.traits.shared[key] = scanned.find(candidates.keys() - self._segmented.keys())
            inside = set().union(*cluster.traits.shared[key].values())
            cluster.traits.exposed |= not self._segmented[key] <= inside
            for other in {self._owners[node] for node in inside}:
                self.join(name, other)
            # Each is held once from inside. The walk has counted that if it went through the holder.
            level = [candidates[node] for node in inside]
            while level := [obj for obj in gc.get_referents(*level) if type(obj) in (list, dict, tuple)]:
                inside.difference_update(map(id, level))
            cluster.explained += len(inside)

    def visit(self, name: str, held: Mapping[str, object]) -> list[str]:
        """Walk from one name, and return the keys of the classes met."""
        self._cluster = self._clusters[name] = Cluster([name])
        self._traits = traits = self._cluster.traits
        self._parents[name] = name
        traits.plain = not is_class_key(name)
        try:
            level = self._first_level(name, held)
            while level:
                level = self._expand(self._claim(name, level))
        except MemoryError:
            raise
        except Exception:  # an object that misbehaves when looked at: assume the worst of it
            traits.mutable = traits.exposed = traits.uses.dynamic = True
            traits.plain = False
        return [key for key in traits.uses.names if is_class_key(key)]

    def _first_level(self, name: str, held: Mapping[str, object]) -> list[Any]:
        if is_class_key(name):
            cls = self._context.registry.by_key[name]
            self._traits.mutable = True
            return self._select(gc.get_referents(cls, *classes.enum_members(cls)))
        level = self._select([self._scope[name]])
        return level * 2 if name in held and held[name] is self._scope[name] else level

    def join(self, one: str, other: str) -> None:
        self._parents[self._root(one)] = self._root(other)

    def finish(self) -> list[Cluster]:
        self._link_collections()
        merged: dict[str, Cluster] = {}
        for name, part in self._clusters.items():
            whole = merged.setdefault(self._root(name), part)
            if whole is not part:
                whole.names.append(name)
                whole.traits.update(part.traits)
                whole.handles += part.handles
                whole.explained += part.explained
                whole.nodes += part.nodes
                part.nodes, part.handles = [], []
        for cluster in merged.values():
            if cluster.nodes:
                found = sum(reference_counts(cluster.nodes))
                cluster.traits.exposed |= found != cluster.explained + len(cluster.handles)
                cluster.traits.mutable = True
                cluster.nodes = []
        return list(merged.values())

    def _root(self, name: str) -> str:
        parents = self._parents
        while parents[name] != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    def _select(self, referents: list[Any]) -> list[Any]:
        """Keep the nodes, which are the mutable objects that belong to the session."""
        found = [obj for obj in referents if type(obj) not in ATOMS]
        kinds = set(map(type, found))
        if dict in kinds:
            found = self._without_namespaces(found)
        self._traits.sets |= any(issubclass(kind, set | frozenset) for kind in kinds)
        if kinds <= _CONTAINERS:
            return found
        self._note_types(kinds)
        return [obj for obj in found if self._rules[type(obj)][0](self, obj)]

    def _note_types(self, kinds: Iterable[type]) -> None:
        traits = self._traits
        for kind in kinds:
            if library := self._rule(kind)[2]:
                traits.packages.add(library)
                if library in _DUCKDB:  # A relation or a cursor writes to tables that a connection saves.
                    traits.memory.add(id(_DUCKDB))
            traits.plain = traits.plain and (
                kind in _CONTAINERS or kind in (tuple, frozenset) or type_checks.is_plain_leaf(kind)
            )

    def _without_namespaces(self, found: list[Any]) -> list[Any]:
        modules = self._context.namespaces.current()
        ours = (id(self._scope), id(self._scope.get("__builtins__")))
        ids = set(map(id, found))
        stops = (modules.keys() & ids) | ids.intersection(ours)
        if not stops:
            return found
        self._traits.namespaces, self._traits.plain = True, False
        self._traits.packages.add("sys")
        self._traits.uses.dynamic |= id(self._scope) in stops or id(sys.modules) in stops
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
        if self._segmented and (skipped := self._segmented.keys() & map(id, nodes)):
            self._note_types(kind for key in skipped for kind in self._scans[key].leaf_types)
            nodes = [node for node in nodes if id(node) not in skipped]
        special = {kind: rule for kind in set(map(type, nodes)) if (rule := self._rule(kind)[1])}
        if not special:
            return self._select(gc.get_referents(*nodes))
        referents = gc.get_referents(*[node for node in nodes if type(node) not in special])
        bases: list[Any] = []
        for node in nodes:
            if type(node) in special:
                referents += special[type(node)](self, node, bases)
        return self._select(referents) + bases

    def _rule(self, kind: type) -> tuple[Callable[["_GraphWalk", Any], bool], Any, str]:
        """Return a type's node test, the function that finds an instance's referents, and its library."""
        if kind not in self._rules:
            names = type_checks.mro_names(kind)
            expand = next((rule for name, rule in _EXPANDERS.items() if name in names), None)
            if expand is None and not names.isdisjoint(handles.KINDS):
                expand = _GraphWalk._handle_referents
            libraries = (package(base) for base in kind.__mro__ if not is_local_class(base))
            library = next((name for name in libraries if name not in _PLAIN_PACKAGES), "")
            self._rules[kind] = (_node_test(kind, names), expand, library)
        return self._rules[kind]

    def _meet_class(self, cls: type) -> bool:
        if id(cls) not in self._local:
            self._local[id(cls)] = self._context.registry.key(cls) if is_local_class(cls) else None
        if key := self._local[id(cls)]:
            self._traits.uses.names.add(key)
            self._traits.holds[id(cls)] += 1
        elif package(cls) not in _PLAIN_PACKAGES:
            self._meet_library(cls)
        return False

    def _meet_member(self, member: Any) -> bool:
        self._traits.uses.names.add(self._context.registry.key(type(member)))
        return False

    def _meet_descriptor(self, descriptor: Any) -> bool:
        return is_local_class(descriptor.__objclass__)

    def _meet_code(self, code: CodeType) -> bool:
        if code in self._context.codes:
            self._traits.holds[id(code)] += 1
            self._traits.uses.update(self._context.codes.name_use(code))
        return False

    def _meet_module(self, module: ModuleType) -> bool:
        name = vars(module).get("__name__", "")
        self._traits.packages.add("sys")
        self._traits.modules.add(name.partition(".")[0])
        self._traits.uses.dynamic |= module is self._context.module or name in DYNAMIC_MODULES
        return sys.modules.get(name) is not module and module is not self._context.module

    def _meet_library(self, obj: object) -> bool:
        self._traits.packages.add("sys")
        self._traits.modules.add(package(obj))
        name = getattr(obj, "__name__", None)
        self._traits.uses.dynamic |= package(obj) in DYNAMIC_MODULES - {"__main__"} or name in DYNAMIC_NAMES
        return False

    def _meet_function(self, function: FunctionType) -> bool:
        if is_importable(function) or type_checks.is_class_method(function):
            return self._meet_library(function)
        return True

    def _meet_builtin(self, function: Any) -> bool:
        return not isinstance(function.__self__, ModuleType | type | None) or self._meet_library(function)

    def _meet_tuple(self, items: Any) -> bool:
        return not type_checks.is_frozen(items)

    def _meet_array(self, array: Any) -> bool:
        owner = id(arrays.memory_owner(array))
        if self._arrays.setdefault(owner, id(array)) != id(array):
            self._traits.views.add(owner)
        return True

    def _meet_instance(self, obj: Any) -> bool:
        kind: Any = type(obj)
        return not (id(obj) in type_checks.singletons(kind) or type_checks.standard_stream(obj))

    def _meet_callable(self, obj: Any) -> bool:
        return self._meet_library(obj) if is_importable(obj) else self._meet_instance(obj)

    def _meet_proxy(self, proxy: Any) -> bool:
        """A weak proxy does not tell what it stands for."""
        self._traits.uses.dynamic = True
        return True

    def _function_referents(self, function: Any, bases: list[Any]) -> list[Any]:
        scope = function.__globals__
        if scope is self._scope:
            self._context.codes.name_use(function.__code__)
            skipped = (id(scope), id(function.__builtins__))
        elif id(scope) in self._context.namespaces.current():
            skipped = (id(scope), id(function.__builtins__))
            self._traits.packages.add("sys")
        else:
            return gc.get_referents(function)
        return [obj for obj in gc.get_referents(function) if id(obj) not in skipped]

    def _cache_referents(self, wrapper: Any, bases: list[Any]) -> list[Any]:
        """All caches share one marker object, which would make a single group of them."""
        return [obj for obj in gc.get_referents(wrapper) if type(obj) is not object]

    def _array_referents(self, array: Any, bases: list[Any]) -> list[Any]:
        self._traits.memory.add(id(arrays.memory_owner(array)))
        referents = gc.get_referents(array)
        if isinstance(array.base, sys.modules["numpy"].ndarray):
            bases.append(array.base)
        else:
            referents.append(array.base)
            if array.dtype == object:
                referents.extend(sys.modules["numpy"].asarray(array).flat)
            elif array.dtype.hasobject and array.dtype.names:
                fields = (array[name] for name in array.dtype.names if array.dtype[name].base.kind == "O")
                referents.extend(item for values in fields for item in values.flat)
        return referents

    def _frame_referents(self, frame: Any, bases: list[Any]) -> list[Any]:
        objects, memory = pandas_objects.frame_contents(self._context, frame)
        self._traits.memory |= memory
        return [type(frame), *objects]

    def _column_referents(self, column: Any, bases: list[Any]) -> list[Any]:
        self._traits.memory.add(id(column))
        return gc.get_referents(column)

    def _index_referents(self, index: Any, bases: list[Any]) -> list[Any]:
        self._traits.memory.add(id(index))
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
        return gc.get_referents(handle) + databases.hidden_referents(handle)


_EXPANDERS = {
    "builtins.function": _GraphWalk._function_referents,
    "functools._lru_cache_wrapper": _GraphWalk._cache_referents,
    "numpy.ndarray": _GraphWalk._array_referents,
    "pandas.NDFrame": _GraphWalk._frame_referents,
    "pandas.ExtensionArray": _GraphWalk._column_referents,
    "pandas.Index": _GraphWalk._index_referents,
    "weakref.ReferenceType": _GraphWalk._weak_referents,
}
_NODE_TESTS: dict[str, Callable[[_GraphWalk, Any], bool]] = {
    "builtins.type": _GraphWalk._meet_class,
    "builtins.code": _GraphWalk._meet_code,
    "builtins.module": _GraphWalk._meet_module,
    "builtins.function": _GraphWalk._meet_function,
    "builtins.builtin_function_or_method": _GraphWalk._meet_builtin,
    "builtins.getset_descriptor": _GraphWalk._meet_descriptor,
    "builtins.member_descriptor": _GraphWalk._meet_descriptor,
    "builtins.mappingproxy": lambda walk, proxy: len(proxy) > 0,
    "weakref.ProxyType": _GraphWalk._meet_proxy,
    "weakref.CallableProxyType": _GraphWalk._meet_proxy,
    "numpy.ndarray": _GraphWalk._meet_array,
    "stepwell_sandbox.MappedChunks": lambda walk, memory: False,
    "stepwell_sandbox.Fixture": _GraphWalk._meet_library,
}


def _node_test(kind: type, names: set[str]) -> Callable[[_GraphWalk, Any], bool]:
    if kind in (tuple, frozenset):
        return _GraphWalk._meet_tuple
    if test := next((test for name, test in _NODE_TESTS.items() if name in names), None):
        return test
    if is_local_class(kind):
        return _GraphWalk._meet_member if "enum.Enum" in names else lambda walk, obj: True
    if is_immutable(kind) or kind in (FrameType, TracebackType):
        return lambda walk, obj: False
    if kind in _CONTAINERS:
        return lambda walk, obj: True
    return _GraphWalk._meet_callable if "__call__" in dir(kind) else _GraphWalk._meet_instance
