"""What a file says, apart from when it was written. Workbooks, archives and figures carry a time or random ids."""

import io
import re

_ZIP, _GZIP, _PDF, _XML = b"PK\x03\x04", b"\x1f\x8b", b"%PDF", b"<?xml"
_OFFICE_PROPERTIES = "docProps/core.xml"
_PDF_DATES = rb"/(?:Creation|Mod)Date \([^)]{0,40}\)"
_SVG_DATES_AND_IDS = rb'<dc:date>[^<]{0,40}|(?<=[#"])[a-zA-Z][0-9a-f]{10}(?=[")])|(?<=_)[0-9a-f]{10}(?=")'


def is_stamped(start: bytes) -> bool:
    return start.startswith((_ZIP, _GZIP, _PDF, _XML))


def essence(data: bytes) -> object:
    """Equal for two files that differ only in such stamps. Raises if `data` is not what it starts like."""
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
