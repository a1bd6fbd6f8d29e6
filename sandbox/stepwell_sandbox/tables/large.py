"""Files too large for the memory limit: telling which they are, and the DuckDB query that reads them."""

import re
import resource
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwell_sandbox.querying.schemas import quoted
from stepwell_sandbox.tables.decoding import decode, encoding_of
from stepwell_sandbox.tables.delimited import find_layout, read_delimited
from stepwell_sandbox.tables.reading import Reading, TableError
from stepwell_sandbox.tables.text_cells import MISSING

_ENCODINGS = {
    "utf-8": "utf-8",
    "utf8": "utf-8",
    "utf-16": "utf-16",
    "cp1252": "latin-1",
    "latin-1": "latin-1",
}


def free_memory() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    try:
        used = re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())
    except OSError:
        used = None
    return max(limit - int(used[1]) * 1024, 0) if used else limit // 2


def literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(literal, value)) + "]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value).lower()


def scan(function: str, paths: str | list[str], **options: Any) -> str:
    # DuckDB takes a path as a pattern.
    exact = [re.sub(r"[*?\[]", r"[\g<0>]", path) for path in ([paths] if isinstance(paths, str) else paths)]
    arguments = [literal(exact), *(f"{name} = {literal(value)}" for name, value in options.items())]
    return f"SELECT * FROM {function}({', '.join(arguments)})"


def scan_delimited(
    paths: str | list[str], head: bytes, compression: str, reading: Reading, *, usual: str, **options: Any
) -> str:
    """Our own reading of the first rows settles the layout and types, since DuckDB would guess in silence."""
    encoding = reading.options.encoding or encoding_of(head[: head.rfind(b"\n") + 1] or head)
    if encoding.lower() not in _ENCODINGS:
        raise TableError(f"it is too large to load, and DuckDB cannot read {encoding}; save it as UTF-8")
    end = head.rfind(b"\n") + 1 or len(head)
    text = decode(head[: end + (end % 2 if encoding == "utf-16" else 0)], reading)
    layout = find_layout(text, reading, usual=usual)
    sample = read_delimited(text, Reading("", reading.options), usual=usual)
    written = _as_written(text, reading, usual)
    types = {name: _type(sample[name], written[name], reading) for name in sample}
    reading.tell("types follow the first rows, and rows of totals or notes are not looked for")
    missing = MISSING if reading.options.missing is None else reading.options.missing
    codes = [name for name in sample if sample[name].dtype.kind == "i" and types[name] != "VARCHAR"]
    codes = [name for name in codes if not written[name].str.match(r"0\d\d").any()]
    rows = scan(
        "read_csv",
        paths,
        auto_detect=False,
        columns=types | dict.fromkeys(codes, "VARCHAR"),
        delim=layout.sep,
        quote='"',
        escape='"',
        header=False,
        skip=len(re.findall(r"\r\n|\r|\n", text[: layout.start])),
        nullstr=["", *missing],
        encoding=_ENCODINGS[encoding.lower()],
        compression=compression or "none",
        **options,
    )
    checked = ", ".join(_without_codes(name, types[name]) for name in codes)
    return f"SELECT * REPLACE ({checked}) FROM ({rows})" if codes else rows


def _without_codes(name: str, kind: str) -> str:
    """A column of whole numbers, which fails at a value such as 01234 instead of dropping its zero."""
    column = quoted(name)
    advice = literal(f"{name!r} holds codes with a leading zero; load it again with text=[{name!r}]")
    is_code = f"starts_with({column}, '0') AND regexp_matches({column}, '^0[0-9][0-9]')"
    return f"CASE WHEN {is_code} THEN error({advice}) ELSE CAST({column} AS {kind}) END AS {column}"


def _as_written(text: str, reading: Reading, usual: str) -> Any:
    return read_delimited(text, Reading("", replace(reading.options, text=True)), usual=usual)


def _type(values: Any, written: Any, reading: Reading) -> str:
    """DuckDB gets only the spellings that have one meaning. Whole numbers are doubles unless they are large,
    since it would round a fraction that comes later in the file."""
    cells, kind = written[values.notna()], values.dtype.kind
    if cells.empty or kind == "O":
        return "VARCHAR"
    if kind == "b":
        return "BOOLEAN"
    if kind == "M" and cells.str.match(r"\d{4}-\d\d-\d\d").all():
        return "TIMESTAMPTZ" if values.dt.tz else "TIMESTAMP"
    if (
        kind in "if"
        and cells.str.fullmatch(r" *[+-]?\d*\.?\d*([eE][+-]?\d+)? *").all()
        and (cells.astype(float) == values.dropna()).all()
    ):
        return "BIGINT" if kind == "i" and values.abs().max() > 10**14 else "DOUBLE"
    reading.about(values.name, "left @ as text; convert it in SQL", cells.iloc[0])
    return "VARCHAR"
