"""Finding rows of totals by adding up.

Any row can equal the sum of others by chance, so each candidate gets a score: roughly, how many bits of chance
it would take. A high score leaves the row out, and a middling one only names it.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stepwell_sandbox.summary.value_types import counted, listed
from stepwell_sandbox.tables.amounts import Amounts, amounts_of
from stepwell_sandbox.tables.arrow_text import Mask, among, mask, matching
from stepwell_sandbox.tables.reading import Reading, row_text, shown
from stepwell_sandbox.tables.text_cells import Column, kind_of

_LEAVE_OUT, _NAME = 5.5, 3.0
_TAIL_ROWS = 8
"""How many rows at the end may be totals and the like."""
_SUBTOTAL_ROWS = 50_000
_UNMARKED_ROWS = 300
_COMPARED_ROWS = 200
_TOTAL = r"((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|totale|totaal|somme|suma|итого|合计|合計|총계)"
CALLED_TOTAL = rf"(?i)^\s*({_TOTAL}\s*(:.*)?|.+ (sub)?total)\s*$"
"""Such a label only adds to the score, and gets a row named that does not add up."""


@dataclass(frozen=True)
class _Sum:
    """A row that equals the sum of other rows."""

    row: int
    parts: Mask
    """The positions of those rows."""


@dataclass(frozen=True)
class _Found:
    """Rows that add up, and how strongly that suggests that they are totals."""

    score: float
    rows: Sequence[int]
    alike: Sequence[int] = ()
    """Rows that look like these but do not add up."""


def drop_totals(columns: list[Column], keep: Mask, reading: Reading) -> None:
    """Clear `keep` for totals and subtotals, and name the rows that may be such."""
    rows = np.flatnonzero(keep)
    if len(rows) < 3 or len(columns) < 2:
        return
    table = _Table(columns[:100] if keep.all() else [column.take(keep) for column in columns[:100]])
    sure, doubtful = table.totals()
    if sure:
        keep[rows[sure]] = False
        what = "the row of totals" if len(sure) == 1 else f"{len(sure):,} rows of totals"
        reading.tell(f"left out {what}, {table.quote(sure)}; footer=0 keeps {'it' if len(sure) == 1 else 'them'}")
    if doubtful:
        kept = sorted(set(range(max(len(rows) - _TAIL_ROWS, 0), len(rows))) - set(sure))
        at_end = doubtful == kept[-len(doubtful) :] and not sure
        advice = f"footer={len(doubtful)} leaves out such rows" if at_end else "filter out such rows before adding up"
        reading.tell(f"kept {counted(len(doubtful), 'row')} that may hold totals, {table.quote(doubtful)}; {advice}")


class _Table:
    def __init__(self, columns: list[Column]) -> None:
        self.columns = columns
        self.height = len(columns[0].text)
        self.amounts = amounts_of(columns, _TAIL_ROWS, everything=self.height <= _SUBTOTAL_ROWS)
        self.sure: set[int] = set()
        self.doubtful: set[int] = set()

    def totals(self) -> tuple[list[int], list[int]]:
        """The rows that surely hold totals, and those that may."""
        self._search(self._subtotals)
        self._search(self._last_totals)
        if not self.sure and not self.doubtful:
            # A total above its parts, such as a country above its regions, is often wanted as a record.
            if self._search(self._subtotals_above, only_name=True):
                self._search(self._last_totals)
            self._search(self._first_total, only_name=True)
        if self.sure and self.height - max(self.sure) <= _TAIL_ROWS:  # What follows a total is seldom a record.
            self.doubtful.update(range(max(self.sure) + 1, self.height))
        return sorted(self.sure), sorted((self.doubtful | self._called_totals()) - self.sure)

    def _search(self, search: Callable[[Mask], Iterator[_Found]], *, only_name: bool = False) -> bool:
        """Of the convincing things that a search finds among the records, take the one that explains most rows."""
        rows = np.delete(np.arange(self.height), sorted(self.sure | self.doubtful))
        best = max(search(rows), key=lambda found: (min(found.score, _LEAVE_OUT + 2), len(found.rows)), default=None)
        if best is None or best.score < _NAME + 1.5 * only_name:
            return False
        (self.doubtful if only_name or best.score < _LEAVE_OUT else self.sure).update(best.rows)
        self.doubtful.update(best.alike)
        return True

    def cells(self, row: int) -> list[str]:
        return [column.text[row].as_py().strip() for column in self.columns]

    def label(self, row: int) -> str:
        return next((cell for cell in self.cells(row) if kind_of(cell) == "text"), "")

    def quote(self, rows: list[int]) -> str:
        if len(rows) == 1:
            return row_text(self.cells(rows[0]))
        names = (shown(self.label(row), 40) if self.label(row) else row_text(self.cells(row)) for row in rows[:100])
        distinct = list(dict.fromkeys(names))
        return listed(distinct, len(distinct), 400)

    def _called_totals(self) -> set[int]:
        found: set[int] = set()
        for column in self.columns[:2]:
            if column.characters().translate(None, b"0123456789 .,:/-"):
                labels = column.text.unique()
                labels = labels.filter(matching(labels, CALLED_TOTAL)).to_pylist()
                called = np.flatnonzero(mask(among(column.text, labels)) if labels else [])
                found.update(called.tolist() if 2 * len(called) <= self.height else ())
        return found

    def _first_total(self, rows: Mask) -> Iterator[_Found]:
        for row in _equal_to_sum(self.amounts, rows[1:], rows[:1].tolist()):
            yield _Found(self._score([_Sum(row, rows[1:])]), [row])

    def _subtotals_above(self, rows: Mask) -> Iterator[_Found]:
        yield from self._subtotals(rows[::-1])
        yield from self._subtotals(rows[-2::-1])  # The last row may be the grand total.

    def _last_totals(self, rows: Mask) -> Iterator[_Found]:
        """A row near the end that adds up all rows above it, or all but other summaries such as an average."""
        for end in range(max(len(rows) - _TAIL_ROWS, 2), len(rows)):
            parts, tail = rows[:end], rows[end:].tolist()
            for at in _equal_to_sum(self.amounts, parts, tail):
                found = [row for row in tail if row <= at or _words(self.label(row)) & _words(self.label(at))]
                # There are many ways to pick rows from the tail, so chance finds one more easily.
                score = self._score([_Sum(at, parts)]) - (0 if len(tail) == 1 else 3 if at == tail[0] else 5)
                if at != tail[0] and not all(self._is_set_apart(row, parts) for row in found if row < at):
                    continue
                yield _Found(score, found)
                if score >= _LEAVE_OUT and (rest := [row for row in tail if row not in found]):
                    # On an invoice, the total adds the tax to the subtotal.
                    above = np.append(parts, rest[:-1]).astype(int)
                    yield from (_Found(score, [*found, row]) for row in _equal_to_sum(self.amounts, above, rest[-1:]))

    def _is_set_apart(self, row: int, parts: Mask) -> bool:
        """Whether a row between the records and their total has a label of its own."""
        return bool(self.label(row)) and self._looks([_Sum(row, parts)]) >= 0

    def _subtotals(self, rows: Mask) -> Iterator[_Found]:
        """Rows that each add up the group above them."""
        tried: set[bytes] = set()
        for amounts in list(self.amounts.values())[:6] if len(rows) <= _SUBTOTAL_ROWS else ():
            for marked in self._alike(amounts, rows):
                groups = {} if marked.tobytes() in tried else amounts.groups(rows, marked)
                if len(groups) > 1 and len(groups) >= 0.75 * marked.sum():
                    tried.add(marked.tobytes())
                    sums = [_Sum(int(rows[at]), rows[parts]) for at, parts in list(groups.items())[:12]]
                    yield _Found(self._score(sums), rows[list(groups)].tolist(), rows[marked].tolist())

    def _alike(self, amounts: Amounts, rows: Mask) -> Iterator[Mask]:
        """Sets of rows that may be the subtotals: those with a word or a gap that the last two of them share.

        Subtotals that look like records are found by their sums alone, in a short table.
        """
        tail = range(max(len(rows) - _TAIL_ROWS, 1), len(rows))
        pairs = [(at, at - size - 1) for at in tail for size in amounts.group_sizes(rows, at) if size < at]
        for column in (column for at, column in enumerate(self.columns[:8]) if at not in self.amounts or at == 0):
            shared: set[str] = set()
            for last, earlier in pairs:
                marks = [_words(column.text[rows[at]].as_py().strip()) or {""} for at in (last, earlier, last - 1)]
                shared |= (marks[0] & marks[1]) - marks[2]
            for word in sorted(shared)[:8]:
                yield mask(matching(column.text, rf"(?i)\Q{word}\E" if word else r"^\s*$"))[rows]
        if pairs and len(rows) <= _UNMARKED_ROWS:
            yield amounts.division(rows, _TAIL_ROWS)

    def _score(self, sums: list[_Sum]) -> float:
        looks = self._looks(sums)
        seen: set[tuple[int, ...]] = set()
        score = 0.0
        for each in sums:
            for amounts in self.amounts.values():
                score += amounts.evidence(each.row, each.parts, seen, lenient=looks >= 4) / (1.5 if sums[1:] else 1)
        if not seen:
            return -math.inf
        # With no label and no gap, nothing but the sum speaks for leaving a row out.
        is_small = len(seen) == 1 and all(
            abs(one.values[sums[0].row]) < 100 * one.step for one in self.amounts.values()
        )
        if looks < 8 and ((looks <= 0 and is_small) or self._continues_numbering(sums[0].row)):
            return min(score + looks, _LEAVE_OUT - 1)
        return score + looks if looks > 0 or self.label(sums[0].row) else min(score + looks - 2, _NAME)

    def _continues_numbering(self, row: int) -> bool:
        """Whether the first column counts on into this row, as the ids of records do."""
        cells = [self.cells(at)[0] for at in range(max(row - 2, 0), row + 1)]
        return len(cells) == 3 and all(map(str.isdecimal, cells)) and np.diff(list(map(int, cells))).tolist() == [1, 1]

    def _looks(self, sums: list[_Sum]) -> float:
        """How much the cells beside the amounts set these rows apart from records. Negative if they look like one."""
        records = np.unique(np.concatenate([each.parts[-_COMPARED_ROWS:] for each in sums]))[-_COMPARED_ROWS:]
        records = np.setdiff1d(records, [each.row for each in sums])
        signs = []
        for at, column in enumerate(self.columns[:30]):
            own = [column.text[each.row].as_py().strip() for each in sums]
            others = [cell.strip() for cell in column.text.take(records).to_pylist()]
            signs.append(_sign(own, others, is_amount=at in self.amounts))
        return max(signs) if max(signs) >= 4 else max(signs) + min(signs)


def _equal_to_sum(columns: dict[int, Amounts], parts: Mask, rows: list[int]) -> list[int]:
    found = {row for amounts in columns.values() for row in amounts.equal_to_sum(parts, rows)}
    return sorted(found)


def _sign(own: Sequence[str], others: Sequence[str], *, is_amount: bool) -> float:
    """What one column says, by comparing the cells of supposed totals with those of records."""
    filled = [cell for cell in others if cell]
    if all(re.search(rf"(?i)(^|\b){_TOTAL}(\b|$)", cell) for cell in own):
        return 8
    if not any(own):
        return 4 if len(filled) == len(others) and not is_amount else 0
    if not filled:
        return 4
    kinds = {kind_of(cell) for cell in filled[-20:]} - {""}
    if "text" not in kinds:
        if all(kind_of(cell) == "text" for cell in own if cell):
            return 8
        return -6 if kinds == {"date"} and not set(own) <= set(filled) else 0
    if len(own) > 1:
        shared = set.intersection(*map(_words, own)) - set().union(*map(_words, filled))
        return 2 + (len(set(own)) > 1) if shared else 0
    if own[0] in filled:
        return -4 if len(set(filled)) > 1 else 0
    forms = set(map(_form, filled))
    unlike = len(forms) == 1 and _form(own[0]) not in forms
    return 2 if unlike or len(own[0]) > 2 * max(map(len, filled)) else 0


def _words(label: str) -> set[str]:
    """The words of a label. In scripts without spaces, its ends stand in for them."""
    ends = {label[:2], label[-2:]} if label and unicodedata.east_asian_width(label[-1]) == "W" else set()
    return set(re.findall(r"\w+", label.lower())) | ends


def _form(label: str) -> tuple[str, bool, bool]:
    """The script of a label, and whether it is a word or a code."""
    return unicodedata.name(label[0], "").partition(" ")[0], len(label) <= 2, bool(re.search(r"\d", label))
