"""Reading each file of a folder as a single file is read, and joining the frames."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stepwell_sandbox.querying.folder_files import Folder, format_of, read_once
from stepwell_sandbox.summary.value_types import listed, sample
from stepwell_sandbox.tables.columns import infer_types
from stepwell_sandbox.tables.reading import Reading, TableError, several, shown
from stepwell_sandbox.tables.totals import CALLED_TOTAL

_SEARCHED_FILES = 12
_NOTES = 12
_Parts = dict[str, tuple[Any, list[str]]]


class ColumnsDisagree(TableError):
    """The files are not one table."""


def require_same(first: str, expected: Iterable[str], name: str, found: Iterable[str], noun: str) -> None:
    extra, absent = [str(c) for c in found if c not in expected], [str(c) for c in expected if c not in found]
    if extra or absent:
        parts = [f"{verb} the {noun} {several(names)}" for verb, names in (("has", extra), ("lacks", absent)) if names]
        raise ColumnsDisagree(f"{shown(name)} {' and '.join(parts)}, unlike {shown(first)}")


def read_together(folder: Folder, reading: Reading) -> tuple[Any, list[Any], list[str]]:
    """The whole frame, that of each file, and the lines on single files.

    Looking for totals takes most of the time. If a sample of the files has none, only those are searched
    whose last row adds up the others or is nearly empty, or that have a row called a total.
    """
    as_text = all(format_of(name) == "CSV" for name in folder.names)
    searching = replace(folder, options=replace(folder.options, lazy=False, text=as_text or folder.options.text))
    parts = _read_parts(searching, sample(list(folder.names), _SEARCHED_FILES))
    rest = [name for name in folder.names if name not in parts]
    plain = folder.options.footer is None and not any(
        "footer=" in line for _, lines in parts.values() for line in lines
    )
    parts |= _read_parts(replace(searching, options=replace(searching.options, footer=0)) if plain else searching, rest)
    frame = _joined(folder, parts, reading, as_text=as_text)
    if plain and (suspects := _with_odd_last_row(frame, folder, parts) & set(rest)):
        parts |= _read_parts(searching, sorted(suspects))
        reading.notes.clear()
        frame = _joined(folder, parts, reading, as_text=as_text)
    return frame, [parts[name][0] for name in folder.names], _lines(folder, parts)


def _read_parts(folder: Folder, names: list[str]) -> _Parts:
    parts = {}
    for name in names:
        parts[name] = read_once(folder.path(name), folder.options)
        if not isinstance(parts[name][0], pd.DataFrame):
            raise ColumnsDisagree(f"{shown(name)} is not a single table")
    return parts


def _joined(folder: Folder, parts: _Parts, reading: Reading, *, as_text: bool) -> Any:
    """Text files are typed together, so that a code with a leading zero in one of them makes text of all."""
    frames = [parts[name][0] for name in folder.names]
    for name, part in zip(folder.names, frames, strict=True):
        if not folder.options.union:
            require_same(folder.names[0], frames[0].columns, name, part.columns, "column")
    frame = pd.concat([part for part in frames if len(part)] or frames, ignore_index=True)
    frame = frame.reindex(columns=list(dict.fromkeys(name for part in frames for name in part.columns)))
    if as_text:
        semicolons = any("semicolons" in line for line in parts[folder.names[0]][1]) or folder.options.sep == ";"
        return infer_types(frame, reading, sep=";" if semicolons else ",")
    for name in frame.columns[frame.dtypes == "object"]:
        values = frame[name].dropna()
        if (types := set(map(type, values))) > {str} and not types & {list, dict}:
            frame[name] = values.map(str)
            reading.about(name, "kept @ as text, since only some of the files hold numbers or dates there")
    return frame


def _with_odd_last_row(frame: Any, folder: Folder, parts: _Parts) -> set[str]:
    files = np.repeat(folder.names, [len(parts[name][0]) for name in folder.names])
    last_rows = frame.set_axis(files).groupby(level=0).tail(1)
    numbers = frame.select_dtypes("number").astype(float).groupby(files)
    sums, lasts = numbers.sum(), numbers.last()
    times = sums / lasts  # With subtotals above it, a grand total is a third of its column, or a quarter.
    adds_up = (((times - times.round()).abs() <= 0.01) & times.round().isin((2, 3, 4))).any(axis=1) & (
        numbers.size() > 2
    )
    labels = (column for _, column in frame.iloc[:, :2].items() if column.dtype.kind == "O")
    called = (
        files[column.isin([one for one in column.unique() if re.match(CALLED_TOTAL, str(one))])] for column in labels
    )
    return {
        *(str(name) for names in called for name in names),
        *sums.index[adds_up],
        *last_rows.index[last_rows.iloc[:, 1:].isna().all(axis=1) & (frame.shape[1] > 1)],
    }


def _lines(folder: Folder, parts: _Parts) -> list[str]:
    notes: dict[str, list[str]] = {}
    for name in folder.names:
        for line in parts[name][1]:
            notes.setdefault(line.partition(": ")[2], []).append(name)
    lines = [f"{folder.label}: in {listed(map(shown, names), len(names), 40)}, {note}" for note, names in notes.items()]
    if len(lines) > _NOTES:
        lines[_NOTES:] = [f"{folder.label}: {len(lines) - _NOTES} more notes on single files; load one to see its own."]
    return lines
