"""Who may reach the server, and what a request may name."""

import io
import re

import httpx
import pytest

pytest.importorskip("fastapi")

from stepwell import ConfigError, InputError, open_store
from stepwell.serve.web.access import Credentials
from stepwell.serve.web.granted_paths import check_database_url
from stepwell.serve.web.uploads import Uploads
from support.web_server import TOKEN, serving


def test_a_request_needs_the_token_and_our_own_host_and_origin(tmp_path):
    with serving(tmp_path / "store") as client, httpx.Client(base_url=client.base_url) as stranger:
        routes = client.ok("GET", "/api/openapi.json")["paths"]
        for path in (*routes, "/api/openapi.json", "/page/sessions/a/why"):
            for method in routes.get(path, ["get"]):
                assert stranger.request(method, path).status_code == 401, path
        for headers in ({"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xff"}, {"Cookie": "stepwell="}):
            assert stranger.get("/api/sessions", headers=headers).status_code == 401
        assert stranger.get("/api/sessions", params={"token": TOKEN}).json() == []

        for headers in (
            {"Host": "example.test"},
            {"Host": f"localhost.example.test:{client.port}"},
            {"Origin": "http://example.test"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
        ):
            assert client.get("/api/sessions", headers=headers).status_code == 403, headers
        assert client.get("/api/sessions", headers={"Origin": str(client.base_url)}).is_success

        assert "set-cookie" not in stranger.get("/?token=wrong").headers
        signed_in = stranger.get(f"/?token={TOKEN}")
        cookie = signed_in.headers["set-cookie"]
        assert signed_in.headers["location"] == "/" and "HttpOnly" in cookie and TOKEN not in cookie
        assert stranger.get("/api/sessions").is_success
        assert stranger.get("/api/sessions", headers={"Sec-Fetch-Site": "same-site"}).status_code == 401

        policy = stranger.get("/").headers["content-security-policy"]
        assert "default-src 'none'; script-src 'self';" in policy and "frame-ancestors 'none'" in policy
        files = re.findall(r'href="(/static/[^"]+)"', stranger.get("/").text)
        assert len(files) > 30 and all(stranger.head(path).is_success for path in files)
        for path in ("%2e%2e/access.py", "vendor/base/%2e%2e/__init__.py"):
            assert stranger.get(files[0].replace("logo.svg", path)).status_code == 404

        too_large = client.post("/api/sessions/any/inputs", files={"files": ("big.csv", b"1" * (5 << 20))})
        assert too_large.status_code == 413 and "4 MB" in too_large.json()["detail"]
        chunked = iter([b'{"title": "', b"x" * (17 << 20), b'"}'])
        assert client.post("/api/sessions", content=chunked).status_code == 413
        assert "--model" in client.post("/api/sessions", json={"model": f"local:{tmp_path}"}).json()["detail"]


def test_the_token_on_the_browsers_command_line_works_once():
    credentials = Credentials("lasting")
    once = credentials.single_use_token()
    assert [credentials.accepts(token) for token in (once, once, "", "lasting")] == [True, False, False, True]


@pytest.mark.parametrize(
    "url",
    [
        "/data/private.csv",
        "sqlite:////data/private.db",
        "duckdb:///private.duckdb",
        "postgresql:///name",
        "postgresql://db/name?passfile=/data/private",
        "postgresql://db/name?sslmode=require&%73slkey=/data/private",
        "postgresql://u:p?sslmode=x@db/name?passfile=/data/private",
        "mysql+pymysql://db/name?local_infile=1",
    ],
)
def test_a_database_url_cannot_name_a_file_of_the_host(url):
    with pytest.raises(ConfigError, match="--data"):
        check_database_url(url)


@pytest.mark.parametrize(
    "url", ["postgres://u:p%40ss@db.example:5432/shop?sslmode=require", "mysql+pymysql://u@[::1]/a"]
)
def test_the_url_of_a_database_server_is_accepted(url):
    assert check_database_url(url) is None


def test_an_upload_stays_in_its_own_folder_whatever_its_name(tmp_path):
    uploads = Uploads(open_store(tmp_path))
    for name in ("../../a.csv", "/a.csv", "C:\\Users\\a.csv"):
        path = uploads.keep(name, io.BytesIO(b"1"))
        assert (path.name, path.parent.parent) == ("a.csv", tmp_path / "uploads")
    for name in ("..", "", None, "a\0.csv", "a\n.csv", "é" * 200):
        with pytest.raises(InputError, match="rename"):
            uploads.keep(name, io.BytesIO(b"1"))
