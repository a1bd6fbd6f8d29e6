"""Choosing a backend, and the environment of a worker."""

import sys
from pathlib import Path

import pytest

from confinement.bare import needs
from stepwell.errors import ConfinementError
from stepwell.worker import launch


@pytest.fixture
def no_landlock(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("tests the Linux backends")
    monkeypatch.setattr(launch, "_has_landlock", lambda: False)


def test_bubblewrap_takes_over_where_landlock_is_missing(no_landlock):
    needs("bubblewrap")
    assert launch.choose_backend("auto") == "bubblewrap"
    with pytest.raises(ConfinementError, match="Landlock is not available"):
        launch.choose_backend("landlock")


def test_with_no_backend_the_refusal_names_the_opt_out(no_landlock, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfinementError, match=r'not installed.*confinement="unconfined".*--unconfined'):
        launch.choose_backend("auto")
    assert launch.choose_backend("unconfined") == "unconfined"


def test_a_bubblewrap_that_cannot_run_is_reported_in_its_own_words(no_landlock, monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfinementError, match=r"does not run \(bwrap: no namespaces\)"):
        launch.choose_backend("auto")


def test_macos_gets_seatbelt_and_windows_is_pointed_to_wsl(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        assert launch.choose_backend("auto") == "seatbelt"
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(ConfinementError, match="WSL"):
            launch.choose_backend("auto")


def test_the_environment_keeps_the_time_zone_and_no_secret(monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_API_KEY", "canary")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    environment = launch.environment(tmp_path)
    assert "canary" not in environment.values()
    assert environment["TZ"] == "Asia/Tokyo"
    for name in ("HOME", "TMPDIR", "MPLCONFIGDIR"):
        assert Path(environment[name]) in tmp_path.iterdir()
