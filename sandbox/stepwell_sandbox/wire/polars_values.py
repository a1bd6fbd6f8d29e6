"""polars frames and series, by way of Arrow."""

from typing import Any

import polars as pl
import pyarrow as pa

from stepwell_sandbox.wire.rules import Node, Rule, Unsupported


def take_apart(value: Any) -> Node | None:
    if isinstance(value, pl.LazyFrame):
        raise Unsupported("call .collect() first")
    if isinstance(value, pl.Series):
        return Node("polars.series", (value.to_frame(),))
    if not isinstance(value, pl.DataFrame):
        return None
    if pl.Object in value.dtypes:
        raise Unsupported("it has a column of dtype Object; convert it with .to_pandas() first")
    return Node("polars.frame", (value.to_arrow(compat_level=pl.CompatLevel.oldest()),))


def _build_frame(table: Any) -> Any:
    try:
        frame = pl.DataFrame(table)
    except pl.exceptions.PanicException as panic:  # Not an Exception.
        raise ValueError(str(panic)) from None
    # polars renames a column that has no name, as an unnamed series has not.
    return frame.rename(dict(zip(frame.columns, table.column_names, strict=True)))


RULES = {
    "polars.frame": Rule(_build_frame, (pa.Table,)),
    "polars.series": Rule(lambda frame: frame.to_series(), (pl.DataFrame,)),
}
