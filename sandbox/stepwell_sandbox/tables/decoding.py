"""From bytes to text."""

import codecs
import re

from stepwell_sandbox.tables.reading import Reading, TableError, shown

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LEGACY = ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"]
_LEGACY += ["cp932", "gb18030", "cp949", "cp950", "euc_jp", "koi8_r", "mac_roman", "cp850"]
_FOREIGN_FIELD = re.compile(rb'[^,;\t\r\n"\x80-\xff]{0,20}[\x80-\xff][^,;\t\r\n"]{0,200}')
_NOT_WESTERN = re.compile(r"[^\x00-\x7f]{4}|[A-Za-z][³¹¿£¥¯ˆ‡ƒ‚„†‰‹›Ÿ][a-z]|[a-z][ŽŠ]|\ufffd")
_FENCE = re.compile(r"\A\s*```\w*[ \t]*[\r\n]+(.*[\r\n])```\s*\Z", re.DOTALL)


def decode(data: bytes, reading: Reading) -> str:
    text = _decode(data, reading).lstrip("\ufeff").removesuffix("\x1a")
    if len(re.findall(r"[\x01-\x08\x0e-\x1a]", text[:4096])) > max(len(text[:4096]) // 50, 2):
        raise TableError("it is not text, nor a kind of table file that load_table knows; export it as CSV")
    if "\0" in text:
        reading.tell("removed NUL characters")
        text = text.replace("\0", "")
    if fenced := _FENCE.match(text):
        reading.tell("left out the ``` fence around the data")
        return fenced[1]
    return text


def encoding_of(data: bytes) -> str:
    for mark, name in _MARKS:
        if data.startswith(mark):
            return name
    even, odd = data[:2000:2].count(0), data[1:2000:2].count(0)
    if abs(even - odd) > len(data[:2000]) // 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    if _decodes(data, "utf-8"):
        return "utf-8"
    return _legacy_encoding(data)


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        return data.isascii() or bool(data.decode(encoding))
    except UnicodeDecodeError:
        return False


def _legacy_encoding(data: bytes) -> str:
    """Detectors go astray on a few accents among many digits, so they see only the fields in question."""
    import charset_normalizer

    first = re.search(rb"[\x80-\xff]", data)
    start = max(first.start() - 20, 0) if first else 0
    sample = b" ".join(list(dict.fromkeys(_FOREIGN_FIELD.findall(data[start : start + 500_000])))[:500])
    as_utf8 = sample.decode("utf-8", "replace")
    broken = as_utf8.count("\ufffd")
    if len(re.findall(r"[^\x00-\x7f]", as_utf8)) >= 2 * broken:
        return "utf-8"  # With stray bytes, as when two files were joined.
    if not _NOT_WESTERN.search(sample.decode("cp1252", "replace")):
        return "cp1252"
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_LEGACY)
    return next((match.encoding for match in matches if _decodes(data, match.encoding)), "cp1252")


def _decode(data: bytes, reading: Reading) -> str:
    if chosen := reading.options.encoding:
        try:
            return data.decode(chosen)
        except (UnicodeError, LookupError) as error:
            raise TableError(f"encoding={chosen!r} does not fit ({error}); leave it out, or try another") from None
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        if encoding not in ("utf-8", "cp1252"):
            raise TableError(f"it is not valid {encoding}; it may be cut short, or needs encoding=") from None
        escaped = data.decode(encoding, "surrogateescape")
        text = re.sub("[\udc80-\udcff]", lambda stray: _western(ord(stray[0]) & 0xFF), escaped)
        encoding = "a mix of utf-8 and cp1252" if encoding == "utf-8" else encoding
    if encoding.startswith(("utf-16", "utf-32")):
        reading.tell(f"read as {encoding}")
    elif encoding != "utf-8":
        word = re.search(r"[A-Za-z]{0,12}[^\x00-\x7f]\w{0,12}", text)
        reading.tell(f"read as {encoding}; if {shown(word[0] if word else '')} looks wrong, pass encoding=")
    return text


def _western(byte: int) -> str:
    return bytes([byte]).decode("cp1252", "ignore") or chr(byte)
