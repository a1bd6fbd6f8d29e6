"""Frames: the lengths of a header and of a payload, the header as JSON, then the payload as it is."""

import base64
import json
import re
import struct
from typing import Any, NamedTuple

from stepwell_sandbox.wire.protocol import WireMessage

PREFIX = struct.Struct("<4sIQ")
MAGIC = b"STEP"
_FIRST_ALLOCATION = 2 << 20
_SURROGATE = re.compile("[\ud800-\udfff]")


class FrameError(Exception):
    """The bytes are not a frame, or the frame is too large."""


class WireFrame(NamedTuple):
    header: bytearray
    payload: bytearray


def encode(message: WireMessage | dict[str, Any], payload_size: int = 0) -> bytes:
    """All of a frame but its payload. A lone surrogate, which no log could hold, becomes its escape."""
    text = json.dumps(message, ensure_ascii=False, separators=(",", ":"), default=_as_json)
    try:
        data = text.encode()
    except UnicodeEncodeError:
        data = _SURROGATE.sub(lambda found: rf"\\u{ord(found[0]):04x}", text).encode()
    return PREFIX.pack(MAGIC, len(data), payload_size) + data


def _as_json(value: WireMessage | bytes) -> object:
    return value.header() if isinstance(value, WireMessage) else base64.urlsafe_b64encode(value).decode()


class FrameParser:
    """Parses an untrusted stream: read into `space()`, then tell `advance` how many bytes came.

    Memory follows the bytes that arrived, not the sizes that a frame claims.
    """

    def __init__(self, max_header: int, max_payload: int) -> None:
        self._limits = (max_header, max_payload)
        self._begin()

    def _begin(self) -> None:
        self._sizes = [PREFIX.size]
        self._parts = [bytearray(PREFIX.size)]
        self._filled = 0

    def space(self) -> memoryview:
        """Where the next bytes go. Release it before the next call."""
        part = self._parts[-1]
        if self._filled == len(part):
            part += bytes(min(len(part), self._sizes[len(self._parts) - 1] - len(part)))
        return memoryview(part)[self._filled :]

    def advance(self, count: int) -> WireFrame | None:
        self._filled += count
        while self._filled == self._sizes[len(self._parts) - 1]:
            if len(self._parts) == 1:
                self._sizes += self._read_prefix()
            elif len(self._parts) == 3:
                frame = WireFrame(*self._parts[1:])
                self._begin()
                return frame
            self._parts.append(bytearray(min(self._sizes[len(self._parts)], _FIRST_ALLOCATION)))
            self._filled = 0
        return None

    def _read_prefix(self) -> list[int]:
        magic, *sizes = PREFIX.unpack(self._parts[0])
        if magic != MAGIC:
            raise FrameError("bytes that are not a frame")
        for size, limit in zip(sizes, self._limits, strict=True):
            if size > limit:
                raise FrameError(f"a frame of {size:,} bytes, where the limit is {limit:,}")
        return sizes
