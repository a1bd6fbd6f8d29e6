"""Dates as people write them, turned into ISO 8601."""

import re
from dataclasses import dataclass
from datetime import date

_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:length]: n for n, name in enumerate(_NAMES.split(), 1) for length in (3, 9)} | {"sept": 9}

ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
YEAR_FIRST = "year"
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
    readings: dict[bool | str, str]
    """The ISO text for each order that gives a date: True for day first, False for month first, or `YEAR_FIRST`."""
    short_year: bool


def parse(cell: str) -> Date | None:
    cell = cell.replace("\xa0", " ").replace("\u202f", " ")
    found = next(filter(None, (form.fullmatch(cell) for form in _FORMS)), None) if len(cell) < 60 else None
    if not found or (clock := _clock(found)) is None:
        return None
    parts = found.groupdict()
    year, short_year = _year(parts["year"]), len(parts["year"]) == 2
    candidates: dict[bool | str, tuple[int, int, int]]
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["next"])
        candidates = {True: (year, second, first), False: (year, first, second)}
        if len(parts["first"]) == len(parts["year"]):
            candidates[YEAR_FIRST] = (_year(parts["first"]), second, int(parts["year"]))
    else:
        month = int(parts["month"]) if parts["month"].isdigit() else MONTHS.get(parts["month"].lower(), 0)
        candidates = dict.fromkeys((True, False, YEAR_FIRST), (year, month, int(parts["day"])))
    readings = {order: day + clock for order, fields in candidates.items() if (day := _day(*fields))}
    return Date(readings, short_year) if readings else None


def orders(cells: dict[str, Date]) -> set[bool | str]:
    """The orders in which all of a column's dates can be read.

    A short year is taken to come last if that field varies less than the first, as years vary less than days.
    """
    possible = {order for order in (True, False, YEAR_FIRST) if all(order in day.readings for day in cells.values())}
    if YEAR_FIRST not in possible or len(possible) == 1:
        return possible
    fields = [re.findall(r"\d+", cell) for cell, day in cells.items() if len(set(day.readings.values())) > 1]
    firsts, lasts = ({numbers[at] for numbers in fields} for at in (0, 2))
    if lasts and lasts <= {"30", "31"} and len(firsts) > 1:  # They may be the ends of months.
        return possible
    dotted = all(re.match(r"\d\d\.", cell) for cell in cells)  # Where dates have points, the year is rarely first.
    return possible - {YEAR_FIRST} if len(lasts) < len(firsts) + dotted or not fields else possible


def _year(written: str) -> int:
    year = int(written)
    return year if len(written) > 2 else year + (1900 if year >= 69 else 2000)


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
