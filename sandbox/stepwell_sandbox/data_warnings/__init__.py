"""Warnings about steps that lose or distort data without raising: filters, joins, conversions and assignments.

A few functions of pandas and polars are wrapped, so a step is seen wherever in a cell it happens.
Importing this package loads no library.
"""

import sys
from typing import Any

from stepwell_sandbox.data_warnings.watching import Finding, take, watch, watch_warning

__all__ = ["take", "watch_pandas", "watch_polars"]
_ON_A_COPY = Finding(
    "changed only a copy, so the frame is as it was. "
    "Assign to the frame itself, without inplace: df[column] = ..., or df.loc[rows, column] = value"
)


def watch_pandas(pandas: Any) -> None:
    """Wrap the private methods that only filters and joins reach, so that other calls cost nothing."""
    from stepwell_sandbox.data_warnings import conversions, filters, joins

    selecting = {"__getitem__", "query", "dropna"}
    watch(pandas.DataFrame, "_getitem_bool_array", filters.check_filter, selecting)
    watch(pandas.Series, "_get_rows_with_mask", filters.check_filter, selecting)
    watch(getattr(pandas.core.indexing, "_LocationIndexer", None), "_getbool_axis", filters.check_indexer, selecting)
    merging = getattr(pandas.core.reshape.merge, "_MergeOperation", None)
    watch(merging, "_get_join_info", joins.check_pandas_join, {"merge", "join"})
    watch(pandas.Series, "_map_values", conversions.check_mapping, {"map"})
    watch_warning(pandas.errors.ChainedAssignmentError, _ON_A_COPY)
    for name in ("to_numeric", "to_datetime", "to_timedelta", "cut"):
        home = sys.modules[getattr(pandas, name).__globals__["__name__"]]
        watch(pandas, name, conversions.check_conversion, {"apply", "map", "applymap", "transform", "pipe"})
        setattr(home, name, getattr(pandas, name))  # Pickle looks a function up by name, and wants the same object.


def watch_polars(polars: Any) -> None:
    from stepwell_sandbox.data_warnings import filters, joins

    watch(polars.DataFrame, "filter", filters.check_filter, set())
    watch(polars.DataFrame, "join", joins.check_polars_join, set())
