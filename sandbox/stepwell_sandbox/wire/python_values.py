"""Values of the standard library."""

import dataclasses
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from itertools import chain
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from stepwell_sandbox.wire.rules import Node, Raw, Rule, Unsupported, require, zone_key

_FACTORIES = {kind.__name__: kind for kind in (int, float, str, bool, list, tuple, set, dict, Counter, deque)}
_BASES: tuple[Any, ...] = (int, float, bytes, list, tuple, set, frozenset)
_MAX_SAME_HASH = 200
_MAX_FRACTION_BITS = 100_000


def take_apart(value: Any) -> Node | Raw | None:
    if exact := _EXACT.get(type(value)):
        return exact(value)
    if isinstance(value, tuple) and (hasattr(value, "_fields") or hasattr(value, "n_fields")):
        return Node("tuple", value)
    if isinstance(value, PurePath):
        return Node("windows_path" if isinstance(value, PureWindowsPath) else "path", (str(value),))
    if type(value).__module__ == "stepwell_sandbox.tables.documents" and isinstance(value, str):
        return take_apart(str.__str__(value))
    if isinstance(value, tzinfo):
        return _foreign_zone(value)
    return None


def is_record(value: Any) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return dataclasses.is_dataclass(type(value)) or bool(pydantic and isinstance(value, pydantic.BaseModel))


def as_plain(value: Any) -> Any:
    """The data that an instance of the user's own class holds."""
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_record(value):
        return value.root if value.__pydantic_root_model__ else dict(iter(value))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, MappingView):
        return list(value)  # type: ignore[call-overload]
    if isinstance(value, str):
        return str.__str__(value)
    for base in _BASES:
        if isinstance(value, base):
            return base(value)
    if isinstance(value, Iterator):
        raise Unsupported("collect its items with list() first")
    if type(value).__module__ == "pydantic.networks" or type(value).__module__ == "ipaddress":
        return str(value)
    raise Unsupported


def _flat(mapping: Mapping[Any, Any]) -> list[Any]:
    return list(chain.from_iterable(mapping.items()))


def _defaultdict(value: defaultdict[Any, Any]) -> Node:
    """A factory that is code stays behind; the items still cross."""
    name = next((name for name, kind in _FACTORIES.items() if kind is value.default_factory), None)
    return Node("defaultdict", [name, *_flat(value)])


def _timezone(value: timezone) -> Node:
    offset, name = value.utcoffset(None), value.tzname(None)
    return Node("timezone", (offset, None if name == timezone(offset).tzname(None) else name))


def _foreign_zone(value: Any) -> Node:
    """Zones of pytz, dateutil and pydantic arrive as the standard library's."""
    key = getattr(value, "key", None) or getattr(value, "zone", None)
    key = key or str(getattr(value, "_filename", "")).rpartition("zoneinfo/")[2]
    if key:
        return Node("zone", (zone_key(key),))
    if (offset := value.utcoffset(None)) is None:
        raise Unsupported("use a zoneinfo.ZoneInfo with a name, or a fixed offset")
    return _timezone(timezone(offset))


def _clock(tag: str, value: datetime | time) -> Node:
    zone = value.tzinfo
    if isinstance(value, datetime) and hasattr(zone, "localize"):
        # pytz tells the two readings of a repeated hour apart by the zone object, not by `fold`.
        value = value.astimezone(ZoneInfo(key) if (key := getattr(zone, "zone", None)) else zone)
    return Node(tag, (value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold))


def _fraction(value: Fraction) -> Node:
    _require_small(value.numerator, value.denominator)
    return Node("fraction", (value.numerator, value.denominator))


