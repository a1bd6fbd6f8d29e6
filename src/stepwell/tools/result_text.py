"""A tool's result as a model sees it."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from stepwell.messages import Image


def as_text(value: Any) -> tuple[str, tuple[Image, ...]]:
    """Text as it is, a table as CSV, all else as JSON. Nothing is cut, and images travel beside the text."""
    images: list[Image] = []
    try:
        plain = value.to_csv(index=_has_labels(value)) if _is_table(value) else _plain(value, images)
        text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    except RecursionError:
        text, images = repr(value), []
    # A lone surrogate, as in an undecodable file name, could be neither logged nor sent.
    return text.encode(errors="backslashreplace").decode(), tuple(images)


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _is_table(value: Any) -> bool:
    return _library(value) == "pandas" and hasattr(value, "to_csv")


def _has_labels(table: Any) -> bool:
    return type(table.index).__name__ != "RangeIndex" or table.index.name is not None


def _plain(value: Any, images: list[Image]) -> Any:
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Image):
        images.append(value)
        return f"[image {len(images)}]"
    if isinstance(value, BaseModel):
        # Without `iter`, a model with a field called `keys` would pass for a mapping.
        return _plain(dict(iter(value)) if _holds_image(value) else value.model_dump(), images)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name), images) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(_plain(key, images)): _plain(item, images) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted((_plain(item, images) for item in value), key=str)
    if isinstance(value, list | tuple):
        return [_plain(item, images) for item in value]
    return _from_library(value, images)


def _holds_image(value: Any) -> bool:
    """Whether `value` contains an image, which `model_dump` would turn into a dict of its bytes."""
    if isinstance(value, Image):
        return True
    if isinstance(value, BaseModel):
        return any(_holds_image(item) for _, item in value)
    if isinstance(value, Mapping):
        return any(map(_holds_image, value.values()))
    return isinstance(value, list | tuple) and any(map(_holds_image, value))


def _from_library(value: Any, images: list[Image]) -> Any:
    if _is_table(value):
        if value.ndim == 1 and not _has_labels(value):
            return _plain(value.tolist(), images)
        frame = value.reset_index(allow_duplicates=True) if _has_labels(value) else value
        return _plain({"columns": list(frame.columns), "rows": frame.to_numpy(dtype=object)}, images)
    if _library(value) == "numpy" and getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):
        value = value.astype(str)  # `tolist` would give nanoseconds as bare integers.
    if _library(value) in ("numpy", "pandas", "polars", "pyarrow"):
        for method in ("tolist", "to_dicts", "to_list", "to_pylist"):
            if hasattr(value, method):
                return _plain(getattr(value, method)(), images)
    try:
        return to_jsonable_python(value, fallback=str)
    except (ValueError, TypeError):
        return repr(value)
