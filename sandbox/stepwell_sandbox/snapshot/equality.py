"""Whether two values are equal, whatever their pickles look like."""

import functools
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from stepwell_sandbox.snapshot.type_checks import ATOMS, is_local_class, mro_names

Pairs = list[tuple[Any, Any]] | None
"""The parts that must be equal in turn, or `None` if the values already differ."""
_LARGEST_SET_TO_MATCH = 200


class EqualityCheck:
    """NaN equals NaN, objects are compared by state, functions by code, and classes from cells by name."""

    def __init__(self, *, ordered: bool = False) -> None:
        self._ordered = ordered
        self._seen: dict[tuple[int, int], tuple[Any, Any]] = {}
        self.certain = True
        """False once some part could not be compared. Such a part counts as equal."""

    def equal(self, one: object, other: object) -> bool:
        pending = [(one, other)]
        while pending:
            a, b = pair = pending.pop()
            if a is b or (id(a), id(b)) in self._seen:
                continue
            if not _same_class(type(a), type(b)):
                return False
            if type(a) in ATOMS:
                if a != b and (a == a or b == b):
                    return False
                continue
            self._seen[id(a), id(b)] = pair
            try:
                parts = _rule(type(a))(self, a, b)
            except Exception:
                self.certain = False
                continue
            if parts is None:
                return False
            pending += parts
        return True

    def _sequences(self, a: Any, b: Any) -> Pairs:
        return list(zip(a, b, strict=True)) if len(a) == len(b) else None

    def _mappings(self, a: Any, b: Any) -> Pairs:
        if not self._ordered and a.keys() == b.keys():
            return [(a[key], b[key]) for key in a]
        return self._sequences(list(a.items()), list(b.items()))

    def _sets(self, a: Any, b: Any) -> Pairs:
        left, right = list(a - b), list(b - a)
        if len(left) != len(right):
            return None
        if len(left) > _LARGEST_SET_TO_MATCH:
            if all(type(item) in ATOMS for item in left):
                return None
            raise TypeError("too many to match one by one")
        for item in left:
            at = next((at for at, other in enumerate(right) if EqualityCheck().equal(item, other)), None)
            if at is None:
                return None
            del right[at]
        return []

    def _classes(self, a: type, b: type) -> Pairs:
        return [] if _same_class(a, b) else None

    def _modules(self, a: ModuleType, b: ModuleType) -> Pairs:
        return [(a.__name__, b.__name__)]

    def _functions(self, a: FunctionType, b: FunctionType) -> Pairs:
        return _fields(a, b, "__code__", "__defaults__", "__kwdefaults__", "__closure__", "__dict__")

    def _code(self, a: CodeType, b: CodeType) -> Pairs:
        return _fields(a, b, "co_code", "co_consts", "co_names", "co_varnames")

    def _arrays(self, a: Any, b: Any) -> Pairs:
        import numpy

        if a.shape != b.shape or a.dtype != b.dtype:
            return None
        if isinstance(a, numpy.ma.MaskedArray):
            return [(numpy.ma.getmaskarray(a), numpy.ma.getmaskarray(b)), (a.compressed(), b.compressed())]
        if a.dtype.names:
            return [(a[name], b[name]) for name in a.dtype.names]
        if a.dtype.hasobject:
            return [(a.tolist(), b.tolist())]
        return [] if numpy.array_equal(a, b, equal_nan=a.dtype.kind in "fcmM") else None

    def _frames(self, a: Any, b: Any) -> Pairs:
        if a.shape != b.shape:
            return None
        columns = [(a.iloc[:, at], b.iloc[:, at]) for at in range(a.shape[1])]
        return _fields(a, b, "index", "columns", "attrs") + columns

    def _series(self, a: Any, b: Any) -> Pairs:
        values = self._column(a, b)
        return None if values is None else values + _fields(a, b, "index", "name", "attrs")

    def _indexes(self, a: Any, b: Any) -> Pairs:
        values = self._column(a, b)
        return None if values is None else [*values, (list(a.names), list(b.names))]

    def _column(self, a: Any, b: Any) -> Pairs:
        if len(a) != len(b) or a.dtype != b.dtype:
            return None
        if a.dtype == object:
            return [(a.tolist(), b.tolist())]
        return [] if a.equals(b) else None

    def _polars(self, a: Any, b: Any) -> Pairs:
        field = "schema" if hasattr(a, "schema") else "dtype"
        return [] if getattr(a, field) == getattr(b, field) and a.equals(b) else None

    def _arrow(self, a: Any, b: Any) -> Pairs:
        field = "schema" if hasattr(a, "schema") else "type"
        if getattr(a, field) != getattr(b, field):
            return None
        return [] if a.equals(b) else [(a.to_pylist(), b.to_pylist())]

    def _tensors(self, a: Any, b: Any) -> Pairs:
        return [(a.detach().numpy(), b.detach().numpy())]

    def _scalars(self, a: Any, b: Any) -> Pairs:
        return [] if a == b or (a != a and b != b) else None

    def _unknowable(self, a: Any, b: Any) -> Pairs:
        raise TypeError("its state holds addresses and caches")

    def _objects(self, a: Any, b: Any) -> Pairs:
        return [(_state(a), _state(b))]


