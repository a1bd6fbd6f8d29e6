"""Reducers for `functools.cache` and `lru_cache`. The cached results are part of a function's state."""

import functools
import gc
from typing import Any

from stepwell_sandbox.snapshot.pickling import EntryLoader, ValuePickler
from stepwell_sandbox.snapshot.reducers.callables import set_attributes
from stepwell_sandbox.snapshot.type_checks import is_importable

CachedCall = tuple[tuple[Any, ...], dict[str, Any], Any]
"""The positional arguments, the keyword arguments and the result."""


def reduce_cached(pickler: ValuePickler, wrapper: Any) -> Any:
    if is_importable(wrapper):
        return NotImplemented
    attributes = {name: value for name, value in vars(wrapper).items() if name != "cache_parameters"}
    arguments = wrapper.__wrapped__, wrapper.cache_parameters()
    calls = _cached_calls(wrapper)
    if not calls:
        return build_cached, arguments, attributes, None, None, set_attributes
    kept = calls
    if pickler.lenient and len(kept := list(filter(pickler.can_pickle, calls))) < len(calls):
        pickler.needs.losses.add(f"some cached results of `{attributes.get('__name__')}` cannot be saved")
    # The count makes a change to the results that were left out visible to undo.
    return build_fillable, arguments, (pickler.loader, attributes, kept, len(calls)), None, None, fill_cache


def _cached_calls(wrapper: Any) -> list[CachedCall]:
    """Read the cache, oldest call first. Only the garbage collector is shown what it holds."""
    count, parameters = wrapper.cache_info().currsize, wrapper.cache_parameters()
    if not count:
        return []
    held = gc.get_referents(wrapper)
    if parameters["maxsize"] is None:
        pairs = list(held[1].items())
    else:  # After the wrapper's type come the key, the result and the type of each link.
        pairs = list(zip(held[1 : 3 * count : 3], held[2 : 3 * count : 3], strict=True))
    marker = next(obj for obj in reversed(held) if type(obj) is object)
    return [(*_arguments(key, marker, typed=parameters["typed"]), result) for key, result in pairs]


def _arguments(key: Any, marker: object, *, typed: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A key is the arguments, a marker, the names and values of keyword arguments, and perhaps all their types."""
    if type(key) is not tuple:
        return (key,), {}
    at = next((at for at, part in enumerate(key) if part is marker), None)
    if at is None:
        return key[: len(key) // 2] if typed else key, {}
    named = key[at + 1 :]
    if typed:
        named = named[: (len(named) - at) // 3 * 2]
    return key[:at], dict(zip(named[::2], named[1::2], strict=True))


def build_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def build_fillable(function: Any, parameters: dict[str, Any]) -> Any:
    """Only a call can fill a cache. A `partial` can be pointed elsewhere meanwhile, and adds no frame afterwards."""
    return build_cached(functools.partial(function), parameters)


def fill_cache(wrapper: Any, state: tuple[EntryLoader, dict[str, Any], list[CachedCall], int]) -> None:
    loader, attributes, calls, _ = state
    target = wrapper.__wrapped__
    set_attributes(wrapper, attributes)

    def fill() -> None:
        original = target.__reduce__()[2]
        results = (result for _, _, result in calls)
        target.__setstate__((lambda *_, **__: next(results), (), None, None))
        try:
            for arguments, keywords, _ in calls:
                wrapper(*arguments, **keywords)
        finally:
            target.__setstate__(original)

    # An argument that refers back to the function cannot be hashed before the whole entry has loaded.
    loader.when_loaded.append(fill)


REDUCERS = {"functools._lru_cache_wrapper": reduce_cached}
