"""Reading JSON and JSON Lines as tables."""

import json
import re
from typing import Any

import pandas as pd

from stepwell_sandbox.summary.value_types import counted
from stepwell_sandbox.tables.body import frame_of_rows
from stepwell_sandbox.tables.columns import typed_frame
from stepwell_sandbox.tables.header import clean_names
from stepwell_sandbox.tables.reading import Reading, TableError, several, shown
from stepwell_sandbox.tables.sections import read_each
from stepwell_sandbox.tables.text_cells import column_of

_GAP = re.compile(r"[\s,\x1e]*")
_EXTRAS = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\r\n]*|/\*.*?\*/|,(?=\s*[\]}])', re.DOTALL)
_ESCAPES = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
"""Matches a valid escape as group 1, or a lone surrogate, as left by a text that was cut within an emoji."""
_MAX_LEVELS = 4


def read_json(text: str, reading: Reading) -> Any:
    text = _ESCAPES.sub(lambda found: found[1] or "\ufffd", text) if re.search(r"\\u[dD]", text) else text
    try:
        values = _values(text, reading)
    except json.JSONDecodeError:
        try:
            values = _values(_EXTRAS.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text), reading)
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise TableError(f"it is not valid JSON at {where} ({error.msg}); mend that place") from None
        reading.tell("ignored comments or trailing commas, which JSON does not allow")
    if not values:
        raise TableError("it is empty; export it again")
    if len(values) > 1:
        values = [values]
    return read_each(reading.choose(_tables(values[0], reading)), "lists", reading, _frame)


def _values(text: str, reading: Reading) -> list[Any]:
    """Parse the JSON values in a text, which may hold several in a row."""

    def record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            reading.tell("an object has the same key twice; the last value counts")
        return fields

    decoder, values, at = json.JSONDecoder(object_pairs_hook=record, strict=False), [], 0
    while (gap := _GAP.match(text, at)) and gap.end() < len(text):
        value, at = decoder.raw_decode(text, gap.end())
        values.append(value)
    return values


def _tables(document: Any, reading: Reading) -> dict[str, list[Any]]:
    """The lists of rows that a document holds, by name."""
    if isinstance(document, list):
        return {"": _unwrapped(document, reading)}
    if not isinstance(document, dict):
        raise TableError("it holds a single value, not a table; read it with json.load")
    parts = list(document.values())
    named = isinstance(document.get("columns"), list) and not _all_are(document["columns"], dict)
    if named and _all_are(document.get("data"), list):
        index = document.get("index") or []
        labelled = index and index != list(range(len(index)))
        rows = [document["columns"], *document["data"]]
        pairs = zip(["index", *index], rows, strict=False)
        rows = [[label, *row] for label, row in pairs] if labelled else rows
        return {"": [dict(zip(map(str, rows[0]), row, strict=True)) for row in rows[1:]]}
    if _all_are(parts, dict) and len(parts) > 1 and all(_are_alike(part, parts[0]) for part in parts):
        return {"": _keyed(document, reading)}
    if found := _record_lists(document):
        if rest := [key for key in document if not any(f"{name}.".startswith(f"{key}.") for name in found)]:
            reading.tell(f"left out {several(rest)}, beside the records; json.load reads the whole document")
        if len(found) == 1:
            reading.tell(f"took the records under {several(list(found))}")
        return found
    if _all_are(parts, list) and len(set(map(len, parts))) == 1:
        return {"": [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]}
    return {"": [document]}


def _unwrapped(items: list[Any], reading: Reading) -> list[Any]:
    """The records of a list that holds lists of records: pages of them, or one list beside details of the reply."""
    pages = [item for item in items if _all_are(item, dict)]
    if not pages:
        return items
    if rest := [item for item in items if item != [] and not _all_are(item, dict)]:
        beside = shown(json.dumps(rest[0], ensure_ascii=False))
        reading.tell(f"left out {counted(len(rest), 'item')} beside the records, {beside}; json.load reads all of it")
    if len(pages) > 1:
        reading.tell(f"joined {len(pages):,} lists of records")
    return [record for page in pages for record in page]


def _all_are(items: Any, kind: type) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(item, kind) for item in items)


