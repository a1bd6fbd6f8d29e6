"""Text without terminal escapes and control characters."""

import re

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
