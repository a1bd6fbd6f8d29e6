"""Telling codes from quantities, where both are written in digits."""

import re
from typing import Any

import pyarrow.compute as pc

from stepwell_sandbox.tables.arrow_text import all_match, first, matching

_SAMPLE_ROWS = 5000
_MONTH, _YEAR = r"(0?[1-9]|1[0-2])", r"(19|20)\d\d"
_QUOTED = r"""^(?:="(.*)"|'(\d.*))$"""


def unquoted(text: Any) -> Any:
    """Without the ="01234" or '01234 that keeps a spreadsheet from reading a number; `None` if no cell has it."""
    if not pc.any(matching(text[:200], r"""^=".*"$""")).as_py() and not all_match(text, r"^'\d+$"):
        return None
    return pc.replace_substring_regex(text, _QUOTED, r"\1\2")


def find_code(text: Any, *, whole: bool) -> str:
    """A cell that a number could not stand for, such as 01234, 008.45, 10.2024 or 3.10 beside 3.9; else empty."""
    suspects = text.filter(pc.and_not(pc.less(text, "1"), pc.starts_with(text, "0.")))  # A sign or a zero comes first.
    code = first(suspects, matching(suspects, r"^0\d+$|^\+\d{9,}$" if whole else r"^0\d"))
    if whole or (code and not pc.any(pc.starts_with(suspects, "-")).as_py()):
        return code
    sample = pc.drop_null(text[:_SAMPLE_ROWS])
    return first(sample, matching(sample, r"^\d+E\d+$")) or _month(sample) or _version(sample)


def _month(sample: Any) -> str:
    """A rate that stays near 1.2024 is no month, so the months must differ."""
    if all_match(sample, rf"^{_YEAR}\.(0[1-9]|1[0-2])$"):
        return str(sample[0].as_py())
    if all_match(sample, rf"^{_MONTH}\.{_YEAR}$") and set(pc.utf8_slice_codeunits(sample, 0, -5).to_pylist()) != {"1"}:
        return str(sample[0].as_py())
    return ""


def _version(sample: Any) -> str:
    """In versions and outlines, the part after the point counts on from 9 to 10 and never starts with a zero."""
    if not all_match(sample, r"^\d{1,3}(\.(0|[1-9]\d?))?$"):
        return ""
    cells = pc.unique(sample).to_pylist()
    early = {cell[:-1] for cell in cells if re.search(r"\.[1-9]$", cell)}
    return next((cell for cell in cells if cell.endswith(".10") and cell[:-2] in early), "")


def find_padded(text: Any, mark: str) -> str:
    """A cell such as 9.20 in a column that also has 8.9. No program writes decimals so, so its zero may matter."""
    sample = text[:_SAMPLE_ROWS]
    padded = first(sample, matching(sample, rf"^\d+[{mark}][1-9]0$"))
    shorter = rf"^\d{{{len(padded) - 3}}}[{mark}]\d$"  # 97.50 beside 350.0 only has as many digits.
    return padded if padded and pc.any(matching(sample, shorter)).as_py() else ""
