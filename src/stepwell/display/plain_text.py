"""What the terminal and HTML share. It imports no library, since a failing command needs it."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwell.schema.state import Table

_CONTROLS = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and movements
    r"|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x00-\x1f\x80-\x9f]*(?:\x07|\x1b\\|\x9c)"  # titles, links, the clipboard
    r"|\x1b[()][0-~]|\x1b[78=>c]"  # character sets and resets
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
    r"|[\u202a-\u202e\u2066-\u2069]"  # overrides of direction, which make text read as something else
)
_SURROGATES = re.compile(r"[\ud800-\udfff]")


def plain(text: str) -> str:
    """Without escape sequences and control characters, other than newline and tab."""
    return _SURROGATES.sub("\ufffd", _CONTROLS.sub("", text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}"


def printed(stdout: str, tables: Sequence["Table"]) -> Iterator[tuple[str, "Table | None"]]:
    """What a cell printed, in pieces. One that `display` wrote comes with its table."""
    done = 0
    for table in tables:
        if table.span:
            start, end = table.span
            if start > done:
                yield stdout[done:start], None
            yield stdout[start:end], table
            done = end + stdout.startswith("\n", end)
    if stdout[done:]:
        yield stdout[done:], None


def value_table(tables: Sequence["Table"]) -> "Table | None":
    return next((table for table in tables if table.span is None), None)
