"""Reads a function's parameters: their types, their schema and their line in the prompt."""

import functools
import inspect
import json
import logging
import re
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, JsonSchemaWarningKind
from pydantic_core import PydanticSerializationError

logger = logging.getLogger(__name__)

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class BadArguments(Exception):
    """A call's arguments are invalid. `args` holds one message for each fault."""


def origin(function: Callable[..., Any]) -> Any:
    """The function, method or callable object inside any partials."""
    while isinstance(function, functools.partial):
        function = function.func
    return function


class Parameters:
    """The parameters of a function that a model may set. What a partial has fixed is not among them."""

    def __init__(self, function: Callable[..., Any], notes: Mapping[str, str], scope: Mapping[str, Any]) -> None:
        self._fixed = set(function.keywords) if isinstance(function, functools.partial) else set()
        self._signature = _typed_signature(function, self._fixed, scope)
        every = self._signature.parameters.values()
        self._named = [p for p in every if p.kind is not p.VAR_KEYWORD]
        self.positional = [p.name for p in every if p.kind in _POSITIONAL]
        self.rest = next((p.name for p in every if p.kind is p.VAR_POSITIONAL), None)
        extra = next((_type(p) for p in every if p.kind is p.VAR_KEYWORD), None)
        self._extra: TypeAdapter[dict[str, Any]] | None = None
        if extra is not None:
            config = ConfigDict(arbitrary_types_allowed=True)
            self._extra = TypeAdapter(dict[str, extra], config=config)  # type: ignore[valid-type]
        # Fields get neutral names, since a parameter may be called `_id`, `schema` or `model_config`.
        fields: dict[str, Any] = {f"p{n}": _field(p, notes.get(p.name)) for n, p in enumerate(self._named)}
        self._model: type[BaseModel] = create_model(
            "Arguments", __config__=ConfigDict(arbitrary_types_allowed=True), **fields
        )

    def schema(self) -> dict[str, Any]:
        schema = self._model.model_json_schema(schema_generator=_Schema)
        schema.pop("title", None)
        schema["additionalProperties"] = False
        if self._extra is not None:
            extra = self._extra.json_schema(schema_generator=_Schema)
            schema["additionalProperties"] = extra.get("additionalProperties", True)
            if "$defs" in extra:
                schema["$defs"] = {**extra["$defs"], **schema.get("$defs", {})}
        return schema

    def line(self) -> str:
        shown = [
            p.replace(annotation=_show_type(p.annotation), default=_show_default(p.default))
            for p in self._signature.parameters.values()
        ]
        returns = _show_type(self._signature.return_annotation)
        return str(inspect.Signature(shown, return_annotation=returns, __validate_parameters__=False))

    def validate(self, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The `args` and `kwargs` to call the function with. Raises `BadArguments`."""
        names = {p.name for p in self._named}
        others = {name: value for name, value in arguments.items() if name not in names}
        faults = [f"{name}: no such parameter" for name in others if self._extra is None or name in self._fixed]
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        try:
            values = self._model.model_validate(dict(arguments))
        except ValidationError as error:
            faults += _faults(error)
        try:
            kwargs = self._extra.validate_python(others) if self._extra else {}
        except ValidationError as error:
            faults += _faults(error)
        if faults:
            raise BadArguments(*faults)
        for parameter, (_, value) in zip(self._named, values, strict=True):
            if parameter.kind is Parameter.VAR_POSITIONAL:
                args += value
            elif parameter.kind is Parameter.POSITIONAL_ONLY or (self.rest and parameter.kind in _POSITIONAL):
                args.append(value)
            else:
                kwargs[parameter.name] = value
        return args, kwargs


class _Schema(GenerateJsonSchema):
    ignored_warning_kinds: ClassVar[set[JsonSchemaWarningKind]] = {  # type: ignore[misc]
        "skipped-choice",
        "non-serializable-default",
    }

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        default = super().encode_default(dft)
        try:
            json.dumps(default, allow_nan=False)
        except ValueError:  # Infinity is not JSON; with this error pydantic leaves the default out.
            raise PydanticSerializationError("not finite") from None
        return default

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        kind = getattr(schema.get("cls"), "__name__", "Python object")
        return {"description": f"A {kind}, which only a cell can pass."}


def _typed_signature(function: Callable[..., Any], fixed: set[str], scope: Mapping[str, Any]) -> inspect.Signature:
    signature = inspect.signature(function)
    code = inspect.unwrap(origin(function))
    if not inspect.isroutine(code):
        code = inspect.unwrap(code.__init__ if inspect.isclass(code) else type(code).__call__)
    names = {**getattr(code, "__globals__", {}), **_enclosed(code), **scope}
    parameters = [
        p.replace(annotation=_resolve(p.annotation, names))
        for p in signature.parameters.values()
        if p.name not in fixed
    ]
    return signature.replace(parameters=parameters, return_annotation=_resolve(signature.return_annotation, names))


def _enclosed(code: Any) -> dict[str, Any]:
    try:
        return dict(inspect.getclosurevars(code).nonlocals)
    except (TypeError, ValueError):  # Not written in Python, or a variable that is not set yet.
        return {}


def _resolve(annotation: Any, names: dict[str, Any]) -> Any:
    """Resolve one annotation. If that fails, as for a name under TYPE_CHECKING, its parameter is not checked."""
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, names, {}, include_extras=True)["it"]
    except Exception as error:
        logger.info("The annotation %r is not checked: %s", annotation, error)
        return _Verbatim(annotation if isinstance(annotation, str) else _show_type(annotation))


def _type(parameter: Parameter) -> Any:
    unknown = parameter.annotation is Parameter.empty or isinstance(parameter.annotation, _Verbatim)
    return Any if unknown else parameter.annotation


def _field(parameter: Parameter, note: str | None) -> tuple[Any, Any]:
    kind, default = _type(parameter), parameter.default
    if parameter.kind is Parameter.VAR_POSITIONAL:
        kind, default = list[kind], Field(default_factory=list)  # type: ignore[valid-type]
    elif default is Parameter.empty:
        default = ...
    elif not isinstance(default, FieldInfo | typing.Hashable):
        default = Field(default_factory=lambda: parameter.default)  # pydantic would copy it
    described = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
    return Annotated[kind, described], default


def _faults(error: ValidationError) -> list[str]:
    return [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]


class _Verbatim:
    def __init__(self, text: object) -> None:
        self._text = str(text)

    def __repr__(self) -> str:
        return self._text


def _show_type(annotation: Any) -> Any:
    if annotation is Parameter.empty or isinstance(annotation, _Verbatim):
        return annotation
    return _Verbatim(_type_name(annotation))


def _type_name(kind: Any) -> str:
    base, parts = typing.get_origin(kind), typing.get_args(kind)
    if base is Annotated:
        return _type_name(parts[0])
    if base is typing.Literal:
        return f"Literal[{', '.join(repr(getattr(part, 'value', part)) for part in parts)}]"
    if base in (typing.Union, type(int | str)):
        return " | ".join(map(_type_name, parts))
    if base is not None and parts:
        return f"{_type_name(base)}[{', '.join(map(_type_name, parts))}]"
    if kind in (None, type(None), ...):
        return "..." if kind is ... else "None"
    if members := getattr(kind, "__members__", None):  # A cell has no such enum, and passes its values.
        return f"Literal[{', '.join(repr(member.value) for member in members.values())}]"
    return getattr(kind, "__name__", None) or re.sub(r"\b(\w+\.)+", "", str(kind))


def _show_default(default: Any) -> Any:
    """Show a default only if it is a short literal: another repr may hold an address, which differs by process."""
    if isinstance(default, FieldInfo):
        default = Parameter.empty if default.is_required() else default.default
    if default is Parameter.empty:
        return default
    if hasattr(type(default), "__members__"):
        default = default.value
    plain = isinstance(default, str | int | float | None) or (type(default) in (tuple, list, dict) and not default)
    return default if plain and len(repr(default)) <= 60 else _Verbatim("...")
