"""Figures in text, and whether a text holds one, allowing for rounding, percent, scale words and separators."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

_SCALES = {"k": 3, "thousand": 3, "m": 6, "mn": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}
_SCALES |= {"trillion": 12, "千": 3, "万": 4, "億": 8, "亿": 8}
_FIGURE = re.compile(
    r"(?:(?<![A-Za-z0-9_])|(?<=\bUSD|\bEUR|\bGBP|\bCHF|\bJPY|\bCNY|\bINR))(?<![A-Za-z]-)(?<!\d[.,])"
    r"(?P<digits>\d{1,3}(?:[ '\u00a0\u202f\u2009]\d{3})+(?:[.,]\d+)?(?!\d)|\d+(?:[.,]\d+)*|(?<![\w.])\.\d+)"
    r"(?P<exponent>[eE][-+]?\d{1,3}(?!\d))?"
    r"(?:(?P<percent>[ \u00a0]?(?:%|per ?cent(?!ile)))"
    r"|(?P<scale>m\b| ?[kKMB]\b|[千万億亿]| ?(?i:thousand|million|billion|trillion|mn|bn)\b)"
    r"|(?!\d|[.,]\d|(?:st|nd|rd|th)\b))"
)
_NOT_FIGURES = re.compile(
    r"(?ms)^```(?:python|py|sql)\b.*?^```|`[^`\n]*[(=\[][^`\n]*`|\]\([^)\s]*\)|https?://\S+"  # Code and addresses
    r"|^[ \t#*>]*\d{1,3}[.)](?=\*{0,2}\s+\S)|^\| *\d{1,2} *(?=\|.*\|.*\|)|(?<=\d{4})/\d\d\b(?!/)"  # Numbering
    r"|(?i:\b(?:step|table|figure|chart|top|bottom|no\.) |#)\d{1,2}\b(?![.,]\d| ?%)"
    r"|(?i:\b(?:p|alpha)[- ]?(?:value)? ?[<>≤≥] ?|(?:alpha|α) ?= ?)0?\.(?:05|01|001|10?)\b"  # Conventions of statistics
    r"|(?i:\b(?:9[059]|[15]) ?% (?:ci|confidence|significance|level|interval)\b)"
)
_PLAIN = re.compile(r"\d+(?:\.\d+)?(?:[eE][-+]?\d{1,3})?")
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_NAMED = dict(zip(_WORDS, range(13), strict=True)) | {"twenty": 20, "fifty": 50, "hundred": 100, "dozen": 12}
_MOST_DIGITS = 400
_ROUNDED_AT_MOST = Decimal("0.05")


@dataclass(frozen=True)
class Figure:
    text: str
    """As it was written."""
    ranges: tuple[tuple[Decimal, Decimal], ...]
    """Each value that it may stand for, with how far off that may be. Signs are left out."""

    def is_in(self, text: str) -> bool:
        numbers = _numbers_in(text)
        for value, slack in self.ranges:
            at = bisect_left(numbers, value - slack)
            if at < len(numbers) and numbers[at] <= value + slack:
                return True
        return False


def of_number(number: int | float) -> Figure | None:
    """A number in code, which may have been rounded at its last digit."""
    value = abs(Decimal(repr(number)) if isinstance(number, float) else Decimal(number))
    return Figure(f"{value:.28g}", ((value, _half_unit(value)),)) if value.is_finite() else None


def figures_in(prose: str) -> list[Figure]:
    """The figures that a text states, once each. Names such as Q3 and ordinals are none."""
    found = (_figure(match) for match in _FIGURE.finditer(_NOT_FIGURES.sub(" ", prose)))
    return list({figure.text: figure for figure in found if figure.ranges}.values())


def _figure(match: re.Match[str]) -> Figure:
    ranges = []
    for value in _readings(match["digits"], match["exponent"] or ""):
        digits = value.normalize().as_tuple()
        # "About 1,200" stands for 1,234, but "1,000" not for 650.
        coarse = min(Decimal(5).scaleb(int(digits.exponent) - 1), value * _ROUNDED_AT_MOST)
        slack = max(_half_unit(value), coarse if value >= 100 and value == int(value) and "." not in str(value) else 0)
        if 1900 <= value <= 2100 and match[0].isdigit():
            slack = Decimal(0)  # A year is not rounded.
        shifts = (
            [0, -2] if match["percent"] else [0, _SCALES[match["scale"].strip().lower()]] if match["scale"] else [0]
        )
        ranges += [(value.scaleb(shift), Decimal(slack).scaleb(shift)) for shift in shifts]
    return Figure(match[0], tuple(ranges))


def _readings(digits: str, exponent: str) -> list[Decimal]:
    """With a point or with a comma as the decimal mark, as far as the groups of digits allow."""
    digits, readings = re.sub(r"[^\d.,]", "", digits), []
    for mark, separator in (".,", ",."):
        whole, _, fraction = digits.partition(mark)
        grouped = re.fullmatch(rf"[1-9]\d{{0,2}}(\{separator}\d{{2,3}})*\{separator}\d{{3}}|\d*", whole)
        if grouped and not re.search(r"\D", fraction) and len(digits) <= _MOST_DIGITS:
            readings.append(Decimal(f"{whole.replace(separator, '') or 0}.{fraction}{exponent}"))
    return list(dict.fromkeys(readings))


def _half_unit(value: Decimal) -> Decimal:
    return Decimal(5).scaleb(int(value.as_tuple().exponent) - 1)


@lru_cache(maxsize=256)
def _numbers_in(text: str) -> list[Decimal]:
    """Every number that the text may show, in order of size."""
    numbers = {Decimal(digits) for digits in _PLAIN.findall(text) if len(digits) <= _MOST_DIGITS}
    for match in _FIGURE.finditer(text):
        if not _PLAIN.fullmatch(match[0]):
            numbers.update(value for value, _ in _figure(match).ranges)
    numbers.update(Decimal(_NAMED[word]) for word in re.findall(r"[a-z]+", text.lower()) if word in _NAMED)
    return sorted(numbers)
