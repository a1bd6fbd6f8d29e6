"""Plain text for every front end. This module imports no library, so that `stepwell --help` starts fast."""

import json
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwell.messages import ToolCall, Usage

_CONTROLS = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and movements
    r"|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x00-\x1f\x80-\x9f]*(?:\x07|\x1b\\|\x9c)"  # titles, links, the clipboard
    r"|\x1b[()][0-~]|\x1b[78=>c]"  # character sets and resets
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
    r"|[\u202a-\u202e\u2066-\u2069]"  # overrides of direction, which make text read as something else
)
_SURROGATES = re.compile(r"[\ud800-\udfff]")


def plain(text: str) -> str:
    """Remove escape sequences and control characters, other than newline and tab."""
    return _SURROGATES.sub("\ufffd", _CONTROLS.sub("", text))


def one_line(value: object) -> str:
    return "" if value is None else plain(str(value).replace("\r", " ")).replace("\n", " ").replace("\t", " ")


def visible(text: str) -> str:
    """Spell out hidden characters, so that the user sees all of what they approve."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def spelled(call: "ToolCall", most: int | None = None) -> str:
    """Write a call as code, with at most `most` characters of arguments."""
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False, default=repr)}" for name, value in call.arguments.items())
    arguments = ", ".join(pairs)
    return f"{call.name}({arguments if most is None or len(arguments) <= most else arguments[:most] + '…'})"


def error_text(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}"


def spend(usage: "Usage") -> str:
    return counted(usage.tokens, "token") + ("" if usage.cost is None else f" · {dollars(usage.cost)}")
