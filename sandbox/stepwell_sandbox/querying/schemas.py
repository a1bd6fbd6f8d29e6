"""Reading what a database says of itself. The host does this for a URL, and the worker for a file."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypedDict

MOST_TABLES = 5000
_COUNTED_ROWS = 1_000_000
_SAMPLED_ROWS = 200
_VALUES = 5
_PATIENCE_SECONDS = 5

Rows = Callable[[str], Sequence[Sequence[Any]]]


class ColumnSchema(TypedDict):
    name: str
    sql: str
    type: str
    comment: str
    primary: bool
    references: str
    values: list[str]


class TableSchema(TypedDict):
    name: str
    """With its schema, unless that is the default one."""
    sql: str
    view: bool
    rows: str
    comment: str
    columns: list[ColumnSchema]


class DatabaseSchema(TypedDict):
    dialect: str
    mark: str
    """What stands for a parameter; `{}` in it is the parameter's number."""
    default: str
    """The default schema, quoted."""
    tables: list[TableSchema]


# For each dialect: the default schema; a row for each column, of its schema, table, whether that is a view, its
# comment and estimated rows, and the column's name, type and comment; a row for each column of a key, of its
# schema, table and name, and the schema, table and column that it refers to.
_CATALOGS = {
    "PostgreSQL": (
        "SELECT coalesce(current_schema(), 'public')",
        """SELECT nspname, relname, relkind IN ('v', 'f'), obj_description(c.oid, 'pg_class'), reltuples,
                  attname, format_type(atttypid, atttypmod), col_description(c.oid, attnum)
           FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
           WHERE relkind IN ('r', 'p', 'm', 'v', 'f') AND NOT relispartition AND attnum > 0 AND NOT attisdropped
             AND nspname !~ '^pg_|^information_schema$' AND has_schema_privilege(n.oid, 'USAGE')
             AND has_column_privilege(c.oid, attnum, 'SELECT')
           ORDER BY 1, 2, attnum""",
        """SELECT n.nspname, c.relname, a.attname, fn.nspname, f.relname, fa.attname
           FROM pg_constraint k CROSS JOIN unnest(conkey, confkey) AS pair(own, other)
           JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = c.relnamespace
           JOIN pg_attribute a ON a.attrelid = conrelid AND a.attnum = own
           LEFT JOIN pg_class f ON f.oid = confrelid LEFT JOIN pg_namespace fn ON fn.oid = f.relnamespace
           LEFT JOIN pg_attribute fa ON fa.attrelid = confrelid AND fa.attnum = other
           WHERE contype IN ('p', 'f') AND conparentid = 0""",
    ),
    "DuckDB": (
        "SELECT current_schema()",
        """SELECT c.schema_name, c.table_name, t.table_name IS NULL, coalesce(t.comment, v.comment), estimated_size,
                  column_name, data_type, c.comment
           FROM duckdb_columns() c LEFT JOIN duckdb_tables() t USING (table_oid)
           LEFT JOIN duckdb_views() v ON view_oid = c.table_oid
           WHERE c.database_name = current_database() AND NOT c.internal ORDER BY 1, 2, column_index""",
        """SELECT schema_name, table_name, unnest(constraint_column_names),
                  schema_name, referenced_table, unnest(referenced_column_names)
           FROM duckdb_constraints()
           WHERE database_name = current_database() AND constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')""",
    ),
}


def read_schema(dialect: str, rows: Rows) -> DatabaseSchema:
    """`rows` runs a query. Row counts and values are gathered for a few seconds at most."""
    if dialect == "SQLite":
        default, (columns, keys) = "main", _sqlite_catalog(rows)
    else:
        [[default]], columns, keys = map(rows, _CATALOGS[dialect])
    schema = build_schema(dialect, "%s" if dialect == "PostgreSQL" else "?", default, columns, keys, quoted)
    add_contents(schema, rows, _first_rows)
    return schema


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def build_schema(
    dialect: str,
    mark: str,
    default: str,
    columns: Iterable[Sequence[Any]],
    keys: Sequence[Sequence[Any]],
    quote: Callable[[str], str],
) -> DatabaseSchema:
    def short(schema: str, table: str) -> str:
        return table if schema in (default, None) else f"{schema}.{table}"

    primary = {tuple(key[:3]) for key in keys if not key[4]}
    foreign = {tuple(key[:3]): ".".join(filter(None, (short(*key[3:5]), key[5]))) for key in keys if key[4]}
    tables: dict[str, TableSchema] = {}
    for schema, table, view, about, estimate, name, kind, comment in sorted(columns, key=lambda c: c[0] != default):
        if short(schema, table) not in tables:
            if len(tables) == MOST_TABLES:
                break
            tables[short(schema, table)] = TableSchema(
                name=short(schema, table),
                sql=".".join(map(quote, filter(None, (schema, table)))),
                view=bool(view),
                rows=f"about {round(estimate):,}" if estimate and estimate > 0 else "",
                comment=about or "",
                columns=[],
            )
        column = ColumnSchema(
            name=name,
            sql=quote(name),
            type=kind,
            comment=comment or "",
            primary=(schema, table, name) in primary,
            references=foreign.get((schema, table, name), ""),
            values=[],
        )
        tables[short(schema, table)]["columns"].append(column)
    return DatabaseSchema(dialect=dialect, mark=mark, default=default and quote(default), tables=[*tables.values()])


def add_contents(schema: DatabaseSchema, rows: Rows, first_rows: Callable[[str, list[str], int], str]) -> None:
    """Count each table's rows and take a few values. Views are passed over, since they can take any time."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for table in schema["tables"]:
        if table["view"] or time.monotonic() > deadline:
            continue
        shown = [c for c in table["columns"] if not any(word in c["type"].lower() for word in ("blob", "byte", "bin"))]
        with suppress(Exception):  # A table that is locked or forbidden keeps its estimate; a query will say why.
            sample = rows(first_rows(table["sql"], [column["sql"] for column in shown], _SAMPLED_ROWS))
            for column, values in zip(shown, zip(*sample, strict=True), strict=False):
                column["values"] = [*dict.fromkeys(str(v)[:60] for v in values if v is not None)][:_VALUES]
            count = len(sample)
            if count == _SAMPLED_ROWS:
                [[count]] = rows(f"SELECT count(*) FROM ({first_rows(table['sql'], [], _COUNTED_ROWS + 1)}) t")
            table["rows"] = f"{count:,}" if count <= _COUNTED_ROWS else table["rows"] or f"over {_COUNTED_ROWS:,}"


def _first_rows(table: str, columns: list[str], count: int) -> str:
    starts = ", ".join(f"substr(CAST({column} AS TEXT), 1, 60)" for column in columns)
    return f"SELECT {starts or 1} FROM {table} LIMIT {count}"


def _sqlite_catalog(rows: Rows) -> tuple[Sequence[Any], Sequence[Any]]:
    columns, keys = list[Any](), list[Any]()
    tables = "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    for table, kind in rows(tables):
        literal = "'" + table.replace("'", "''") + "'"
        try:
            found = rows(f"SELECT name, type, pk FROM pragma_table_xinfo({literal}) WHERE hidden != 1")
        except Exception:  # A broken view, or a table that needs an extension.
            found = [("?", "unreadable", 0)]
        columns += [("main", table, kind == "view", "", None, name, declared, "") for name, declared, _ in found]
        keys += [("main", table, name, None, None, None) for name, _, primary in found if primary]
        references = rows(f'SELECT "from", "table", "to" FROM pragma_foreign_key_list({literal})')
        keys += [("main", table, name, "main", *target) for name, *target in references]
    return columns, keys
