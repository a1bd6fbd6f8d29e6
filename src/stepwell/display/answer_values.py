"""An answer's value as something to read: a table where it has rows, and short figures."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stepwell.display.json_values import has_labels, jsonable
from stepwell.schema.state import Table
from stepwell_sandbox.summary import tabulate

if TYPE_CHECKING:
    from stepwell import Result

_ROWS = 600
_WHOLE_ROWS = 60
"""The most rows that `tabulate` shows without leaving any out."""


def short_text(value: Any) -> str:
    """The text of a value, with a float cut to six decimals, or to six digits if it is below 1."""
    if isinstance(value, float):
        return repr(round(float(value), 6) if abs(value) >= 1 else float(f"{value:.6g}"))
    if isinstance(value, list):
        return ", ".join(f"[{short_text(item)}]" if isinstance(item, list) else short_text(item) for item in value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {short_text(item)}" for key, item in value.items()) + "}"
    return str(value)


def frame_table(value: Any) -> Table | None:
    """A frame or series as a table, with up to 600 rows. Row numbers that are no labels are left out."""
    if not (fields := tabulate(value)):
        return None
    if hasattr(value, "iloc") and _WHOLE_ROWS < len(value) <= _ROWS:
        pages = (tabulate(value.iloc[at : at + _WHOLE_ROWS]) for at in range(0, len(value), _WHOLE_ROWS))
        fields["rows"] = tuple(row for page in pages if page for row in page["rows"])
    if (
        hasattr(value, "iloc")
        and not has_labels(value)
        and list(value.index[:_ROWS]) == [*range(min(len(value), _ROWS))]
    ):
        fields |= {
            "columns": fields["columns"][1:],
            "rows": tuple(row[1:] for row in fields["rows"]),
            "index_columns": 0,
        }
    return Table.model_validate(fields)


def submitted_table(result: "Result") -> Table | None:
    """A frame that a turn submitted, as a table. It follows the session's `display.float_format`, if one is set."""
    table, formatted = frame_table(result.value), result.cells[-1].submitted if result.cells else None
    if table and formatted and (formatted.shape, len(formatted.rows)) == (table.shape, len(table.rows)):
        rows = tuple(row[-len(table.columns) :] for row in formatted.rows)
        return table.model_copy(update={"rows": rows})
    return table


def value_table(value: Any) -> Table | None:
    """A frame, a mapping or a list of mappings as a table."""
    if table := frame_table(value):
        return table
    if isinstance(value, Mapping) and 0 < len(value) <= _ROWS:
        pairs = tuple((key, short_text(item)) for key, item in jsonable(value).items())
        if all(len(text) <= 300 for _, text in pairs):
            return Table(columns=("", ""), rows=pairs, shape=(len(pairs), 1), index_columns=1)
    if isinstance(value, list | tuple) and value and all(isinstance(row, Mapping) for row in value):
        records = jsonable(value[:_ROWS])
        columns = tuple(dict.fromkeys(key for row in records for key in row))
        rows = tuple(tuple(short_text(row.get(key, "")) for key in columns) for row in records)
        return Table(columns=columns, rows=rows, shape=(len(value), len(columns))) if len(columns) <= 30 else None
    return None