_RULES: dict[str, Callable[[EqualityCheck, Any, Any], Pairs]] = {
    "builtins.type": EqualityCheck._classes,
    "builtins.module": EqualityCheck._modules,
    "builtins.function": EqualityCheck._functions,
    "builtins.code": EqualityCheck._code,
    "builtins.cell": lambda _, a, b: _fields(a, b, "cell_contents"),
    "builtins.method": lambda _, a, b: _fields(a, b, "__func__", "__self__"),
    "builtins.bytearray": EqualityCheck._scalars,
    "functools._lru_cache_wrapper": lambda _, a, b: _fields(a, b, "__wrapped__"),
    "enum.Enum": lambda _, a, b: _fields(a, b, "name", "value"),
    "decimal.Decimal": EqualityCheck._scalars,
    "numpy.ndarray": EqualityCheck._arrays,
    "numpy.generic": EqualityCheck._scalars,
    "numpy.dtype": EqualityCheck._scalars,
    "pandas.DataFrame": EqualityCheck._frames,
    "pandas.Series": EqualityCheck._series,
    "pandas.Index": EqualityCheck._indexes,
    "pandas.ExtensionArray": EqualityCheck._column,
    "pandas.StylerRenderer": lambda _, a, b: _fields(a, b, "data"),  # The rest holds a random id.
    "polars.DataFrame": EqualityCheck._polars,
    "polars.Series": EqualityCheck._polars,
    "pyarrow._Tabular": EqualityCheck._arrow,
    "pyarrow.Array": EqualityCheck._arrow,
    "pyarrow.ChunkedArray": EqualityCheck._arrow,
    "torch.Tensor": EqualityCheck._tensors,
    "matplotlib.Artist": EqualityCheck._unknowable,
    "matplotlib.TransformNode": EqualityCheck._unknowable,
}
_EXACT = {list: EqualityCheck._sequences, tuple: EqualityCheck._sequences, dict: EqualityCheck._mappings}


@functools.lru_cache(maxsize=256)
def _library_rule(kind: type) -> Callable[[EqualityCheck, Any, Any], Pairs]:
    if kind in _EXACT:
        return _EXACT[kind]
    if issubclass(kind, set | frozenset):
        return EqualityCheck._sets
    names = mro_names(kind)
    return next((rule for name, rule in _RULES.items() if name in names), EqualityCheck._objects)


def _rule(kind: type) -> Callable[[EqualityCheck, Any, Any], Pairs]:
    # A class from a cell must not be kept alive by the cache.
    return _library_rule.__wrapped__(kind) if kind.__module__ == "__main__" else _library_rule(kind)


def _same_class(a: type, b: type) -> bool:
    return a is b or (a.__qualname__ == b.__qualname__ and is_local_class(a) and is_local_class(b))


def _fields(a: object, b: object, *names: str) -> list[tuple[Any, Any]]:
    return [(getattr(a, name), getattr(b, name)) for name in names]


def _state(obj: object) -> object:
    """What pickling would keep of it."""
    reduced = obj.__reduce_ex__(4)
    if isinstance(reduced, str):
        return reduced
    maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    return maker, arguments, state, list(items or ()), dict(pairs or ())
