"""Numbers as people write them: 1.234,5 and $1,234.50 and (300) and 12%."""

import re
import unicodedata
from dataclasses import dataclass

from stepwell_sandbox.tables.dates import MONTHS

_CURRENCY = r"(?:US|[RACS])?\$|[€£¥₹₩₽₺₪₫฿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
_WRITTEN = re.compile(
    rf"(?P<sign>[+-])?(?:(?P<prefix>{_CURRENCY}) ?)?(?P<inner>[-(])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]{0,60}\d)?\.?)(?P<exponent>[eE][+-]?\d{1,3})?(?P<after>[-)])?"
    rf"(?: ?(?P<symbol>{_CURRENCY}|%|°[CF]?|[kmcμ]?g|[kmcμ]m|kWh|ml|ms)| (?P<word>[^\W\d_][\w/]{{0,9}}))?",
    re.ASCII,
)
_DIGITS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(([,' ])\d{3})(\3\d{3})*|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(([.' ])\d{3})(\3\d{3})*)(,\d+)?"),
}
_SIGNS = str.maketrans("−–’", "--'")
_NOT_UNITS = {"am", "pm", *MONTHS}


@dataclass(frozen=True)
class Number:
    readings: dict[str, str]
    """The number as Python writes it, for each decimal mark that it could have been written with."""
    unit: str


def parse(cell: str) -> Number | None:
    text = cell if cell.isascii() else _normal(cell)
    bracketed = text.startswith("(") and text.endswith(")")
    found = _WRITTEN.fullmatch(text[1:-1] if bracketed else text)
    if not found or (found["inner"] == "(") != (found["after"] == ")"):
        return None
    minuses = bracketed + (found["sign"] == "-") + bool(found["inner"]) + (found["after"] == "-")
    digits, word = found["digits"], found["word"] or ""
    if minuses > 1 or word.lower() in _NOT_UNITS or re.match(r"0\d", digits):
        return None
    readings = {
        mark: "-" * minuses + re.sub(rf"[^\d{mark}]", "", digits).replace(mark, ".") + (found["exponent"] or "")
        for mark, pattern in _DIGITS.items()
        if pattern.fullmatch(digits)
    }
    if found["prefix"] in ("$", "£", "US$") and "." in readings:
        readings.pop(",", None)
    unit = " ".join(filter(None, (found["prefix"], found["symbol"], word)))
    return Number(readings, unit) if readings else None


def _normal(cell: str) -> str:
    """Full-width digits and no-break spaces become plain ones, but 10² must not become 102."""
    if any(character.isdigit() and not character.isdecimal() for character in cell):
        return ""
    return unicodedata.normalize("NFKC", cell).translate(_SIGNS)
