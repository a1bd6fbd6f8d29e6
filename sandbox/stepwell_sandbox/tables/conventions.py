"""Settling what a column alone leaves open: the decimal mark, and the order of day, month and year."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepwell_sandbox.tables.arrow_text import strings
from stepwell_sandbox.tables.dates import YEAR_FIRST
from stepwell_sandbox.tables.reading import Reading


@dataclass
class Ambiguous:
    """A column whose values may depend on a convention."""

    option: str
    """The option of `load_table` that names the convention."""
    conventions: set[Any]
    """The conventions under which every cell can be read."""
    example: str
    """A cell that the conventions read differently; empty if there is none."""
    read: Callable[[Any], Any]
    text: Any = None
    usual: Any = None
    """The default convention. It does not apply if the other columns show only the other one."""
    is_evidence: bool = True
    """Whether this column can show which convention the others follow."""


def settle(columns: dict[str, Any], reading: Reading) -> dict[str, Any]:
    """Give each ambiguous column its values, by the user's option or by the other columns, or else leave it text."""
    open_columns = {name: column for name, column in columns.items() if isinstance(column, Ambiguous)}
    witnesses = [column for column in open_columns.values() if len(column.conventions) == 1 and column.is_evidence]
    evidence: dict[str, set[Any]] = {"decimal": set(), "dayfirst": set()}
    for witness in witnesses:
        evidence[witness.option] |= witness.conventions
    return columns | {
        name: _values(name, found, evidence[found.option], reading) for name, found in open_columns.items()
    }


def _values(name: str, column: Ambiguous, evidence: set[Any], reading: Reading) -> Any:
    given = getattr(reading.options, column.option)
    left = column.conventions if given is None else column.conventions & {given}
    if len(left) > 1 and column.example:
        if column.usual is None:
            left = left & (evidence | {YEAR_FIRST}) if left & evidence else left
        elif column.usual in evidence or not evidence:
            left = {column.usual}
    if len(left) == 1 or (left and not column.example):
        return column.read(min(left, key=lambda convention: (convention not in (".", True), str(convention))))
    if not left:
        cause = f"{column.option}={given!r} does not fit"
    elif column.option == "decimal":
        cause = 'the mark may set off decimals or thousands; pass decimal="." or decimal="," to load_table'
    elif YEAR_FIRST in left:
        cause = (
            "the year may come first or last; pass dayfirst=True or dayfirst=False to load_table if it is last,"
            " or else use pd.to_datetime(column, yearfirst=True)"
        )
    else:
        cause = "the day or the month may come first; pass dayfirst=True or dayfirst=False to load_table"
    reading.about(name, f"kept @ as text: {cause}", column.example)
    return strings(column.text)
