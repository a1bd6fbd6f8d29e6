"""Noticing a join that multiplied or lost rows.

The judgement needs only the pairs of row numbers that the join matched.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stepwell_sandbox.data_warnings.watching import Finding, WatchedCall
from stepwell_sandbox.summary import grids, value_text
from stepwell_sandbox.summary.value_types import counted

_MAX_POLARS_ROWS = 2_000_000


@dataclass
class _Side:
    """One of the two tables of a join."""

    name: str
    table: Any
    key_names: Sequence[Any]
    keys: Sequence[Any]
    """An array for each key column."""
    rows: Any
    """This table's row in each row of the result; -1 where it has none."""
    partners: Any = None
    """How many rows of the other table each row matched."""

    def examples(self, chosen: Any) -> str:
        rows = chosen.nonzero()[0][:50].tolist()
        keys = ([key[row] for key in self.keys] for row in rows)
        texts = (value_text.brief(key[0] if len(key) == 1 else tuple(key), 50) for key in keys if key)
        return ", ".join(list(dict.fromkeys(texts))[:3])

    def has_amounts(self) -> bool:
        """Whether a column other than keys and identifiers holds numbers, which repeated rows would inflate."""
        grid = grids.grid_of(self.table)
        return grid is not None and any(
            re.match(r"(?i)u?int\d|float|double|decimal", str(dtype))
            and name not in self.key_names
            and not re.search(r"(\b|_)(id|Id|ID)$|[a-z](Id|ID)$", str(name))
            for name, dtype in zip(grid.names(range(grid.width)), grid.dtypes(), strict=True)
        )


def check_pandas_join(call: WatchedCall) -> Callable[[], Finding] | None:
    import numpy as np

    join, (index, *indexers) = call.arguments[0], call.result
    if type(join).__name__ != "_MergeOperation" or getattr(join, "anti_join", False):
        return None
    if any(str(name).startswith("_cross_") for name in _names(join.left_on)):  # How pandas 2 makes a cross join.
        return None
    left, right = (np.arange(len(index)) if rows is None else rows for rows in indexers)
    return _judge(
        _Side("left", join.orig_left, _names(join.left_on), join.left_join_keys or [join.left.index], left),
        _Side("right", join.orig_right, _names(join.right_on), join.right_join_keys or [join.right.index], right),
        join.how,
        call,
    )


def _names(keys: Any) -> list[Any]:
    """The keys that are names of columns, rather than arrays."""
    return [key for key in keys if isinstance(key, str | int)]


def check_polars_join(call: WatchedCall) -> Callable[[], Finding] | None:
    """Polars does not give the matched rows, so the keys alone are joined again."""
    tables, how = (call.arguments[0], call.argument(1, "other")), call.argument(3, "how", "inner")
    if how not in ("inner", "left", "right", "full") or sum(map(len, (*tables, call.result))) > _MAX_POLARS_ROWS:
        return None
    sides, numbered = [], []
    for name, table in zip(("left", "right"), tables, strict=True):
        keys = table.select(call.keywords.get(f"{name}_on", call.argument(2, "on")))
        sides.append(_Side(name, table, keys.columns, keys.get_columns(), None))
        numbered.append(keys.rename({old: str(at) for at, old in enumerate(keys.columns)}).with_row_index(name))
    nulls = {option: value for option, value in call.keywords.items() if "nulls" in option}
    pairs = numbered[0].join(numbered[1], on=numbered[0].columns[1:], **nulls)
    for side in sides:
        side.rows = pairs[side.name].to_numpy().astype("int64")
    return _judge(sides[0], sides[1], how, call, len(call.result))


def _judge(
    main: _Side, other: _Side, how: str, call: WatchedCall, total: int | None = None
) -> Callable[[], Finding] | None:
    import numpy as np

    if not len(main.table) or not len(other.table):
        return None
    if how == "right":
        main, other = other, main
    total = len(main.rows) if total is None else total
    matched = (main.rows >= 0) & (other.rows >= 0)
    for side in (main, other):
        side.rows = side.rows[matched]
        side.partners = np.bincount(side.rows, minlength=len(side.table))
    if not matched.any():
        return lambda: _no_match(main, other)
    multiplied = main.table is not other.table and "validate" not in call.site.source[1] and _multiplies(main, other)
    # Entries of a lookup table that nothing refers to are no loss.
    main_is_lookup = main.partners.max() > 1 and other.partners.max() == 1 and not _few_repeat(main)
    losing = other if main_is_lookup else main
    lost = how == "inner" and not losing.partners.all()
    if not multiplied and not lost:
        return None
    if not multiplied and _filtered_on_purpose(losing, main if main_is_lookup else other, call):
        effect = f"{_finding(None, losing, other, total).effect} because the other table had been filtered"
        return lambda: Finding(effect, looks_intended=True)
    return lambda: _finding(main if multiplied else None, losing if lost else None, other, total)


def _filtered_on_purpose(losing: _Side, partner: _Side, call: WatchedCall) -> bool:
    """Whether every key that found no match is in a larger variable which `partner` is a part of."""
    caller = call.entry.f_back
    if caller is None or len(partner.key_names) != 1 or not hasattr(partner.table, "isin"):
        return False
    key, lost = partner.key_names[0], type(partner.table)({"key": losing.keys[0][losing.partners == 0]})["key"]
    own_columns = set(losing.table.columns) - {*partner.table.columns, key}
    return any(
        type(whole) is type(partner.table)
        and len(whole) > len(partner.table)
        and key in whole.columns
        and whole is not losing.table
        and own_columns.isdisjoint(whole.columns)
        and lost.isin(whole[key]).all()
        and partner.table[key].isin(whole[key]).all()
        for whole in tuple(caller.f_globals.values())
    )


def _multiplies(main: _Side, other: _Side) -> bool:
    """One row matching many is ordinary, unless keys repeat on both sides, or only by accident, or amounts repeat."""
    if main.partners.max() == 1:
        return False
    many_to_many = ((main.partners[main.rows] > 1) & (other.partners[other.rows] > 1)).any()
    return bool(many_to_many or _few_repeat(main) or main.has_amounts())


def _few_repeat(side: _Side) -> bool:
    return bool(2 * (side.partners > 1).sum() <= (side.partners > 0).sum())


def _no_match(*sides: _Side) -> Finding:
    keys = (f"{side.name} has {side.examples(side.partners == 0)}" for side in sides)
    return Finding("found no key that is in both tables", f"The {' and the '.join(keys)}.")


def _finding(repeating: _Side | None, losing: _Side | None, other: _Side, total: int) -> Finding:
    effects, values = [], []
    if repeating:
        repeated = repeating.partners > 1
        effects.append(
            f"multiplied rows, from {len(repeating.table):,} to {total:,}: keys repeat in the {other.name} table,"
            f" so {counted(int(repeated.sum()), 'row')} of the {repeating.name} one would count twice or more in a sum"
        )
        values.append(f"Keys that repeat include {repeating.examples(repeated)}.")
    if losing:
        unmatched = losing.partners == 0
        effects.append(
            f"lost {int(unmatched.sum()):,} of the {losing.name} table's {counted(len(losing.table), 'row')},"
            " which had no matching key"
        )
        values.append(f"Keys with no match include {losing.examples(unmatched)}.")
    return Finding("; it also ".join(effects), " ".join(values))
