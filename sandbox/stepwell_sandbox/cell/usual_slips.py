"""Advice for slips whose error does not name the cause. It shows no value, and runs no code of a cell."""

import ast
import contextlib
import linecache
import re
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

from stepwell_sandbox.cell.lookup import is_frame, is_known
from stepwell_sandbox.cell.namespace import CELL_PREFIX

_MOST_ROWS = 5_000_000
_MOST_COLUMNS = 12
_SAMPLE = 50
_TEXT_AS_NUMBER = re.compile(r"'str'|to float|to numeric|string dtype|dtype 'str'|parse string|literal for int|ufunc")
_MISSING = re.compile(r"(?i)\bnans?\b|non-finite")
_UNEQUAL = re.compile(r"broadcast|same length|same size|numbers of samples|are not aligned")
_DURATION = re.compile(r"\d+:\d\d:\d\d(\.\d+)?")


def unclosed_brackets(error: SyntaxError, cell: str) -> str:
    """Python reads on into the next line, and then blames a comma."""
    if not str(error.filename).startswith(CELL_PREFIX) or min(map(_open_brackets, (str(error.text), cell))) < 1:
        return ""
    return f"Line {error.lineno} opens more brackets than it closes. Split it into shorter lines.\n"


def _open_brackets(code: str) -> int:
    bare = re.sub(r"""(["'])(?:\\.|[^\\\n])*?\1|#.*""", "", code)
    return sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))


def advice(error: BaseException, frame: FrameType, line: str, in_line: Mapping[str, Any]) -> str:
    """`line` is the code that failed in `frame`, and `in_line` holds the variables and columns that it names."""
    with contextlib.suppress(Exception):
        cell, message = "".join(linecache.getlines(frame.f_code.co_filename)), str(error)
        if isinstance(error, TypeError | ValueError):
            if _compares_masks_unbracketed(cell, line):
                return "& and | bind before == and >, so put each comparison in brackets: (a == 1) & (b > 2).\n"
            if _TEXT_AS_NUMBER.search(message) and "to_timedelta" not in line:
                return next(_times_as_text(in_line), "")
            if _MISSING.search(message) or (_UNEQUAL.search(message) and "dropna" in cell):
                return _missing_values(cell, frame.f_globals)
    return ""


def _compares_masks_unbracketed(cell: str, line: str) -> bool:
    return any(
        isinstance(middle, ast.BinOp)
        and isinstance(middle.op, ast.BitAnd | ast.BitOr)
        and (ast.get_source_segment(cell, middle) or "") in line
        for node in ast.walk(ast.parse(cell))
        if isinstance(node, ast.Compare)
        for middle in node.comparators[:-1]
    )


def _times_as_text(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if is_known(value) and type(value).__name__ == "Series" and hasattr(value, "iloc"):
            sample = value.iloc[:_SAMPLE].dropna().tolist()
            if sample and all(type(item) is str and _DURATION.fullmatch(item) for item in sample):
                yield f"{name} holds times as text. Convert it first: pd.to_timedelta({name}).dt.total_seconds()\n"


def _missing_values(cell: str, names: Mapping[str, Any]) -> str:
    """Of the columns that the cell names, those with gaps, in the frame that has most such columns."""
    quoted = dict.fromkeys(word for _, word in re.findall(r"""(["'])(.*?)\1""", cell))
    gaps: dict[str, dict[str, int]] = {}
    for name in dict.fromkeys(re.findall(r"\w+", cell)):
        table: Any = names.get(name)
        if is_frame(table) and hasattr(table, "iloc") and len(table) <= _MOST_ROWS:
            counts = ((word, int(table[word].isna().sum())) for word in quoted if word in table.columns)
            gaps[name] = {word: count for word, count in counts if count}
    name, columns = max(gaps.items(), key=lambda item: len(item[1]), default=("", {}))
    if not 0 < len(columns) <= _MOST_COLUMNS:
        return ""
    listed = ", ".join(f"{column!r} ({count:,})" for column, count in columns.items())
    return (
        f"{name} has missing values in {listed}, which may be the cause. Unless you were asked to fill them, drop "
        f"those rows from the whole frame first, and use its columns: "
        f"complete = {name}.dropna(subset={list(columns)})\n"
    )
