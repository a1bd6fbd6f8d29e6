"""Pages and summaries of a DuckDB relation, which may not fit in memory, worked out by DuckDB."""

from typing import Any

from stepwell_sandbox.browse.flat_table import FlatTable, known_column, plain
from stepwell_sandbox.browse.paging import Sort, Where, is_whole_day, operand


def is_relation(value: Any) -> bool:
    return type(value).__name__ == "DuckDBPyRelation"


def page(relation: Any, *, version: str, start: int, count: int | None, sort: Sort, where: Where) -> dict[str, Any]:
    kinds, chosen = _kinds(relation), relation
    for name, test, value in where:
        chosen = chosen.filter(_condition(known_column(name, list(kinds)), kinds[name], test, value))
    total = _count(relation)
    matching = _count(chosen) if where else total
    if sort:
        # Ties are broken by the other columns, since DuckDB would order them anew for each page.
        keys = [f"{_quoted(known_column(name, list(kinds)))} {'ASC' if way == 'asc' else 'DESC'}" for name, way in sort]
        chosen = chosen.order(", ".join([*keys, *map(_quoted, kinds)]))
    rows = FlatTable(chosen.limit(matching if count is None else count, start).to_arrow_table())
    return {"frame": rows.take(slice(None)), "kinds": kinds, "matching": matching, "total": total}


def summarize(relation: Any) -> list[dict[str, Any]]:
    summaries = []
    for (name, kind), dtype in zip(_kinds(relation).items(), relation.types, strict=True):
        facts = {"missing": "count(*) - count({0})", "distinct": "count(DISTINCT {0})"}
        facts |= {"least": "min({0})", "most": "max({0})"} if kind in ("number", "date") else {}
        facts |= {"mean": "avg({0})"} if kind == "number" else {}
        found = relation.aggregate(", ".join(facts.values()).format(_quoted(name))).fetchall()[0]
        summary = {"name": name, "kind": kind, "type": str(dtype)}
        summaries.append(summary | dict(zip(facts, map(plain, found), strict=True)))
    return summaries


def _kinds(relation: Any) -> dict[str, str]:
    return FlatTable(relation.limit(200).to_arrow_table()).kinds()


def _count(relation: Any) -> int:
    return int(relation.aggregate("count(*)").fetchall()[0][0])


def _condition(name: str, kind: str, test: str, value: Any) -> str:
    column = _quoted(name)
    if test in ("missing", "present"):
        return f"{column} IS {'NULL' if test == 'missing' else 'NOT NULL'}"
    if test == "contains":
        return f"contains(lower({column}::VARCHAR), lower({_literal(value)}))"
    wanted = operand(name, kind, value)
    if kind == "number":
        return f"{column} {test} {_literal(wanted)}::{'HUGEINT' if isinstance(wanted, int) else 'DOUBLE'}"
    if kind == "date" and is_whole_day(value):
        return f"{column}::DATE {test} {_literal(wanted.date())}"
    return f"{column}{'::VARCHAR' if kind == 'text' else ''} {test} {_literal(wanted)}"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _literal(value: Any) -> str:
    return "'" + str(value).replace("'", "''") + "'"
