"""Deciding what a cell that spans several rows means for each of them."""

from collections.abc import Sequence

from stepwell_sandbox.tables.text_cells import kind_of

_YEARS = {str(year) for year in range(1900, 2101)}


def is_label(cell: str, before: Sequence[str]) -> bool:
    """Whether a cell names its rows, and so belongs in each. A repeated amount would count twice in a sum.

    A number is a label if it leads its row, or is a year or a code. `before` holds the cells to its left.
    """
    if kind_of(cell) != "number" or not any(map(str.strip, before)):
        return True
    return cell in _YEARS or (cell.isdigit() and cell[0] == "0" != cell)
