"""What each column of a frame holds: categories with counts, ranges, likely keys and patterns of text.

The work is bounded. A column with too many rows is judged by a sample, and its line says so.
"""

import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from stepwell_sandbox.summary import value_types
from stepwell_sandbox.summary.grids import Grid
from stepwell_sandbox.summary.value_types import clip

_ROOM = 1500
_LINE_ROOM = 240
_MAX_COLUMNS = 40
_SCANNED_CELLS = 8_000_000
"""How many cells of a frame are read in full. A Python object counts as eight."""
_SAMPLE_RUNS, _RUN_ROWS = 10, 1000
"""A sample is made of runs, in which a value that repeats in neighbouring rows is seen to repeat."""
_SAMPLE_ROWS = _SAMPLE_RUNS * _RUN_ROWS
_ALWAYS_COUNTED_ROWS = 50_000
_MAX_CATEGORIES = 500
"""A column with more distinct values in its sample is too costly to count in full."""
_FEW_NUMBERS = 6
_MANY_NUMBERS = 100
"""Whole numbers with more distinct values may be keys, whose count shows how two tables relate."""
_FEW_TEXTS = 12
_FEW_PATTERNS = 5
_LONG_TEXT = 300
_CACHE_SIZE = 512
_cache: dict[tuple[Any, ...], str] = {}


