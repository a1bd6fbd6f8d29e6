"""The summary of a variable."""

import inspect
from functools import partial
from types import ModuleType
from typing import Any

from stepwell_sandbox.summary import grids, shapes, value_text, value_types
from stepwell_sandbox.summary.value_types import clip, counted, type_name

WHOLE_CHARACTERS = 1024
_PREVIEW_ROOM = 400
_GRID_PREVIEW_ROOM = 700
_SHAPE_ROOM = 900
_UNPROFILED_ROWS = 5
_UNPROFILED_WHOLE_ROWS = 30
"""Up to so many rows, a frame that is shown whole needs no description of its columns."""


def summarize(value: Any) -> dict[str, Any]:
    """The fields of a variable's summary. A class may supply them through `__stepwell_summary__`."""
    summary: dict[str, Any] = {
        "type": type_name(value),
        "size": "",
        "shape": "",
        "preview": "",
        "profile": "",
        "whole": False,
        "columns": (),
    }
    try:
        _fill(summary, value)
    except (Exception, SystemExit) as error:  # A value's own methods can do anything; what we have stands.
        summary["preview"] = f"<showing it raised {type(error).__name__}>"
    summary["columns"] = tuple(map(grids.encodable, summary["columns"]))
    return {key: grids.encodable(item) if isinstance(item, str) else item for key, item in summary.items()}


def _fill(summary: dict[str, Any], value: Any) -> None:
    kind = type(value)
    if hasattr(kind, "__stepwell_summary__"):
        own = value.__stepwell_summary__()
        summary |= {key: clip(str(own[key]), 4000) for key in ("size", "shape", "preview") if key in own}
    elif issubclass(kind, ModuleType):
        summary |= {"type": "module", "shape": value.__name__}
    elif issubclass(kind, type | partial) or inspect.isroutine(value):
        summary |= {"type": "class" if issubclass(kind, type) else "function", "shape": _signature(value)}
    elif grid := grids.grid_of(value):
        summary |= {"size": grids.size(grid), "columns": grids.column_names(grid), "shape": grids.shape(grid)}
        whole = grids.whole(grid, WHOLE_CHARACTERS)
        summary |= {"preview": whole or grids.preview(grid, _GRID_PREVIEW_ROOM), "whole": whole is not None}
        if grid.height > (_UNPROFILED_WHOLE_ROWS if whole else _UNPROFILED_ROWS):
            from stepwell_sandbox.summary.profiles import profile

            summary["profile"] = profile(grid)
    else:
        summary |= {"size": _size(value), "shape": _shape(value)}
        # The quotes of a text are not among its characters.
        whole = value_text.whole(value, WHOLE_CHARACTERS + (2 if kind is str else 0))
        summary |= {"preview": whole or value_text.brief(value, _PREVIEW_ROOM), "whole": whole is not None}


def _size(value: Any) -> str:
    kind = type(value)
    if issubclass(kind, str):
        return counted(len(value), "character") if len(value) > 80 else ""
    if issubclass(kind, bytes | bytearray):
        return counted(len(value), "byte")
    if value_types.is_array(value) or value_types.is_a(value, "torch", "Tensor"):
        return f"shape {tuple(value.shape)}"
    if issubclass(kind, (*value_types.MAPPINGS, *value_types.COLLECTIONS)) or value_types.is_a(
        value, "pandas", "Index"
    ):
        return counted(len(value), "key" if issubclass(kind, value_types.MAPPINGS) else "item")
    return ""


def _shape(value: Any) -> str:
    if value_types.is_array(value) or value_types.is_a(value, "pandas", "Index"):
        return clip(f"dtype {value.dtype}", _SHAPE_ROOM)
    if value_types.is_a(value, "duckdb", "DuckDBPyRelation"):
        columns = (f"{name!r} {dtype}" for name, dtype in zip(value.columns, value.types, strict=True))
        return "columns: " + value_types.listed(columns, len(value.columns), _SHAPE_ROOM)
    return shapes.shape(value, _SHAPE_ROOM)


class _Elided:
    def __repr__(self) -> str:
        return "..."


def _signature(function: Any) -> str:
    """A function's signature. Defaults other than `None` and booleans are hidden, since they may be data."""
    name = getattr(function.func if isinstance(function, partial) else function, "__name__", "")
    try:
        signature = inspect.signature(function)
    except (ValueError, TypeError):
        return f"{name}(...)"
    parameters = [
        p if p.default is p.empty or p.default is None or type(p.default) is bool else p.replace(default=_Elided())
        for p in signature.parameters.values()
    ]
    signature = signature.replace(parameters=parameters)
    if isinstance(function, type):
        signature = signature.replace(return_annotation=signature.empty)
    shown = value_text.without_addresses(str(signature)).replace("__main__.", "")
    return clip(f"{'async ' * inspect.iscoroutinefunction(function)}{name}{shown}", 300)
