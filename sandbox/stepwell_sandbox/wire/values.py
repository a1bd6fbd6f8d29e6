"""Values as bytes, in a form that is safe to read from an untrusted process.

The bytes are a header, a JSON tree and a heap of raw buffers. JSON's own types stand for themselves, and
`{"$": [tag, *fields]}` for all others. Buffers are read from the heap in order and only once, and the tree
has no references, so a small message cannot stand for a large value.
"""

import json
import reprlib
import struct
from array import array
from collections import deque
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import import_module
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Any

from stepwell_sandbox.wire import python_values
from stepwell_sandbox.wire.rules import Node, Raw, Unsupported, WireError, require, type_name

__all__ = ["WireError", "pack", "unpack"]

MAX_DEPTH = 200
FREE_ELEMENTS = 2_000_000
"""How many elements a message may declare beyond two for each of its bits (null columns, empty axes)."""

_HEADER = struct.Struct("<4sQ")
_MAGIC = b"SWV1"
_LONG_TEXT = 4096
_JSON_INT = 1 << 63
_FAMILIES = {"numpy": "numpy", "pandas": "pandas", "pyarrow": "arrow", "polars": "polars"}
_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'"[]{}')


def pack(value: Any, *, plain: bool = False) -> bytes:
    """The bytes of `value`, the same in every process. Raises `WireError` if it cannot cross.

    With `plain`, instances of the user's own classes cross as the data that they hold: dataclasses and
    pydantic models as dicts, enum members as their values, subclasses of built-in types as those types.
    """
    writer = _Writer(plain)
    try:
        return writer.message(value)
    except Exception as error:
        raise WireError(_refusal(list(writer.trail.values()), error)) from error


def unpack(data: bytes | bytearray | memoryview) -> Any:
    """The value that `pack` wrote. Whatever the bytes are, this runs no code of theirs."""
    try:
        return _read(memoryview(data).cast("B"))
    except ImportError as error:
        raise WireError(f"This value needs the package {error.name}; install it to receive it.") from error
    except Exception as error:
        raise WireError(f"The bytes do not hold a valid value: {_first_line(error)}") from error


@cache
def _family(package: str) -> ModuleType:
    return import_module(f"{__package__}.{_FAMILIES[package]}_values")


class _Writer:
    def __init__(self, plain: bool) -> None:
        self.plain = plain
        self.heap: list[Any] = []
        self.trail: dict[int, Any] = {}
        """The values being written, outermost first. After a failure it leads to the culprit."""

    def message(self, value: Any) -> bytes:
        tree = json.dumps(self.encode(value), ensure_ascii=False, separators=(",", ":"), check_circular=False)
        text = tree.encode("utf-8", "surrogatepass")
        return b"".join((_HEADER.pack(_MAGIC, len(text)), text, *self.heap))

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            if len(value) < _LONG_TEXT:
                return value
        elif kind is int:
            if -_JSON_INT <= value < _JSON_INT:
                return value
        elif kind is float or kind is bool or value is None:
            return value
        trail, identity = self.trail, id(value)
        if identity in trail:
            trail[0] = value
            raise Unsupported("it contains itself")
        if len(trail) >= MAX_DEPTH:
            raise Unsupported(f"it is nested more than {MAX_DEPTH} levels deep")
        trail[identity] = value
        tree: Any
        if kind is list:
            tree = list(map(self.encode, value))
        elif kind is dict and "$" not in value and {str}.issuperset(map(type, value)):
            tree = dict(zip(value, map(self.encode, value.values()), strict=True))
        else:
            tree = self._tagged(value if kind is Node or kind is Raw else self._take_apart(value))
        del trail[identity]
        return tree

    def _tagged(self, node: Any) -> Any:
        if type(node) is Node:
            return {"$": [node.tag, *map(self.encode, node.fields)]}
        if type(node) is Raw:
            self.heap.append(node.data)
            return {"$": [node.tag, memoryview(node.data).nbytes]}
        return self.encode(node)

    def _take_apart(self, value: Any) -> Any:
        """A node, or another value that crosses in the place of this one."""
        kind = type(value)
        if kind is set or kind is frozenset:
            return Node(kind.__name__, self._in_order(value))
        package = str(kind.__module__).partition(".")[0]
        node = _family(package).take_apart(value) if package in _FAMILIES else None
        if node := node or python_values.take_apart(value):
            return node
        if self.plain:
            return python_values.as_plain(value)
        raise Unsupported

    def _in_order(self, members: Iterable[Any]) -> list[Any]:
        if set(map(type, members)) in ({str}, {int}):
            return sorted(members)
        return sorted(members, key=self._sort_key) if len(list(members)) > 1 else list(members)

    def _sort_key(self, member: Any) -> bytes:
        writer = _Writer(self.plain)
        writer.trail = self.trail
        return writer.message(member)


