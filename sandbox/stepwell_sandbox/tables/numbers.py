"""Numbers as people write them: 1.234,5 and $1,234.50 and (300) and 12% and 1 200 zł.

Whatever stands beside the digits may be a unit. It is one if the other cells of the column share it.
"""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

from stepwell_sandbox.tables.dates import MONTHS

_WRITTEN = re.compile(
    r"(?P<sign>[+-])?(?P<prefix>[^\d\s(+.,'-]{1,4}(?:(?<=[^\W\d_]{2})\.)? ?)?(?P<inner>[-(])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]{0,60}\d)?\.?)(?P<exponent>[eE][+-]?\d{1,3})?(?P<after>[-)])?"
    r"(?P<suffix> ?[^\d\s().,'-][^\d\s(),]{0,11}(?:(?<=m)[23])?)?"
)
_DIGITS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(([,' ])\d{3})(\3\d{3})*|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(([.' ])\d{3})(\3\d{3})*)(,\d+)?"),
}
_NO_CENTS = re.compile(r"(?<=\d)[.,]--?(?!\d)")
"""The dash of a round price such as 12.- is not a minus."""
_SIGNS = {"−": "-", "–": "-", "’": "'", "٫": ".", "٬": ",", "\u200e": "", "\u200f": ""}
_NOT_UNITS = {"am", "pm", "st", "nd", "rd", "th", *MONTHS}
_CURRENCY_CODES = {"USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD"}
_POINT_CURRENCIES = {"$", "US$", "£", "¥", "₹", "₩"}


@dataclass(frozen=True)
class Number:
    readings: dict[str, str]
    """The number as Python writes it, for each decimal mark that it could have been written with."""
    unit: str
    like_code: bool = False
    """Whether it could as well be a code, such as 12A or ISO 9001."""


def parse(cell: str) -> Number | None:
    text = cell if cell.isascii() else "".join(map(_plain, cell[:100]))
    text = _NO_CENTS.sub("", text) if "-" in text else text
    bracketed = text.startswith("(") and text.endswith(")")
    found = _WRITTEN.fullmatch(text[1:-1] if bracketed else text)
    if not found or (found["inner"] == "(") != (found["after"] == ")"):
        return None
    minuses = bracketed + (found["sign"] == "-") + bool(found["inner"]) + (found["after"] == "-")
    digits, prefix, suffix = found["digits"], found["prefix"] or "", found["suffix"] or ""
    if minuses > 1 or re.match(r"0\d", digits) or not (_can_precede(prefix) and _can_follow(suffix.strip())):
        return None
    readings = {
        mark: "-" * minuses + re.sub(rf"[^\d{mark}]", "", digits).replace(mark, ".") + (found["exponent"] or "")
        for mark, pattern in _DIGITS.items()
        if pattern.fullmatch(digits)
    }
    unit = f"{prefix.strip()} {suffix.strip()}".strip()
    if "." in readings and unit and (unit in _POINT_CURRENCIES or unicodedata.east_asian_width(unit[0]) == "W"):
        readings.pop(",", None)
    return Number(readings, unit, _is_like_code(prefix, digits, suffix)) if readings else None


def _is_like_code(prefix: str, digits: str, suffix: str) -> bool:
    """Letters before a number are a currency if it has cents or thousands, or if they are a known code."""
    if prefix.strip(" .").isalpha() and prefix.strip() not in _CURRENCY_CODES:
        return not re.search(r"[.,]\d\d$|[., ']\d{3}", digits)
    return len(suffix) == 1 and "A" <= suffix <= "Z" and digits.isdigit()


def are_quantities(found: Collection[Number]) -> bool:
    """Whether letters beside the numbers are a unit rather than part of a code: some amount has a mark in it."""
    return not all(number.like_code for number in found if number.unit) or not any(number.unit for number in found)


def is_currency_sign(unit: str) -> bool:
    return any(unicodedata.category(character) == "Sc" for character in unit)


def _can_precede(prefix: str) -> bool:
    """A currency sign, or an abbreviation. One letter that touches the digits, as in E11.9, starts a code."""
    return prefix in ("", "%") or is_currency_sign(prefix) or (prefix.strip(" .").isalpha() and len(prefix) > 1)


def _can_follow(suffix: str) -> bool:
    if not suffix:
        return True
    symbol = suffix[0] in "%‰°℃℉" or is_currency_sign(suffix) or unicodedata.name(suffix[0], "").startswith("SQUARE ")
    return symbol or (suffix[0].isalpha() and suffix.lower().rstrip(".") not in _NOT_UNITS)


def _plain(character: str) -> str:
    """The ASCII form of a digit, space or sign. Not all of NFKC will do, which turns 10² into 102."""
    if character.isdecimal():
        return str(int(character))
    if character.isspace() or unicodedata.east_asian_width(character) == "F":
        return unicodedata.normalize("NFKC", character)
    return _SIGNS.get(character, character)
