import pytest

from stepwell.store import open_store


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "store")


@pytest.fixture
def other(tmp_path):
    return open_store(tmp_path / "other")
