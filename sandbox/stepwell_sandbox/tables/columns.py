"""Giving each column its type. A column changes type only if every one of its cells agrees."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stepwell_sandbox.tables import dates, numbers
from stepwell_sandbox.tables.reading import Reading, several, shown
from stepwell_sandbox.tables.text_cells import MISSING, NO_VALUE, Column, kind_of

_GROUPED_BY_POINT = r"^[+-]?[1-9]\d{0,2}(\.\d{3})?$|^0$"
_DATE_NAME = re.compile(
    r"(?i)date|datum|(\b|_)(day|joined|created|updated|born|due|dob|time|timestamp)(\b|_)|_(at|on)$"
)
_EXACT_FLOAT = 2**53
_MAX_ODD = 3
_PROSE_BYTES = 200


@dataclass
class _Ambiguous:
    """A column whose reading may depend on a convention: the decimal mark, or the order of day and month."""

    option: str
    conventions: set[Any]
    """The conventions under which every cell can be read."""
    example: str
    """A cell that the conventions read differently; empty if there is none."""
    read: Callable[[Any], Any]
    text: Any = None
    usual: Any = None
    """The default convention. It does not apply if the other columns show only the other one."""


def typed_frame(columns: list[Column], reading: Reading, *, comma_country: bool = False) -> Any:
    """`comma_country` says that the file's layout is that of countries that write a decimal comma."""
    found = {}
    while columns:  # Each column's text is freed once it has been read.
        column = columns.pop(0)
        found[column.name] = _ColumnParser(column, reading, comma_country).result()
    reading.columns.update(found)
    choices = {name: choice for name, choice in found.items() if isinstance(choice, _Ambiguous)}
    evidence = {(choice.option, *choice.conventions) for choice in choices.values() if len(choice.conventions) == 1}
    for name, choice in choices.items():
        found[name] = _settle(name, choice, {way for option, way in evidence if option == choice.option}, reading)
    return pd.DataFrame(found, copy=False)


def _settle(name: str, choice: _Ambiguous, evidence: set[Any], reading: Reading) -> Any:
    given = getattr(reading.options, choice.option)
    ways = choice.conventions if given is None else choice.conventions & {given}
    if len(ways) > 1 and choice.example:
        if choice.usual is None:
            ways = evidence or ways
        elif choice.usual in evidence or not evidence:
            ways = {choice.usual}
    if len(ways) == 1 or (ways and not choice.example):
        return choice.read(max(ways))
    if not ways:
        reading.about(name, f"kept @ as text, since {choice.option}={given!r} does not fit", choice.example)
    elif choice.option == "decimal":
        note = 'kept @ as text: the mark may set off decimals or thousands; pass decimal="." or decimal=","'
        reading.about(name, note + " to load_table", choice.example)
    else:
        note = "kept @ as text: the day or the month may come first; pass dayfirst=True or dayfirst=False"
        reading.about(name, note + " to load_table", choice.example)
    return _strings(choice.text)


def _strings(text: Any) -> Any:
    return pd.array(text, dtype="str")


def _matching(text: Any, pattern: str) -> Any:
    return pc.match_substring_regex(text, pattern)


def _all(found: Any) -> bool:
    return bool(pc.all(found).as_py())


def _are_integers(text: Any) -> bool:
    return _all(pc.ascii_is_decimal(pc.ascii_ltrim(text, "+-")))


def _first(text: Any, found: Any) -> str:
    at = pc.index(found, True).as_py()
    return "" if at < 0 else str(text[at].as_py())


def _without(text: Any, found: Any) -> Any:
    return pc.if_else(found, None, text) if pc.any(found).as_py() else text


def _among(text: Any, words: Any) -> Any:
    return pc.is_in(text, pa.array(list(words), pa.large_string()))


def _mapped(text: Any, spellings: dict[str, str]) -> Any:
    positions = pc.index_in(text, pa.array(list(spellings), pa.large_string()))
    return pa.array(list(spellings.values()), pa.large_string()).take(positions)


def _cast(text: Any, kind: Any) -> Any:
    """Cast text, or give `None`. A failing cast is slow, so a few cells are tried first."""
    try:
        text[:50].cast(kind)
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