def _refusal(trail: list[Any], error: Exception) -> str:
    values = [value for value in trail if type(value) not in (Node, Raw)]
    if isinstance(error, Unsupported) and not error.args:
        reason = "convert it to plain data (text, numbers, lists, dicts, arrays or DataFrames) first"
    else:
        reason = _first_line(error).rstrip(".")
    name = type_name(values[-1]) if values else "object"
    return f"A value of type {name}{_place(values)} cannot cross between the host and a cell: {reason}."


def _place(values: list[Any]) -> str:
    """Such as ` at value['rows'][3]`."""
    path, inside = "", ""
    for parent, child in pairwise(values[:12]):
        step = _step(parent, child)
        if step is None:
            inside = f" inside a {type_name(parent)}"
            break
        path += step
    return inside + (f" at value{path}" if path else "")


def _step(parent: Any, child: Any) -> str | None:
    pairs: Iterable[tuple[Any, Any]] = ()
    if isinstance(parent, Mapping):
        pairs = parent.items()
    elif isinstance(parent, list | tuple | deque):
        pairs = enumerate(parent)
    elif python_values.is_record(parent):
        return ""  # The dict of its fields comes next in the trail.
    return next((f"[{reprlib.repr(key)}]" for key, item in pairs if item is child), None)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200] or type(error).__name__


def _read(data: memoryview) -> Any:
    magic, length = _HEADER.unpack_from(data)
    end = _HEADER.size + length
    require(magic == _MAGIC and end <= len(data), "the header is wrong")
    text = bytes(data[_HEADER.size : end])
    require(_nesting(text) <= 2 * MAX_DEPTH, f"it is nested more than {MAX_DEPTH} levels deep")
    reader = _Reader(data[end:], FREE_ELEMENTS + 16 * len(data))
    value = json.loads(text.decode("utf-8", "surrogatepass"), object_hook=reader.decode)
    require(not reader.heap, "bytes are left over")
    return value


def _nesting(text: bytes) -> int:
    """Measured before parsing: under a raised recursion limit, the JSON parser would overflow the stack."""
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_BRACKET_STEPS, _NOT_STRUCTURE)
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(array("b", outside_strings)), default=0)


class _Reader:
    def __init__(self, heap: memoryview, allowance: int) -> None:
        self.heap = heap
        self.allowance = allowance

    def decode(self, tree: dict[str, Any]) -> Any:
        if "$" not in tree:
            return tree
        require(len(tree) == 1 and type(tree["$"]) is list, "a tag is malformed")
        tag, *fields = tree["$"]
        require(type(tag) is str, "a tag is malformed")
        if convert := python_values.BUFFERS.get(tag):
            return convert(self._take(*fields))
        package = tag.partition(".")[0]
        rule = (_family(package) if package in _FAMILIES else python_values).RULES.get(tag)
        if rule is None:
            raise ValueError(f"the tag {tag[:40]!a} is unknown")
        if rule.types is not None:
            fitting = len(fields) == len(rule.types) and all(map(isinstance, fields, rule.types))
            require(fitting, f"the fields of {tag} are wrong")
        if rule.claims:
            self.allowance -= max(rule.claims(*fields), 0)
            require(self.allowance >= 0, "it declares far more elements than it holds")
        return rule.build(*fields)

    def _take(self, size: int) -> memoryview:
        require(type(size) is int and 0 <= size <= len(self.heap), "a buffer is cut short")
        taken, self.heap = self.heap[:size], self.heap[size:]
        return taken
