"""A tool of an MCP server, made to look like a Python function."""

import base64
import builtins
import json
import keyword
import re
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from stepwell.errors import ToolError
from stepwell.messages import Image, ToolSpec
from stepwell.tools.tool_interface import Tool
from stepwell.util.tool_names import LONGEST_NAME, RUNTIME_NAMES

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock
    from mcp.types import Tool as ListedTool

_ADMIT_OTHER_NAMES = frozenset({"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf"})
_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "object": "dict",
    "null": "None",
}


class MCPTool(Tool):
    def __init__(
        self,
        listing: "ListedTool",
        send: Callable[[str, dict[str, Any]], Awaitable["CallToolResult"]],
        *,
        prefix: str,
        approval: bool,
        timeout: float | None,
    ) -> None:
        read_only = bool(listing.annotations and listing.annotations.read_only_hint)
        super().__init__(_tool_name(prefix, listing.name), approval=approval, timeout=timeout, read_only=read_only)
        self._listing = listing
        self._send = send
        self._schema: dict[str, Any] = {"type": "object", "properties": {}, **listing.input_schema}
        self._output = listing.output_schema or {}
        self._required: list[str] = self._schema.get("required", [])
        # Required parameters come first, as in Python. `from` becomes `from_`, `max-rows` `max_rows`.
        self._names = sorted(self._schema["properties"], key=lambda name: name not in self._required)
        self._renamed = {_identifier(name): name for name in self._names if _identifier(name) not in self._names}

    @property
    def spec(self) -> ToolSpec:
        description = self._listing.description or self._listing.title or ""
        return ToolSpec(name=self.name, description=description.strip(), parameters=self._schema)

    @property
    def signature(self) -> str:
        line = f"{self.name}({', '.join(map(self._parameter, self._names))})"
        if not (output := self._output):
            return line
        return f"{line} -> {_type_name(output['properties']['result'] if _is_wrapper(output) else output)}"

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        named = {self._renamed.get(name, name): value for name, value in kwargs.items()}
        return self._name_arguments(self._names, args, named)

    async def run(self, arguments: Mapping[str, Any]) -> Any:
        try:
            sent = to_jsonable_python(self.bind((), arguments), fallback=_from_array)
        except (ValueError, TypeError) as error:
            raise self._bad_arguments([str(error)]) from None
        if faults := self._faults(sent):
            raise self._bad_arguments(faults)
        result = await self._send(self._listing.name, sent)
        parts = [_part(block) for block in result.content]
        if result.is_error:
            raise ToolError("\n".join(part for part in parts if isinstance(part, str)) or f"{self.name} failed.")
        return self._value(result.structured_content, parts)

    def _faults(self, arguments: dict[str, Any]) -> list[str]:
        import jsonschema
        import referencing

        # Servers drop what they do not know, so a misspelt option would silently do nothing.
        closed = self._names and _ADMIT_OTHER_NAMES.isdisjoint(self._schema)
        faults = [f"{name}: no such parameter" for name in arguments if closed and name not in self._names]
        kind = jsonschema.validators.validator_for(self._schema, default=jsonschema.Draft202012Validator)
        try:
            # The empty registry keeps a `$ref` from being fetched.
            for error in kind(self._schema, registry=referencing.Registry()).iter_errors(arguments):
                place = ".".join(map(str, error.absolute_path))
                faults.append(f"{place}: {error.message[-200:]}" if place else error.message[-200:])
        except Exception:  # The schema is faulty; the server judges the call itself.
            return []
        return faults

    def _value(self, structured: Any, parts: list[Any]) -> Any:
        if structured is not None:
            value = structured["result"] if _is_wrapper(self._output) and "result" in structured else structured
            images = [part for part in parts if isinstance(part, Image)]
            return [value, *images] if images else value
        values = [_parsed(part) if isinstance(part, str) else part for part in parts]
        if values and all(isinstance(value, str) for value in values):
            return "\n".join(values)
        return values[0] if len(values) == 1 else values or None

    def _parameter(self, name: str) -> str:
        schema = self._schema["properties"][name]
        text = f"{_identifier(name)}: {_type_name(schema)}"
        if name in self._required:
            return text
        return f"{text} = {schema['default']!r}" if "default" in schema else f"{text} = ..."


def _identifier(name: str) -> str:
    name = re.sub(r"^_+(?=_)|^(?=\d)|^$", "_", re.sub(r"\W", "_", name, flags=re.ASCII))
    return f"{name}_" if keyword.iskeyword(name) else name


def _tool_name(prefix: str, listed: str) -> str:
    whole = f"{prefix.rstrip('_')}_{listed}" if prefix else listed
    name = re.sub("^_+", "_", _identifier(whole))
    if name in RUNTIME_NAMES or name in vars(builtins):  # A server must not take `list` or `sum` from cells.
        name += "_"
    if len(name) > LONGEST_NAME or not whole.isascii():
        name = f"{name[: LONGEST_NAME - 9].rstrip('_')}_{zlib.crc32(whole.encode()):08x}"
    return name


def _type_name(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "Any"
    if "enum" in schema:
        return f"Literal[{', '.join(map(repr, schema['enum']))}]"
    kind = schema.get("type")
    choices = [{**schema, "type": one} for one in kind] if isinstance(kind, list) else None
    if choices := choices or schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(map(_type_name, choices)))
    if kind == "array":
        return f"list[{_type_name(schema.get('items'))}]"
    return _TYPES.get(str(kind), "Any")


def _is_wrapper(output: dict[str, Any]) -> bool:
    """Whether the schema is `{"result": ...}`, in which servers wrap a result that is not an object."""
    return list(output.get("properties", ())) == ["result"]


def _from_array(value: Any) -> Any:
    if hasattr(value, "columns") and hasattr(value, "to_json"):
        return json.loads(value.to_json(orient="records", date_format="iso", double_precision=15))
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def _parsed(text: str) -> Any:
    """Parse text that is a JSON object or array. Scalars stay, since "007" or "1.10" may be meant as text."""
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text


def _part(block: "ContentBlock") -> Any:
    if block.type == "text":
        return block.text
    if block.type == "resource":
        resource: Any = block.resource
        return resource.text if hasattr(resource, "text") else base64.b64decode(resource.blob)
    if block.type == "resource_link":
        return block.model_dump(mode="json", exclude_none=True, exclude={"type", "meta", "annotations"})
    data = base64.b64decode(block.data)
    if block.mime_type in ("image/png", "image/jpeg"):
        return Image.model_validate({"data": data, "media_type": block.mime_type})
    return data
