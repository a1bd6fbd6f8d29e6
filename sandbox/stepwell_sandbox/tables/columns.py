"""Giving each column its type. A column changes type only if every one of its cells agrees."""

import re
from collections.abc import Callable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stepwell_sandbox.tables import codes, dates, numbers
from stepwell_sandbox.tables.arrow_text import (
    all_match,
    among,
    are_integers,
    cast,
    every,
    first,
    mapped,
    matching,
    strings,
    without,
)
from stepwell_sandbox.tables.conventions import Ambiguous, settle
from stepwell_sandbox.tables.reading import Reading, several, shown
from stepwell_sandbox.tables.text_cells import MISSING, Column, kind_of, means_no_value

_GROUPED_BY_POINT = r"^[+-]?[1-9]\d{0,2}(\.\d{3})?$|^0$"
_DATE_NAME = re.compile(
    r"(?i)date|datum|(\b|_)(day|joined|created|updated|born|due|dob|time|timestamp)(\b|_)|_(at|on)$"
)
_EXACT_FLOAT = 2**53
_MAX_ODD = 3
_PROSE_BYTES = 200


def typed_frame(columns: list[Column], reading: Reading, *, sep: str = "") -> Any:
    """Make a frame of columns of text. The separator `sep` of their file hints at its decimal mark."""
    found = {}
    while columns:  # Each column's text is freed once it has been read.
        column = columns.pop(0)
        found[column.name] = _ColumnParser(column, reading, sep).result()
    reading.columns.update(found)
    return pd.DataFrame(settle(found, reading), copy=False)


def infer_types(frame: Any, reading: Reading, *, sep: str = ",") -> Any:
    """Give types to a frame that was read with `text=True`, as if it were one file."""
    texts = {name: pa.array(frame[name], pa.large_string(), from_pandas=True).fill_null("") for name in frame}
    return typed_frame([Column(name, text) for name, text in texts.items()], reading, sep=sep)


