import shutil

import pytest

from stepwell.memory import Profile
from stepwell.store import open_store
from support.memory import Clock


@pytest.fixture(autouse=True)
def empty_home_and_working_folder(tmp_path, monkeypatch):
    for name in ("home", "work"):
        (tmp_path / name).mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    return open_store(tmp_path_factory.mktemp("store"))


@pytest.fixture
def store(shared_store):
    """A store without profiles, skills or rulebooks. Emptying one is much quicker than making one."""
    yield shared_store
    shutil.rmtree(shared_store.path / "skills", ignore_errors=True)
    for name in Profile.names(shared_store):
        Profile(name, shared_store).delete()
    for collection in ("rulebooks", "rulebook-cache"):
        for key in shared_store.records.items(collection):
            shared_store.records.delete(collection, key)


@pytest.fixture
def clock():
    return Clock()
