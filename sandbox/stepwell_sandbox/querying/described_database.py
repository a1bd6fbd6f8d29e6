"""What cells can do with any database, and how it is summed up for the model."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from stepwell_sandbox.querying import QUERY_CALL, Params, ResultColumn, host
from stepwell_sandbox.querying.result_columns import to_frame
from stepwell_sandbox.querying.schemas import ColumnSchema, DatabaseSchema, TableSchema, quoted
from stepwell_sandbox.querying.statement import Statement
from stepwell_sandbox.summary.value_types import clip, counted, listed
from stepwell_sandbox.tables.reading import several

_SHAPE_ROOM = 3000
_VALUES_ROOM = 1200
_RESERVED = re.compile(
    "all|and|as|asc|between|both|by|case|cast|check|column|create|default|delete|desc|distinct|do|drop|else|end|for"
    "|from|group|having|in|index|insert|into|is|join|left|like|limit|not|null|offset|on|or|order|primary|references"
    "|right|select|set|table|then|to|transaction|union|unique|update|user|using|values|when|where|window|with"
)


def identifier(name: str) -> str:
    bare = name.isascii() and name.isidentifier() and not _RESERVED.fullmatch(name.lower())
    return name if bare else quoted(name)


def variable_of(value: object) -> str:
    """The name by which a query can refer to this value."""
    return next((name for name, held in vars(sys.modules["__main__"]).items() if held is value), "its_variable")


class DescribedDatabase:
    schema: DatabaseSchema
    tables: dict[str, dict[str, str]]
    """The columns of each table, with their types."""

    def fetch(self, query: str, params: list[Any]) -> list[ResultColumn]:
        """Run a query as it is written, in the database."""
        raise NotImplementedError

    def sql(self, query: str, params: Params = None) -> Any:
        """The result of a query that names tables as the database does, as a DataFrame."""
        return to_frame(self.fetch(*Statement(query).rewritten(params, self.schema["mark"], lambda table: None)))

    def describe(self, *tables: str) -> Any:
        """The columns of these tables, or of all: their types, keys, comments and a few values."""
        return _listing([(table, table["columns"]) for table in map(self._known, tables or self.tables)])

    def search(self, text: str) -> Any:
        """Like `describe`, for the tables and columns that have `text` in a name, comment or sampled value."""

        def has(*texts: str) -> bool:
            return any(text.casefold() in each.casefold() for each in texts)

        def matches(table: TableSchema) -> list[ColumnSchema]:
            whole = has(table["name"], table["comment"])
            return [c for c in table["columns"] if whole or has(c["name"], c["comment"], *c["values"])]

        return _listing([(table, matches(table)) for table in self.schema["tables"]])

    def find_table(self, names: list[str]) -> TableSchema | None:
        """The one table that `orders` or `sales.orders` can mean. Exact names come first."""
        name, tables = ".".join(names), self.schema["tables"]
        for fits in (
            lambda table: table["name"] == name,
            lambda table: table["name"].lower() == name.lower(),
            lambda table: table["sql"].lower() == ".".join(map(quoted, names)).lower(),
            lambda table: table["name"].lower().endswith(f".{name.lower()}"),
        ):
            if len(found := list(filter(fits, tables))) == 1:
                return found[0]
        return None

    def _known(self, name: str) -> TableSchema:
        if table := self.find_table([str(name)]):
            return table
        raise KeyError(f"{name!r} is not among the tables, {several(list(self.tables))}; use sql(query)")

    def __getitem__(self, table: str) -> Any:
        """A whole table, as a DataFrame."""
        return self.sql(f"SELECT * FROM {self._known(table)['sql']}")

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __repr__(self) -> str:
        return f"{type(self).__name__}: {self.__stepwell_summary__()['shape']}"

    def __stepwell_summary__(self) -> dict[str, str]:
        name, tables = variable_of(self), self.schema["tables"]
        referred = Counter(c["references"].rpartition(".")[0] for table in tables for c in table["columns"])
        tables = sorted(tables, key=lambda table: (-referred[table["name"]], -len(table["rows"].split(" ")[-1])))
        example = f"SELECT * FROM {name}.{self._table_name(tables[0]) if tables else 'name'} LIMIT 5"
        usage = f"read-only {self.schema['dialect']}; sql({example!r}) returns a DataFrame"
        more = f"; {name}.search('word') finds tables and columns, and {name}.describe('table') shows all of one"
        for detail in (3, 2, 1, 0):
            lines = [self._line(table, detail) for table in tables[: _SHAPE_ROOM // 4]]
            if sum(len(line) + 3 for line in lines) <= _SHAPE_ROOM:
                break
        listing = "\n  ".join(lines) if detail else listed(lines, len(tables), _SHAPE_ROOM)
        return {
            "size": counted(len(tables), "table"),
            "shape": f"{usage}{more if detail < 3 else ''}. Tables:\n  {listing}",
            "preview": _some_values(tables),
        }

    def _table_name(self, table: TableSchema) -> str:
        parts = [table["name"]] if table["sql"].startswith(self.schema["default"]) else table["name"].split(".", 1)
        return ".".join(map(identifier, parts))

    def _line(self, table: TableSchema, detail: int) -> str:
        """Detail 3 has everything, 2 no comments, 1 no types, and 0 no columns."""
        size = "view" if table["view"] else table["rows"] and f"{table['rows']} row{'s' * (table['rows'] != '1')}"
        if not detail:
            return self._table_name(table) + (f" ({size})" if size else "")
        columns = ", ".join(self._column(column, detail) for column in table["columns"])
        return f"{self._table_name(table)}({columns}) {size}{_comment(table['comment'], detail)}".rstrip()

    def _column(self, column: ColumnSchema, detail: int) -> str:
        name = column["name"]
        folds_case = self.schema["dialect"] == "PostgreSQL" and name != name.lower()
        words = (
            column["sql"] if folds_case or identifier(name) != name else name,
            column["type"] if detail > 1 else "",
            _key(column),
        )
        return " ".join(filter(None, words)) + _comment(column["comment"], detail)


class RemoteDatabase(DescribedDatabase):
    """A database that the host is connected to. It holds no address and no password."""

    def __init__(self, name: str, schema: DatabaseSchema) -> None:
        self.name, self.schema, self.tables = name, schema, column_types(schema)

    def fetch(self, query: str, params: list[Any]) -> list[ResultColumn]:
        return list(host.call(QUERY_CALL, self.name, query, params))


def column_types(schema: DatabaseSchema) -> dict[str, dict[str, str]]:
    return {table["name"]: {c["name"]: c["type"] for c in table["columns"]} for table in schema["tables"]}


def _key(column: ColumnSchema) -> str:
    foreign = column["references"] and f"REFERENCES {column['references']}"
    return " ".join(filter(None, ("PRIMARY KEY" * column["primary"], foreign)))


def _comment(text: str, detail: int) -> str:
    return f" /* {clip(' '.join(text.split()), 200)} */" if text and detail > 2 else ""


def _some_values(tables: list[TableSchema]) -> str:
    """Text comes first, since a model cannot guess how it is spelt. Keys tell it least."""
    columns = [(table, column) for table in tables for column in table["columns"] if column["values"]]
    columns.sort(key=lambda pair: (bool(_key(pair[1])), not re.search(r"[^\W\d]", pair[1]["values"][0])))
    lines, room = [], _VALUES_ROOM
    for table, column in columns:
        line = f"{table['name']}.{column['name']}: {', '.join(repr(clip(value, 30)) for value in column['values'])}"
        if (room := room - len(line) - 1) < 0:
            break
        lines.append(line)
    return "\n".join(lines)


def _listing(found: list[tuple[TableSchema, list[ColumnSchema]]]) -> Any:
    import pandas as pd

    rows = [
        (table["name"], table["rows"], c["name"], c["type"], _key(c), c["comment"], c["values"])
        for table, columns in found
        for c in columns
    ]
    return pd.DataFrame(rows, columns=["table", "rows", "column", "type", "key", "comment", "values"])