_EXACT: dict[type, Callable[[Any], Node | Raw]] = {
    str: lambda value: Raw(value.encode("utf-8", "surrogatepass"), "str"),
    int: lambda value: Raw(value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True), "int"),
    bytes: lambda value: Raw(value, "bytes"),
    bytearray: Raw,
    complex: lambda value: Node("complex", (value.real, value.imag)),
    tuple: lambda value: Node("tuple", value),
    range: lambda value: Node("range", (value.start, value.stop, value.step)),
    slice: lambda value: Node("slice", (value.start, value.stop, value.step)),
    dict: lambda value: Node("dict", _flat(value)),
    Counter: lambda value: Node("counter", _flat(value)),
    OrderedDict: lambda value: Node("ordered", _flat(value)),
    defaultdict: _defaultdict,
    deque: lambda value: Node("deque", [value.maxlen, *value]),
    date: lambda value: Node("date", (value.isoformat(),)),
    datetime: lambda value: _clock("datetime", value),
    time: lambda value: _clock("time", value),
    timedelta: lambda value: Node("timedelta", (value.days, value.seconds, value.microseconds)),
    timezone: _timezone,
    Decimal: lambda value: Node("decimal", (str(value),)),
    Fraction: _fraction,
    UUID: lambda value: Node("uuid", (value.hex,)),
}


def _hashable(keys: Sequence[Any]) -> Sequence[Any]:
    """Numbers can be chosen to share one hash, which makes building a dict or set quadratic."""
    if len(keys) > _MAX_SAME_HASH:
        hashes = list(map(hash, keys))
        if len(hashes) - len(set(hashes)) >= _MAX_SAME_HASH:
            require(max(Counter(hashes).values()) <= _MAX_SAME_HASH, "too many keys have the same hash")
    return keys


def _dict(*flat: Any) -> dict[Any, Any]:
    return dict(zip(_hashable(flat[::2]), flat[1::2], strict=True))


def _require_small(numerator: int, denominator: int) -> None:
    """Reducing a fraction takes quadratic time."""
    bits = max(numerator.bit_length(), denominator.bit_length())
    require(bits <= _MAX_FRACTION_BITS, f"a Fraction may have at most {_MAX_FRACTION_BITS:,} bits")


def _build_fraction(numerator: int, denominator: int) -> Fraction:
    _require_small(numerator, denominator)
    return Fraction(numerator, denominator)


def _clock_rule(kind: type[datetime] | type[time]) -> Rule:
    return Rule(
        lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold),
        (str, tzinfo | None, int),
    )


BUFFERS: dict[str, Callable[[memoryview], Any]] = {
    "str": lambda data: str(data, "utf-8", "surrogatepass"),
    "int": lambda data: int.from_bytes(data, "little", signed=True),
    "bytes": bytes,
    "bytearray": bytearray,
}

RULES = {
    "complex": Rule(complex, (float, float)),
    "tuple": Rule(lambda *items: items),
    "set": Rule(lambda *items: set(_hashable(items))),
    "frozenset": Rule(lambda *items: frozenset(_hashable(items))),
    "range": Rule(range, (int, int, int)),
    "slice": Rule(slice, (object, object, object)),
    "dict": Rule(_dict),
    "counter": Rule(lambda *flat: Counter(_dict(*flat))),
    "ordered": Rule(lambda *flat: OrderedDict(_dict(*flat))),
    "defaultdict": Rule(lambda name, *flat: defaultdict(None if name is None else _FACTORIES[name], _dict(*flat))),
    "deque": Rule(lambda maxlen, *items: deque(items, maxlen)),
    "date": Rule(date.fromisoformat, (str,)),
    "datetime": _clock_rule(datetime),
    "time": _clock_rule(time),
    "timedelta": Rule(timedelta, (int, int, int)),
    "timezone": Rule(
        lambda offset, name: timezone(offset) if name is None else timezone(offset, name),
        (timedelta, str | None),
    ),
    "zone": Rule(lambda key: ZoneInfo(zone_key(key)), (str,)),
    "decimal": Rule(Decimal, (str,)),
    "fraction": Rule(_build_fraction, (int, int)),
    "uuid": Rule(UUID, (str,)),
    "path": Rule(PurePosixPath, (str,)),
    "windows_path": Rule(PureWindowsPath, (str,)),
}
