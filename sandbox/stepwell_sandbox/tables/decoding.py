"""Turning the bytes of a file into text."""

import re
from itertools import islice

import chardet

from stepwell_sandbox.tables.reading import Reading, TableError, shown

_ENCODINGS = """ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256
    cp1257 cp1258 cp874 cp932 euc-jp iso-2022-jp gb18030 big5 cp949 koi8-r iso8859-2 mac-roman cp850 cp866"""
"""The encodings that people save files in. Given all that it knows, chardet picks rare ones for short files."""
_NON_ASCII_WORD = re.compile(r"[A-Za-z]{0,12}[^\x00-\x7f]\w{0,12}")
_FENCE = re.compile(r"\A\s*```\w*[ \t]*[\r\n]+(.*[\r\n])```\s*\Z", re.DOTALL)


def encoding_of(data: bytes) -> str:
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS.split(), compat_names=False)
    if found["encoding"] is None:
        raise TableError("it is not text, nor a kind of file that load_table knows; export it as CSV or pass encoding=")
    return "utf-8" if found["encoding"] in ("ascii", "utf-8-sig") else found["encoding"]


def decode(data: bytes, reading: Reading) -> str:
    """The text of a file. A line names any encoding other than UTF-8 that the user did not choose."""
    encoding = reading.options.encoding or encoding_of(data)
    try:
        text = data.decode(encoding).lstrip("\ufeff").removesuffix("\x1a")
    except (UnicodeError, LookupError) as error:
        raise TableError(f"encoding={encoding!r} does not fit ({error}); it is cut short, or needs another") from None
    if encoding not in ("utf-8", reading.options.encoding):
        words = dict.fromkeys(word[0] for word in islice(_NON_ASCII_WORD.finditer(text), 200))
        examples = shown(" ".join(list(words)[:6]) or text[:20], 80)
        reading.tell(f'read as {encoding}; if {examples} looks wrong, pass encoding=, such as "cp1252" or "cp1250"')
    if "\0" in text:
        reading.tell("removed NUL characters")
        text = text.replace("\0", "")
    if fenced := _FENCE.match(text):
        reading.tell("left out the ``` fence around the data")
        return fenced[1]
    return text
