import asyncio

import pytest

from stepwell.schema.settings import Limits
from support.bench_top import BenchTop


def _shared(**options):
    bench = BenchTop(**options)
    yield bench
    asyncio.run(bench.interpreter.aclose())


@pytest.fixture(scope="package")
def _warm():
    yield from _shared()


@pytest.fixture(scope="package")
def _hasty():
    yield from _shared(limits=Limits(cell_seconds=0.5))


@pytest.fixture
def bench(_warm):
    """An empty state in a worker that tests share, each from an event loop of its own."""
    _warm.reset()
    return _warm


@pytest.fixture
def hasty(_hasty):
    """The same, with half a second for each cell."""
    _hasty.reset()
    return _hasty
