"""The columns and first rows of a loaded table, taken from its logged summary so that no worker is needed."""

import csv
import io
from itertools import islice, pairwise
from typing import Any

_ROWS = 3


def table_sample(variable: Any) -> dict[str, Any] | None:
    """`None` unless the summary names each column. Rows are left out unless the preview is CSV of those columns."""
    names, shape = list(variable.columns), variable.shape.partition("\n")[0]
    starts = [0]
    for name in names:
        starts.append(shape.find(f"{name!r} ", starts[-1]))
    if not names or -1 in starts:
        return None
    spans = zip(names, pairwise([*starts[1:], len(shape)]), strict=True)
    columns = [(name, shape[start + len(repr(name)) : end].strip(" ,")) for name, (start, end) in spans]
    header, *rows = list(islice(csv.reader(io.StringIO(variable.preview)), _ROWS + 1)) or [[]]
    return {"columns": columns, "rows": [row for row in rows if header == names and len(row) == len(names)]}
