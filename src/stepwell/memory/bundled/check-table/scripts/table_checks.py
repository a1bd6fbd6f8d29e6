"""Finds the faults in a table that most often make an answer wrong without an error."""

from collections.abc import Iterator, Sequence

import pandas as pd

_MISSING = ["", "-", "--", "?", "..", "n/a", "na", "nan", "none", "null", "unknown", "#n/a"]
_SENTINELS = [-99, -999, -9999, 9999, 99999]


def check_table(frame: pd.DataFrame, key: str | Sequence[str] | None = None) -> str:
    """A short report on the table. `key` names the columns that should identify a row."""
    findings = []
    if count := _repeats(frame):
        findings.append(f"{count} rows repeat an earlier row")
    if key is not None and (count := _repeats(frame[[key] if isinstance(key, str) else list(key)])):
        findings.append(f"{count} rows repeat an earlier value of the key {key}")
    if frame.columns.has_duplicates:
        findings.append(f"repeated column names: {list(frame.columns[frame.columns.duplicated()])}")
    for name, column in frame.items():
        findings += (f"{name!r}: {finding}" for finding in _check_column(column))
    head = f"{len(frame)} rows, {frame.shape[1]} columns" + (":" if findings else "; nothing suspicious.")
    return "\n- ".join([head, *findings])


def _repeats(frame: pd.DataFrame) -> int:
    frame = frame.set_axis(range(frame.shape[1]), axis=1)
    try:
        return int(frame.duplicated().sum())
    except TypeError:  # Lists and dicts have no hash.
        return int(frame.map(repr).duplicated().sum())


def _check_column(column: pd.Series) -> Iterator[str]:
    values = column.dropna()
    if len(values) < len(column):
        yield f"{len(column) - len(values)} missing"
    if values.empty:
        return
    if column.dtype.kind in "iuf":
        for extreme in sorted({values.min(), values.max()}.intersection(_SENTINELS)):
            yield f"{(values == extreme).sum()} values of {extreme:g}, which may mean missing"
    elif column.dtype.kind in "OU":
        yield from _check_text(values.map(str).astype(str))


def _check_text(text: pd.Series) -> Iterator[str]:
    folded = text.str.strip().str.lower()
    blank = folded.isin(_MISSING)
    if blank.any():
        yield f"{blank.sum()} values that may mean missing, such as {text[blank].iloc[0]!r}"
    totals = folded.str.fullmatch(r"(grand |sub-?)?totals?\b.*|all|overall|world")
    if totals.any():
        yield f"{totals.sum()} rows that may be totals, such as {text[totals].iloc[0]!r}"
    real = folded[~blank]
    if len(real) and real.str.fullmatch(r"[-+(]?[$€£]?\s?\d[\d,. ]*[%)€]?").mean() >= 0.8:
        yield f"numbers kept as text, such as {text[~blank].iloc[0]!r}"
    if variants := text[~blank].nunique() - real.nunique():
        yield f"{variants} labels differ from another only in case or spaces"
