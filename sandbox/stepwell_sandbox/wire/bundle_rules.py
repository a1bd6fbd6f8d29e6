"""The rules for a MIME bundle. A worker keeps to them, and the host checks them."""

import re
from itertools import chain, compress
from typing import Any

DISPLAYS_PER_CELL = 1000
DISPLAY_BYTES = 32 << 20
"""The most that the bundles of one cell may take together, apart from PNG and JPEG images."""
IMAGE_SIGNATURES = {"image/png": b"\x89PNG\r\n\x1a\n", "image/jpeg": b"\xff\xd8\xff"}
_MIME_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_DEPTH = 32


def is_json_type(mime_type: str) -> bool:
    return mime_type.endswith(("/json", "+json", ".json"))


def is_valid(mime_type: str, content: Any) -> bool:
    """Whether `content` is text, or JSON under a JSON type."""
    if not _MIME_TYPE.fullmatch(mime_type):
        return False
    return is_shallow(content) if is_json_type(mime_type) else isinstance(content, str)


def is_shallow(value: Any) -> bool:
    """Whether a JSON value is flat enough to be logged and read back."""
    level: list[Any] = [[value]]
    for _ in range(_DEPTH + 1):
        members = [*chain.from_iterable(outer.values() if isinstance(outer, dict) else outer for outer in level)]
        nested = {kind for kind in set(map(type, members)) if issubclass(kind, dict | list)}
        if not nested:
            return True
        level = [*compress(members, map(nested.__contains__, map(type, members)))]
    return False
