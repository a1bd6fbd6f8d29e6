"""Dates as people write them, turned into ISO 8601."""

import re
from dataclasses import dataclass
from datetime import date

_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:length]: n for n, name in enumerate(_NAMES.split(), 1) for length in (3, 9)} | {"sept": 9}

ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_CLOCK = (
    r"(?:(?:T|,? +(?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?P<second>:\d\d(?:\.\d{1,9})?)?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d:?\d\d)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>\d{4}|\d\d)"
_FORMS = [
    re.compile(_WEEKDAY + form + _CLOCK, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?|[a-z]{3})(?P=mark)(?P<day>\d\d?)",
        r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
        rf"(?P<first>\d\d?)/(?P<next>\d\d?)/{_YEAR}",
        r"(?P<first>\d\d?)(?P<mark>[-.])(?P<next>\d\d?)(?P=mark)(?P<year>\d{4})",
        r"(?P<first>\d\d)(?P<mark>[-.])(?P<next>\d\d)(?P=mark)(?P<year>\d\d)",  # Not 1.2.10, a version.
        rf"{_DAY}\.?[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
        rf"{_MONTH}[- ]+{_DAY}(?:, *|[- ]+){_YEAR}",
    )
]


@dataclass(frozen=True)
class Date:
    readings: dict[bool, str]
    """The ISO text, by whether the day comes first. Both are there if the order does not matter."""
    short_year: bool


def parse(cell: str) -> Date | None:
    cell = cell.replace("\xa0", " ").replace("\u202f", " ")
    found = next(filter(None, (form.fullmatch(cell) for form in _FORMS)), None) if len(cell) < 60 else None
    if not found or (clock := _clock(found)) is None:
        return None
    parts = found.groupdict()
    year = int(parts["year"])
    if short_year := len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["next"])
        orders = {True: (second, first), False: (first, second)}
    else:
        month = int(parts["month"]) if parts["month"].isdigit() else MONTHS.get(parts["month"].lower(), 0)
        orders = dict.fromkeys((True, False), (month, int(parts["day"])))
    readings = {order: day + clock for order, rest in orders.items() if (day := _day(year, *rest))}
    return Date(readings, short_year) if readings else None


def _day(year: int, month: int, day: int) -> str | None:
    try:
        return date(year, month, day).isoformat()
    except ValueError:
        return None


def _clock(found: re.Match[str]) -> str | None:
    if not found["hour"]:
        return ""
    hour = int(found["hour"])
    if half := found["half"]:
        if hour > 12:
            return None
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    zone = found["zone"] or ""
    return f"T{hour:02}:{found['minute']}{found['second'] or ''}{'Z' if zone.isalpha() else zone}"
