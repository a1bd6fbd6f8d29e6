"""Printing records as a table or as JSON."""

import json
from collections.abc import Sequence
from typing import Any

from stepwell.display.json_values import jsonable
from stepwell.display.screen import stderr, stdout


def print_json(value: Any) -> None:
    """Print JSON in ASCII, which holds no control character and fits any encoding."""
    print(json.dumps(jsonable(value), allow_nan=False), flush=True)


def show_listing(items: Sequence[Any], fields: Sequence[str], as_json: bool, noun: str) -> None:
    def shown(value: Any) -> Any:
        if hasattr(value, "astimezone"):
            return f"{value.astimezone():%Y-%m-%d %H:%M}"
        return f"{value:.2f}" if isinstance(value, float) else value

    if as_json:
        print_json(items)
    elif items:
        stdout().table(fields, [[shown(getattr(item, field)) for field in fields] for item in items], wrap=True)
    else:
        stderr().line(f"There are no {noun}.")
