"""Finding the tables and parameters in a query. This reads words rather than grammar, so any dialect will do."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stepwell_sandbox.querying import Params
from stepwell_sandbox.tables.reading import TableError

MOST_CHARACTERS = 1_000_000

_NAME = r'[^\W\d][\w$]*|"(?:[^"]|"")*"|`[^`]*`|(?<=\.)\[[^\]]+\]'
_TOKEN = re.compile(
    rf"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))
    |(?P<text>[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|\$(?P<tag>[^\W\d]\w*|)\$.*?(?:\$(?P=tag)\$|\Z))
    |(?P<name>(?:{_NAME})(?:\s*\.\s*(?:{_NAME}))*)
    |(?P<mark>\?|\$\w+|(?<![\w:]):[^\W\d]\w*)
    |(?P<other>\d[\w.]*|\S)""",
    re.VERBOSE | re.DOTALL,
)
_NAMES = re.compile(_NAME)
_BEFORE_TABLE = frozenset(("table", "describe", "summarize", "pivot", "unpivot"))
_QUERY_STARTS = _BEFORE_TABLE | {"select", "with", "from", "values", "explain", "("}
_AFTER_FROM = frozenset(
    ("where", "group", "having", "order", "limit", "window", "qualify", "union", "intersect", "except", "values")
)
_USE_ALL_COLUMNS = _BEFORE_TABLE | {"natural", "columns", "#"}


@dataclass(frozen=True)
class SqlToken:
    """A dotted name such as `shop.orders` is one token."""

    kind: str = ""
    text: str = ""
    start: int = 0

    @property
    def word(self) -> str:
        return self.text.lower()

    @property
    def written(self) -> list[str]:
        """The parts of a name, with their quotes."""
        return _NAMES.findall(self.text) if self.kind == "name" else []

    @property
    def names(self) -> list[str]:
        return [part[1:-1].replace('""', '"') if part[0] in '"`[' else part for part in self.written]


@dataclass
class _Brackets:
    """What is known of the text inside one pair of brackets."""

    is_query: bool = False
    in_from: bool = False
    expects_table: bool = False
    defines: str = ""
    """The name that WITH gives to this subquery."""


