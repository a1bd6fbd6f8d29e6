"""What each column of a table holds, over all of its rows."""

from typing import Any

import numpy as np
import pandas as pd

from stepwell_sandbox.browse.flat_table import FlatTable, plain

COMMON_VALUES = 5
_BINS = 20


def summarize(table: FlatTable) -> list[dict[str, Any]]:
    return [_summary(name, kind, table.column(name)) for name, kind in table.kinds().items()]


def _summary(name: str, kind: str, column: Any) -> dict[str, Any]:
    present = column.dropna()
    summary = {"name": name, "kind": kind, "type": str(column.dtype), "missing": len(column) - len(present)}
    if kind in ("number", "date") and len(present):
        try:
            return summary | _spread(present, kind)
        except (TypeError, ValueError):  # Later rows hold other things than the first ones.
            summary["kind"] = "text"
    counts = (present.astype("str") if present.dtype == object else present).value_counts()
    counts = counts[counts > 0]
    common = [(plain(value), int(count)) for value, count in counts.head(COMMON_VALUES).items()]
    return summary | {"distinct": len(counts), "common": common}


def _spread(present: Any, kind: str) -> dict[str, Any]:
    if isinstance(present.dtype, pd.CategoricalDtype):
        present = present.astype(object)
    spread = {"distinct": int(present.nunique()), "least": plain(present.min()), "most": plain(present.max())}
    if kind == "date":
        numbers = pd.to_datetime(present, utc=True).astype("int64").to_numpy(float)
    else:
        numbers = present.to_numpy(float)
        spread["mean"] = float(numbers.mean())
    finite = numbers[np.isfinite(numbers)]
    varies = len(finite) and finite.min() < finite.max()
    return spread | {"histogram": np.histogram(finite - finite.min(), _BINS)[0].tolist() if varies else []}