class _ColumnParser:
    def __init__(self, column: Column, reading: Reading, sep: str) -> None:
        self.name, self.stored = column.name, column.stored
        self.reading = reading
        self.sep = sep
        self.written = without(column.text, pc.equal(column.text, ""))

    def note(self, note: str, example: str = "") -> None:
        self.reading.about(self.name, note, example)

    def result(self) -> Any:
        options = self.reading.options
        if options.keeps_text(self.name):
            return strings(self.written)
        if (unquoted := codes.unquoted(self.written)) is not None:
            self.note(
                "kept @ as text, without the quotes that mark it as text",
                first(self.written, pc.is_valid(self.written)),
            )
            return strings(without(unquoted, pc.equal(unquoted, "")))
        floats = None if options.missing else cast(self.written, pa.float64())
        if floats is not None and pc.any(pc.is_nan(floats)).as_py() is False:
            return self._plain_numbers(self.written, floats)
        trimmed = pc.utf8_trim_whitespace(self.written)
        text = without(trimmed, among(trimmed, ["", *(MISSING if options.missing is None else options.missing)]))
        if text.null_count == len(text):
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False) if len(text) else strings(text)
        if (found := self._values(text)) is not None:
            return found
        return self._text(trimmed, text)

    def _values(self, text: Any) -> Any:
        floats = cast(text, pa.float64())
        if floats is not None:
            return self._plain_numbers(text, floats)
        sample = pc.unique(pc.drop_null(text)[:400]).to_pylist()[:40]
        kinds = ["flag" if cell.lower() in ("true", "false") else kind_of(cell) for cell in sample]
        if (
            all_match(text, r"^([A-Z]{3}|[A-Za-z][a-z]\.?) [1-9]\d*$")
            and len({cell.split()[0] for cell in sample}) == 1
            and "number" not in kinds
        ):
            self.note("kept @ as text: it may hold codes, or amounts in one currency", sample[0])
        if kinds.count("text") > min(_MAX_ODD, len(kinds) // 2) and (
            "number" not in kinds or not all(map(numbers.parse, sample))
        ):
            return None
        if self.reading.options.missing is None:
            blanks = among(text, filter(means_no_value, _short_values(text)))
            if pc.any(blanks).as_py():
                rest = without(text, blanks)
                found = self._values(rest) if rest.null_count < len(rest) else None
                if found is not None:
                    self.note(f"read {several(pc.unique(text.filter(blanks)).to_pylist())} as missing in @")
                return found
        if "flag" in kinds:
            return _booleans(text)
        return self._dates(text) if kinds.count("date") > kinds.count("number") else self._numbers(text)

    def _text(self, trimmed: Any, text: Any) -> Any:
        if example := first(self.written, pc.not_equal(self.written, trimmed)):
            if pc.max(pc.binary_length(trimmed)).as_py() > _PROSE_BYTES:  # Its spaces are the writer's.
                text = without(self.written, pc.is_null(text))
            else:
                self.note("removed spaces around values in @; text=[...] keeps them", example)
        if self.reading.options.missing is None and text.null_count > self.written.null_count:
            words = [word for word in pc.unique(trimmed.filter(pc.is_null(text))).to_pylist() if word]
            if words == ["NA"] and every(matching(text, "^[A-Z]{2}$")):
                self.note("kept 'NA' as a code like the others in @; missing=['NA'] reads it as missing")
                text = without(trimmed, pc.equal(trimmed, ""))
            elif words:
                self.note(f"read {several(words)} as missing in @; missing=[] keeps such words")
        if not every(pc.string_is_ascii(text)) and first(text, matching(text, r"[\x{300}-\x{36f}\x{3099}\x{309a}]")):
            self.note("joined letters and their separate accents in @")
            return pd.Series(strings(text)).str.normalize("NFC").array
        return strings(text)

    def _plain_numbers(self, text: Any, floats: Any) -> Any:
        whole = every(pc.equal(pc.floor(floats), floats)) and are_integers(text)
        loose = self._text_cells(text)
        if code := codes.find_code(loose, whole=whole):
            self.note("kept the codes in @ as text", code)
            return strings(text)
        unclear = "" if whole else first(loose, pc.match_substring(loose, "."))
        maybe_thousands = unclear and all_match(loose, _GROUPED_BY_POINT)
        if maybe_thousands and self._points_are_suspect(loose):
            return self._numbers(text)
        if self.stored is not None and (example := first(loose, pc.is_valid(loose))):
            self.note("read the text in @ as numbers; text=[...] keeps a column as written", example)
        self._hint_at_serial_dates(floats)
        if unclear:
            self._hint_at_padding(loose, ".")
        values = self._numeric(text, floats, whole=whole)
        if not unclear:
            return values

        def read(mark: str) -> Any:
            return values if mark == "." else self._numbers(text).read(mark)

        return Ambiguous("decimal", {".", ","} if maybe_thousands else {"."}, unclear, read, text, usual=".")

    def _text_cells(self, text: Any) -> Any:
        """The cells that the file holds as text."""
        return text if self.stored is None else without(text, self.stored)

    def _points_are_suspect(self, loose: Any) -> bool:
        """No program writes decimals as both 560 and 1.200, but that is how thousands look."""
        uneven = all(pc.any(matching(loose, form)).as_py() for form in (r"^-?[1-9]\d*$", r"\.\d\d0$"))
        return self.sep == ";" or self.stored is not None or uneven

    def _numeric(self, text: Any, floats: Any, *, whole: bool) -> Any:
        if whole and pc.max(pc.abs(floats)).as_py() >= _EXACT_FLOAT:
            integers = cast(pc.utf8_ltrim(text, "+"), pa.int64())
            if integers is None:
                self.note("kept @ as text: a number would lose digits", first(text, pc.is_valid(text)))
                return strings(text)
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
        spoiled = pc.sum(among(text, odd)).as_py() if odd else 0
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
        if not numbers.are_quantities(parsed.values()):
            return None
        # A currency sign or a degree is often left out in some cells, and any unit is after a zero.
        bare = loose.null_count > text.null_count or any(not n.unit and c != "0" for c, n in parsed.items())
        optional = all(not unit or unit[0] == "°" or numbers.is_currency_sign(unit) for unit in units)
        if len(units - {""}) > 1 or (bare and not optional):
            if len(units) <= _MAX_ODD:
                self.note(f"kept @ as text: its numbers have different units, {several(sorted(units))}")
            return None
        conventions = {mark for mark in ".," if all(mark in number.readings for number in parsed.values())}
        if not conventions:
            self.note("kept @ as text: its numbers mix decimal points and decimal commas")
            return None

        def read(mark: str) -> Any:
            spellings = {cell: number.readings[mark] for cell, number in parsed.items()}
            example = next((cell for cell, plain in spellings.items() if cell != plain), "")
            if example:
                unit = f" in {shown(max(units))}" if max(units) else ""
                comma = ", with a decimal comma" if mark == "," and marked else ""
                guessed = len(conventions) > 1 and mark == usual and self.reading.options.decimal is None
                other = '; if the comma is a decimal mark, pass decimal=","' if guessed else ""
                self.note(f"read @ as numbers{unit}{comma}{other}", example)
            plain = pc.coalesce(mapped(loose, spellings), text)
            return self._numeric(plain, plain.cast(pa.float64()), whole=are_integers(plain))

        marked = next((cell for cell, number in parsed.items() if "," in cell or "." in cell), "")
        unclear = next((cell for cell, number in parsed.items() if len(set(number.readings.values())) > 1), "")
        # Lists such as "8,9" and "9,10" look like decimals, and must not decide how other columns are read.
        odd = conventions == {","} and self._hint_at_padding(loose, ",")
        usual = "." if "," in unclear and self._commas_group_thousands(parsed) else None
        example = unclear or (marked if len(conventions) == 1 else "")
        return Ambiguous("decimal", conventions, example, read, text, usual, is_evidence=not odd)

    def _commas_group_thousands(self, parsed: dict[str, numbers.Number]) -> bool:
        """Whether 1,234 is a thousand by default: in a file separated by commas, or beside numbers such as 987.

        Where the comma is the decimal mark, files are separated by semicolons.
        """
        plain = any("," not in cell and not re.search(r"\d{4}", cell) for cell in parsed)
        return self.sep == "," or (plain and self.sep != ";")

    def _hint_at_padding(self, text: Any, mark: str) -> bool:
        if padded := codes.find_padded(text, mark):
            self.note("read @ as numbers, which lose a last zero; text=[...] keeps versions, codes or lists", padded)
        return bool(padded)

    def _dates(self, text: Any) -> Any:
        if every(matching(pc.drop_null(text)[:50], dates.ISO)) and (found := self._instants(text)) is not None:
            return found
        parsed = self._parsed(text, dates.parse, "dates")
        if not parsed:
            return None
        conventions = dates.orders(parsed)
        if not conventions:
            self.note("kept @ as text: some dates have the day first, and some the month")
            return None
        compared = conventions | {True, False}
        unclear = next((cell for cell, day in parsed.items() if len(set(map(day.readings.get, compared))) > 1), "")

        def read(dayfirst: bool | str) -> Any:
            found = self._instants(mapped(text, {cell: day.readings[dayfirst] for cell, day in parsed.items()}))
            if found is None:
                self.note("kept @ as text: some times are invalid, or only some name a zone")
                return strings(text)
            orders = {True: ", day first", False: ", month first", dates.YEAR_FIRST: ", year first"}
            order = orders[dayfirst] if unclear else ""
            years = ", in the years 1969 to 2068" if any(day.short_year for day in parsed.values()) else ""
            self.note(f"read @ as dates{order}{years}", unclear or next(iter(parsed)))
            return found

        return Ambiguous("dayfirst", conventions, unclear, read, text)

    def _instants(self, text: Any) -> Any:
        # Arrow refuses to cast a time with a zone to a type without one.
        if found := cast(text, pa.timestamp("us")) or cast(text, pa.timestamp("ns")):
            return found.to_numpy(zero_copy_only=False).copy()
        zoned = matching(text, r":\d\d(\.\d+)?(Z|[+-][\d:]+)$")
        for utc in (False, True) if every(zoned) else ():
            try:
                found = pd.to_datetime(strings(text), format="ISO8601", utc=utc).array
            except ValueError:
                continue
            if utc:
                self.note("converted @ to UTC, since its offsets vary")
            return found
        return None


def _short_values(text: Any) -> list[str]:
    """The distinct cells that could be words for no value."""
    words = text.filter(pc.or_(pc.less(text, "0"), pc.greater_equal(text, ":")))  # No digit comes first.
    return list(pc.unique(words.filter(matching(words, r"^(\D{1,13}|#.*)$"))).to_pylist())


def _booleans(text: Any) -> Any:
    lower = pc.utf8_lower(text)
    if not every(among(pc.drop_null(lower), ("true", "false"))):
        return None
    flags = pc.equal(lower, "true").to_numpy(zero_copy_only=False)
    return pd.array(flags, dtype="boolean") if text.null_count else flags
