"""Table files as DataFrames."""

from os import PathLike
from pathlib import Path
from typing import Any

__all__ = ["load_table"]


def load_table(path: str | PathLike[str], *, sheet: str | int | None = None) -> Any:
    """Read a CSV, TSV, Excel, Parquet, JSON or JSON Lines file."""
    import pandas as pd

    suffixes = Path(str(path).lower()).suffixes
    if ".parquet" in suffixes:
        return pd.read_parquet(path)
    if ".xlsx" in suffixes:
        sheets = pd.read_excel(path, sheet_name=None if sheet is None else [sheet], engine="calamine")
        return next(iter(sheets.values())) if len(sheets) == 1 else sheets
    if ".json" in suffixes or ".jsonl" in suffixes:
        return pd.read_json(path, lines=".jsonl" in suffixes)
    return pd.read_csv(path, sep="\t" if ".tsv" in suffixes else ",")
