"""The arithmetic of totals: the numbers of a column before it has a type, and which of them add up."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stepwell_sandbox.summary.value_types import spread
from stepwell_sandbox.tables import numbers
from stepwell_sandbox.tables.arrow_text import Mask, cast, mask, matching, without
from stepwell_sandbox.tables.text_cells import Column, kind_of

_MAX_COLUMNS = 30
_PROBES = 16
_GROUP_ROWS = 5000
_SEARCH_STEPS = 200
_ROUNDING = 2e-3
"""The largest share by which a total may differ from the sum of rounded parts."""


@dataclass
class Amounts:
    values: Mask
    """Floats, with 0 where a cell holds no number."""
    step: float
    """The worth of the last digit, such as 0.01."""

    def _slack(self, total: Any, count: Any) -> Any:
        share = np.where(abs(total - 100) <= 2, 0.02, _ROUNDING)  # Rounded percentages seldom add up to just 100.
        return np.minimum(share * abs(total), self.step * (np.sqrt(count) + 1)) + 1e-11 * abs(total)

    def equal_to_sum(self, parts: Mask, rows: list[int]) -> list[int]:
        added = self.values[parts].sum()
        return [row for row in rows if added and abs(self.values[row] - added) <= self._slack(added, len(parts))]

    def evidence(self, row: int, parts: Mask, seen: set[tuple[int, ...]], *, lenient: bool) -> float:
        """The bits that this column gives for a row being the total of `parts`; negative if it speaks against.

        `seen` holds the proportions already counted, since 10 + 20 = 30 says nothing new after 1 + 2 = 3.
        `lenient` says that the row looks like a total, so its other figures may be rates or counts of any size.
        """
        total, terms = self.values[row], self.values[parts]
        if not total:
            return 0
        if not self.equal_to_sum(parts, [row]):
            return 0 if lenient else -1.5 if terms.min() <= total <= terms.max() else -8
        terms = terms[terms != 0]
        steps = np.rint(terms[:1000] / self.step).clip(-(2**62), 2**62).astype("int64")
        common = max(int(np.gcd.reduce(steps)), 1)
        proportions = tuple(sorted((steps // common).tolist()))
        doubling = len(terms) > 3 and np.allclose(terms[2:], 2 * terms[1:-1])  # 1, 2, 4, 8 nearly add up to 16.
        if len(terms) < 2 or doubling or proportions in seen:
            return 0
        seen.add(proportions)
        exact = math.log2(1 + abs(total) / max(common * self.step, 4 * abs(terms.sum() - total))) - 0.3
        return exact + (2 * min(len(terms) - 2, 4) if abs(total) > abs(terms).max() else 0)

    def group_sizes(self, rows: Mask, at: int) -> list[int]:
        """The numbers of rows straight above `rows[at]` that add up to it."""
        total, added = self.values[rows[at]], np.cumsum(self.values[rows[max(at - _GROUP_ROWS, 0) : at]][::-1])
        sizes = np.arange(len(added)) + 1
        return list(sizes[abs(added - total) <= self._slack(total, sizes)][:4].tolist()) if total else []

    def groups(self, rows: Mask, marked: Mask) -> dict[int, Mask]:
        """For each marked position that adds up one or more whole groups above it, the positions of their records."""
        values, ends = self.values[rows], np.flatnonzero(marked)
        starts = np.concatenate([[0], ends + 1])
        before = np.concatenate([[0], np.cumsum(np.where(marked, 0, values))])
        found: dict[int, Mask] = {}
        for number, end in enumerate(ends.tolist()):
            # A row straight after a subtotal is a total of a higher level.
            own = starts[number : number + 1] if starts[number] < end else starts[:number][::-1]
            fitting = own[abs(before[end] - before[own] - values[end]) <= self._slack(values[end], end - own)]
            if len(fitting) and not marked[fitting[0] : end].all():
                found[end] = fitting[0] + np.flatnonzero(~marked[fitting[0] : end])
            elif number - len(found) > 2 + len(found) // 4:
                break
        return found

    def division(self, rows: Mask, tail: int) -> Mask:
        """Mark any rows that divide all but the last few into groups, each adding up the group above it."""
        values = self.values[rows]
        before = np.concatenate([[0], np.cumsum(values)])
        previous, starts = {0: 0}, [0]
        while starts and len(previous) < _SEARCH_STEPS:
            start = starts.pop()
            ends = np.arange(start + 1, len(values))
            close = abs(before[ends] - before[start] - values[ends]) <= self._slack(values[ends], ends - start)
            following = [end + 1 for end in ends[close & (values[ends] != 0)][:4].tolist() if end + 1 not in previous]
            previous |= dict.fromkeys(following, start)
            starts += following
        marked, end = np.zeros(len(values), bool), max(previous)
        covers = len(values) - end <= min(tail, end // 3)
        while covers and end:
            marked[end - 1], end = True, previous[end]
        return marked


def amounts_of(columns: list[Column], tail: int, *, everything: bool) -> dict[int, Amounts]:
    """The columns of numbers, by position.

    Without `everything`, a column is read only if a number near one of its ends is far larger than the others.
    """
    found = {}
    for at, column in enumerate(columns):
        height = len(column.text)
        ends = [0, *range(max(height - tail, 0), height)]
        cells = [cell.strip() for cell in column.text.take([*spread(height, _PROBES), *ends]).to_pylist()]
        kinds = list(map(kind_of, cells))
        if kinds.count("number") <= kinds.count("text") + kinds.count("date"):
            continue
        parsed = list(map(numbers.parse, cells))
        mark = _decimal_mark(list(filter(None, parsed)), cells)
        sizes = [abs(float(number.readings.get(mark, 0))) if number else 0 for number in parsed]
        if everything or max(sizes[-len(ends) :]) > 50 * max(sizes[1 : -len(ends) - 1]):
            found[at] = _amounts(column, mark)
        if len(found) == _MAX_COLUMNS:
            break
    return found


def _decimal_mark(parsed: list[numbers.Number], cells: list[str]) -> str:
    marks = [mark for mark in ".," if all(mark in number.readings for number in parsed)]
    if len(marks) == 2:  # 1.234 beside 987 adds up only as thousands; beside its like, it adds up either way.
        return "," if any("." in cell for cell in cells) else "."
    return marks[0] if marks else "."


def _amounts(column: Column, mark: str) -> Amounts:
    text = without(column.text, pc.equal(column.text, ""))
    floats = cast(text, pa.float64()) if mark == "." else None
    if floats is None:
        digits = pc.replace_substring(pc.replace_substring_regex(text, rf"[^\d{mark}]|\pL\.", ""), mark, ".")
        floats = without(digits, pc.invert(matching(digits, r"^(\d+\.?\d*|\.\d+)$"))).cast(pa.float64())
        negative = mask(matching(column.text, r"^\D*[-−–(]\D*\d|\d-\s*$"))
        floats = pc.multiply(floats, pa.array(np.where(negative, -1.0, 1.0)))
    values = np.nan_to_num(floats.to_numpy(zero_copy_only=False), nan=0, posinf=0, neginf=0).clip(-1e30, 1e30)
    some = values[:1000]
    places = next((n for n in range(7) if np.allclose(some.round(n), some, rtol=1e-13, atol=0)), 7)
    return Amounts(values, 10.0**-places)
