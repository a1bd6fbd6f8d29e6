"""Reducers for functions made by cells, and for the small built-in types that they refer to."""

import functools
import gc
import importlib
import marshal
import sys
import types
import typing
import weakref
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from stepwell_sandbox.snapshot.pickling import EntryLoader, ValuePickler
from stepwell_sandbox.snapshot.reducers.classes import class_dict
from stepwell_sandbox.snapshot.type_checks import imported, is_class_method, is_importable, is_local_class

_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
# From Python 3.14, reading `__annotations__` evaluates them, which may fail.
_ANNOTATIONS = "__annotate__" if sys.version_info >= (3, 14) else "__annotations__"
_MARSHAL_VERSION = 2  # later versions write bytes that depend on reference counts


def reduce_function(pickler: ValuePickler, function: FunctionType) -> Any:
    if is_importable(function):
        return NotImplemented
    if is_class_method(function):
        return getattr, (imported(function), "__func__")
    state = {name: getattr(function, name) for name in (*_ATTRIBUTES, _ANNOTATIONS, "__dict__")}
    if state[_ANNOTATIONS] is None:
        state["__annotations__"] = function.__annotations__
    if parameters := getattr(function, "__type_params__", None):
        state["__type_params__"] = parameters
    scope = pickler.namespace(function.__globals__)
    return build_function, (function.__code__, scope, function.__closure__), state, None, None, set_attributes


def build_function(code: CodeType, scope: dict[str, Any], closure: tuple[CellType, ...] | None) -> Any:
    return FunctionType(code, scope, closure=closure)


def set_attributes(obj: object, state: dict[str, Any]) -> None:
    for name, value in state.items():
        setattr(obj, name, value)


def reduce_code(pickler: ValuePickler, code: CodeType) -> Any:
    pickler.needs.sources.add(code.co_filename)
    return build_code, (pickler.loader, marshal.dumps(_swap_slices(code), _MARSHAL_VERSION))


def build_code(loader: EntryLoader, data: bytes) -> CodeType:
    code: CodeType = _swap_slices(marshal.loads(data))
    if code.co_filename.startswith("<cell "):
        loader.context.codes.name_use(code)
    return code


def _swap_slices(constant: Any) -> Any:
    """Swap slices and lists. From Python 3.14 a slice can be a constant, which marshal version 2 lacks."""
    if sys.version_info >= (3, 14):
        match constant:
            case slice():
                return [constant.start, constant.stop, constant.step]
            case list():
                return slice(*constant)
            case tuple():
                return tuple(map(_swap_slices, constant))
            case CodeType():
                return constant.replace(co_consts=_swap_slices(constant.co_consts))
    return constant


def reduce_cell(pickler: ValuePickler, cell: CellType) -> Any:
    try:
        contents = cell.cell_contents
    except ValueError:
        return CellType, ()
    # From Python 3.14, the annotations in a class body close over the class's own dictionary.
    if type(contents) is dict and "__module__" in contents:
        for cls in pickler.context.registry.by_key.values():
            if class_dict(cls) is contents:
                return build_class_cell, (cls,)
    return CellType, (), {"cell_contents": contents}, None, None, set_attributes


def build_class_cell(cls: type) -> CellType:
    return CellType(class_dict(cls))


def reduce_descriptor(pickler: ValuePickler, descriptor: Any) -> Any:
    return load_descriptor, (descriptor.__objclass__, descriptor.__name__)


def load_descriptor(cls: type, name: str) -> Any:
    return vars(cls)[name]


def reduce_method(pickler: ValuePickler, method: MethodType) -> Any:
    function = method.__func__
    owner = method.__self__ if isinstance(method.__self__, type) else type(method.__self__)
    if getattr(function, "__module__", None) == "__main__" or is_local_class(owner):
        return MethodType, (function, method.__self__)
    return NotImplemented


def reduce_module(pickler: ValuePickler, module: ModuleType) -> Any:
    if module is pickler.context.module:
        return getattr, (pickler.loader, "module")
    name = module.__name__
    if sys.modules.get(name) is module:
        return importlib.import_module, (name,)
    return ModuleType, (name,), vars(module), None, None, set_attributes


def reduce_wrapper(pickler: ValuePickler, wrapper: Any) -> Any:
    return type(wrapper), (wrapper.__func__,)


def reduce_property(pickler: ValuePickler, prop: property) -> Any:
    return type(prop), (prop.fget, prop.fset, prop.fdel, prop.__doc__)


def reduce_cached_property(pickler: ValuePickler, prop: Any) -> Any:
    return type(prop), (prop.func,), {"attrname": prop.attrname}


def reduce_proxy(pickler: ValuePickler, proxy: Any) -> Any:
    return types.MappingProxyType, (_viewed(proxy),)


def reduce_dict_view(pickler: ValuePickler, view: Any) -> Any:
    return build_dict_view, (_viewed(view), type(view).__name__.rpartition("_")[2])


def _viewed(view: object) -> Any:
    return gc.get_referents(view)[0]


