"""The host's use of the wire format."""

from typing import Any

from stepwell.errors import TransferError
from stepwell.schema.state import Blob, Chunks
from stepwell_sandbox.wire.values import WireError, pack, unpack


def encode(value: Any, what: str, *, plain: bool = False) -> bytes:
    try:
        return pack(value, plain=plain)
    except WireError as error:
        raise TransferError(f"{what}: {error}") from error


def decode(data: bytes) -> Any:
    try:
        return unpack(data)
    except WireError as error:
        raise TransferError(str(error)) from error


def load(blob: Blob, chunks: Chunks) -> Any:
    return decode(blob.read(chunks))
