"""Frames and series of pandas, polars and pyarrow, read a few cells at a time."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from stepwell_sandbox.summary import value_text, value_types
from stepwell_sandbox.summary.value_types import clip, counted

_SHAPE_ROOM = 2400
_WIDE_SHAPE_ROOM = 700
_MAX_NAMES = 1000
_EXACT_ROOM = 100
"""Cells with less room are part of a preview, where all the digits of a float are a waste."""
_SCANNED_CELLS = 8_000_000
"""Numbers that may be scanned for nulls; a Python object counts as twenty."""


class Grid:
    """Access to the cells of a polars frame. Subclasses do the same for pandas and pyarrow."""

    def __init__(self, frame: Any, *, series: bool = False) -> None:
        self.frame = frame
        self.series = series
        self.height, self.width = frame.shape
        self.index_names: list[str] = []

    def names(self, columns: Sequence[int]) -> list[Any]:
        names = self.frame.columns
        return [names[column] for column in columns]

    def dtypes(self) -> list[Any]:
        return list(self.frame.dtypes)

    def nulls(self, column: int, allowance: int) -> int | None:
        """How many nulls a column has. With too many rows to count: `None` if a sample has some, and else -1."""
        return int(self.frame.to_series(column).null_count())

    def cells(self, rows: list[int], column: int) -> list[Any]:
        return [self.frame.item(row, column) for row in rows]

    def holds_objects(self, column: int) -> bool:
        return False

    def arrow(self, column: int, runs: list[slice]) -> Any:
        """Runs of rows of a column as a chunked Arrow array, without a copy where the library allows."""
        import pyarrow as pa

        values = self.frame.to_series(column)
        if values.dtype.is_object():
            raise TypeError("Arrow cannot hold Python objects")
        return pa.chunked_array([values[run].to_arrow() for run in runs])

    def labels(self, rows: list[int]) -> list[list[Any]]:
        """The index, level by level."""
        return []

    def index_shape(self) -> str:
        """The names and types of the index; empty if it only numbers the rows."""
        return ""


class _ArrowGrid(Grid):
    def names(self, columns: Sequence[int]) -> list[Any]:
        return [self.frame.field(column).name for column in columns]

    def dtypes(self) -> list[Any]:
        return list(self.frame.schema.types)

    def nulls(self, column: int, allowance: int) -> int | None:
        return int(self.frame.column(column).null_count)

    def cells(self, rows: list[int], column: int) -> list[Any]:
        return [self.frame.column(column)[row].as_py() for row in rows]

    def arrow(self, column: int, runs: list[slice]) -> Any:
        return _chunked([self.frame.column(column)[run] for run in runs])


class _PandasGrid(Grid):
    def __init__(self, value: Any) -> None:
        series = value.ndim == 1
        super().__init__(value.to_frame(value.name) if series else value, series=series)
        self.index_names = ["" if name is None else str(name) for name in value.index.names]
        self._columns: dict[int, Any] = {}

    def _column(self, column: int) -> Any:
        if column not in self._columns:
            self._columns[column] = self.frame.iloc[:, column].array
        return self._columns[column]

    def names(self, columns: Sequence[int]) -> list[Any]:
        return list(self.frame.columns.take(list(columns)).tolist())

    def dtypes(self) -> list[Any]:
        return list(self.frame.dtypes.tolist())

    def nulls(self, column: int, allowance: int) -> int | None:
        values = self._column(column)
        if value_types.is_a(values, "pandas.arrays", "ArrowExtensionArray"):
            return int(values.__arrow_array__().null_count)
        if value_types.is_a(values, "pandas.arrays", "NumpyExtensionArray"):
            if values.dtype.kind in "biu":
                return 0
            allowance //= 20 if values.dtype.kind == "O" else 1
        if self.height <= max(allowance, 1):
            return int(values.isna().sum())
        return None if values[:: self.height // 1000 or 1].isna().any() else -1

    def cells(self, rows: list[int], column: int) -> list[Any]:
        values = self._column(column)
        return [values[row] for row in rows]

    def holds_objects(self, column: int) -> bool:
        return str(self._column(column).dtype) == "object"

    def arrow(self, column: int, runs: list[slice]) -> Any:
        import pyarrow as pa

        values = self._column(column)
        if type(values).__name__ == "NumpyExtensionArray":
            values = values.__array__()
        if self.holds_objects(column):  # With the type given, Arrow refuses other objects rather than walk them.
            return _chunked([pa.array(values[run], pa.large_string(), from_pandas=True) for run in runs])
        # numpy is quicker than Arrow at joining runs, and at copying the strided column of a block.
        if value_types.is_array(values) and (len(runs) > 1 or not values.flags.c_contiguous):
            import numpy as np

            return _chunked([pa.array(np.concatenate([values[run] for run in runs]))])
        return _chunked([pa.array(values[run]) for run in runs])

    def labels(self, rows: list[int]) -> list[list[Any]]:
        index = self.frame.index
        labels = [index[row] if index.nlevels > 1 else (index[row],) for row in rows]
        return [[label[level] for label in labels] for level in range(index.nlevels)]

    def index_shape(self) -> str:
        index = self.frame.index
        if value_types.is_a(index, "pandas", "RangeIndex") and (index.start, index.step, index.name) == (0, 1, None):
            return ""
        dtypes = index.dtypes.tolist() if value_types.is_a(index, "pandas", "MultiIndex") else [index.dtype]
        levels = (f"{'' if n is None else f'{n!r} '}{d}" for n, d in zip(index.names, dtypes, strict=True))
        return "index: " + clip(", ".join(levels), 200)


def _chunked(parts: list[Any]) -> Any:
    import pyarrow as pa

    return pa.chunked_array([chunk for part in parts for chunk in getattr(part, "chunks", [part])], parts[0].type)


def grid_of(value: Any) -> Grid | None:
    if value_types.is_a(value, "pandas", "DataFrame", "Series"):
        return _PandasGrid(value)
    if value_types.is_a(value, "polars", "DataFrame"):
        return Grid(value)
    if value_types.is_a(value, "polars", "Series"):
        return Grid(value.to_frame(), series=True)
    return _ArrowGrid(value) if value_types.is_grid(value) else None


def size(grid: Grid) -> str:
    if grid.series:
        return counted(grid.height, "value")
    return f"{counted(grid.height, 'row')} x {counted(grid.width, 'column')}"


def column_names(grid: Grid) -> tuple[str, ...]:
    return () if grid.series else tuple(map(str, grid.names(range(min(grid.width, _MAX_NAMES)))))


def shape(grid: Grid, room: int = _SHAPE_ROOM) -> str:
    dtypes = grid.dtypes()
    columns, left_out = _fitting(grid, dtypes, room)
    counts = [grid.nulls(column, _SCANNED_CELLS // len(columns)) for column in columns]
    parts = []
    for column, name, nulls in zip(columns, grid.names(columns), counts, strict=True):
        label = "" if grid.series and name in (None, "") else f"{_name(name)} "
        note = " (has nulls)" if nulls is None else f" ({nulls:,} null)" if nulls > 0 else ""
        parts.append(f"{label}{clip(str(dtypes[column]), 80)}{note}")
    if left_out:
        kinds_left = Counter(map(dtypes.__getitem__, left_out)).most_common(4)
        tally = ", ".join(dict.fromkeys(clip(str(dtype), 30) for dtype, _ in kinds_left))
        parts.insert(left_out.start, f"... {len(left_out):,} more ({tally}) ...")
    listing = ("" if grid.series else "columns: ") + ", ".join(parts) if parts else ""
    uncounted = "nulls not counted" if -1 in counts else ""
    return "; ".join(filter(None, (listing, grid.index_shape(), uncounted)))


def _name(name: Any) -> str:
    return value_text.brief(name, 300)


def _fitting(grid: Grid, dtypes: list[Any], room: int) -> tuple[list[int], range]:
    """The columns to name and those left out. If not all fit, a few from each end serve as well as many."""
    first = range(min(grid.width, room // 8))
    costs = [len(_name(name)) + len(str(dtypes[i])) + 3 for i, name in enumerate(grid.names(first))]
    if len(first) == grid.width and sum(costs) <= room:
        return list(first), range(0)
    room, count = min(room, _WIDE_SHAPE_ROOM), 1
    while count < len(costs) and sum(costs[: count + 1]) <= room:
        count += 1
    left_out = range(count, max(grid.width - 3, count))
    return [*range(count), *range(left_out.stop, grid.width)], left_out


def whole(grid: Grid, room: int) -> str | None:
    if 2 * grid.height * max(grid.width, 1) > room or 2 * grid.width > room:
        return None
    lines, complete = _lines(grid, list(range(grid.height)), list(range(grid.width)), room)
    joined = "\n".join(lines)
    return joined if complete and len(joined) <= room else None


def preview(grid: Grid, room: int) -> str:
    """The first and last rows, and as many columns as fit."""
    rows = _ends(grid.height, 3, 2) if grid.width <= 4 else _ends(grid.height, 2, 1)
    for first_columns in (10, 6, 3, 1):
        lines, _ = _lines(grid, rows, _ends(grid.width, first_columns, 2), 40 if grid.width > 3 else 80)
        if sum(map(len, lines)) <= room:
            break
    return "\n".join(lines)


def _ends(length: int, front: int, back: int) -> list[int]:
    """Positions from both ends, with -1 where some are left out."""
    if length <= front + back:
        return list(range(length))
    return [*range(front), -1, *range(length - back, length)]


def _lines(grid: Grid, rows: list[int], columns: list[int], cell_room: int) -> tuple[list[str], bool]:
    """Rows as comma-separated lines, which take far fewer tokens than aligned columns."""
    indexed = bool(grid.index_shape()) or (grid.series and bool(grid.index_names))
    table, complete = _texts(grid, rows, columns, cell_room, indexed=indexed)
    lines = [",".join(map(_quoted, row)) for row in table]
    lines[1:] = ["..." if row < 0 else line for row, line in zip(rows, lines[1:], strict=True)]
    return (lines if any(table[0]) else lines[1:]), complete


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if "," in cell or cell != cell.strip() else cell


def _texts(
    grid: Grid, rows: list[int], columns: list[int], room: int, *, indexed: bool, drawn: bool = False
) -> tuple[list[list[str]], bool]:
    """The header and the rows as text, and whether every cell is whole. `drawn` rounds floats as pandas prints them."""
    real = [row for row in rows if row >= 0]
    strips = [[name, *level] for name, level in zip(grid.index_names, grid.labels(real), strict=True)]
    strips = strips if indexed else []
    for column in columns:
        if column < 0:
            strips.append(["..."] * (len(real) + 1))
        else:
            name = grid.names([column])[0]
            found = grid.cells(real, column)
            strips.append(["" if name is None else name, *(map(_as_printed, found) if drawn else found)])
    cells = [[_cell(strip[row], room) for strip in strips] for row in range(len(real) + 1)]
    table = [[shown for shown, _ in row] for row in cells]
    if -1 in rows:
        table.insert(rows.index(-1) + 1, ["..."] * len(strips))
    return table, all(complete for row in cells for _, complete in row)


def _as_printed(value: Any) -> Any:
    """A float as text, following pandas' options `display.float_format` and `display.precision`."""
    if not (isinstance(value, float) or value_types.is_a(value, "numpy", "floating")) or value != value:
        return value
    pandas = sys.modules.get("pandas")
    if pandas and (chosen := pandas.get_option("display.float_format")):
        return str(chosen(value))
    digits = pandas.get_option("display.precision") if pandas else 6
    if value and not 10**-digits <= abs(value) < 1e16:
        return f"{value:.{digits + 1}g}"
    return re.sub(r"(\.\d+?)0+$", r"\1", f"{value:.{digits}f}")


