"""Compares files, ignoring the timestamps and random ids that workbooks, archives and figures carry."""

import io
import re

_ZIP, _GZIP, _PDF, _XML = b"PK\x03\x04", b"\x1f\x8b", b"%PDF", b"<?xml"
_OFFICE_PROPERTIES = "docProps/core.xml"
_PDF_DATES = rb"/(?:Creation|Mod)Date \([^)]{0,40}\)"
_SVG_DATES_AND_IDS = rb'<dc:date>[^<]{0,40}|(?<=[#"])[a-zA-Z][0-9a-f]{10}(?=[")])|(?<=_)[0-9a-f]{10}(?=")'


def may_hold_timestamps(start: bytes) -> bool:
    return start.startswith((_ZIP, _GZIP, _PDF, _XML))


def without_timestamps(data: bytes | bytearray) -> object:
    """Return a file's content without timestamps and random ids. Raises if the file is malformed."""
    if data.startswith(_ZIP):
        import zipfile

        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return {name: archive.read(name) for name in archive.namelist() if name != _OFFICE_PROPERTIES}
    if data.startswith(_GZIP):
        import gzip

        return gzip.decompress(data)
    if data.startswith(_PDF):
        return re.sub(_PDF_DATES, b"", data)
    return re.sub(_SVG_DATES_AND_IDS, b"", data) if b"<svg" in data[:1000] else data
