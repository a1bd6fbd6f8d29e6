"""The system prompt: a lean one for small models, and a full one for the others."""

import contextlib
import platform
import re
from collections.abc import Sequence
from datetime import date
from functools import cache

from stepwell.events import Options
from stepwell.prompt.render import render

_SMALL_BILLIONS = 15
_SMALL_WINDOW = 16_000
_SIZE = re.compile(r"(?<![a-z\d.])e?(\d+(?:\.\d+)?)([bm])(?![a-z\d])")
_PACKAGES = """
    pandas numpy duckdb pyarrow polars scipy statsmodels scikit-learn xgboost lightgbm sympy networkx geopandas
    matplotlib seaborn plotly altair pillow openpyxl xlsxwriter python-docx python-pptx pypdf beautifulsoup4
"""


def is_small(model: str, window: int | None) -> bool:
    """Judge a model by its window, by the size in its name (`qwen3:8b`), or else by where it runs."""
    if window and window < _SMALL_WINDOW:
        return True
    hosted = re.search(r"claude|gemini|gpt-\d", model.lower())
    sizes = [float(count) / (1000 if unit == "m" else 1) for count, unit in _SIZE.findall(model.lower()) if not hosted]
    return max(sizes) < _SMALL_BILLIONS if sizes else model.startswith(("local:", "ollama:"))


def date_line(today: date) -> str:
    return f"Today is {today:%A}, {today.isoformat()}."


def system_prompt(
    options: Options, *, full: bool, today: date, functions: Sequence[str], can_spawn: bool, memory: str
) -> str:
    template = "tools" if not options.has_cells else "full" if full else "lean"
    return render(
        f"system_{template}",
        options=options,
        today=date_line(today) if full else "",
        packages=_installed() if template == "full" else "",
        functions=functions,
        can_spawn=can_spawn,
        memory=memory,
    )


@cache
def _installed() -> str:
    from importlib import metadata

    found = [f"Python {platform.python_version()}"]
    for name in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    return ", ".join(found)
