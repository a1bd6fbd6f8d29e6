"""Looking into a table where it is, in the worker, so that only the rows asked for cross to the host."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from stepwell.cells.executor import CellExecutor
from stepwell.cells.transfer import decode, encode
from stepwell.errors import ConfigError

Sort = Iterable[Sequence[str]]
Where = Iterable[Sequence[Any]]
_TESTS = ("=", "!=", "<", "<=", ">", ">=", "contains", "missing", "present")


@dataclass(frozen=True)
class Rows:
    """Some rows of a table. The labels of its index are leading columns, and no two columns have one name."""

    frame: Any
    kinds: dict[str, str]
    """`number`, `date`, `boolean` or `text`, for each column."""
    matching: int
    """How many rows of the whole table pass the filter."""
    total: int


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    kind: str
    type: str
    missing: int
    distinct: int
    least: Any = None
    most: Any = None
    mean: float | None = None
    histogram: Sequence[int] = ()
    """For numbers and dates, the counts in equal steps from `least` to `most`."""
    common: Sequence[tuple[Any, int]] = ()
    """For other columns, the most frequent values with their counts."""


async def rows(executor: CellExecutor, name: str, start: int, count: int | None, sort: Sort, where: Where) -> Rows:
    keys, tests = [tuple(key) for key in sort], [tuple(test) for test in where]
    if any(type(number) is not int or number < 0 for number in (start, count or 0)):
        raise ConfigError("start and count are whole numbers of at least 0; count=None gives all rows")
    if any(key[1:] not in (("asc",), ("desc",)) for key in keys):
        raise ConfigError('sort takes pairs, such as [("price", "desc")]')
    if any(len(test) != 3 or test[1] not in _TESTS for test in tests):
        raise ConfigError(f'where takes triples, such as [("price", ">", 5)], with one of {" ".join(_TESTS)}')
    version = f"{executor.journal.view.head} {name}"
    return Rows(
        **await _examine(executor, name, "page", version=version, start=start, count=count, sort=keys, where=tests)
    )


async def summarize(executor: CellExecutor, name: str) -> list[ColumnSummary]:
    return [ColumnSummary(**column) for column in await _examine(executor, name, "summarize")]


async def _examine(executor: CellExecutor, name: str, operation: str, **arguments: Any) -> Any:
    reply = await executor.examine(name, encode((operation, arguments), "the request"))
    return await asyncio.to_thread(decode, reply)