def _are_alike(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether two objects are records of one kind, rather than a list of records and details about it."""
    return bool(one.keys() & other.keys()) and not any(
        _all_are((one | other)[key], dict) for key in one.keys() ^ other.keys()
    )


def _record_lists(document: dict[str, Any], prefix: str = "") -> dict[str, list[Any]]:
    found = {}
    for key, part in document.items():
        if _all_are(part, dict) and (prefix + key) != "schema.fields":
            found[prefix + key] = part
        elif _all_are(part, list) and (names := _column_names(document, part)):
            return {prefix + key: [dict(zip(names, row, strict=True)) for row in part]}
        elif isinstance(part, dict) and prefix.count(".") < _MAX_LEVELS:
            found |= _record_lists(part, f"{prefix}{key}.")
    return found


def _column_names(document: dict[str, Any], rows: list[list[Any]]) -> list[str]:
    """The names for rows that are plain lists, if a list beside them has one for each column."""
    for part in document.values():
        if isinstance(part, list) and {len(part)} == set(map(len, rows)):
            texts = [[item] if not isinstance(item, dict) else [item.get("name"), *item.values()] for item in part]
            names = [next((text for text in item if isinstance(text, str)), "") for item in texts]
            if all(names) and len(set(names)) == len(names):
                return names
    return []


def _keyed(document: dict[str, Any], reading: Reading) -> list[Any]:
    """The records of an object of objects, which holds records by key, or columns as pandas writes them."""
    labels = list(dict.fromkeys(label for part in document.values() for label in part))
    if not all(label.isdigit() for label in labels) or all(key.isdigit() for key in document):
        name = "_key" if "key" in labels else "key"
        reading.tell(f"took each top-level key as a row, named in the column {name!r}")
        return [{name: key, **part} for key, part in document.items()]
    numbered = labels == list(map(str, range(len(labels))))
    columns = document if numbered else {"index": {label: int(label) for label in labels}, **document}
    return [{name: column.get(label) for name, column in columns.items()} for label in labels]


def _frame(items: list[Any], reading: Reading) -> Any:
    if _all_are(items, list) and not any(isinstance(cell, list | dict) for row in items for cell in row):
        return frame_of_rows(items, reading)
    if not items:
        reading.tell("it has no rows")
    fields: dict[str, list[Any]] = {}
    records = [item if isinstance(item, dict) else {} if item is None else {"value": item} for item in items]
    _flatten(records, "", fields, reading)
    named = dict(zip(clean_names(list(fields), reading), fields.values(), strict=True))
    nested = {name for name, cells in named.items() if not {list, dict}.isdisjoint(map(type, cells))}
    for name, cells in named.items():
        if name in nested and any(_all_are(cell, dict) for cell in cells[:100]):
            reading.about(name, "@ holds lists of records; pd.json_normalize(column.explode()) makes them a table")
    columns = [column_of(name, cells, typed=True) for name, cells in named.items() if name not in nested]
    flat = typed_frame(columns, reading)
    series = {name: pd.Series(cells, dtype=object) if name in nested else flat[name] for name, cells in named.items()}
    return pd.DataFrame(series, index=range(len(items)), copy=False)


def _flatten(records: list[dict[str, Any]], prefix: str, fields: dict[str, list[Any]], reading: Reading) -> None:
    keys = dict.fromkeys(key for record in records for key in record)
    if len(keys) * len(records) > 1_000_000 + 200 * sum(map(len, records)):
        raise TableError("its records have almost no keys in common; read it with json.load")
    for key in keys:
        cells, name = [record.get(key) for record in records], prefix + key
        if _are_fields(cells) and prefix.count(".") < _MAX_LEVELS:
            reading.about(name, "spread the objects in @ over columns with dotted names")
            _flatten([cell or {} for cell in cells], f"{name}.", fields, reading)
            continue
        while name in fields:
            name += "_"
        fields[name] = cells


def _are_fields(cells: list[Any]) -> bool:
    if set(map(type, cells)) - {type(None)} != {dict}:
        return False
    return 0 < len({key for cell in cells if cell for key in cell}) <= 100
