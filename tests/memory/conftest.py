import pytest

from stepwell.store import open_store
from support.knowing import Clock


@pytest.fixture(autouse=True)
def empty_home_and_working_folder(tmp_path, monkeypatch):
    for name in ("home", "work"):
        (tmp_path / name).mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "store")


@pytest.fixture
def clock():
    return Clock()
