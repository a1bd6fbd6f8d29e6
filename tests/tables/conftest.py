import pytest

from stepwell_sandbox.tables import load_table


@pytest.fixture
def load(tmp_path, monkeypatch, capsys):
    """Write a file into an empty working folder, and return its table and what loading it printed."""
    monkeypatch.chdir(tmp_path)

    def load(content=None, name="t.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_table(name, **options), capsys.readouterr().out

    return load
