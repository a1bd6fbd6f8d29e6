import os

import pytest

from stepwell import ScriptedModel, Session

PROVIDER_VARIABLES = ("STEPWELL_", "OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "OPENROUTER_", "OLLAMA_")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """No test reaches the user's store, settings or keys."""
    for name in list(os.environ):
        if name.startswith(PROVIDER_VARIABLES):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("STEPWELL_STORE", str(home / "store"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))


@pytest.fixture
def new_session():
    """`new_session(replies, **arguments)`: a session on a scripted model, which is its `.model`."""
    opened = []

    def open_one(replies=(), *, resume=None, **arguments):
        model = replies if isinstance(replies, ScriptedModel) else ScriptedModel(replies)
        session = Session.resume(resume, model=model, **arguments) if resume else Session(model, **arguments)
        session.model = model
        opened.append(session)
        return session

    yield open_one
    for session in opened:
        session.close()
