"""Noticing a filter that matched nothing, and saying what its columns do hold."""

import difflib
import re
from collections.abc import Callable
from typing import Any

from stepwell_sandbox.data_warnings.watching import Finding, WatchedCall
from stepwell_sandbox.summary import grids, value_types
from stepwell_sandbox.summary.value_types import clip, counted

_LOOKS_FOR_FAULTS = re.compile(r"\b(isna|isnull|is_null|isinf|duplicated|is_duplicated)\(")
_QUOTED = re.compile(r"""(?=(['"`])(.+?)\1)""")
_MAX_COLUMNS = 2
_SEARCHED_ROWS = 5000


def check_filter(call: WatchedCall) -> Callable[[], Finding] | None:
    return _check(call, call.arguments[0])


def check_indexer(call: WatchedCall) -> Callable[[], Finding] | None:
    """Check `.loc[mask]`, which `query` and `dropna` use too."""
    return _check(call, call.arguments[0].obj) if call.argument(2, "axis") == 0 else None


def _check(call: WatchedCall, table: Any) -> Callable[[], Finding] | None:
    if len(call.result) or not len(table):
        return None
    before, code, after = call.site.source
    if before.startswith("assert") or after.startswith((".empty", ".is_empty")):
        return None
    if _LOOKS_FOR_FAULTS.search(code) and not re.search(r"[~&]", code):
        return None
    verb = "kept" if call.entry.f_code.co_name == "dropna" else "matched"
    return lambda: Finding(f"{verb} none of {counted(len(table), 'row')}", _contents(call, table), can_be_routine=True)


def _contents(call: WatchedCall, table: Any) -> str:
    """Describe the columns that the filter names, and values that are close to those it asks for."""
    from stepwell_sandbox.summary import profiles

    # By the time that `frame.loc[mask, "a"]` applies its mask, it has only that column.
    indexer: Any = call.entry.f_locals.get("self")
    whole = indexer.obj if value_types.is_a(indexer, "pandas.core.indexing", "_LocationIndexer") else table
    grid = grids.grid_of(whole)
    if grid is None:
        return ""
    code = call.site.source[1]
    quoted = [match[2] for match in _QUOTED.finditer(code)]
    words = [*re.findall(r"\w+", code), *quoted]
    names = list(map(str, grid.names(range(min(grid.width, 1000)))))
    columns = sorted((at for at, name in enumerate(names) if name in words), key=lambda at: code.find(names[at]))
    sought = [text for text in quoted if text not in names]
    parts = (_near_miss(grid, column, sought) or profiles.column_profile(grid, column) for column in columns)
    lines = [f"{names[column]!r}: {part}" for column, part in zip(columns[:_MAX_COLUMNS], parts, strict=False) if part]
    return f"The values of {'; of '.join(lines)}." if lines else ""


def _near_miss(grid: grids.Grid, column: int, sought: list[str]) -> str:
    if not sought or not isinstance(grid.cells([0], column)[0], str):
        return ""
    present = {cell for cell in grid.cells(list(range(min(grid.height, _SEARCHED_ROWS))), column) if type(cell) is str}
    folded = {cell.strip().casefold(): cell for cell in sorted(present) if len(cell) < 200}
    for text in sought:
        if text not in present and (close := difflib.get_close_matches(text.strip().casefold(), folded, 1, 0.8)):
            return f"the closest to {clip(text, 60)!r} is {clip(folded[close[0]], 60)!r}"
    return ""