def _cell(value: Any, room: int) -> tuple[str, bool]:
    if isinstance(value, str):
        shown = clip(value, room)
        return (shown if shown.isprintable() else repr(shown)[1:-1]), len(value) <= room
    if isinstance(value, float) and value != value:
        return "NaN", True
    if isinstance(value, float) and room < _EXACT_ROOM and len(str(value)) > 12:
        return (f"{value:.7g}" if abs(value) < 1e5 or abs(value) > 1e15 else f"{value:.2f}"), False
    if type(value).__module__.startswith(("pandas", "datetime", "decimal")) and not hasattr(value, "__len__"):
        return str(value).removesuffix(" 00:00:00"), True
    complete = value_text.whole(value, room)
    return (value_text.brief(value, room), False) if complete is None else (complete, True)


def tabulate(value: Any) -> dict[str, Any] | None:
    """A frame or series as text cells to draw, with `...` for the rows and columns left out; else `None`."""
    try:
        grid = grid_of(value)
        if grid is None:
            return None
        rows = list(range(grid.height)) if grid.height <= 60 else _ends(grid.height, 5, 5)
        table, _ = _texts(grid, rows, _ends(grid.width, 20, 10), 200, indexed=True, drawn=True)
    except Exception:
        return None
    header, *body = (tuple(map(encodable, row)) for row in table)
    return {
        "columns": header,
        "rows": tuple(body),
        "shape": (grid.height, grid.width),
        "index_columns": len(grid.index_names),
    }


def encodable(shown: str) -> str:
    return shown.encode("utf-8", "backslashreplace").decode()
