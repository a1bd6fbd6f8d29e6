"""Recognises what differs in every run inside the objects of libraries: clock readings, durations and random ids."""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import Any

_STARTED = time.time()
_MARGIN = timedelta(seconds=2)
_DURATION = re.compile(r"(?:^|_)(?:time|times|seconds|elapsed|duration|timings?)_?$|^time_")
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<=[_-])[0-9a-f]{16}\b|\b0x[0-9a-f]{12}\b")
_TEXT_FORMATS = ("%H:%M:%S", "%a, %d %b %Y", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ")


def without_durations(fields: dict[Any, Any]) -> dict[Any, Any]:
    """Leave out the measurements among an object's fields, such as `refit_time_`."""
    return {name: value for name, value in fields.items() if not _is_duration(name, value)}


def _is_duration(name: object, value: object) -> bool:
    is_measured = isinstance(value, float) or getattr(getattr(value, "dtype", None), "kind", "") == "f"
    return is_measured and isinstance(name, str) and bool(_DURATION.search(name))


def is_incidental(recorded: object, new: object) -> bool:
    """Whether two values in a library's object differ only as they would in any two runs."""
    if type(recorded) is str and type(new) is str and len(new) < 200 and _RANDOM_ID.search(new):
        return _RANDOM_ID.sub("", recorded) == _RANDOM_ID.sub("", new)
    return _is_clock_reading(recorded, new)


def _is_clock_reading(recorded: object, new: object) -> bool:
    """Whether both are moments, and the `new` one was read from the clock during this process."""
    if isinstance(recorded, datetime) and isinstance(new, datetime):
        return any(start <= new.replace(tzinfo=None) <= end for start, end in _spans())
    if type(recorded) is float and type(new) is float:
        return _STARTED <= new <= time.time()
    if type(recorded) is not str or type(new) is not str or recorded == new or not 8 <= len(new) <= 30:
        return False
    for pattern in _TEXT_FORMATS:
        try:
            datetime.strptime(recorded.strip(), pattern)
            moment = datetime.strptime(new.strip(), pattern)
        except ValueError:
            continue
        # The span is cut to the same precision as the text.
        spans = ([datetime.strptime(end.strftime(pattern), pattern) for end in span] for span in _spans())
        return any(start <= moment <= end or start > end for start, end in spans)
    return False


def _spans() -> list[tuple[datetime, datetime]]:
    """The life of this process so far, in local time and in UTC."""
    ends = (
        [datetime.fromtimestamp(at, zone).replace(tzinfo=None) for at in (_STARTED, time.time())]
        for zone in (None, UTC)
    )
    return [(start - _MARGIN, end + _MARGIN) for start, end in ends]
