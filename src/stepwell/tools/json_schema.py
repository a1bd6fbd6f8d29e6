"""Repairing the JSON Schemas that MCP servers send."""

from typing import Any

_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_LISTED_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_TYPE_OF_KEYWORD: dict[str, Any] = {
    **dict.fromkeys(_NAMED_SCHEMAS, dict),
    **dict.fromkeys((*_LISTED_SCHEMAS, "required", "enum"), list),
    **dict.fromkeys(("description", "title"), str),
    "type": str | list,
}


def well_formed(schema: Any) -> dict[str, Any]:
    """The schema with every subschema as an object, and without keywords whose value is null or of the wrong type.

    `true` and `false` are valid subschemas, but prompts and some providers need objects.
    """
    if not isinstance(schema, dict):
        return {"not": {}} if schema is False else {}
    repaired = {}
    for keyword, value in schema.items():
        is_absent = value is None and keyword not in ("default", "const")
        if is_absent or not isinstance(value, _TYPE_OF_KEYWORD.get(keyword, object)):
            continue
        if keyword in _NAMED_SCHEMAS:
            value = {name: well_formed(inner) for name, inner in value.items()}
        elif keyword in (*_LISTED_SCHEMAS, "items") and isinstance(value, list):
            value = list(map(well_formed, value))
        elif keyword in ("items", "not") or (keyword == "additionalProperties" and not isinstance(value, bool)):
            value = well_formed(value)
        repaired[keyword] = value
    return repaired