class _ColumnParser:
    def __init__(self, column: Column, reading: Reading, comma_country: bool) -> None:
        self.name, self.stored = column.name, column.stored
        self.reading = reading
        self.comma_country = comma_country
        self.written = _without(column.text, pc.equal(column.text, ""))

    def note(self, note: str, example: str = "") -> None:
        self.reading.about(self.name, note, example)

    def result(self) -> Any:
        options = self.reading.options
        if options.keeps_text(self.name):
            return _strings(self.written)
        floats = None if options.missing else _cast(self.written, pa.float64())
        if floats is not None and pc.any(pc.is_nan(floats)).as_py() is False:
            return self._plain_numbers(self.written, floats)
        trimmed = pc.utf8_trim_whitespace(self.written)
        text = _without(trimmed, _among(trimmed, ["", *(MISSING if options.missing is None else options.missing)]))
        if text.null_count == len(text):
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False) if len(text) else _strings(text)
        if (found := self._values(text)) is not None:
            return found
        return self._text(trimmed, text)

    def _values(self, text: Any) -> Any:
        floats = _cast(text, pa.float64())
        if floats is not None:
            return self._plain_numbers(text, floats)
        sample = pc.unique(pc.drop_null(text)[:400]).to_pylist()[:40]
        kinds = ["flag" if cell.lower() in ("true", "false") else kind_of(cell) for cell in sample]
        if kinds.count("text") > min(_MAX_ODD, len(kinds) // 2):
            return None
        if self.reading.options.missing is None:
            blanks = _among(pc.utf8_lower(text), NO_VALUE)
            if pc.any(blanks).as_py():
                rest = _without(text, blanks)
                found = self._values(rest) if rest.null_count < len(rest) else None
                if found is not None:
                    self.note(f"read {several(pc.unique(text.filter(blanks)).to_pylist())} as missing in @")
                return found
        if "flag" in kinds:
            return _booleans(text)
        return self._dates(text) if kinds.count("date") > kinds.count("number") else self._numbers(text)

    def _text(self, trimmed: Any, text: Any) -> Any:
        if example := _first(self.written, pc.not_equal(self.written, trimmed)):
            if pc.max(pc.binary_length(trimmed)).as_py() > _PROSE_BYTES:  # Its spaces are the writer's.
                text = _without(self.written, pc.is_null(text))
            else:
                self.note("removed spaces around values in @; text=[...] keeps them", example)
        if self.reading.options.missing is None and text.null_count > self.written.null_count:
            words = [word for word in pc.unique(trimmed.filter(pc.is_null(text))).to_pylist() if word]
            if words == ["NA"] and _all(_matching(text, "^[A-Z]{2}$")):
                self.note("kept 'NA' as a code like the others in @; missing=['NA'] reads it as missing")
                text = _without(trimmed, pc.equal(trimmed, ""))
            elif words:
                self.note(f"read {several(words)} as missing in @; missing=[] keeps such words")
        if not _all(pc.string_is_ascii(text)) and _first(text, _matching(text, r"[\x{300}-\x{36f}\x{3099}\x{309a}]")):
            composed = _strings(text)
            self.note("joined letters and their separate accents in @")
            return pd.Series(composed).str.normalize("NFC").array
        return _strings(text)

    def _is_code(self, text: Any) -> bool:
        suspects = text.filter(pc.less(text, "1"))  # Those that start with a sign or a zero.
        if code := _first(suspects, _matching(suspects, r"^0\d+$|^\+\d{9,}$")):
            self.note("kept the codes in @ as text", code)
        return bool(code)

    def _plain_numbers(self, text: Any, floats: Any) -> Any:
        whole = _all(pc.equal(pc.floor(floats), floats)) and _are_integers(text)
        if whole and self._is_code(text):
            return _strings(text)
        loose = self._text_cells(text)
        doubt = "" if whole else _first(loose, pc.match_substring(loose, "."))
        maybe_thousands = doubt and all(
            _all(_matching(part, _GROUPED_BY_POINT)) for part in (pc.drop_null(loose)[:50], loose)
        )
        if maybe_thousands and self._points_are_suspect(loose):
            return self._numbers(text)
        if self.stored is not None and (example := _first(loose, pc.is_valid(loose))):
            self.note("read the text in @ as numbers; text=[...] keeps a column as written", example)
        self._hint_at_serial_dates(floats)
        values = self._numeric(text, floats, whole=whole)
        if not doubt:
            return values

        def read(mark: str) -> Any:
            return values if mark == "." else self._numbers(text).read(mark)

        return _Ambiguous("decimal", {".", ","} if maybe_thousands else {"."}, doubt, read, text, usual=".")

    def _text_cells(self, text: Any) -> Any:
        """The cells that the file holds as text."""
        return text if self.stored is None else _without(text, self.stored)

    def _points_are_suspect(self, loose: Any) -> bool:
        """No program writes decimals as both 560 and 1.200, but that is how thousands look."""
        uneven = all(pc.any(_matching(loose, form)).as_py() for form in (r"^-?[1-9]\d*$", r"\.\d\d0$"))
        return self.comma_country or self.stored is not None or uneven

    def _numeric(self, text: Any, floats: Any, *, whole: bool) -> Any:
        if whole and pc.max(pc.abs(floats)).as_py() >= _EXACT_FLOAT:
            integers = _cast(pc.utf8_ltrim(text, "+"), pa.int64())
            if integers is None:
                self.note("kept @ as text: a number would lose digits", _first(text, pc.is_valid(text)))
                return _strings(text)
            if text.null_count:
                return integers.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).array.copy()
            return integers.to_numpy().copy()
        values = floats.to_numpy(zero_copy_only=False)
        return values.astype("int64") if whole and not text.null_count else values.copy()

    def _hint_at_serial_dates(self, floats: Any) -> None:
        if _DATE_NAME.search(self.name) and pc.min(floats).as_py() > 20_000 and pc.max(floats).as_py() < 60_000:
            how = 'pd.to_datetime(column, unit="D", origin="1899-12-30")'
            self.note(f"@ may hold a spreadsheet's day numbers; {how} makes them dates")

    def _parsed(self, text: Any, parse: Callable[[str], Any], what: str) -> dict[str, Any] | None:
        """Parse each distinct cell, or give `None`. If only a few cells fail, a line names them."""
        parsed, odd = {}, []
        for cell in pc.unique(pc.drop_null(text)).to_pylist():
            if value := parse(cell):
                parsed[cell] = value
                continue
            odd.append(cell)
            if len(odd) > _MAX_ODD:
                return None
        spoiled = pc.sum(_among(text, odd)).as_py() if odd else 0
        if spoiled and 3 * spoiled <= len(self.written) - self.written.null_count:
            self.note(
                f"kept @ as text: it holds {what}, but also {several(odd)}; missing=[...] names words for no value"
            )
        return None if odd else parsed

    def _numbers(self, text: Any) -> Any:
        loose = self._text_cells(text)
        parsed = self._parsed(loose, numbers.parse, "numbers")
        if not parsed:
            return None
        units = {number.unit for number in parsed.values()}
        bare = "" in units or loose.null_count > text.null_count
        if len(units - {""}) > 1 or (bare and any(unit == "%" or unit.isalpha() for unit in units)):
            if len(units) <= _MAX_ODD:
                self.note(f"kept @ as text: its numbers have different units, {several(sorted(units))}")
            return None
        ways = {mark for mark in ".," if all(mark in number.readings for number in parsed.values())}
        if not ways:
            self.note("kept @ as text: its numbers mix decimal points and decimal commas")
            return None

        def read(mark: str) -> Any:
            spellings = {cell: number.readings[mark] for cell, number in parsed.items()}
            example = next((cell for cell, plain in spellings.items() if cell != plain), "")
            if example:
                unit = f" in {shown(max(units))}" if max(units) else ""
                self.note(
                    f"read @ as numbers{unit}" + (", with a decimal comma" if mark == "," and marked else ""),
                    example,
                )
            plain = pc.coalesce(_mapped(loose, spellings), text)
            return self._numeric(plain, plain.cast(pa.float64()), whole=_are_integers(plain))

        marked = next((cell for cell, number in parsed.items() if "," in cell or "." in cell), "")
        doubt = next((cell for cell, number in parsed.items() if len(set(number.readings.values())) > 1), "")
        return _Ambiguous("decimal", ways, doubt or (marked if len(ways) == 1 else ""), read, text)

    def _dates(self, text: Any) -> Any:
        if _all(_matching(pc.drop_null(text)[:50], dates.ISO)) and (found := self._instants(text)) is not None:
            return found
        parsed = self._parsed(text, dates.parse, "dates")
        if not parsed:
            return None
        ways = {order for order in (True, False) if all(order in day.readings for day in parsed.values())}
        if not ways:
            self.note("kept @ as text: some dates have the day first, and some the month")
            return None
        doubt = next((cell for cell, day in parsed.items() if day.readings.get(True) != day.readings.get(False)), "")

        def read(dayfirst: bool) -> Any:
            found = self._instants(_mapped(text, {cell: day.readings[dayfirst] for cell, day in parsed.items()}))
            if found is None:
                self.note("kept @ as text: some times are invalid, or only some name a zone")
                return _strings(text)
            order = (", day first" if dayfirst else ", month first") if doubt else ""
            years = ", in the years 1969 to 2068" if any(day.short_year for day in parsed.values()) else ""
            self.note(f"read @ as dates{order}{years}", doubt or next(iter(parsed)))
            return found

        return _Ambiguous("dayfirst", ways, doubt, read, text)

    def _instants(self, text: Any) -> Any:
        # Arrow refuses to cast a time with a zone to a type without one.
        if found := _cast(text, pa.timestamp("us")) or _cast(text, pa.timestamp("ns")):
            return found.to_numpy(zero_copy_only=False).copy()
        zoned = _matching(text, r":\d\d(\.\d+)?(Z|[+-][\d:]+)$")
        for utc in (False, True) if _all(zoned) else ():
            try:
                found = pd.to_datetime(_strings(text), format="ISO8601", utc=utc).array
            except ValueError:
                continue
            if utc:
                self.note("converted @ to UTC, since its offsets vary")
            return found
        return None


def _booleans(text: Any) -> Any:
    lower = pc.utf8_lower(text)
    if not _all(_among(pc.drop_null(lower), ("true", "false"))):
        return None
    flags = pc.equal(lower, "true").to_numpy(zero_copy_only=False)
    return pd.array(flags, dtype="boolean") if text.null_count else flags