def profile(grid: Grid) -> str:
    """A line for each column. If they do not all fit, columns of floats are the first to go."""
    dtypes = grid.dtypes()[: 5 * _MAX_COLUMNS]
    columns = sorted(range(len(dtypes)), key=lambda at: "float" in str(dtypes[at]).lower())[:_MAX_COLUMNS]
    lines, room = {}, _ROOM
    for column, name in zip(columns, grid.names(columns), strict=True):
        found = column_profile(grid, column, _SCANNED_CELLS // len(columns))
        line = found if grid.series else f"{_label(name)}: {found}"
        room -= len(line) + 1
        if room < 0:
            break
        if found:
            lines[column] = line
    return "\n".join(lines[column] for column in sorted(lines))


def column_profile(grid: Grid, column: int, allowance: int = _SCANNED_CELLS // 4) -> str:
    """Describe one column, reading all of it only if it has at most `allowance` rows. Empty if there is no way to."""
    if holds_objects := grid.holds_objects(column):
        probes = grid.cells(list(value_types.spread(grid.height, 20)), column)
        if any(isinstance(cell, str) and len(cell) > 10 * _LONG_TEXT for cell in probes):
            return "long text"
    try:
        sample = grid.arrow(column, _runs(grid.height))
        if sample.null_count == len(sample) or not _is_plain(sample.type):
            return ""
        if _is_text(sample.type) and sample.nbytes > _LONG_TEXT * len(sample):
            return "long text"
        if len(sample) == grid.height:
            return _describe(sample)
        varied = _is_text(sample.type) and grid.height > _ALWAYS_COUNTED_ROWS and len(sample.unique()) > _MAX_CATEGORIES
        if varied or grid.height > allowance // (8 if holds_objects else 1):
            return f"{_describe(sample)} (in a sample of {len(sample):,} rows)"
        return _cached(grid.arrow(column, [slice(None)]), sample)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        cells = grid.cells(list(value_types.spread(grid.height, 200)), column) if holds_objects else []
        types = sorted({type(cell).__name__ for cell in cells} - {"NoneType"})
        return clip(f"objects of the types {', '.join(types)}", _LINE_ROOM) if types else ""


def _runs(height: int) -> list[slice]:
    if height <= _SAMPLE_ROWS:
        return [slice(None)]
    return [slice(start, start + _RUN_ROWS) for start in value_types.spread(height - _RUN_ROWS + 1, _SAMPLE_RUNS)]


def _is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _is_plain(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(_is_text(kind) or pa.types.is_primitive(kind) or pa.types.is_decimal(kind))


def _cached(values: Any, sample: Any) -> str:
    """Hashing text is much quicker than counting it, so a column that a cell left alone is not counted again."""
    if not _is_text(values.type) or values.get_total_buffer_size() > 2 * values.nbytes:
        return _describe(values, sample)
    key = tuple(
        (len(chunk), chunk.offset, *(buffer and xxhash.xxh3_128_digest(buffer) for buffer in chunk.buffers()))
        for chunk in values.chunks
    )
    if key not in _cache:
        if len(_cache) >= _CACHE_SIZE:
            _cache.clear()
        _cache[key] = _describe(values, sample)
    return _cache[key]


def _describe(values: Any, sample: Any = None) -> str:
    if pa.types.is_dictionary(values.type) or pa.types.is_boolean(values.type):
        return _categories(*_counts(values))
    if _is_text(values.type):
        return _text(values)
    return _ordered(values, values if sample is None else sample)


def _ordered(values: Any, sample: Any) -> str:
    """Describe numbers, dates or times."""
    if pa.types.is_floating(values.type):  # numpy is many times quicker at this.
        floats = values.to_numpy()
        low, high = float(np.fmin.reduce(floats)), float(np.fmax.reduce(floats))
    else:
        low, high = (end.as_py() for end in pc.min_max(values).values())
    if low != low:
        return ""
    span = f"always {_value(low)}" if low == high else f"{_value(low)} to {_value(high)}"
    if low == high or pa.types.is_floating(values.type):
        return span
    distinct = len(sample.unique())
    if pa.types.is_integer(values.type) and distinct <= _FEW_NUMBERS < len(values) // 2:
        found, counts = _counts(values)
        return _categories(found, counts) if len(found) <= _FEW_NUMBERS else span
    if distinct < len(sample) or values.null_count:
        may_be_a_key = pa.types.is_integer(values.type) and distinct > min(_MANY_NUMBERS, 0.9 * len(values))
        is_counted = may_be_a_key and len(values) <= _ALWAYS_COUNTED_ROWS
        return f"{span}, {pc.count_distinct(values).as_py():,} distinct" if is_counted else span
    if len(values) > _ALWAYS_COUNTED_ROWS:
        return f"{span}, {'unique' if pc.all(pc.less(values[:-1], values[1:])).as_py() else 'likely unique'}"
    return f"{span}, unique" if len(values.unique()) == len(values) else span


def _counts(values: Any) -> tuple[Any, Any]:
    """The distinct values and their counts, most frequent first."""
    found, counts = values.value_counts().flatten()
    order = pc.array_sort_indices(counts, order="descending")
    order = order.filter(pc.is_valid(found.take(order)))
    return found.take(order), counts.take(order)


def _text(values: Any) -> str:
    found, counts = _counts(values)
    if len(found) <= _FEW_TEXTS:
        return _categories(found, counts)
    present = len(values) - values.null_count
    spread = "unique" if len(found) == present else f"{len(found):,} distinct"
    if patterns := _patterns(found[:_ALWAYS_COUNTED_ROWS], counts[:_ALWAYS_COUNTED_ROWS]):
        return f"{spread} text, {patterns}"
    return spread if 2 * len(found) > present else _categories(found, counts)


def _patterns(found: Any, counts: Any) -> str:
    """One example of each way that digits are set in the text, if a few ways cover most of the column."""
    if 2 * pc.sum(pc.match_substring_regex(found[:200], r"\d")).as_py() < len(found[:200]):
        return ""
    forms = pc.dictionary_encode(pc.replace_substring_regex(found, r"\d+", "0"))
    numbers = forms.indices.to_numpy()
    if len(forms.dictionary) > _FEW_PATTERNS:  # The letters vary too, as the names of months do.
        numbers = pc.dictionary_encode(pc.replace_substring_regex(forms.dictionary, r"\pL+", "a")).indices.to_numpy()[
            numbers
        ]
    totals = np.bincount(numbers, counts.to_numpy()).astype("int64")
    order = np.argsort(-totals, kind="stable")
    if totals[order[:_FEW_PATTERNS]].sum() < 0.9 * totals.sum():
        return ""
    examples = found.take(np.unique(numbers, return_index=True)[1][order])
    return _categories(examples, pa.array(totals[order]), "like ")


def _categories(found: Any, counts: Any, prefix: str = "") -> str:
    """Values with their counts. If they do not all fit, the most and the least frequent are shown."""
    parts: dict[int, str] = {}
    total = len(found)
    room = _LINE_ROOM if total <= (_FEW_PATTERNS if prefix else 2 * _FEW_TEXTS) else _LINE_ROOM // 2
    for step in range(total):
        at = total - 1 - step // 2 if step % 2 else step // 2
        part = f"{prefix}{_value(found[at].as_py())} ({counts[at].as_py():,}{' rows' if prefix else ''})"
        room -= len(part) + 2
        if room < 0 and len(parts) > 1:
            break
        parts[at] = part
    shown = [parts[at] for at in sorted(parts)]
    if len(parts) < total:
        shown.insert((len(parts) + 1) // 2, f"... {total - len(parts):,} more ...")
    return ", ".join(shown)


def _value(value: Any) -> str:
    if isinstance(value, str):
        return repr(clip(value, 40))
    if isinstance(value, float):
        if len(repr(value)) <= 12:
            return repr(value).removesuffix(".0")
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.date) else clip(str(value), 40)


def _label(name: Any) -> str:
    text = clip(str(name), 60)
    return text if text.isprintable() else repr(text)
