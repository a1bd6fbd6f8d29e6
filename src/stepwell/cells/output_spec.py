"""The type that an answer must have."""

import contextlib
import copy
import json
from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from stepwell.cells.fences import unfenced
from stepwell.cells.native_values import each, native
from stepwell.errors import ConfigError
from stepwell.util.text import clip

_MOST_FAULTS = 50
_SIMPLE = {"integer": "an int", "number": "a number", "string": "a str", "boolean": "a bool"}
_NOT_A_SEQUENCE = frozenset(("list_type", "tuple_type", "set_type", "frozen_set_type", "iterable_type"))


class Mismatch(ValueError):
    """A value is not what was asked for. The message lists every fault."""


class OutputSpec:
    """`output` is a type that pydantic validates, a JSON Schema, another spec, or `None` for anything."""

    def __init__(self, output: Any = None) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        self._validator: Any = None
        self.schema: dict[str, Any] | None = None
        if isinstance(output, OutputSpec):
            vars(self).update(vars(output))
        elif isinstance(output, Mapping):
            self.schema = dict(output)
            self._validator = _schema_validator(self.schema)
        elif output is not None:
            self._adapter = _adapter(output)
            self.schema = _schema_of(self._adapter)

    def describe(self) -> str:
        schema = self.schema or {}
        if list(schema) == ["type"] and str(schema["type"]) in _SIMPLE:
            return _SIMPLE[schema["type"]]
        if list(schema) == ["description"]:
            return str(schema["description"])
        kind = "a dict" if schema.get("type") == "object" else "a value"
        return f"{kind} that matches this JSON Schema: {json.dumps(_untitled(schema), ensure_ascii=False)}"

    def check(self, value: Any) -> Any:
        """The value as the type that was asked for. Raises `Mismatch`."""
        if self._adapter:
            return self._validated(self._adapter, value)
        if self._validator:
            found = self._validator.iter_errors(to_jsonable_python(native(value), fallback=repr))
            if faults := [_fault(error.absolute_path, error.message) for error in found]:
                raise _mismatch(faults)
        return value

    def parse(self, text: str) -> Any:
        """The plain value that a reply spells as JSON, once it has passed `check`."""
        try:
            value = _json_in(text)
        except (ValueError, RecursionError):
            value = {"true": True, "false": False}.get(text.strip(" \n.").lower(), text.strip())
        try:
            self.check(copy.deepcopy(value))  # A validator may change what it is given.
        except Mismatch:
            if (self.schema or {}).get("type") != "string":
                raise
            value = text.strip()
            self.check(value)
        return value

    @staticmethod
    def _validated(adapter: TypeAdapter[Any], value: Any) -> Any:
        try:
            if not _wants_rows(adapter, value):
                with contextlib.suppress(ValidationError):
                    return adapter.validate_python(value)
            for form in ("usual", "dict", "rows"):
                with contextlib.suppress(ValidationError):
                    return adapter.validate_python(native(value, form))
            return adapter.validate_python(native(value))
        except ValidationError as error:
            raise _mismatch([_pydantic_fault(fault) for fault in error.errors()]) from None


def _json_in(text: str) -> Any:
    """The JSON of a reply, which may come in a fence, or after a paragraph of commentary."""
    try:
        return json.loads(unfenced(text))
    except ValueError:
        return json.loads(text.strip().rpartition("\n\n")[2])


def _wants_rows(adapter: TypeAdapter[Any], value: Any) -> bool:
    """Whether a frame stands where a sequence is wanted. pydantic would iterate it, and get the column names."""
    frames: list[object] = []

    def hidden(item: Any) -> Any:
        if type(item).__name__ != "DataFrame":
            return item
        frames.append(object())
        return frames[-1]

    probe = each(value, hidden)
    try:
        if frames:
            adapter.validate_python(probe)
    except ValidationError as error:
        faults = [{fault["type"] for fault in error.errors() if fault["input"] is frame} for frame in frames]
        return any(kinds & _NOT_A_SEQUENCE and "is_instance_of" not in kinds for kinds in faults)
    except Exception:  # A validator of the user's needs the frame itself.
        return False
    return False


def _pydantic_fault(fault: Mapping[str, Any]) -> str:
    got = "" if fault["type"] == "missing" else f" (got {clip(repr(fault['input']), 200)})"
    return _fault(fault["loc"], fault["msg"] + got)


def _fault(path: Any, message: str) -> str:
    return f"{'.'.join(map(str, path)) or 'value'}: {clip(message, 400)}"


def _mismatch(faults: list[str]) -> Mismatch:
    more = [f"and {len(faults) - _MOST_FAULTS:,} more"] if len(faults) > _MOST_FAULTS else []
    return Mismatch("\n".join(f"- {fault}" for fault in (*faults[:_MOST_FAULTS], *more)))


def _adapter(output: Any) -> TypeAdapter[Any]:
    try:
        try:
            return TypeAdapter(output, config=ConfigDict(arbitrary_types_allowed=True))
        except PydanticUserError as error:
            if error.code != "type-adapter-config-unused":
                raise
            return TypeAdapter(output)
    except (PydanticUserError, TypeError) as error:
        raise ConfigError(f"output={output!r} cannot be validated: {str(error).splitlines()[0]}") from error


def _schema_of(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    from pydantic.json_schema import GenerateJsonSchema

    class Lenient(GenerateJsonSchema):
        def is_instance_schema(self, schema: Any) -> dict[str, Any]:
            return {"description": f"a {schema['cls'].__module__.partition('.')[0]} {schema['cls'].__name__}"}

    try:
        return adapter.json_schema(schema_generator=Lenient)
    except (PydanticUserError, AttributeError) as error:
        raise ConfigError(f"output= takes a type or a JSON Schema: {str(error).splitlines()[0]}") from error


def _schema_validator(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, SchemaError
    from referencing import Registry

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ConfigError(f"output= is not a valid JSON Schema: {error.message}") from error
    # A cell can write the schema, and the default registry would fetch any URL that it refers to.
    return Draft202012Validator(schema, registry=Registry())


def _untitled(schema: Any) -> Any:
    """Drop the titles that pydantic gives every field, which only cost tokens."""
    if isinstance(schema, dict):
        return {key: _untitled(item) for key, item in schema.items() if key != "title" or isinstance(item, dict)}
    return [_untitled(item) for item in schema] if isinstance(schema, list) else schema
