import pytest

from support.snapshots import Notebook


@pytest.fixture
def book(tmp_path):
    with Notebook(tmp_path) as notebook:
        yield notebook
