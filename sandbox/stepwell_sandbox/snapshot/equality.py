"""Whether two values are equal, whatever their pickles look like."""

import functools
import math
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from stepwell_sandbox.snapshot.incidental import is_incidental, without_durations
from stepwell_sandbox.snapshot.type_checks import ATOMS, is_local_class, mro_names, package

Pairs = list[tuple[Any, Any]] | None
"""The parts that must be equal in turn, or `None` if the values already differ."""
_LARGEST_SET_TO_MATCH = 200
_MOST_IN_A_SET_ITEM = 200
_DRAWN = {
    "matplotlib.Line2D": ("get_xydata", "get_color", "get_linestyle", "get_marker"),
    "matplotlib.Text": ("get_text",),
    "matplotlib.Rectangle": ("get_xy", "get_width", "get_height", "get_facecolor"),
    "matplotlib.Polygon": ("get_xy", "get_facecolor"),
    "matplotlib.Wedge": ("get_path", "get_facecolor"),
    "matplotlib.Collection": ("get_offsets", "get_paths", "get_array"),
    "matplotlib._ImageBase": ("get_array",),
    "matplotlib.Axes": ("get_xlim", "get_ylim"),
}


class EqualityCheck:
    """NaN equals NaN, objects are compared by state, functions by code, and classes from cells by name.

    Unless `ordered`, what a library's object holds of times, durations and random ids is not compared.
    """

    def __init__(self, *, ordered: bool = False, most: float = math.inf) -> None:
        """After `most` containers and objects, the rest is not compared."""
        self._ordered, self._most = ordered, most
        self._seen: dict[tuple[int, int], tuple[Any, Any]] = {}
        self.certain = True
        """False once some part could not be compared. Such a part counts as equal."""

    def equal(self, one: object, other: object) -> bool:
        pending = [(one, other, False)]
        while pending:
            a, b, in_library = pending.pop()
            pair: tuple[Any, Any] = a, b
            if a is b or (id(a), id(b)) in self._seen or (in_library and is_incidental(a, b)):
                continue
            if not _same_class(type(a), type(b)):
                return False
            if type(a) in ATOMS:
                if a != b and (a == a or b == b):
                    return False
                continue
            if len(self._seen) > self._most:
                self.certain = False
                break
            self._seen[id(a), id(b)] = pair
            try:
                rule = _rule(type(a))
                parts = rule(self, *map(without_durations, pair) if in_library and type(a) is dict else pair)
            except Exception:
                self.certain = False
                continue
            if parts is None:
                return False
            if rule is EqualityCheck._objects:
                from_library = package(type(a)) not in sys.stdlib_module_names
                in_library = (in_library or from_library) and not (self._ordered or is_local_class(type(a)))
            elif type(a) not in _EXACT:
                in_library = False
            pending += [(left, right, in_library) for left, right in parts]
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
        # An item may refer back to sets, and matching those in turn would take exponential time.
        if left and (len(left) > _LARGEST_SET_TO_MATCH or self._most == _MOST_IN_A_SET_ITEM):
            if all(type(item) in ATOMS for item in left):
                return None
            raise TypeError("too many to match one by one")
        for item in left:
            at = next((at for at, other in enumerate(right) if _same_item(item, other)), None)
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

    def _images(self, a: Any, b: Any) -> Pairs:
        return [*_fields(a, b, "mode", "size"), (a.getpalette(), b.getpalette()), (a.tobytes(), b.tobytes())]

    def _artists(self, a: Any, b: Any) -> Pairs:
        """Compare what is drawn. The layout, the ticks and the caches depend on whether a figure has been shown."""
        self.certain = False
        names = mro_names(type(a))
        if "matplotlib.Axis" in names:
            return [(a.get_label_text(), b.get_label_text()), (a.get_scale(), b.get_scale())]
        if "matplotlib.Legend" in names:
            return [(a.get_texts(), b.get_texts())]
        getters = [getter for name, some in _DRAWN.items() if name in names for getter in some]
        return [(getattr(a, getter)(), getattr(b, getter)()) for getter in (*getters, "get_visible", "get_children")]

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
    "zipfile.ZipFile": lambda _, a, b: [(a.namelist(), b.namelist())],  # The rest depends on time stamps.
    "threading.Thread": lambda _, a, b: [],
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
    "PIL.Image": EqualityCheck._images,
    "torch.Tensor": EqualityCheck._tensors,
    "matplotlib.Artist": EqualityCheck._artists,
    "matplotlib.Container": lambda _, a, b: [(list(a), list(b))],
    "matplotlib.CallbackRegistry": EqualityCheck._unknowable,
    "matplotlib.Path": lambda _, a, b: _fields(a, b, "vertices"),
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


def _same_item(a: object, b: object) -> bool:
    return EqualityCheck(most=_MOST_IN_A_SET_ITEM).equal(a, b)


def _same_class(a: type, b: type) -> bool:
    return a is b or (a.__qualname__ == b.__qualname__ and is_local_class(a) and is_local_class(b))


def _fields(a: object, b: object, *names: str) -> list[tuple[Any, Any]]:
    return [(getattr(a, name), getattr(b, name)) for name in names]


def _state(obj: object) -> object:
    """Return what pickling would keep of an object. For a cell's class, that includes all its attributes."""
    reduced = obj.__reduce_ex__(4)
    if isinstance(reduced, str):
        return reduced
    maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    own = getattr(obj, "__dict__", None) if is_local_class(type(obj)) else None
    return maker, arguments, state, list(items or ()), dict(pairs or ()), own
