"""Noticing a conversion that turned values into missing ones."""

from collections.abc import Callable
from typing import Any

from stepwell_sandbox.data_warnings.watching import Finding, WatchedCall
from stepwell_sandbox.summary import value_text
from stepwell_sandbox.summary.value_types import counted

_INSPECTED = (".isna(", ".isnull(")


def check_conversion(call: WatchedCall) -> Callable[[], Finding] | None:
    """Check `to_numeric`, `to_datetime`, `to_timedelta` or `cut`."""
    given = call.argument(0, "arg", call.keywords.get("x"))
    if type(given) is str and call.result == call.result:  # The quick way out for a call on each cell of a column.
        return None
    converted = call.result[0] if isinstance(call.result, tuple) else call.result
    return _check(call, given, converted, _INSPECTED)


def check_mapping(call: WatchedCall) -> Callable[[], Finding] | None:
    """Check `Series.map` with a dict or a Series. A key that is mapped to a missing value is no fault."""
    mapping = call.argument(1, "mapper")
    if callable(mapping):
        return None
    return _check(call, call.arguments[0], call.result, (*_INSPECTED, ".fillna(", ".combine_first("), mapping)


def _check(
    call: WatchedCall, given: Any, converted: Any, handled: tuple[str, ...], mapping: Any = None
) -> Callable[[], Finding] | None:
    """`handled` names the methods that, called on the result, show that the cell expects missing values."""
    import numpy as np
    import pandas as pd

    missing = np.atleast_1d(pd.isna(converted))
    if not missing.any() or getattr(given, "ndim", 1) > 1 or call.site.source[2].startswith(handled):
        return None
    values = pd.Series(given if pd.api.types.is_list_like(given) else [given], copy=False)
    suspects = values.array[missing & values.notna().to_numpy()]
    lost = pd.Series(suspects, copy=False).value_counts()
    lost = lost[(lost > 0) & (lost.index.astype(str).str.strip() != "")]
    if mapping is not None:
        lost = lost[~lost.index.isin(list(mapping.keys()))]
    if lost.empty:
        return None

    def describe() -> Finding:
        examples = ", ".join(f"{value_text.brief(value, 40)} ({count:,})" for value, count in lost.iloc[:4].items())
        share = f"{int(lost.sum()):,} of {counted(int(values.count()), 'value')}" if len(values) > 1 else "a value"
        return Finding(f"made {share} missing", f"{'Among them' if len(lost) > 4 else 'Lost'}: {examples}.")

    return describe
