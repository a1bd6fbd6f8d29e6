"""Which answers of several attempts agree, and which of them wins."""

import dataclasses
import math
from collections.abc import Awaitable, Callable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

from pydantic import BaseModel

from stepwell.agent.results import Result
from stepwell.cells.native_values import native

UNTRACED_WEIGHT = 0.4
"""Two answers that nothing computed count for less than one that was computed."""
_RELATIVE_TOLERANCE = 1e-6
_ABSOLUTE_TOLERANCE = 1e-12
_PROSE_WORDS = 4
Judge = Callable[[str, str], Awaitable[bool]]
"""Says whether two texts give the same answer."""


def same_value(first: Any, second: Any) -> bool:
    """Whether two answers are equal at every depth, with floats equal to within a millionth."""
    a, b = _plain(first), _plain(second)
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(same_value(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same_value, a, b))
    if isinstance(a, bool) != isinstance(b, bool):
        return False
    if isinstance(a, Real | Decimal) and isinstance(b, Real | Decimal):
        return _same_number(a, b)
    if isinstance(a, str) and isinstance(b, str):
        return a.split() == b.split()
    return a is b or (a == b) is True


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return dict(iter(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda item: (isinstance(item, Real), item if isinstance(item, Real) else repr(item)))
    return value if isinstance(value, dict | list | tuple) else native(value)


def _same_number(a: Any, b: Any) -> bool:
    if a == b or (a != a and b != b):
        return True
    try:
        if float(a).is_integer() and float(b).is_integer():
            return False  # Two counts differ, however large they are.
        return math.isclose(a, b, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
    except OverflowError:
        return False


def _is_prose(result: Result) -> bool:
    return isinstance(result.value, str) and len(result.value.split()) >= _PROSE_WORDS


class Ballot:
    """The answers so far, in groups that agree. An attempt is known by its number."""

    def __init__(self, judge: Judge, *, has_cells: bool) -> None:
        self._judge = judge
        self._has_cells = has_cells
        self._groups: list[dict[int, Result]] = []

    async def add(self, number: int, result: Result) -> None:
        if result.status != "finished":
            return
        firsts = [(group, next(iter(group.values()))) for group in self._groups]
        group = next((group for group, first in firsts if same_value(first.value, result.value)), None)
        for other, first in firsts:
            if not group and (_is_prose(first) or _is_prose(result)) and await self._judge(first.text, result.text):
                group = other
        if group:
            group[number] = result
        else:
            self._groups.append({number: result})

    def weight(self, result: Result) -> float:
        is_traced = result.computed and not result.stale
        return 1 if is_traced or not self._has_cells else UNTRACED_WEIGHT

    @property
    def leaders(self) -> dict[int, Result]:
        """The group with most weight. In a tie, it is the one with the earliest attempt."""
        return max(self._groups, key=lambda group: (self._total(group), -min(group)), default={})

    @property
    def margin(self) -> float:
        """How far the leading group is ahead of the next."""
        first, second, *_ = sorted([0, 0, *map(self._total, self._groups)], reverse=True)
        return round(first - second, 6)

    def _total(self, group: Mapping[int, Result]) -> float:
        return round(sum(map(self.weight, group.values())), 6)
