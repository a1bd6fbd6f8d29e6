"""Small operations on Arrow arrays of text."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Mask = np.ndarray[Any, Any]
_TEXT_TYPE = "str" if int(pd.__version__.partition(".")[0]) >= 3 else object


def strings(text: Any) -> Any:
    """The column for a frame, in the type that pandas itself gives to text."""
    return pd.array(text, dtype="str") if _TEXT_TYPE == "str" else text.to_numpy(zero_copy_only=False)


def mask(found: Any) -> Mask:
    return np.array(found, bool)


def matching(text: Any, pattern: str) -> Any:
    return pc.match_substring_regex(text, pattern)


def every(found: Any) -> bool:
    return bool(pc.all(found).as_py())


def all_match(text: Any, pattern: str) -> bool:
    """Whether every cell matches. A few cells are tried first, since most columns fail at once."""
    return pc.all(matching(text[:50], pattern)).as_py() is not False and every(matching(text, pattern))


def are_integers(text: Any) -> bool:
    return every(pc.ascii_is_decimal(pc.ascii_ltrim(text, "+-")))


def first(text: Any, found: Any) -> str:
    """The first cell for which `found` is true; empty if there is none."""
    at = pc.index(found, True).as_py()
    return "" if at < 0 else str(text[at].as_py())


def without(text: Any, found: Any) -> Any:
    return pc.if_else(found, None, text) if pc.any(found).as_py() else text


def among(text: Any, words: Iterable[str]) -> Any:
    return pc.is_in(text, pa.array(list(words), pa.large_string()))


def mapped(text: Any, spellings: dict[str, str]) -> Any:
    positions = pc.index_in(text, pa.array(list(spellings), pa.large_string()))
    return pa.array(list(spellings.values()), pa.large_string()).take(positions)


def cast(text: Any, kind: Any) -> Any:
    """Cast text, or give `None`. A failing cast is slow, so a few cells are tried first."""
    try:
        text[:50].cast(kind)
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None