def build_dict_view(mapping: Any, kind: str) -> Any:
    return getattr(mapping, kind)()


def reduce_weak_reference(pickler: ValuePickler, reference: Any) -> Any:
    return build_weak_reference, (reference(),)


def build_weak_reference(target: object) -> Any:
    return weakref.ref(set() if target is None else target)


def reduce_weak_mapping(pickler: ValuePickler, mapping: Any) -> Any:
    return type(mapping), (), None, None, iter(list(mapping.items()))


def reduce_type_variable(pickler: ValuePickler, variable: Any) -> Any:
    if getattr(sys.modules.get(variable.__module__), variable.__name__, None) is variable and (
        variable.__module__ != "__main__"
    ):
        return NotImplemented
    options = {name: getattr(variable, f"__{name}__") for name in ("bound", "covariant", "contravariant")}
    return build_type_variable, (variable.__name__, variable.__constraints__, options)


def build_type_variable(name: str, constraints: tuple[Any, ...], options: dict[str, Any]) -> Any:
    maker: Any = typing.TypeVar
    return maker(name, *constraints, **options)


def reduce_named_type(pickler: ValuePickler, named: Any) -> Any:
    """A `NewType` or a `type` alias would be pickled as a name in `__main__`, which is not there yet."""
    if named.__module__ != "__main__":
        return NotImplemented
    if hasattr(named, "__supertype__"):
        return build_named_type, (type(named), named.__name__, named.__supertype__, {})
    return build_named_type, (type(named), named.__name__, named.__value__, {"type_params": named.__type_params__})


def build_named_type(maker: Any, name: str, value: Any, options: dict[str, Any]) -> Any:
    # It takes its module from the frame that makes it, and an alias cannot be told afterwards.
    return eval("make()", {"__name__": "__main__", "make": functools.partial(maker, name, value, **options)})


def reduce_forward_reference(pickler: ValuePickler, reference: Any) -> Any:
    return typing.ForwardRef, (reference.__forward_arg__,)


def reduce_exception(pickler: ValuePickler, error: BaseException) -> Any:
    """The default calls `__init__` with `args`, which fails for most classes that define their own."""
    cls = type(error)
    if cls.__reduce__ is not BaseException.__reduce__:
        return NotImplemented
    causes = {name: getattr(error, name) for name in ("__cause__", "__context__") if getattr(error, name) is not None}
    state = vars(error) if pickler.lenient or not causes else vars(error) | causes
    maker = (build_exception, (cls, error.args)) if isinstance(cls.__init__, FunctionType) else (cls, error.args)
    return *maker, state or None


def build_exception(cls: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = cls.__new__(cls, *arguments)
    error.args = arguments
    return error


def reduce_match(pickler: ValuePickler, match: Any) -> Any:
    """A match cannot be made directly, but matching again gives the same one."""
    for method in (match.re.search, match.re.match, match.re.fullmatch):
        for start in (match.start(), match.pos):
            again = method(match.string, start, match.endpos)
            if again and again.regs == match.regs:
                return method, (match.string, start, match.endpos)
    return NotImplemented


def reduce_with_dill(pickler: ValuePickler, obj: object) -> Any:
    """Pickle one of the interpreter's nameless types. Importing dill is slow, so common ones do not come here."""
    import dill

    dill.extend(False)  # importing it has changed the standard pickler, which is the cells' too
    return dill.loads, (dill.dumps(obj),)


def reduce_builtin_type(pickler: ValuePickler, cls: type) -> Any:
    name = next((name for name, value in vars(types).items() if value is cls), None)
    if name is not None:
        return getattr, (types, name)
    return reduce_with_dill(pickler, cls) if cls.__module__ == "builtins" else NotImplemented


REDUCERS = {
    "builtins.function": reduce_function,
    "builtins.code": reduce_code,
    "builtins.cell": reduce_cell,
    "builtins.method": reduce_method,
    "builtins.module": reduce_module,
    "builtins.classmethod": reduce_wrapper,
    "builtins.staticmethod": reduce_wrapper,
    "builtins.property": reduce_property,
    "builtins.mappingproxy": reduce_proxy,
    "builtins.dict_keys": reduce_dict_view,
    "builtins.dict_values": reduce_dict_view,
    "builtins.dict_items": reduce_dict_view,
    "builtins.BaseException": reduce_exception,
    "builtins.getset_descriptor": reduce_descriptor,
    "builtins.classmethod_descriptor": reduce_descriptor,
    "functools.cached_property": reduce_cached_property,
    "weakref.ReferenceType": reduce_weak_reference,
    "weakref.WeakKeyDictionary": reduce_weak_mapping,
    "weakref.WeakValueDictionary": reduce_weak_mapping,
    "re.Match": reduce_match,
    "typing.TypeVar": reduce_type_variable,
    "typing.NewType": reduce_named_type,
    "typing.TypeAliasType": reduce_named_type,
    "typing.ForwardRef": reduce_forward_reference,
    "annotationlib.ForwardRef": reduce_forward_reference,
}
