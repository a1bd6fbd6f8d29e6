"""Arrays, series, frames and their scalars as the built-in values that they stand for."""

from collections.abc import Callable
from typing import Any


def each(value: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of nested dicts, lists and tuples, with all else converted."""
    if isinstance(value, dict):
        return {each(key, convert): each(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(each(item, convert) for item in value)
    return convert(value)


def native(value: Any, series_as: str = "usual") -> Any:
    """A frame becomes its rows, with their labels. A series is usually a dict if it has labels, and else a list.

    `series_as` can be `dict` or `rows`, to ask for that form instead.
    """

    def convert(item: Any) -> Any:
        library, name = type(item).__module__.partition(".")[0], type(item).__name__
        if library == "pandas" and name == "DataFrame":
            return native(_with_labels(item).to_dict("records"))
        if library == "pandas" and name == "Series":
            if series_as == "rows":
                return convert(item.to_frame("value" if item.name is None else item.name))
            if item.index.is_unique and (series_as == "dict" or item.index.dtype.kind != "i"):
                return native(item.to_dict())
        if library == "polars" and name in ("DataFrame", "Series"):
            return item.to_dicts() if name == "DataFrame" else item.to_list()
        if library == "numpy" and hasattr(item, "dtype") and item.dtype.kind in "Mm":
            return item.astype(f"{item.dtype.kind}8[us]").tolist()
        return item.tolist() if library in ("numpy", "pandas") and hasattr(item, "tolist") else item

    return each(value, convert)


def _with_labels(frame: Any) -> Any:
    """The frame with flat column names, and with each level of its index that says something as a column."""
    frame = frame.copy(deep=False)
    if frame.columns.nlevels > 1:
        frame.columns = ["_".join(str(part) for part in parts if part != "") for parts in frame.columns]
    for level in reversed(range(frame.index.nlevels)):
        labels = frame.index.get_level_values(level)
        if labels.name is None and labels.dtype.kind in "iu":
            continue  # Mere positions
        name = labels.name if labels.name is not None else "index" if frame.index.nlevels == 1 else f"level_{level}"
        if name in frame.columns and frame[name].to_numpy().tolist() == labels.to_numpy().tolist():
            continue
        while name in frame.columns:
            name = f"{name}_label"
        frame.insert(0, name, labels)
    return frame
