"""Records as a table, or as JSON."""

from collections.abc import Sequence
from typing import Any

from stepwell.cli.screen import stderr, stdout
from stepwell.display.json_values import print_json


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
