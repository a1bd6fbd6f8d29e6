"""The rows and columns in which two versions of a table differ."""

from typing import Any

import numpy as np
import pandas as pd

from stepwell_sandbox.browse.flat_table import FlatTable, plain
from stepwell_sandbox.wire.values import unpack

_EXAMPLES = 20
Pairs = tuple[Any, Any]
"""Positions in the old table, and the positions of the same rows in the new one."""


def compare(new: FlatTable, *, before: bytes) -> dict[str, Any]:
    """`before` is the old table in the wire format."""
    old = FlatTable(unpack(before))
    shared = {name: (old.column(name), new.column(name)) for name in new.names if name in old.names}
    key = _key(old, new, shared)
    left, right = _paired(old, new, shared, key)
    differs = {name: _differing(then.iloc[left], now.iloc[right]) for name, (then, now) in shared.items()}
    changed = np.flatnonzero(np.any([np.zeros(len(left), bool), *differs.values()], axis=0))
    removed, added = np.setdiff1d(np.arange(len(old)), left), np.setdiff1d(np.arange(len(new)), right)
    shown = changed[:_EXAMPLES]
    return {
        "key": key,
        "rows_added": len(added),
        "rows_removed": len(removed),
        "rows_changed": len(changed),
        "reordered": bool((np.diff(left) < 0).any()),
        "columns_added": [name for name in new.names if name not in shared],
        "columns_removed": [name for name in old.names if name not in shared],
        "columns_changed": {name: int(where.sum()) for name, where in differs.items() if where.any()},
        "columns_retyped": {
            name: (str(then.dtype), str(now.dtype)) for name, (then, now) in shared.items() if then.dtype != now.dtype
        },
        "examples": [
            *zip(_records(old, left[shown]), _records(new, right[shown]), strict=True),
            *((row, None) for row in _records(old, removed[:_EXAMPLES])),
            *((None, row) for row in _records(new, added[:_EXAMPLES])),
        ],
    }


def _key(old: FlatTable, new: FlatTable, shared: dict[str, tuple[Any, Any]]) -> list[str]:
    """The columns that tell which row is which: the labels, or a first column that repeats no value."""
    labels = new.names[: new.label_count]
    if labels and labels == old.names[: old.label_count]:
        return labels
    for name, versions in list(shared.items())[:1]:
        if all(column.dtype.kind != "f" and _hashes([column], len(column)).is_unique for column in versions):
            then, now = (_hashes([column], len(column)) for column in versions)
            return [name] if then.isin(now).any() else []
    return []


def _paired(old: FlatTable, new: FlatTable, shared: dict[str, tuple[Any, Any]], key: list[str]) -> Pairs:
    """Equal rows are paired first. Of the rest, those with the same key or row number count as changed."""
    contents, identities = [], []
    for side, table in enumerate((old, new)):
        contents.append(_hashes([versions[side] for versions in shared.values()], len(table)))
        identity = [shared[name][side] for name in key] or [pd.Series(table.row_numbers())]
        identities.append(_hashes(identity, len(table)))
    both = [_hashes([content, identity], len(content)) for content, identity in zip(contents, identities, strict=True)]
    left = right = np.empty(0, int)
    for then, now in (both, contents, identities):
        found = _numbered(then.drop(left)).merge(_numbered(now.drop(right)), on=["hash", "occurrence"])
        left, right = np.append(left, found["at_x"]), np.append(right, found["at_y"])
    order = np.argsort(right)
    return left[order], right[order]


def _numbered(hashes: Any) -> Any:
    return pd.DataFrame({"hash": hashes, "occurrence": hashes.groupby(hashes).cumcount(), "at": hashes.index})


def _hashes(columns: list[Any], length: int) -> Any:
    if not columns:
        return pd.Series(np.zeros(length, "uint64"))
    hashable = {at: column.astype("str") if column.dtype == object else column for at, column in enumerate(columns)}
    return pd.util.hash_pandas_object(pd.DataFrame(hashable), index=False)


def _differing(then: Any, now: Any) -> Any:
    then, now = then.reset_index(drop=True), now.reset_index(drop=True)
    try:
        unequal = then != now
    except (TypeError, ValueError):  # Such as categories that differ, or arrays in cells.
        unequal = then.astype("str") != now.astype("str")
    return unequal.to_numpy(dtype=bool, na_value=True) & ~(then.isna() & now.isna()).to_numpy(dtype=bool)


def _records(table: FlatTable, positions: Any) -> list[dict[str, Any]]:
    rows = table.take(positions).itertuples(index=False, name=None)
    return [dict(zip(table.names, map(plain, row), strict=True)) for row in rows]
