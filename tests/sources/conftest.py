import os
import secrets

import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def postgres():
    """An empty database and its owner, on the server that `.ci/postgres` starts."""
    if not (server := os.environ.get("TEST_POSTGRES_URL")):
        pytest.skip("needs a PostgreSQL server; run the tests through .ci/postgres")
    psycopg = pytest.importorskip("psycopg")
    name, password = f"shop_{secrets.token_hex(4)}", secrets.token_hex(8)
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
        admin.execute(f"CREATE DATABASE {name} OWNER {name}")
        url = f"postgresql://{name}:{password}@{admin.info.host}:{admin.info.port}/{name}"
        with psycopg.connect(url, autocommit=True) as owner:
            owner.url, owner.password = url, password
            yield owner
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        admin.execute(f"DROP ROLE {name}")