class Statement:
    def __init__(self, query: str) -> None:
        if not isinstance(query, str):
            raise TypeError(f"sql() takes a query as text, not {type(query).__name__}")
        if len(query) > MOST_CHARACTERS:
            raise TableError(f"a query has at most {MOST_CHARACTERS:,} characters; put long lists in a frame")
        self._query = query
        found = (SqlToken(match.lastgroup or "", match[0], match.start()) for match in _TOKEN.finditer(query))
        self._tokens = [token for token in found if token.kind != "comment"]
        while self._tokens and self._tokens[-1].text == ";":
            self._tokens.pop()
        self.tables: list[SqlToken] = []
        """Each place where a table is named, other than one that WITH defines."""
        self.reads_files = False
        self._find_tables()

    def require_one_select(self) -> None:
        if self._at(0).word not in _QUERY_STARTS or any(token.text == ";" for token in self._tokens):
            raise TableError("sql() is read-only and runs one SELECT; assign its result to a variable to keep it")

    def rewritten(self, params: Params, mark: str, qualify: Callable[[SqlToken], str | None]) -> tuple[str, list[Any]]:
        """The query for an engine whose parameters look like `mark`, and their values in order.

        `qualify` gives the engine's own name for a table, or `None` to leave it as it is.
        """
        renamed = {token.start: name for token in self.tables if (name := qualify(token))}
        prefixes = {tuple(token.names) for token in self.tables if token.start in renamed}
        marks = dict(self._marks(params))
        pieces, at, values = (
            [],
            self._at(0).start,
            [],
        )  # Without leading comments, so that the first word tells the kind.
        for token in self._tokens:
            text = self._query[at : token.start] + renamed.get(token.start, token.text)
            if token.start not in renamed and len(token.written) > 2 and tuple(token.names[:-1]) in prefixes:
                text = self._query[at : token.start] + ".".join(token.written[-2:])  # As in shop.orders.id.
            if marks and mark == "%s":
                text = text.replace("%", "%%")
            if token.start in marks:
                values.append(_plain(marks[token.start]))
                text = text.removesuffix(token.text) + mark.format(len(values))
            pieces.append(text)
            at = token.start + len(token.text)
        return "".join(pieces), values

    def columns_needed(self, table: SqlToken, columns: list[str]) -> list[str]:
        """Those of a table's columns that the query can see. When in doubt, all of them."""
        tokens = self._tokens
        at = tokens.index(table)
        at += 1 + (self._at(at + 1).word == "as")
        rows = {table.names[-1].lower(), self._at(at).word} - _AFTER_FROM - {"join", "on", "using", "left", "inner"}
        words = [token.word for token in tokens]
        whole_rows = any(
            token.kind == "name" and token.word in rows and place != at for place, token in enumerate(tokens)
        )
        renames_columns = self._at(at + 1).text == "(" and self._at(at).word not in ("using", "on", "join", "where")
        if (
            whole_rows
            or renames_columns
            or words.count("from") > words.count("select")
            or not _USE_ALL_COLUMNS.isdisjoint(words)
            or any(word == "*" and self._is_all_columns(place) for place, word in enumerate(words))
        ):
            return columns
        named = {name.lower() for token in tokens for name in token.names}
        return [column for column in columns if column.lower() in named] or columns[:1]

    def _is_all_columns(self, star: int) -> bool:
        before, after = self._at(star - 1), self._at(star + 1)
        if (self._at(star - 2).word, before.text) == ("count", "("):
            return False
        multiplies = (before.kind == "name" and before.word not in ("select", "distinct", "all")) or (
            before.text[-1:].isdigit()
        )
        return not multiplies or after.word in ("from", ",")

    def _at(self, position: int) -> SqlToken:
        return self._tokens[position] if 0 <= position < len(self._tokens) else SqlToken()

    def _find_tables(self) -> None:
        levels, defined = [_Brackets(is_query=True)], set()
        recursive = any(token.word == "recursive" for token in self._tokens)
        last_name = ""
        for at, token in enumerate(self._tokens):
            level, word, before = levels[-1], token.word, self._at(at - 1).word
            expected, level.expects_table = level.expects_table, False
            if word in ("(", "[", "{"):
                defines = last_name if word == "(" and before in ("as", "materialized") else ""
                levels.append(_Brackets(in_from=expected, expects_table=expected, defines=defines))
                defined |= {defines} if recursive else set()
            elif word in (")", "]", "}"):
                defined.add(levels.pop().defines if len(levels) > 1 else "")
            elif word in ("select", "with") or word in _AFTER_FROM:
                level.is_query, level.in_from = True, level.in_from and word == "with" and not expected
            elif word == "from":
                compares = before == "distinct" and self._at(at - 2).word in ("is", "not")
                if (level.is_query or before == "(") and not compares:
                    level.in_from = level.expects_table = True
            elif (
                word == "join"
                or (word == "," and level.in_from)
                or (expected and word in ("lateral", "only"))
                or (word in _BEFORE_TABLE and before in ("", "(", ")", "describe", "summarize"))
            ):
                level.expects_table = True
            elif expected and (token.kind == "text" or self._at(at + 1).text == "("):
                self.reads_files |= token.kind == "text" or bool(re.search(r"^read_|_scan$|^glob$", word))
            elif expected and token.names and ".".join(token.names).lower() not in defined:
                self.tables.append(token)
            elif token.names and before in ("with", "recursive", ",") and level.is_query:
                last_name = token.names[0].lower()

    def _marks(self, params: Params) -> Iterator[tuple[int, Any]]:
        """Without parameters nothing is a mark, so `?` is free to be an operator."""
        marks = [token for token in self._tokens if token.kind == "mark"]
        if isinstance(params, Mapping):
            for token in marks:
                if token.text[1:] in params:
                    yield token.start, params[token.text[1:]]
                elif token.text[0] == "$":
                    raise TableError(f"the query has {token.text}, but params has no such key")
        elif params is not None:
            if isinstance(params, str | bytes) or not hasattr(params, "__iter__"):
                raise TypeError("params is a list with a value for each ? mark, or a dict for $name marks")
            values = list(params)
            numbered = {token.start: int(token.text[1:]) for token in marks if token.text[1:].isdecimal()}
            places = numbered or {token.start: n for n, token in enumerate((t for t in marks if t.text == "?"), 1)}
            if set(places.values()) != set(range(1, len(values) + 1)):
                raise TableError(f"the query has {len(set(places.values()))} ? marks, but params has {len(values)}")
            yield from ((start, values[number - 1]) for start, number in places.items())


def _plain(value: Any) -> Any:
    """Drivers know Python's own types, and not those of numpy and pandas."""
    import pandas as pd

    if pd.api.types.is_list_like(value) and not isinstance(value, Mapping):
        return [_plain(item) for item in value]
    if value is pd.NA or value is pd.NaT:
        return None
    if pd.api.types.is_datetime64_dtype(type(value)) or isinstance(value, pd.Timestamp):
        return pd.Timestamp(value).to_pydatetime()
    return value.item() if type(value).__module__ == "numpy" else value
