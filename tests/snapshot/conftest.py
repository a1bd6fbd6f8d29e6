import pytest

from support.snapshots import InProcessSession


@pytest.fixture
def session(tmp_path):
    with InProcessSession(tmp_path) as opened:
        yield opened
