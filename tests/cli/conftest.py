import contextlib
import os
from pathlib import Path

import pytest

from support.loopback import chat_server


@pytest.fixture(autouse=True)
def folder(isolated, tmp_path, monkeypatch):
    """An empty working folder. Figures are saved beside it."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr("stepwell.cli.terminal_images.user_folder", lambda kind: tmp_path / kind)
    return tmp_path / "work"


@pytest.fixture
def user_settings():
    path = Path(os.environ["XDG_CONFIG_HOME"], "stepwell", "config.toml")
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def model(monkeypatch):
    """`model(*replies)` starts a loopback server that plays them, and makes it the default model."""
    with contextlib.ExitStack() as stack:

        def serve(*replies):
            server = stack.enter_context(chat_server(replies))
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            monkeypatch.setenv("STEPWELL_MODEL", "openai-chat:test")
            return server

        yield serve
